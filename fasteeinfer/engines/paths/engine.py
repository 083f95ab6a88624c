"""What the hidden-path engine takes on, and how it plans a search."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fasteeinfer.core.estimators import StateEstimator
from fasteeinfer.core.job import (
    BASE_BYTES,
    CHAINS,
    WORTH_EXACT,
    Cost,
    ExpertTooCostly,
    Job,
    Request,
    SamplingOptions,
)
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Engine, Search
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.paths.search import PathSearch
from fasteeinfer.engines.paths.states import PathEstimator, draws
from fasteeinfer.engines.shared.path_layout import memory, pace_of, sweep_seconds
from fasteeinfer.engines.shared.pilot import SWEEPS, LevelSampler, pilot
from fasteeinfer.inference import lookahead
from fasteeinfer.inference.sampling import trace
from fasteeinfer.measurement.families import build_measurement
from fasteeinfer.models.boolean.lookahead import estimated_gates
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.timing import Timing
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.progress import Tick, silent

MANY_STATES = 1 << 20  # from which even estimating the exact engine's cost is slow
MANY_SCORES = 1 << 33  # states x candidates, which the exact engine cannot list in WORTH_EXACT
WORTH_OPTIMAL = 3600.0  # seconds on one core that another engine's optimal expert is worth
MOST_GATES = 100_000
EXPLAINED_SITES = 200_000
REASON = (
    "The hidden-path engine was chosen: it samples the network together with its hidden states, "
    "at a cost that grows only in proportion to the components and the rows."
)


class PathEngine(Engine):
    name = "paths"

    def refusal(self, request: Request) -> InputError | None:
        problem = request.job.problem
        if not isinstance(problem, BooleanModel):
            return InputError(f"{problem.name}: the hidden-path engine takes only Boolean networks")
        if request.search == "exhaustive":
            return InputError("the hidden-path engine samples, and cannot search exhaustively")
        method = request.job.method
        if (method.likelihood != "robust" or method.account is not None) and (why := _unaffordable(request)):
            return TooLargeError(f"{problem.name}: {why}; use the conventional likelihood")
        return lookahead.refusal(method)

    def is_plainly_best(self, request: Request) -> bool:
        problem = request.job.problem
        many = problem.n_states >= MANY_STATES and problem.n_states * problem.n_candidates >= MANY_SCORES
        return many and not request.job.wants_optimal_expert

    def cost(self, request: Request) -> Cost:
        job = request.job
        problem = require_network(job.problem)
        each = sweep_seconds(job, problem.substeps)
        chains = request.sampling.chains or CHAINS
        pace = pace_of(job, each)
        at_once = min(request.threads, chains)
        least, most = (
            request.sampling.seconds or (request.sampling.iterations or sweeps) * each * chains / at_once
            for sweeps in (pace.warm_up + trace.stretch_end(pace.shortest), pace.last)
        )
        needed = memory(len(problem.components), len(job.data) * problem.substeps) * len(pace.names) * at_once
        worth = WORTH_OPTIMAL if job.wants_optimal_expert else WORTH_EXACT
        return Cost("sample", least, most, BASE_BYTES + needed, REASON, max(worth, 2 * least))

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        job = request.job
        notes = [REASON]
        if why := _unaffordable(request):
            raise ExpertTooCostly(job, why)
        problem, chances, levels = pilot(request, tick)
        if levels is not None:
            notes.append("The measurement parameters that were left out are the means of those sampled.")
        if len({timing.substeps for timing in chances}) > 1:
            notes.append("The odds between numbers of substeps come from an approximate filter.")
        job = replace(job, problem=problem, notes=(*job.notes, *notes))
        return PathSearch(self, job, request.sampling, chances, levels).side_by_side(request)

    def restore(self, job: Job, search: str, options: Mapping[str, Any]) -> Search[Any]:
        sampling = SamplingOptions(options["iterations"], options["seconds"], options["chains"])
        chances = {Timing(inertia, substeps): chance for inertia, substeps, chance in options["timings"]}
        if levels := options["levels"]:
            given = build_measurement(levels["observation"], job.problem.components)
            levels = LevelSampler(given, levels["alike"])
        return PathSearch(self, job, sampling, chances, levels)

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        return PathEstimator(posterior, settings)

    draws = staticmethod(draws)

    def affordable_rows(self, posterior: Posterior) -> int:
        return max(100, EXPLAINED_SITES // len(posterior.problem.components))


def _unaffordable(request: Request) -> str | None:
    """Why the expert's term cannot be had, if it cannot."""
    job = request.job
    problem = require_network(job.problem)
    if job.method.likelihood == "conventional":
        return None
    if estimated_gates(problem) > MOST_GATES:
        return "the expert's look ahead passes through too many rules and unknown edges"
    sweeps = SWEEPS * (request.sampling.chains or CHAINS)
    if sweeps * sweep_seconds(job, problem.substeps) > (request.sampling.seconds or math.inf):
        return "following the expert's look ahead would take more `seconds`"
    return None
