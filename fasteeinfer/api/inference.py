"""`infer`: from a problem and data to a result."""

import os
import warnings
from typing import TYPE_CHECKING, Any, cast

from fasteeinfer.core import (
    Data,
    Engine,
    Job,
    Method,
    Model,
    Pinned,
    Request,
    SamplingOptions,
    require_model,
    with_columns_of,
    with_settling,
)
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.engine import ExactEngine
from fasteeinfer.utils import FitWarning, meter, thread_count, working_time

from .planner import plan_search
from .registry import engine_named
from .result import Result

if TYPE_CHECKING:
    from distributed import Client

    from fasteeinfer.parallel.checkpoint import Checkpoint


class SolvedProblem:
    """What `infer`, `simulate` and the rest need of a `Solution`."""

    def __init__(self, cache: ModelCache) -> None:
        self._cache = cache
        self.problem = cache.problem
        self.threads = cache.threads
        self.engine = ExactEngine(cache)


def unwrapped(problem: Model | SolvedProblem) -> tuple[Model, Engine]:
    """The problem itself, and the engine that solves its expert's decision problem."""
    if isinstance(problem, SolvedProblem):
        return problem.problem, problem.engine
    return require_model(problem), engine_named("exact")


def infer(
    problem: Model | SolvedProblem,
    data: Data,
    likelihood: str | None = None,
    *,
    account: Pinned = None,
    search: str = "auto",
    engine: str | None = None,
    iterations: int | None = None,
    seconds: float | None = None,
    chains: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    client: "Client | None" = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    _shard: Any = None,
) -> Result:
    """The posterior over a problem's candidates.

    Args:
        problem: from `load_problem`, or a `Solution`, whose solved models are then reused.
        data: from `read_data` or `simulate`.
        likelihood: "robust" (the default), "exact", "paper" or "conventional" (the default with no expert).
        account: pins how the actions were chosen, for all experimenters or by name: "expert", "observer",
            "biased" or "protocol".
        search: "exhaustive", "sample", or "auto" to choose by the estimated cost.
        engine: its name, such as "exact" or "paths". By default it is chosen by the estimated cost.
        iterations: of each chain of a sampled search. With no `seconds` either, they run until they agree.
        seconds: a time budget, overrun by at most a quarter and a second. "auto" is exhaustive if that fits.
        chains: how many independent runs a sampled search compares.
        threads: by default, as many as this process may use. The result does not depend on it.
        seed: for a sampled search.
        client: a `dask.distributed.Client`, whose workers then do the search.
        checkpoint: a file to keep the work so far in. If it exists, the search resumes from it.
        progress: whether to show it on standard error; by default, if that is a terminal.
    """
    solved = problem if isinstance(problem, SolvedProblem) else None
    model = unwrapped(problem)[0]
    threads = solved.threads if solved and threads is None else thread_count(threads)
    data = with_columns_of(model, data)
    model.check_data(data)
    job = Job(
        model, with_settling(model, data), Method.of(model, likelihood, account), seed, notes=model.notes
    )
    spread = client is not None or checkpoint is not None or _shard is not None
    request = Request(job, threads, search, SamplingOptions(iterations, seconds, chains), spread, engine)

    plan = None
    if not (checkpoint and os.path.isfile(checkpoint)):  # which holds its plan
        with meter("Preparing", progress) as tick:
            plan = plan_search(request, solved.engine if solved else None, tick)
        plan.planning_seconds = working_time() - request.began
        if not spread and plan.parts == 1:
            with meter(plan.label, progress) as tick:
                return Result.of(plan.run(threads, tick))
    from .portable import drive

    found = drive(request, plan, client, checkpoint, _shard, progress)
    if _shard is not None:
        return found  # a `Checkpoint`, for `infer_shard`
    for caution in found.diagnostics.get("cautions", ()) if found.search == "sample" else ():
        warnings.warn(caution, FitWarning, stacklevel=2)
    return Result.of(found)


def infer_shard(
    problem: Model | SolvedProblem,
    data: Data,
    shard: str | tuple[int, int],
    likelihood: str | None = None,
    **options: Any,
) -> "Checkpoint":
    """Shard "I/N" of `infer`'s classes or chains, with I from 0. `save` each one, and `merge` the files.

    It takes all of `infer`'s options.
    """
    from fasteeinfer.parallel.checkpoint import Shard

    return cast("Checkpoint", infer(problem, data, likelihood, _shard=Shard.of(shard), **options))
