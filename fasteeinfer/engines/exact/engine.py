"""The exact engine."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.core import (
    CHAINS,
    Cost,
    Engine,
    ExpertTooCostly,
    Job,
    Likelihood,
    Model,
    Planner,
    Posterior,
    Request,
    SamplingOptions,
    Search,
)
from fasteeinfer.inference import exhaustive
from fasteeinfer.inference.belief_choice import choose_beliefs, with_beliefs
from fasteeinfer.inference.exhaustive import Exhaustive, plan_pruning
from fasteeinfer.inference.timing_average import TimingAverage
from fasteeinfer.utils import (
    GRACE,
    SIDE_SHARE,
    AnyDict,
    AnyMapping,
    DeclinedError,
    InputError,
    Integers,
    OutOfTime,
    Tick,
    as_tables,
    duration,
    part_of,
    silent,
    thread_count,
)

from . import cost
from .cache import ModelCache, compiler_of
from .calibration import calibrate
from .model_average import exact_draws, model_average
from .policies import ExactPlanner, exact_controller
from .scorer import Scorer

USUAL_GAIN = 2  # how much quicker a search may be than its estimate
LEAST_ITERATIONS = 30  # of each chain, for the experimenter to be worth modelling
UNSOLVABLE = 300.0  # estimated seconds that an expert under an inferred timing may cost
NO_TIME = "the `seconds` allowed were too few to model the experimenter"
CANNOT_PLAN = "solving the expert's problem under the timing that the data ask for would take too long"
EXPLAINED_ROWS = 30, 5_000  # the least and the most
EXPLAINED_WORK = 1 << 25  # rows x hidden states


class _Finished(Exhaustive):
    """A search that was made while it was planned, to see if it would fit the budget."""

    def __init__(self, found: Posterior) -> None:
        super().__init__(found.engine, found.job)
        self._found = found

    def run(self, threads: int, tick: Tick = silent) -> Posterior:
        return self._found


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

    def likelihood(self, job: Job, threads: int | None, stages: Integers | None = None) -> Likelihood:
        if job.timings is not None:
            return TimingAverage(job, lambda timed: self.likelihood(timed, threads, stages))
        return Scorer(self, self.cache(job.problem, threads), job, stages)

    def planner(self, problem: Model, threads: int | None, tick: Tick = silent) -> Planner:
        return ExactPlanner(self.cache(problem, threads), tick)

    state_estimator = staticmethod(model_average)
    draws = staticmethod(exact_draws)
    controller = staticmethod(exact_controller)

    def affordable_rows(self, posterior: Posterior) -> int:
        return int(np.clip(EXPLAINED_WORK // compiler_of(posterior.problem).breadth, *EXPLAINED_ROWS))

    def prepare(self, job: Job, threads: int, tick: Tick = silent) -> Job:
        """With the parameters that were left out estimated, and a biased expert's possible beliefs chosen."""
        return with_beliefs(self, calibrate(self, Request(job, threads), tick), threads, tick)

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        given = request.job
        if request.search == "exhaustive":
            exhaustive.check_size(given.problem)
        job = calibrate(self, request, part_of(tick, 0, 3))
        request = request.with_job(job)
        if request.sampling.seconds is not None:
            return self._within_budget(request, tick)
        has_new_timing = job.problem.timings != given.problem.timings or job.timings is not None
        may_be_unsolvable = has_new_timing and job.method.likelihood == "robust"
        if may_be_unsolvable and self.cost(replace(request, threads=1)).seconds > UNSOLVABLE:
            raise ExpertTooCostly(job, CANNOT_PLAN)
        search = request.search
        if search == "auto" and not cost.is_small(job):
            estimate = self.cost(replace(request, threads=1))
            search = estimate.search
            job = replace(job, notes=(*job.notes, estimate.reason))
        if search == "sample":
            return self.restore(
                with_beliefs(self, job, request.threads, tick), search, as_tables(request.sampling)
            )
        return self._exhaustive(request.with_job(job), tick)

    def _exhaustive(self, request: Request, tick: Tick) -> Search[Any]:
        job, scan = choose_beliefs(self, request.job, request.threads, part_of(tick, 1, 3))
        if cost.is_worth_screening(job):
            job = replace(job, screened=True)
        streams = exhaustive.streams(job.problem)
        if not (streams or request.spread or job.screened) and cost.is_small(job):
            return Exhaustive(self, job, measure=False)
        options: AnyDict = {
            "measure": streams or not job.screened,
            "scan": scan if job.screened else None,
        }
        is_long = job.screened and scan is None and not cost.is_screened_whole(job)
        if is_long or (streams and job.method.likelihood != "conventional"):
            options |= plan_pruning(self.likelihood(job, request.threads), part_of(tick, 2, 3))
        return self.restore(job, "exhaustive", options)

    def _within_budget(self, request: Request, tick: Tick) -> Search[Any]:
        """Estimates are rough, so where a clock may be read, an exhaustive search that might fit is tried."""
        job = request.job
        budget = request.budget
        is_robust = job.method.likelihood == "robust"
        estimate = cost.estimate(self, replace(request, threads=1))
        # Time is left to fall back on sampling; under `robust`, also on the readings alone.
        allowed = budget.share((1 - SIDE_SHARE) ** (2 if is_robust else 1), GRACE)
        hope = 1 if request.spread else USUAL_GAIN * request.threads
        if request.search == "auto" and estimate.exhaustive_seconds <= hope * allowed.seconds:
            with suppress(OutOfTime):
                checked = allowed.enforced(tick)
                search = self._exhaustive(request, checked)
                return search if request.spread else _Finished(search.run(request.threads, checked))
        plan = cost.sampling_plan(self, job, budget.seconds)
        each = (request.sampling.chains or CHAINS) * plan.iteration_seconds_at(estimate.candidate_seconds)
        if is_robust and LEAST_ITERATIONS * each > budget.left + GRACE:
            raise ExpertTooCostly(job, NO_TIME)
        if each > budget.seconds + GRACE:
            least = duration(2 * each)
            raise DeclinedError(
                f"{job.problem.name}: the shortest search would take {least}: allow more `seconds`"
            )
        job = with_beliefs(self, job, request.threads, tick, budget.left / 10)
        return self.restore(job, "sample", as_tables(request.sampling))

    def restore(self, job: Job, search: str, options: AnyMapping) -> Search[Any]:
        made: Search[Any]
        if search == "exhaustive":
            # A scan leaves little to do.
            is_whole = job.screened and (options.get("scan") or cost.is_screened_whole(job))
            size = None if is_whole else compiler_of(job.problem).batch_size
            made = Exhaustive(self, job, size, **options)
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
