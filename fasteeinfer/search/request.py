"""From what a caller asked for to a plan in parts, for searches that are large or are spread out."""

from dataclasses import dataclass, replace
from typing import Any

from fasteeinfer.cluster.driver import Venue, carry_out
from fasteeinfer.cluster.inference import Inference
from fasteeinfer.cluster.ledger import essence
from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.files.inputs import pack_data, pack_problem
from fasteeinfer.inference.method import Method
from fasteeinfer.progress import meter, part_of
from fasteeinfer.search import cost, exhaustive
from fasteeinfer.search.job import Job
from fasteeinfer.search.pruning import plan_pruning

QUICK = 10.0  # estimated seconds: a conventional search this short can wait until it is asked for


@dataclass(frozen=True, eq=False)
class Request:
    bank: Bank
    data: Data
    method: Method
    search: str
    seed: int
    sampling: dict[str, Any]  # the sampler's options

    def run(self, venue: Venue) -> Any:
        return carry_out(lambda: self._plan(venue), self._asked, venue)

    def _asked(self) -> dict[str, Any]:
        return {
            "problems": essence(pack_problem(self.bank.problem)["tables"]),
            "data": essence(pack_data(self.data)),
            "likelihoods": vars(self.method),
            "searches": self.search,
            "seeds": self.seed,
            **self.sampling,
        }

    def _plan(self, venue: Venue) -> Inference:
        problem, search, notes, quick = self.bank.problem, self.search, [], False
        if search == "exhaustive":
            exhaustive.check_size(self.bank)
        if search != "sample" and not cost.is_small(problem, self.data):
            estimate = cost.estimate(problem, self.data, self.method, 1, self.sampling["seconds"])
            spread = any(place is not None for place in (venue.client, venue.shard, venue.checkpoint))
            quick = estimate.exhaustive_seconds < QUICK and not spread
            if search == "auto":
                search, notes = estimate.search, [estimate.reason]
        with meter("Preparing", venue.progress) as tick:
            job, bank = Job.plan(self.bank, self.data, self.method, self.seed, part_of(tick, 0, 2))
            job = replace(job, notes=(*job.notes, *notes))
            if search == "sample":
                return Inference(job, search, self.sampling, bank)
            streams = exhaustive.streams(problem)
            prunes = streams and self.method.likelihood != "conventional"
            pruning = plan_pruning(job.scorer(bank), part_of(tick, 1, 2)) if prunes else {}
        return Inference(job, "exhaustive", {"measure": streams or not quick, **pruning}, bank)
