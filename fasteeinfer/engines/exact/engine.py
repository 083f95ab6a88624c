"""The exact engine."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.environment import Draw
from fasteeinfer.core.estimators import Controller, Planner, StateEstimator
from fasteeinfer.core.job import CHAINS, Cost, ExpertTooCostly, Job, Request, SamplingOptions
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior, Scan
from fasteeinfer.core.protocols import Engine, Likelihood, Search
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact import cost
from fasteeinfer.engines.exact.cache import ModelCache, compiler_of
from fasteeinfer.engines.exact.experts import ExactPlanner
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.inference import exhaustive
from fasteeinfer.inference.belief_choice import choose_beliefs, with_beliefs
from fasteeinfer.inference.exhaustive import Exhaustive, RangeState, plan_pruning, streams
from fasteeinfer.inference.timing_average import TimingAverage
from fasteeinfer.utils.budget import OutOfTime
from fasteeinfer.utils.errors import DeclinedError, InputError
from fasteeinfer.utils.formatting import duration
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.records import as_tables, from_tables
from fasteeinfer.utils.resources import thread_count

# The best search that fits a caller's `seconds`.

GRACE = 0.3  # seconds that any budget may be overrun by, for each of preparing and searching
# Of the time that is left. A robust search leaves enough to fall back on the measurements alone.
EXHAUSTIVE_SHARE = 0.85
ROBUST_SHARE = 0.6
BELIEFS_SHARE = 0.1
USUAL_GAIN = 2  # how much quicker a search may be than its estimate
# Of each chain.
LEAST_ITERATIONS = 2
USEFUL_ITERATIONS = 30
NO_TIME = "the `seconds` allowed were too few to model the experimenter"


class _Finished(Exhaustive):
    """A search of one part, which has been made already."""

    def __init__(self, engine: Engine, job: Job, scan: Scan | None, threads: int, tick: Tick) -> None:
        super().__init__(engine, job, measure=not job.screened, scan=scan)
        self._state = super().advance(0, None, threads, tick)

    def advance(self, part: int, state: RangeState | None, threads: int, tick: Tick = silent) -> RangeState:
        return self._state


def plan_within(engine: Engine, request: Request, tick: Tick) -> Search[Any]:
    """Exhaustive if that fits, or else sampled."""
    job = request.job
    budget = request.budget
    estimate = cost.estimate(engine, replace(request, threads=1))
    if request.search == "auto" and not streams(job.problem):
        with suppress(OutOfTime):
            if search := _exhaustive(engine, request, estimate.exhaustive_seconds, tick):
                return search
    chains = request.sampling.chains or CHAINS
    each = chains * cost.sampling_plan(engine, job, budget.seconds).iteration_seconds_at(
        estimate.candidate_seconds
    )
    if job.method.likelihood == "robust" and USEFUL_ITERATIONS * each > budget.left + GRACE:
        raise ExpertTooCostly(job, NO_TIME)
    if LEAST_ITERATIONS * each > 2 * (budget.seconds + GRACE):
        raise DeclinedError(
            f"{job.problem.name}: the shortest search would take {duration(LEAST_ITERATIONS * each)}: "
            "allow more `seconds`"
        )
    job = with_beliefs(engine, job, request.threads, tick, budget.share(BELIEFS_SHARE).seconds)
    return engine.restore(job, "sample", as_tables(request.sampling))


def _exhaustive(engine: Engine, request: Request, seconds: float, tick: Tick) -> Search[Any] | None:
    """Estimates are rough, so where a clock may be read, a search that might fit is simply tried."""
    job = request.job
    allowed = request.budget.share(
        ROBUST_SHARE if job.method.likelihood == "robust" else EXHAUSTIVE_SHARE, GRACE
    )
    if request.spread:
        fits = seconds <= allowed.seconds
    else:
        fits = seconds / USUAL_GAIN / request.threads <= allowed.seconds
    if not fits:
        return None
    job, scan = choose_beliefs(engine, job, request.threads, allowed.enforced(tick))
    job = replace(job, screened=cost.is_worth_screening(job))
    scan = scan if job.screened else None
    if request.spread:
        return engine.restore(job, "exhaustive", {"scan": as_tables(scan)})
    return _Finished(engine, job, scan, request.threads, allowed.enforced(tick))


# What the exact engine takes on, and how it plans a search.

UNSOLVABLE = 300.0  # estimated seconds that an expert under an inferred timing may cost
CANNOT_PLAN = "solving the expert's problem under the timing that the data ask for would take too long"
EXPLAINED_ROWS = 30, 5_000  # the least and the most
EXPLAINED_WORK = 1 << 25  # rows x hidden states


class ExactEngine(Engine):
    """`solved` is a `Solution`'s cache, which serves its problem without solving again."""

    name = "exact"
    solves_expert = True

    def __init__(self, solved: ModelCache | None = None) -> None:
        self._solved = solved

    def cache(self, problem: Model, threads: int | None) -> ModelCache:
        if self._solved is None or not _is_same(self._solved.problem, problem):
            return ModelCache(problem, threads)
        cache = copy(self._solved)
        cache.threads = cache.threads if threads is None else thread_count(threads)
        return cache

    def refusal(self, request: Request) -> InputError | None:
        try:
            compiler_of(request.job.problem)
        except InputError as error:
            return error
        return None

    def is_plainly_best(self, request: Request) -> bool:
        if request.job.problem.n_states > cost.WIDE_STATES:  # it may fall into pieces, or be quicker sampled
            return False
        return request.search == "exhaustive" or cost.is_small(request.job, cost.is_hurried(request))

    def cost(self, request: Request) -> Cost:
        return cost.estimate(self, request).cost

    def likelihood(
        self, job: Job, threads: int | None, stages: NDArray[np.integer] | None = None
    ) -> Likelihood:
        if job.timings is not None:
            return TimingAverage(job, lambda timed: self.likelihood(timed, threads, stages))
        return self.scorer(job, threads, stages)

    def scorer(self, job: Job, threads: int | None, stages: NDArray[np.integer] | None = None) -> Scorer:
        """Under the problem's own timing."""
        return Scorer(self, self.cache(job.problem, threads), job, stages)

    def planner(self, problem: Model, threads: int | None, tick: Tick = silent) -> Planner:
        return ExactPlanner(self.cache(problem, threads), tick)

    def state_estimator(
        self, posterior: Posterior, settings: Settings | None = None, most: int | None = None
    ) -> StateEstimator:
        from fasteeinfer.engines.exact.model_average import MOST_MODELS, model_average

        return model_average(posterior, settings, most or MOST_MODELS)

    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        from fasteeinfer.engines.exact.model_average import exact_draws

        return exact_draws(posterior, count, rng, trajectory)

    def controller(
        self, posterior: Posterior, goal: int, condition: str | None, rng: Generator
    ) -> Controller | None:
        from fasteeinfer.engines.exact.controller import exact_controller

        return exact_controller(posterior, goal, condition, rng)

    def affordable_rows(self, posterior: Posterior) -> int:
        return int(np.clip(EXPLAINED_WORK // compiler_of(posterior.problem).breadth, *EXPLAINED_ROWS))

    def prepare(self, job: Job, threads: int, tick: Tick = silent) -> Job:
        """With the parameters that were left out estimated, and a biased expert's possible beliefs chosen."""
        return with_beliefs(self, self.calibrated(Request(job, threads, "exhaustive"), tick), threads, tick)

    def calibrated(self, request: Request, tick: Tick) -> Job:
        """With the noise, the measurement parameters and the timing estimated, if they were left out."""
        job = request.job
        infers_timing = bool(job.problem.open_timings) and not job.method.is_literal
        if job.problem.complete and not infers_timing:
            return job
        from fasteeinfer.engines.exact.calibration import estimate

        return estimate(self, request, infers_timing, tick)

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        given = request.job
        if request.search == "exhaustive":
            exhaustive.check_size(given.problem)
        if (job := self.calibrated(request, part_of(tick, 0, 3))) is not given:
            request = request.with_job(job)
        if request.sampling.seconds is not None:
            return plan_within(self, request, part_of(tick, 1, 3))
        has_new_timing = job.problem.timings != given.problem.timings or job.timings is not None
        if (
            has_new_timing
            and job.method.likelihood == "robust"
            and self.cost(replace(request, threads=1)).seconds > UNSOLVABLE
        ):
            raise ExpertTooCostly(job, CANNOT_PLAN)
        return self._plan_search(request, tick)

    def _plan_search(self, request: Request, tick: Tick) -> Search[Any]:
        job = request.job
        search = request.search
        notes = []
        small = search != "sample" and cost.is_small(job)
        if search == "auto" and not small:
            estimate = self.cost(replace(request, threads=1))
            search = estimate.search
            notes.append(estimate.reason)
        job, scan = choose_beliefs(self, job, request.threads, part_of(tick, 1, 3))
        job = replace(job, notes=(*job.notes, *notes)) if notes else job
        if search == "sample":
            return self.restore(job, search, as_tables(request.sampling))
        job = replace(job, screened=cost.is_worth_screening(job))
        streams = exhaustive.streams(job.problem)
        options = {"scan": as_tables(scan if job.screened else None)}
        if small and not (streams or request.spread or job.screened):
            return Exhaustive(self, job, measure=False)
        is_long = job.screened and scan is None and not cost.is_screened_whole(job)
        if is_long or (streams and job.method.likelihood != "conventional"):
            options |= plan_pruning(self.likelihood(job, request.threads), part_of(tick, 2, 3))
        return self.restore(job, "exhaustive", {"measure": streams or not job.screened, **options})

    def restore(self, job: Job, search: str, options: Mapping[str, Any]) -> Search[Any]:
        made: Search[Any]
        if search == "exhaustive":
            scan = from_tables(Scan, options["scan"]) if options.get("scan") else None
            whole = job.screened and (scan is not None or cost.is_screened_whole(job))  # a scan leaves little
            size = None if whole else compiler_of(job.problem).batch_size
            made = Exhaustive(self, job, size, **{**options, "scan": scan})
        else:
            from fasteeinfer.inference.sampling.sampler import Sampler

            plan = cost.sampling_plan(self, job, options.get("seconds"))
            made = Sampler(self, job, plan, SamplingOptions(**options))
        made.wide |= job.problem.n_states >= cost.WIDE_STATES
        return made


def _is_same(solved: Model, problem: Model) -> bool:
    """A timing that is left out was solved as the paper's."""
    if solved is problem or not solved.open_timings:
        return solved is problem
    return solved.with_usual_timing().to_dict() == problem.to_dict()
