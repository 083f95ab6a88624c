"""Independent chains over a graded network, each resumable and advanced a little at a time."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fasteeinfer.core.job import Job, SamplingOptions
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.graded.chain import GradedChain
from fasteeinfer.engines.graded.cost import EXPERT_WARM_UPS, FEW_CELLS, ON_TIME, SHORTEST, STRETCH, Workload
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.expert import ExpertChain
from fasteeinfer.engines.graded.position import Position
from fasteeinfer.engines.graded.summary import summarise
from fasteeinfer.engines.graded.trace import FAIR, PRECISE, EdgeAgreement, MomentTrace
from fasteeinfer.engines.graded.windows import Windows
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.sampling.chains import ChainSearch, Pace, RunState
from fasteeinfer.utils.progress import Tick


@dataclass(frozen=True, kw_only=True)
class GradedState(RunState):
    position: Position
    kept: MomentTrace
    discarded: int = 0  # iterations, which the random streams do not count


class _Run:
    def __init__(self, search: "GradedSearch", part: int) -> None:
        self._design, self._windows, self._seed = search.design, search.windows, (search.job.seed, part)
        self._new_chain = GradedChain if search.accounts is None else partial(ExpertChain, search.accounts)
        self._causes_first = part % 2 == 0  # edges and hidden causes seldom trade places, so try both
        self._warm_up = search.pace.warm_up
        self._chain: GradedChain | None = None

    def start(self) -> GradedState:
        position = Position.start(self._design, self._windows, np.random.default_rng(self._seed))
        return GradedState(traces={}, position=position, kept=MomentTrace.empty(self._design))

    def _stream(self, iteration: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, iteration])

    def _warmed_without_expert(self, state: GradedState) -> GradedState:
        """A network that was bent to fit a protocol's actions stays bent for long, so the chain starts again.

        Until it finds an expert, it then repeats the `conventional` chain, if their warm-ups are as long.
        """
        position, length = self.start().position, max(1, (state.iteration + 1) // EXPERT_WARM_UPS)
        chain = GradedChain(self._design, self._windows, position, self._causes_first)
        for iteration in range(1, length):
            chain.iterate(self._stream(iteration), iteration / length)
        return replace(state, position=position, warmth=1.0, discarded=state.iteration + 1 - length)

    def iterate(self, state: GradedState, warmth: float) -> GradedState:
        if self._chain is None:  # the state that was handed in may be on its way to a checkpoint
            state = deepcopy(state)
            self._chain = self._new_chain(self._design, self._windows, state.position, self._causes_first)
        rng = self._stream(state.iteration + 1 - state.discarded)
        moments = self._chain.iterate(rng, warmth + state.kept.count / self._warm_up)
        if state.warmth < 1 <= warmth and self._chain.misled:
            self._chain = None
            return self.iterate(self._warmed_without_expert(state), warmth)
        if warmth >= 1:
            state.kept.add(self._design, state.position, moments, self._chain.chances)
        return replace(state, iteration=state.iteration + 1, warmth=warmth)


class GradedSearch(ChainSearch[GradedState]):
    """Its states keep moments and not `traces`, and it judges agreement in its own way."""

    state_type = GradedState

    def __init__(self, engine: Engine, job: Job, design: GradedDesign, sampling: SamplingOptions) -> None:
        self.design, self.windows = design, Windows(design)
        self.accounts = None if job.method.likelihood == "conventional" else AccountSampler(job)
        self._work = work = Workload(design.problem, len(job.data), self.accounts is not None)
        pace = Pace((), 1, work.warm_up, SHORTEST, work.most_iterations)
        super().__init__(engine, job, pace, replace(sampling, chains=sampling.chains or work.chains))
        if sampling.open_ended:  # its last iteration allows for the whole warm-up
            self.warm_up_share = 1.0
        # Such chains are mostly in Python, so threads would only wait for each other.
        self.wide |= work.cells < FEW_CELLS / 3

    def chain(self, part: int, threads: int, tick: Tick) -> _Run:
        return _Run(self, part)

    def iteration_seconds(self, warmth: float) -> float:
        return self._work.iteration_seconds

    def _may_stop(self, state: GradedState) -> bool:
        return state.kept.count >= SHORTEST and state.kept.count % STRETCH == 0

    def _agree(self, states: Sequence[GradedState]) -> bool:
        error = EdgeAgreement.of([state.kept for state in states], self.design).standard_error
        return error < (PRECISE if states[0].kept.count < ON_TIME else FAIR)

    def conclude(self, states: Sequence[GradedState], threads: int) -> Posterior:
        traces, iterations = [state.kept for state in states], min(state.iteration for state in states)
        summary = partial(summarise, self.design, self.windows, traces, iterations, self.accounts)
        return Posterior(self.job, self.engine, self.name, summary, None, threads)
