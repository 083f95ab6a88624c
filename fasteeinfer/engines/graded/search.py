"""Independent chains over a graded network, each resumable and advanced a little at a time."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import HORIZONS, Engine, Job, Posterior, SamplingOptions
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.inference.sampling.chains import ChainSearch, Pace, RunState
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.utils import AnyMapping, Tick

from .chain import GradedChain
from .design import GradedDesign
from .expert import BURN_INS, ExpertChain
from .position import Position
from .summary import PRESENT, MomentTrace, edge_agreement, summarise
from .windows import Windows

FEW_CELLS = 1500
PRECISE, FAIR = 0.02, 0.085  # standard errors: to stop early, and to stop on time
BURN_IN, SHORTEST, STRETCH = 50, 60, 20  # iterations: then the least kept, and those between comparisons
# Most edges are hopeless. So after so many kept iterations, each is offered by the root of its chance so far.
REVISIONS = 4, 10, 20, 40, 80, 160, 320
ALWAYS_OFFERED, LEAST_OFFERED = 0.03, 0.08
BURN_IN_SHARE = 0.4  # the most that it takes of a budget
# A run with no budget usually ends on time. If its chains disagree, it goes on while that is cheap.
ON_TIME, MOST_KEPT, MOST_SECONDS = 91, 951, 25.0  # iterations kept; the seconds are of one core


@dataclass(frozen=True)
class Workload:
    """How many chains and iterations a graded network gets, and how long they should take."""

    problem: GradedModel
    rows: int
    actions_count: bool

    @property
    def cells(self) -> int:
        return self.problem.n_components * self.rows

    @property
    def sweeps(self) -> int:
        """In an iteration: enough to outweigh the rest of it."""
        return int(np.clip(round(4000 / self.cells), 2, 8))

    @property
    def chains(self) -> int:
        """The posterior can have several modes, above all from few data. Many chains weigh them best.

        More and shorter ones would agree better, but share the bias of their start.
        """
        return 16 if self.cells < FEW_CELLS else 8

    @property
    def burn_in(self) -> int:
        return BURN_IN * (BURN_INS if self.actions_count else 1)

    @property
    def horizon(self) -> int:
        """The longest that an expert may have; 0 if the actions do not count."""
        goals = self.problem.expert.goals if self.actions_count and self.problem.expert else ()
        return max((goal.horizon or max(HORIZONS) for goal in goals), default=0)

    @cached_property
    def iteration_seconds(self) -> float:
        """Estimated, for one core."""
        size = self.problem.n_components
        each_row = 2.2e-7 * (size + 2) + 1.8e-9 * np.count_nonzero(self.problem.edges.present)
        each_row += 3e-9 * self.problem.n_actions * self.horizon * min(size, 20) ** 2
        return float(2e-4 * (1 + 6 * self.actions_count) + self.sweeps * self.rows * each_row)

    @property
    def most_iterations(self) -> int:
        """Of a run with no budget."""
        affordable = MOST_SECONDS / self.chains / self.iteration_seconds - (BURN_IN - 1)
        return self.burn_in - 1 + int(np.clip(affordable, ON_TIME, MOST_KEPT))


@dataclass(frozen=True, kw_only=True)
class GradedState(RunState):
    position: Position
    kept: MomentTrace
    discarded: int = 0  # iterations, which the random streams do not count


class _Run:
    def __init__(self, search: "GradedSearch", part: int) -> None:
        self._search = search
        self._seed = search.job.seed, part
        # Edges and hidden causes seldom trade places, so try both orders. In a screen, a cause that came
        # first would pass for the knock-out of a hub.
        self._edges_last = part % 2 == 0 and not search.design.is_screen
        self._chain: GradedChain | None = None

    def start(self) -> GradedState:
        search = self._search
        rng = np.random.default_rng(self._seed)
        position = Position.start(search.design, search.windows.start(rng), rng)
        kept = MomentTrace.empty(search.design, 4 if search.in_rounds else 1)  # such a run is never brief
        return GradedState(traces={}, position=position, kept=kept)

    def _stream(self, iteration: int) -> Generator:
        return np.random.default_rng([*self._seed, iteration])

    def _new_chain(self, position: Position, accounts: AccountSampler | None) -> GradedChain:
        search = self._search
        arguments = (
            search.design,
            search.windows,
            position,
            search.work.sweeps,
            self._edges_last,
        )
        return GradedChain(*arguments) if accounts is None else ExpertChain(accounts, *arguments)

    def _burnt_in_without_expert(self, state: GradedState) -> GradedState:
        """A network that was bent to fit a protocol's actions stays bent for long, so the chain starts again.

        Until it finds an expert, it then repeats the `conventional` chain, if their burn-ins are as long.
        """
        length = max(1, (state.iteration + 1) // BURN_INS)
        chain = self._new_chain(self.start().position, None)
        for iteration in range(1, length):
            chain.iterate(self._stream(iteration), iteration / length)
        return replace(state, position=chain.position, warmth=1.0, discarded=state.iteration + 1 - length)

    def iterate(self, state: GradedState, warmth: float) -> GradedState:
        if self._chain is None:  # the state that was handed in may be on its way to a checkpoint
            state = deepcopy(state)
            self._chain = self._new_chain(state.position, self._search.accounts)
        rng = self._stream(state.iteration + 1 - state.discarded)
        moments = self._chain.iterate(rng, warmth + state.kept.count / self._search.work.burn_in)
        if state.warmth < 1 <= warmth and self._chain.misled:
            self._chain = None
            return self.iterate(self._burnt_in_without_expert(state), warmth)
        if warmth >= 1:
            state.kept.add(self._chain, moments)
            if state.position.is_sparse and state.kept.count in REVISIONS:
                chances = state.kept.moments[..., PRESENT] / state.kept.count
                np.sqrt(chances / ALWAYS_OFFERED).clip(LEAST_OFFERED, 1, state.position.offered)
        return replace(state, iteration=state.iteration + 1, warmth=warmth)


class GradedSearch(ChainSearch[GradedState]):
    """Its states keep moments and not `traces`, and it judges agreement in its own way."""

    state_type = GradedState

    def __init__(self, engine: Engine, job: Job, design: GradedDesign, sampling: SamplingOptions) -> None:
        self.design = design
        self.windows = Windows(design.timeline, design.rough_levels)
        self.accounts = None if job.method.likelihood == "conventional" else AccountSampler(job)
        self.work = work = Workload(design.problem, len(job.data), self.accounts is not None)
        pace = Pace((), 1, work.burn_in, SHORTEST, work.most_iterations)
        super().__init__(engine, job, pace, replace(sampling, chains=sampling.chains or work.chains))
        self.warm_up_share = 1.0 if sampling.open_ended else BURN_IN_SHARE
        # An expert's small chains are mostly in Python, so threads would only wait for each other.
        self.wide |= work.actions_count and work.cells < FEW_CELLS / 3

    def is_outdated(self, state: AnyMapping) -> bool:
        return "offered" not in state["position"]

    def chain(self, part: int, threads: int, tick: Tick) -> _Run:
        return _Run(self, part)

    def iteration_seconds(self, warmth: float) -> float:
        return self.work.iteration_seconds

    def _may_stop(self, state: GradedState) -> bool:
        return state.kept.count >= SHORTEST and state.kept.count % STRETCH == 0

    def _agree(self, states: Sequence[GradedState]) -> bool:
        error = edge_agreement([state.kept for state in states], self.design).standard_error
        return error < (PRECISE if states[0].kept.count < ON_TIME else FAIR)

    def conclude(self, states: Sequence[GradedState], threads: int) -> Posterior:
        traces = [state.kept for state in states]
        iterations = min(state.iteration for state in states)
        summary = partial(summarise, self.design, traces, iterations, self.accounts)
        return Posterior(self.job, self.engine, self.name, summary, None, threads)
