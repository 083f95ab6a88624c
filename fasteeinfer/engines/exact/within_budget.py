"""The best search that fits a caller's `seconds`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from fasteeinfer.core.job import ExpertTooCostly, Job, Request
from fasteeinfer.core.protocols import Engine, Search
from fasteeinfer.core.scores import Scan
from fasteeinfer.engines.exact import cost
from fasteeinfer.inference.belief_choice import choose_beliefs, with_beliefs
from fasteeinfer.inference.exhaustive import Exhaustive, RangeState, streams
from fasteeinfer.inference.sampling.plan import CHAINS
from fasteeinfer.utils.budget import OutOfTime
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.formatting import duration
from fasteeinfer.utils.progress import Tick, silent
from fasteeinfer.utils.records import as_tables

GRACE = 0.3  # seconds that any budget may be overrun by, for each of preparing and searching
# Of the time that is left. A robust search leaves enough to fall back on the measurements alone.
EXHAUSTIVE_SHARE, ROBUST_SHARE, BELIEFS_SHARE = 0.85, 0.6, 0.1
USUAL_GAIN = 2  # how much quicker a search may be than its estimate
LEAST_ITERATIONS, USEFUL_ITERATIONS = 2, 30  # of each chain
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
    job, budget = request.job, request.budget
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
