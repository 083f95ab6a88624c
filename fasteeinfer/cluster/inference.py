"""An inference as work in parts: ranges of classes, or chains."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

from fasteeinfer.cluster.work import State, Work
from fasteeinfer.engine.bank import Bank
from fasteeinfer.files.result_file import pack_job, unpack_job
from fasteeinfer.progress import Tick
from fasteeinfer.result import Result
from fasteeinfer.search.cost import WIDE_STATES
from fasteeinfer.search.exhaustive import Exhaustive
from fasteeinfer.search.job import Job


class Inference(Work):
    """`options` are those of `Exhaustive` or of `Sampler`."""

    kind = "inference"

    def __init__(self, job: Job, search: str, options: dict[str, Any], bank: Bank | None = None) -> None:
        self.job, self.search, self._bank = job, search, bank or Bank(job.problem, 1)
        self._searcher: Any
        if search == "exhaustive":
            self._searcher, self.label = Exhaustive(job, **options), "Scoring candidates"
        else:
            from fasteeinfer.sampling.sampler import Sampler

            self._searcher, self.label = Sampler(job, **options), "Sampling"
            self.in_rounds = options.get("iterations") is None and options.get("seconds") is None
        self.parts = self._searcher.parts
        # Chains divide a time budget between them, so they fill it only by taking turns.
        self.wide = self._bank.family.n_states >= WIDE_STATES or options.get("seconds") is not None

    def _bank_with(self, threads: int) -> Bank:
        bank = copy(self._bank)
        bank.threads = threads
        return bank

    def advance(self, part: int, state: State | None, threads: int, tick: Tick) -> State:
        return dict(self._searcher.advance(part, state, self._bank_with(threads), tick))

    def settled(self, states: Sequence[State]) -> bool:
        return bool(self._searcher.settled(states))

    def conclude(self, states: Sequence[State], threads: int) -> Result:
        if isinstance(self._searcher, Exhaustive):
            return self._searcher.result(states, self._bank_with(threads))
        findings = self._searcher.conclude(states, self._bank_with(threads))
        return Result(self.job, self.search, lambda: findings, None, threads)

    def to_dict(self) -> dict[str, Any]:
        return {"job": pack_job(self.job), "search": self.search, "options": self._searcher.options()}

    @classmethod
    def from_dict(cls, packed: dict[str, Any]) -> Self:
        return cls(unpack_job(packed["job"]), packed["search"], packed["options"])
