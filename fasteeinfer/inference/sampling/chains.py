"""What every sampled search shares: independent chains, advanced a little at a time until they agree."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fasteeinfer.core import CHAINS, Engine, Job, Request, SamplingOptions, Search
from fasteeinfer.utils import SIDE_SHARE, AnyDict, Floats, Strings, Tick, as_tables, log, silent, working_time

from . import trace

LEAST_SHARE = 0.2  # of a budget that the chains get, however long planning took
SECONDS_PER_CALL = 0.3  # as estimated, on one core


@dataclass(frozen=True, kw_only=True)
class RunState:
    traces: dict[str, trace.Trace]  # by population
    iteration: int = 0
    warmth: float = 0.0  # the share of the warm-up that is over
    seconds: float = 0.0
    progress: float = 0.0


S = TypeVar("S", bound=RunState)


class Run(Protocol[S]):
    """One chain, for the length of one call of `advance`."""

    def start(self) -> S: ...

    def iterate(self, state: S, warmth: float) -> S:
        """`warmth` is the share of the warm-up that is over after this iteration."""


class Pace(NamedTuple):
    names: Strings  # "full" and, if the actions count, "measured": that splits each edge's evidence
    walkers: int
    warm_up: int  # iterations
    shortest: int  # iterations after the warm-up, before agreement may stop the chains
    last: int  # the iteration at which chains that disagree are given up


class ChainSearch(Search[S]):
    """Its parts are independent chains. Their traces start with each value of each unknown."""

    name = "sample"
    label = "Sampling"
    warm_up_share = 0.25  # the most of the iterations or seconds that it may take

    def __init__(self, engine: Engine, job: Job, pace: Pace, sampling: SamplingOptions) -> None:
        self.engine = engine
        self.job = job
        self.pace = pace
        self.in_rounds = sampling.open_ended
        self.iterations = sampling.iterations
        self.seconds = sampling.seconds
        self.parts = int(sampling.chains or CHAINS)
        self.wide = bool(self.seconds)  # chains divide a time budget, so fill it only by taking turns
        self.measures = job.method.likelihood == "conventional" or "measured" in pace.names
        self._at_once = 1
        self._last = pace.last if sampling.open_ended else self.iterations or math.inf

    @abstractmethod
    def chain(self, part: int, threads: int, tick: Tick) -> Run[S]: ...

    @abstractmethod
    def iteration_seconds(self, warmth: float) -> float:
        """Estimated, on one core."""

    def side_by_side(self, request: Request) -> Self:
        """For chains that cannot use threads within them: they share a time budget among the threads."""
        if not request.spread:
            self._at_once = min(request.threads, self.parts)
            self.wide = False
        return self

    def options(self) -> AnyDict:
        return as_tables(SamplingOptions(self.iterations, self.seconds, self.parts))

    def advance(self, part: int, state: S | None, threads: int, tick: Tick = silent) -> S:
        began = working_time()
        seconds = (self.seconds or math.inf) * (1 if self.measures else 1 - SIDE_SHARE)  # for a second search
        allowed = max(seconds - self.planning_seconds, LEAST_SHARE * seconds) * self._at_once / self.parts
        chain = self.chain(part, threads, lambda _: tick(0))
        work = 0.0
        now = state or chain.start()
        latest = now.seconds / max(now.iteration, 1)  # the seconds that the next iteration should take
        while now.progress < 1 and work < SECONDS_PER_CALL:
            iteration = now.iteration + 1
            before = working_time()
            spent = now.seconds + before - began
            used = max(iteration / self._last, (spent + latest) / allowed)
            if now.warmth == 1 and spent + latest / 2 > allowed:
                return replace(now, progress=1.0)
            # `used` falls back after one slow iteration, but a warm-up cannot.
            warmth = min(1.0, max(now.warmth, iteration / self.pace.warm_up, used / self.warm_up_share))
            now = replace(chain.iterate(now, warmth), progress=min(1.0, used))
            latest = working_time() - before
            tick(now.progress)
            work += self.iteration_seconds(warmth)
            if self._may_stop(now):
                break
        return replace(now, seconds=now.seconds + working_time() - began) if self.seconds else now

    def _may_stop(self, state: S) -> bool:
        kept = state.traces["full"]
        return kept.count >= self.pace.shortest and trace.ends_stretch(kept)

    def agreements(self, states: Sequence[S]) -> list[trace.Agreement]:
        return [
            trace.Agreement.of([state.traces[name] for state in states], self.pace.walkers)
            for name in self.pace.names
        ]

    def settled(self, states: Sequence[S]) -> bool:
        """Whether to stop. Runs that are advanced in rounds reach the end of each stretch together."""
        if all(state.progress >= 1 for state in states):
            return True
        return self.in_rounds and all(map(self._may_stop, states)) and self._agree(states)

    def _agree(self, states: Sequence[S]) -> bool:
        return not any(agreement.faults() for agreement in self.agreements(states))

    def log_marginals(self, states: Sequence[S]) -> Iterator[list[Floats]]:
        """The full ones, then those from the measurements alone.

        With one imagined draw from the prior, so that a value never drawn is not called impossible.
        """
        problem = self.job.problem
        agreements = self.agreements(states)
        for each in agreements[0], agreements[-1]:
            by_unknown = np.split(each.chances, np.cumsum(problem.shape, dtype=int))
            yield [
                log((chances * each.draws + unknown.prior) / (each.draws + 1))
                for unknown, chances in zip(problem.unknowns, by_unknown, strict=False)
            ]

    def diagnostics(self, states: Sequence[S], *remarks: str) -> AnyDict:
        full, *measured = self.agreements(states)
        for each in measured:  # the answer mixes the two, so it is as uncertain as the worse
            full = full._replace(
                **{name: max(getattr(full, name), getattr(each, name)) for name in trace.ERRORS}
            )
        limit = (
            f"Sampling cannot measure log-odds beyond about {math.log(full.draws):.0f}: where the "
            "measurements alone reach that, the actions' share is not known, and shows as 0."
        )
        notes = [limit, *remarks] if measured else remarks
        return full.diagnostics(min(state.iteration for state in states), notes=notes)
