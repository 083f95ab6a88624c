"""What a search would cost, from counts of operations. No clock is read, so every node agrees."""

import math
from typing import Any, NamedTuple

import numpy as np

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.engine.family import Chunk, family_of
from fasteeinfer.engine.filtering import BELIEF_BYTES
from fasteeinfer.errors import TooLargeError
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.kernels.memory import LANE_BYTES
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.search import exhaustive
from fasteeinfer.search.job import Job
from fasteeinfer.search.pilot import KEPT_BELIEFS, prior_draws

FEW = 1000  # classes: a sampler would score as many
SMALL = 20_000, 2 * 10**9  # classes, and classes x hidden states x rows, that are not worth an estimate
LISTABLE = 10**24  # candidates: beyond this the classes are not even counted
AFFORDABLE = 1500.0  # estimated seconds on one core that an exact answer is worth
SWEEPS = 20  # that it usually takes to be sure of the best actions
SECONDS_PER_OPERATION, SECONDS_PER_STATE, SECONDS_PER_CLASS = 1.2e-10, 2e-9, 8e-7
BASE_BYTES = 200e6  # the interpreter, its libraries and the kernels
SAMPLE_STATES = 1 << 16  # blocks x hidden states that are built to count operations
WIDE_STATES = 1 << 16  # from which one part takes so much memory that parts take turns


class Estimate(NamedTuple):
    """Good to a factor of a few. It leaves out the first compile, estimating parameters, and any pruning."""

    search: str  # what "auto" chooses: "exhaustive" or "sample"
    classes: int | None  # None if they are too many to count
    seconds: float  # of that search, on the threads given; of a sampled one, if its runs agree at once
    most_seconds: float  # more than that only for a sampled search, whose runs may never agree
    memory: float  # bytes
    exhaustive_seconds: float  # on one core; infinite past the limit of an exhaustive search

    @property
    def reason(self) -> str:
        """The choice, in words."""
        chose = "An exhaustive" if self.search == "exhaustive" else "A sampled"
        if self.classes is None:
            return f"{chose} search was chosen: there are too many classes of candidates to score each."
        return (
            f"{chose} search was chosen: scoring all {self.classes:,} classes in full was estimated at "
            f"{duration(self.exhaustive_seconds)} on one core."
        )


def duration(seconds: float) -> str:
    """To two figures, in a unit that suits."""
    units = (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{float(f'{seconds / size:.2g}'):,.12g} {name}"


def count_classes(problem: Any) -> int | None:
    """None if an exhaustive search could not walk them."""
    try:
        size = family_of(problem).space.size if problem.n_candidates <= LISTABLE else math.inf
    except TooLargeError:
        return None
    return int(size) if size <= exhaustive.MOST_CLASSES else None


def is_small(problem: Any, data: Data) -> bool:
    """Whether scoring every class is plainly the right choice."""
    if (classes := count_classes(problem)) is None:
        return False
    return classes <= FEW or (
        classes <= SMALL[0] and classes * family_of(_costed(problem, data)).breadth * len(data) <= SMALL[1]
    )


def _costed(problem: Any, data: Data) -> Any:
    """With stand-ins for what is left out of its dynamics. Their values do not change the cost."""
    if getattr(problem, "noise_levels", True):
        return problem
    from fasteeinfer.inference.estimation import USUAL_NOISE, with_likely_inertia

    return with_likely_inertia(problem, data).replace(network={"noise": USUAL_NOISE})


def estimate(
    problem: Any, data: Data, method: Method, threads: int | None = None, budget: float | None = None
) -> Estimate:
    """The time and memory of `infer`. Parameters may be left out. `budget` is its `seconds`."""
    classes, problem = count_classes(problem), _costed(problem, data)
    bank = Bank(problem, threads)
    scorer, chunks = Scorer(bank, data, method), _sample(bank, classes)
    runs, goals = _runs(scorer), len(problem.expert.goals) if scorer.accuracy is not None else 0
    count = sum(chunk.count for chunk in chunks)
    operations = sum(c.work("step") * len(data) * runs + c.work("sweep") * SWEEPS * goals for c in chunks)
    slowing = max(4, math.log2(bank.family.n_states))  # as the tables outgrow each cache
    each = SECONDS_PER_OPERATION * slowing * operations / count + SECONDS_PER_STATE * bank.family.n_states
    each += SECONDS_PER_CLASS
    whole = math.inf if classes is None else -(-classes // chunks[0].width) * chunks[0].width * each
    exact = is_small(problem, data) or whole <= (AFFORDABLE if budget is None else budget)
    if exact:
        seconds = most = whole / bank.threads
    elif budget is not None:
        seconds = most = budget
    else:
        seconds, most = _sampling_seconds(Job(problem, data, method, 0, None), bank.threads)

    at_once = min(classes if exact and classes else 128, bank.family.chunk_size)
    states = sum(len(chunk.examples) for chunk in chunks) / count * at_once
    beliefs = min(runs * states * LANE_BYTES, max(BELIEF_BYTES, states * LANE_BYTES))
    chunk_bytes = beliefs + (goals * len(data.action_names) + 2) * states * LANE_BYTES
    chunk_bytes += sum(chunk.dynamics.program.nbytes for chunk in chunks) / count * at_once
    side_by_side = 1 if is_small(problem, data) or bank.family.n_states >= WIDE_STATES else bank.threads
    kept = 0 if not exact or exhaustive.streams(problem) else 64 * problem.n_candidates
    memory = BASE_BYTES + side_by_side * chunk_bytes + 4 * bank.family.n_states * bank.threads + kept
    return Estimate("exhaustive" if exact else "sample", classes, seconds, most, memory, whole)


def _sampling_seconds(job: Job, threads: int) -> tuple[float, float]:
    from fasteeinfer.sampling.plan import CHAINS, Plan

    least, most = (seconds / min(threads, CHAINS) for seconds in Plan(job).seconds())
    return least, most


def _runs(scorer: Scorer) -> int:
    """Of the filter, over the data. A biased expert's beliefs are not chosen yet: take the usual number."""
    biased = any("biased" in scorer.method.accounts(name) for name in scorer.names)
    return max(
        len(panel.runs) + biased * KEPT_BELIEFS * len(panel.confidence.nodes) * len(panel.goals)
        for panel in scorer.panels
    )


def _sample(bank: Bank, classes: int | None) -> list[Chunk]:
    """A few blocks: of neighbouring classes from all over the space, or else of draws from the prior."""
    blocks = max(1, min(16, SAMPLE_STATES // bank.family.breadth))
    if classes is None:
        candidates: Any = prior_draws(bank.problem.unknowns, blocks * WIDTH)
    else:
        firsts = np.array([(2 * block + 1) * classes // (2 * blocks) for block in range(blocks)])
        candidates = np.unique(np.minimum((firsts // WIDTH * WIDTH)[:, None] + np.arange(WIDTH), classes - 1))
    return [bank.solved(batch, (), None).chunk for batch in bank.batches(candidates)]
