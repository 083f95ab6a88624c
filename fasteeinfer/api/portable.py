"""An inference on the driver: on several threads, on a cluster, from a checkpoint or as a shard."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from fasteeinfer.core import Job, Posterior, Request, SamplingOptions, Search
from fasteeinfer.inference.sampling.trace import ERRORS
from fasteeinfer.parallel.checkpoint import ENGINE, OPEN_TIMINGS, Portable, essence
from fasteeinfer.parallel.driver import carry_out
from fasteeinfer.utils import SIDE_SHARE, as_tables

from .registry import pack_job, unpack_job


class Inference(Portable):
    kind = "inference"

    def __init__(self, search: Search[Any]) -> None:
        self.work: Search[Any] = search

    def inputs(self) -> dict[str, Any]:
        return _inputs(self.work.job, self.work.engine.name)

    def conclude(self, states: Sequence[Any], threads: int) -> Posterior:
        """A finished record. If the search did not weigh the readings alone too, a second one does so now."""
        search = self.work
        found = search.conclude(states, threads)
        if search.measures:
            return found
        options = search.options()
        seconds = options["seconds"] and SIDE_SHARE * options["seconds"]
        sampling = SamplingOptions(options["iterations"], seconds, options["chains"])
        request = Request(search.job.conventional(), threads, search.name, sampling)
        alone = drive(request, search.engine.plan(request), None, None, None, False).summary
        summary = replace(found.summarise(), measured_log_marginals=alone.log_marginals)
        ours = summary.diagnostics
        theirs = alone.diagnostics
        for name in ours.keys() & ERRORS:
            ours[name] = max(ours[name], theirs[name])
        if ours["converged"] and not theirs["converged"]:
            ours.update(converged=False, warning=theirs["warning"])
        return replace(found, summarise=lambda: summary)

    def to_dict(self) -> dict[str, Any]:
        search = self.work
        return {
            "job": pack_job(search.job, search.engine),
            "search": search.name,
            "options": search.options(),
        }

    @classmethod
    def from_dict(cls, packed: dict[str, Any]) -> Self:
        job, engine = unpack_job(packed["job"])
        return cls(engine.restore(job, packed["search"], packed["options"]))


def _inputs(job: Job, engine: str | None) -> dict[str, Any]:
    return {
        "problems": essence(job.problem.to_dict()),
        "data": essence(as_tables(job.data)),
        "likelihoods": {name: getattr(job.method, name) for name in ("likelihood", "account", "confidence")},
        ENGINE: engine,
        "seeds": job.seed,
    }


def drive(request: Request, plan: Search[Any] | None, *execution: Any) -> Any:
    """The posterior; for a shard, its `Checkpoint`. `execution` is what follows `carry_out`'s threads."""

    def asked() -> dict[str, Any]:
        job = request.job
        search = {"searches": request.search, **as_tables(request.sampling)}
        return {**_inputs(job, request.engine), OPEN_TIMINGS: len(job.problem.open_timings), **search}

    return carry_out(Inference, Inference(plan) if plan else None, asked, request.threads, *execution)
