"""How long sweeps should take, from counts of operations, and how many of them a search may have."""

import numpy as np

from fasteeinfer.core.job import Job
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.chains import Pace
from fasteeinfer.inference.sampling.plan import CHAINS
from fasteeinfer.models.boolean.lookahead import estimated_gates
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.rule_arrays import LANES

SECONDS_PER_SITE, SECONDS_PER_TRY, SECONDS_OF_PYTHON = 1.2e-7, 3e-8, 4e-4
SECONDS_PER_GATE = 1e-7  # of the expert's look ahead, in each row
MOST_PASSES = 8
BRIEF = 1.0  # seconds: small problems get at least so many, since accuracy is then cheap
FEW_UNKNOWNS = 6  # in one rule
WARM_UP, LONG_WARM_UP, SHORTEST = 120, 300, 130
PATIENT_SWEEPS = 3000  # before chains that disagree are given up
PATIENCE, MOST_PATIENCE = 120.0, 1200.0  # the least and the most seconds that those may take


def tries(problem: BooleanModel) -> np.ndarray:
    """[component]: proposals for its rule in each visit."""
    counts = np.array([len(rule.slots) for rule in problem.rules], np.int32)
    has_surrogate = (problem.rule_arrays.output < 0) & (counts > 2)  # whose proposals are cheap
    return np.where(has_surrogate, np.minimum(12 * counts, 48 + 5 * counts), 2 * counts + (counts > 0))


def _pass_seconds(problem: BooleanModel, rows: int) -> float:
    return rows * (SECONDS_PER_SITE * len(problem.components) + SECONDS_PER_TRY * int(tries(problem).sum()))


def passes(problem: BooleanModel, rows: int) -> int:
    """Over the network in one sweep. A small one takes several, or most of its time would go to Python."""
    return int(np.clip(SECONDS_OF_PYTHON / _pass_seconds(problem, rows), 1, MOST_PASSES))


def walk_seconds(problem: BooleanModel, rows: int) -> float:
    """Of one sweep of 32 walkers, with the actions taken as given."""
    return passes(problem, rows) * _pass_seconds(problem, rows) + SECONDS_OF_PYTHON


def sweep_seconds(job: Job, substeps: int) -> float:
    problem = require_network(job.problem)
    seconds = walk_seconds(problem, len(job.data) * substeps)
    if job.method.likelihood == "conventional":
        return seconds
    gates = estimated_gates(problem) * len(job.data) * passes(problem, len(job.data) * substeps)
    return 2 * seconds + SECONDS_PER_GATE * gates + SECONDS_OF_PYTHON


def pace(job: Job, seconds: float) -> Pace:
    """For sweeps of so many seconds."""
    names = ("full",) if job.method.likelihood == "conventional" else ("full", "measured")
    widest = max(len(rule.slots) for rule in require_network(job.problem).rules)
    warm_up = WARM_UP if widest <= FEW_UNKNOWNS else LONG_WARM_UP
    sweeps = np.clip(PATIENT_SWEEPS, PATIENCE / CHAINS / seconds, MOST_PATIENCE / CHAINS / seconds)
    shortest = max(SHORTEST, int(BRIEF / CHAINS / seconds))
    return Pace(names, LANES, warm_up, shortest, warm_up + trace.stretch_end(max(int(sweeps), shortest)))
