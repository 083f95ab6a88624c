"""One pass over some trajectories, under one theta and one account, with its derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from operator import call
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer.core.data import Data, Readings
from fasteeinfer.engines.shared.series import WORK_PER_THREAD, Series
from fasteeinfer.engines.shared.tabular_solver import PolicyIteration, SeenStates
from fasteeinfer.kernels import gradient as kernel
from fasteeinfer.kernels.filter import ACTION
from fasteeinfer.kernels.gradient import FLOOR, Choices, Hmm, Trajectories
from fasteeinfer.kernels.lanes import DTYPES, LANE_BYTES, WIDTH, LaneArray, allocate, in_logs, numbers
from fasteeinfer.kernels.policy import SOFTMAX
from fasteeinfer.models.tabular.arrays import Grid
from fasteeinfer.models.tabular.emissions import ONLY, Emissions
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import Transitions
from fasteeinfer.utils.logspace import Floats, Indices, Int32s, log
from fasteeinfer.utils.resources import require_memory

# A model's parts at one theta, each rebuilt only when a parameter that it reads has moved.

T = TypeVar("T")
Theta = dict[str, Any]


class _Watched(dict[str, Any]):
    """A theta that notes the values that are read."""

    def __init__(self, theta: Theta) -> None:
        super().__init__(theta)
        self.read: Theta = {}

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self.read.setdefault(name, value)
        return value

    def __iter__(self) -> Iterator[str]:  # with this overridden, `**theta` and copies ask for each item
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "values", "items", "pop", "setdefault"):
            dict(self)  # which reads them all
        return super().__getattribute__(name)


class CachedPart(Generic[T]):
    def __init__(self, build: Callable[[Any], T], grid: Grid) -> None:
        self._build = build
        self._grid = grid
        self._read: Theta | None = None
        self.latest: T

    def at(self, theta: Theta, keep: bool = True) -> T:
        if self._read is not None and self._read.items() <= theta.items():
            return self.latest
        # Without the confidences that were left out, which the user's functions do not know of.
        watched = _Watched({name: theta[name] for name in self._grid.order})
        built = self._build(watched if self._grid.named else watched["theta"])
        if keep:
            self.latest = built
            self._read = watched.read
        return built

    @property
    def varies(self) -> bool:
        """Whether the latest has read a continuous parameter."""
        return any(each.name in (self._read or ()) for each in self._grid.parameters)


class Support:
    """The transitions above 0, and then the initial distribution as one more row.

    A probability of 0 inside the prior's range is at its least, so it has no slope and can be left out.
    """

    def __init__(self, transitions: Transitions) -> None:
        self.source = transitions
        self.listed = transitions.positive(0)
        initial = transitions.initial(0)
        (possible,) = initial.nonzero()
        self.rows = np.append(self.listed.rows, np.full(len(possible), transitions.actions * len(initial)))
        self.columns = np.append(self.listed.columns, possible)
        self.probabilities = np.append(self.listed.probabilities, initial[possible])
        self.keys = self.rows * len(initial) + self.columns

    def relative_change(self, moved: Transitions) -> Floats:
        return moved.at(ONLY, self.rows, self.columns)[0] / self.probabilities - 1

    @cached_property
    def solver(self) -> PolicyIteration:
        return PolicyIteration(self.listed, self.source.actions, self.source.states)

    @cached_property
    def layout(self) -> tuple[Indices, Int32s, Indices]:
        return _layout(self.keys.tobytes(), self.source.actions, self.source.states)

    @cached_property
    def entries(self) -> LaneArray:
        """As `Hmm.entries`, in the plain arithmetic."""
        _, sources, slots = self.layout
        lanes = allocate(len(sources))
        numbers(lanes).reshape(-1)[slots] = self.probabilities
        return lanes


@lru_cache(2)  # which transitions are possible seldom changes with theta
def _layout(keys: bytes, actions: int, n: int) -> tuple[Indices, Int32s, Indices]:
    """`Hmm.starts` and `Hmm.sources`, and each transition's place among the entries' numbers."""
    groups = -(-n // WIDTH)
    rows, columns = np.divmod(np.frombuffer(keys, np.intp), n)
    entries, entry_of = np.unique((rows // n * groups + columns // WIDTH) * n + rows % n, return_inverse=True)
    starts = entries.searchsorted(np.arange((actions + 1) * groups + 1) * n)
    return starts, (entries % n).astype(np.int32), entry_of * WIDTH + columns % WIDTH


# Some trajectories' log-likelihood under one model and one account, with its derivatives by the arrays.


class Chooser(NamedTuple):
    """How the actions were chosen. The arrays are [action, state]."""

    mode: int
    log_policy: Floats
    q: Floats
    policy: int = SOFTMAX
    confidence: float = 1.0
    tie: float = 0.0


class Scored(NamedTuple):
    """A log-likelihood, and its derivatives if they were wanted. Those by logarithms are expected counts."""

    total: float
    steps: Callable[[], Floats]  # [step, 2]: the log-probability of the whole step, and of its action
    moves: Any = 0.0  # by the log of each of `Support.probabilities`
    choices: Any = 0.0  # by `Chooser.log_policy`
    q: Any = 0.0  # by `Chooser.q` and by its confidence, through an observer's choices
    confidence: float = 0.0
    emissions: Any = None  # a function that gives `Emissions.linearised`, if the states are hidden


def pass_over(problem: TabularProblem, data: Data, threads: int) -> "Pass":
    series = Series.of(data, np.arange(len(data.trajectories)))
    seen = SeenStates.of(problem, series)
    return FilterPass(problem, series, threads) if seen is None else CountingPass(problem, series, seen)


class Pass(ABC):
    def __init__(self, problem: TabularProblem, series: Series) -> None:
        self._problem = problem
        self._series = series
        self._shape = len(problem.action_names), problem.n_states
        self.starts = np.append(np.flatnonzero(series.table[:, ACTION] == self._shape[0]), len(series.table))

    @abstractmethod
    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored | None:
        """With the derivatives if they are `wanted`. It may give up on finding the total below `floor`."""


class CountingPass(Pass):
    """With every state and action seen, the length of the data costs nothing."""

    def __init__(self, problem: TabularProblem, series: Series, seen: SeenStates) -> None:
        super().__init__(problem, series)
        self._seen = seen
        self._moves = seen.moves.sum(0)
        self._by_move = lru_cache(1)(self._line_up)
        self._choices = np.zeros(self._shape)
        self._choices[seen.made] = seen.choices.sum(0)

    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored:
        seen = self._seen
        of_moves, counts = self._by_move(moves)
        policy = chooser.log_policy

        def steps() -> Floats:
            by_step = SeenStates(self._series.by_step(), *self._shape)
            of_choices = by_step.score_choices(policy)
            return np.column_stack([by_step.moves @ of_moves + of_choices, of_choices])

        total = self._moves @ of_moves + self._choices[seen.made] @ policy[seen.made]
        return Scored(total, steps, counts, self._choices)

    def _line_up(self, moves: Support) -> tuple[Floats, Any]:
        """The log-probability of each transition that was seen, and the count of each that is possible."""
        seen = self._seen
        counts = np.bincount(moves.keys.searchsorted(seen.keys), self._moves, len(moves.keys))
        return np.log(moves.source.at(ONLY, seen.rows, seen.columns)[0]), counts


# Trajectories with hidden states, scored by the filter and its backward pass.

PARTS = 8  # with sums of their own, so that the threads cannot change the result
ON_FLOOR = 1e-10  # the most that the filter's floor may add to a log-likelihood
FAINT = 1e-25  # if no transition and no step is this unlikely, the floor adds nothing


class FilterPass(Pass):
    """Each distinct reading's density is found once."""

    def __init__(self, problem: TabularProblem, series: Series, threads: int) -> None:
        super().__init__(problem, series)
        actions, n = self._shape
        taken = series.table[:, ACTION]
        self._groups = -(-n // WIDTH)
        values, _, labels, _ = series.readings(0, len(taken))
        whole = np.nan_to_num(values if labels is None else np.hstack([values, labels]), nan=np.inf)
        _, firsts, self._reading_of = np.unique(
            whole[:, 0] if whole.shape[1] == 1 else whole, return_index=True, return_inverse=True, axis=0
        )
        self._readings = Readings(values[firsts], None, None if labels is None else labels[firsts])
        each = len(problem.emissions.by_action)
        ends = np.linspace(0, len(taken), min(PARTS, 2 + len(taken) // 2000) + 1)
        parts = np.unique(self.starts.searchsorted(ends))
        self._data = Trajectories(series.table, self._reading_of, self.starts, parts)
        self._threads = min(threads, len(parts) - 1)
        room = kernel.scratch_lanes(self._groups, actions, int(np.diff(self.starts).max()))
        lanes = self._threads * room + (len(taken) + 4 * len(firsts)) * each * self._groups
        require_memory(lanes * LANE_BYTES, f"The gradient over {len(taken):,} rows")
        self._scratch = allocate(self._threads, room)
        self._evidence = lru_cache(2)(self._find_evidence)

    def _in_groups(self, table: Floats, arithmetic: str) -> LaneArray:
        """[..., state], already in this arithmetic, as lanes."""
        lanes = allocate(*table.shape[:-1], self._groups, arithmetic=arithmetic)
        numbers(lanes)[..., -1, :] = -np.inf if arithmetic == "log" else 0.0
        self._by_state(lanes)[:] = table
        return lanes

    def _by_state(self, lanes: LaneArray) -> Floats:
        return numbers(lanes).reshape(*lanes.shape[:-1], -1)[..., : self._shape[1]]

    def _find_evidence(self, emissions: Emissions, arithmetic: str) -> tuple[LaneArray, Floats]:
        """`Hmm.evidence`, and the log of the scale that was removed from each step."""
        table = emissions.evidence(self._readings, ONLY, self._problem.levels)[0]
        removed = np.zeros(len(table))
        _evidence.rescale(table.reshape(len(table), 1, -1), arithmetic == "log", removed)
        return self._in_groups(table, arithmetic), removed[self._reading_of]

    def _run(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, back: bool, arithmetic: str
    ) -> tuple[kernel.Adjoints, float]:
        """Also the log-probability of the least likely step, as scaled."""
        starts, sources, _ = moves.layout
        logs = arithmetic == "log"
        # A `LogLikelihood` first looks at theta here, so only now is it known whether the emissions vary.
        evidence, removed = self._evidence(emissions.latest, arithmetic)
        entries = in_logs(moves.entries) if logs else moves.entries
        chain = Hmm(starts, sources, entries, evidence, -np.inf if logs else FLOOR)
        mode, log_policy, q, policy, confidence, tie = chooser
        chances = self._in_groups(log_policy if logs else np.exp(log_policy), arithmetic)
        choices = Choices(mode, policy, confidence, tie, chances, self._in_groups(q - q[0], "plain"))
        parts = back * (len(self._data.parts) - 1)
        out = kernel.Adjoints(
            back,
            np.zeros((len(removed), 2)),
            allocate(parts, len(sources)),
            allocate(parts, *chances.shape),
            allocate(parts, *chances.shape),
            allocate(len(removed) if back and emissions.varies else 0, *evidence.shape[1:]),
            np.zeros((parts, kernel.SUMS)),
        )
        threads = self._threads if len(sources) * len(removed) > WORK_PER_THREAD else 1
        scratch = self._scratch.view(DTYPES[arithmetic])
        kernel.score_trajectories(arithmetic, threads, chain, choices, self._data, out, scratch)
        faintest = out.scores[:, 0].min()
        out.scores[:, 0] += removed
        return out, faintest

    def score(
        self, moves: Support, emissions: CachedPart[Emissions], chooser: Chooser, wanted: bool, floor: float
    ) -> Scored | None:
        run = partial(self._run, moves, emissions, chooser)
        if floor > -np.inf and run(False, "plain")[0].scores[:, 0].sum() < floor:  # that is an upper bound
            return None
        mixes = moves.source.mixes and moves.source.least > FAINT
        out, faintest = run(wanted or not mixes, "plain")
        if not (out.sums[:, kernel.ON_FLOOR].sum() < ON_FLOOR if out.wanted else faintest > log(FAINT)):
            out, _ = run(wanted, "log")
        found = Scored(out.scores[:, 0].sum(), lambda: out.scores)
        if not wanted:
            return found
        return found._replace(
            moves=numbers(out.entries).sum(0).ravel()[moves.layout[2]],
            choices=self._by_state(out.chances).sum(0),
            q=self._by_state(out.q).sum(0),
            confidence=out.sums[:, kernel.BY_CONFIDENCE].sum(),
            emissions=partial(self._by_emissions, emissions.latest, out.evidence),
        )

    def _by_emissions(self, emissions: Emissions, by_step: LaneArray) -> Callable[[Emissions], float]:
        from scipy import sparse

        steps = len(by_step)
        owners = sparse.csc_array((np.ones(steps), self._reading_of, np.arange(steps + 1)))
        changes = [
            own.linearised(self._readings, owners @ counts)
            for own, counts in zip(emissions.by_action, self._by_state(by_step).swapaxes(0, 1), strict=True)
        ]
        return lambda moved: sum(map(call, changes, moved.by_action))
