"""`infer`: from a problem and data to a result."""

import os
from numbers import Integral
from typing import TYPE_CHECKING, Any

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.errors import InputError
from fasteeinfer.inference.method import Method, Pinned, one_of
from fasteeinfer.progress import meter
from fasteeinfer.result import Result
from fasteeinfer.search import cost, exhaustive
from fasteeinfer.search.job import Job, check_data

if TYPE_CHECKING:
    from fasteeinfer.cluster.ledger import Ledger

SEARCHES = ("auto", "exhaustive", "sample")


def infer(
    problem: Any,
    data: Data,
    likelihood: str | None = None,
    *,
    account: Pinned = None,
    search: str = "auto",
    iterations: int | None = None,
    seconds: float | None = None,
    chains: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Result:
    """The posterior over a problem's candidates.

    Args:
        problem: from `load_problem`, or a `Solution`, whose solved models are then reused.
        data: from `read_data` or `simulate`.
        likelihood: "robust" (the default), "exact", "paper" or "conventional" (the default with no expert).
        account: pins how the actions were chosen, for all experimenters or by name: "expert", "observer",
            "biased" or "protocol".
        search: "exhaustive", "sample", or "auto" to choose by the estimated cost.
        iterations: of each chain of a sampled search. With no `seconds` either, they run until they agree.
        seconds: a sampled search's time budget. "auto" is exhaustive if it expects that to fit.
        chains: how many independent runs a sampled search compares.
        threads: by default, as many as this process may use. The result does not depend on it.
        seed: for a sampled search.
        client: a `dask.distributed.Client`, whose workers then do the search.
        checkpoint: a file to keep the work so far in. If it exists, the search resumes from it.
        progress: whether to show it on standard error; by default, if that is a terminal.
    """
    sampling = {"iterations": iterations, "seconds": seconds, "chains": chains}
    venue = {"client": client, "checkpoint": checkpoint, "progress": progress}
    result: Result = _infer(problem, data, likelihood, account, search, seed, threads, sampling, venue)
    return result


def infer_shard(
    problem: Any,
    data: Data,
    shard: str | tuple[int, int],
    likelihood: str | None = None,
    *,
    account: Pinned = None,
    search: str = "auto",
    iterations: int | None = None,
    seconds: float | None = None,
    chains: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> "Ledger":
    """Shard "I/N" of `infer`'s classes or chains, with I from 0. `save` each one, and `merge` the files."""
    from fasteeinfer.cluster.ledger import Shard

    sampling = {"iterations": iterations, "seconds": seconds, "chains": chains}
    venue = {"client": client, "checkpoint": checkpoint, "progress": progress, "shard": Shard.of(shard)}
    ledger: Ledger = _infer(problem, data, likelihood, account, search, seed, threads, sampling, venue)
    return ledger


def _infer(
    problem: Any,
    data: Data,
    likelihood: str | None,
    account: Pinned,
    search: str,
    seed: int,
    threads: int | None,
    sampling: dict[str, Any],
    venue: dict[str, Any],
) -> Any:
    one_of(search, SEARCHES, "search")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0, not {seed!r}")
    bank = problem.bank(threads) if hasattr(problem, "bank") else Bank(problem, threads)
    method = Method.of(bank.problem, likelihood, account)
    check_data(bank.problem, data)
    if given := [name for name, value in sampling.items() if value is not None]:
        if search == "exhaustive":
            raise InputError(f"an exhaustive search takes no {given[0]}: that is for a sampled one")
        from fasteeinfer.sampling.sampler import check_options

        check_options(**sampling)
    here = all(value is None for name, value in venue.items() if name != "progress")
    if (
        here
        and search != "sample"
        and not exhaustive.streams(bank.problem)
        and cost.is_small(bank.problem, data)
    ):
        return _at_once(bank, data, method, seed, venue["progress"])
    from fasteeinfer.cluster.driver import Venue
    from fasteeinfer.search.request import Request

    return Request(bank, data, method, search, seed, sampling).run(Venue(bank.threads, **venue))


def _at_once(bank: Bank, data: Data, method: Method, seed: int, progress: bool | None) -> Result:
    """With no parts, no plan and no estimate of the cost, which would all take longer than a small search."""
    with meter("Preparing", progress) as tick:
        job, bank = Job.plan(bank, data, method, seed, tick)
    scorer = job.scorer(bank)
    with meter("Scoring candidates", progress) as tick:
        tally = exhaustive.scan(scorer, range(bank.family.space.size), tick)
    return exhaustive.conclude(job, scorer, tally)
