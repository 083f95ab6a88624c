"""One pass over some trajectories, under one theta and one account, with its derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer.core.data import Data, Readings
from fasteeinfer.engines.shared.series import WORK_PER_THREAD, Series
from fasteeinfer.engines.shared.tabular_solver import MoveList
from fasteeinfer.kernels import gradient as kernel
from fasteeinfer.kernels.filter import ACTION, CHOSEN, CONVENTIONAL, UNRECORDED
from fasteeinfer.kernels.gradient import FLOOR, Choices, Hmm, Trajectories
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH, allocate, numbers
from fasteeinfer.kernels.policy import SOFTMAX
from fasteeinfer.models.tabular.emissions import ONLY, Emissions, Observed
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import Transitions
from fasteeinfer.utils.logspace import Floats, log
from fasteeinfer.utils.resources import require_memory

# A model's parts at one theta, each rebuilt only when a parameter that it reads has moved.

T = TypeVar("T")
Theta = dict[str, Any]


class _Watched(dict[str, Any]):
    """A theta that notes which of its values are read."""

    def __init__(self, theta: Theta) -> None:
        super().__init__(theta)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:  # with this overridden, `**theta` and copies ask for each item
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "values", "items", "pop", "setdefault"):
            super().__getattribute__("read").update(self)
        return super().__getattribute__(name)


class CachedPart(Generic[T]):
    def __init__(self, build: Callable[[Any], T], named: bool) -> None:
        """Unless theta is `named`, the user's functions get its one value."""
        self._build = build
        self._named = named
        self._last: tuple[T, Theta, set[str]] | None = None

    def at(self, theta: Theta) -> T:
        if self._last is None or any(theta[name] != self._last[1][name] for name in self._last[2]):
            watched = _Watched(theta)
            self._last = self._build(watched if self._named else watched["theta"]), theta, watched.read
        return self._last[0]

    @property
    def latest(self) -> T:
        assert self._last is not None
        return self._last[0]

    def varies(self, names: Iterable[str]) -> bool:
        """Whether the latest has read any of these."""
        return self._last is not None and not self._last[2].isdisjoint(names)

    def aside(self, theta: Theta) -> T:
        """As `at`, but forgotten at once."""
        return self._build(theta if self._named else theta["theta"])


class Support:
    """The transitions above 0, and then its initial distribution as one more row.

    A probability of 0 inside the prior's range is at its least, so it has no slope and can be left out.
    """

    def __init__(self, transitions: Transitions, last: "Support | None") -> None:
        self.source = transitions
        self.actions = transitions.actions
        self.states = transitions.states
        self.listed = MoveList(*transitions.positive(0))
        start = self.actions * self.states
        initial = transitions.initial(0)
        (possible,) = initial.nonzero()
        self.rows = np.append(self.listed.rows, np.full(len(possible), start)).astype(np.int64)
        self.columns = np.append(self.listed.columns, possible)
        self.probabilities = np.append(self.listed.probabilities, initial[possible])
        keys = self.rows * self.states + self.columns
        self.pattern: Sparsity = (
            last.pattern if last and np.array_equal(last.pattern.keys, keys) else Sparsity(keys, self)
        )
        self._entries: dict[str, Any] = {}

    def relative_change(self, moved: Transitions) -> Floats:
        return np.asarray(moved.at(ONLY, self.rows, self.columns)[0] / self.probabilities - 1)

    def entries(self, arithmetic: str) -> Any:
        """As `Hmm.entries`."""
        if arithmetic not in self._entries:
            _, sources, slots = self.pattern.layout
            lanes = self._entries[arithmetic] = allocate(len(sources), arithmetic=arithmetic)
            flat = numbers(lanes).reshape(-1)
            flat[slots] = self.probabilities
            if arithmetic == "log":
                flat[:] = log(flat)
        return self._entries[arithmetic]


class Sparsity:
    """Which transitions are possible. It seldom changes with theta, so what follows from it is kept."""

    def __init__(self, keys: Any, moves: Support) -> None:
        self.keys = keys
        self._actions = moves.actions
        self._states = moves.states

    @cached_property
    def layout(self) -> tuple[Any, Any, Any]:
        """`Hmm.starts` and `Hmm.sources`, and each transition's place among the entries' numbers."""
        n = self._states
        groups = -(-self._states // WIDTH)
        rows, columns = np.divmod(self.keys, n)
        entries, entry_of = np.unique(
            (rows // n * groups + columns // WIDTH) * n + rows % n, return_inverse=True
        )
        starts = entries.searchsorted(np.arange((self._actions + 1) * groups + 1) * n)
        return starts, (entries % n).astype(np.int32), entry_of * WIDTH + columns % WIDTH


# Some trajectories' log-likelihood under one model and one account, with its derivatives by the arrays.


class Chooser(NamedTuple):
    """How the actions were chosen. The arrays are [action, state]."""

    mode: int = CONVENTIONAL
    log_policy: Floats = np.zeros((1, 1))
    q: Floats = np.zeros((1, 1))
    policy: int = SOFTMAX
    confidence: float = 1.0
    tie: float = 0.0


class Counts(NamedTuple):
    """Derivatives of the log-likelihood. Those by logarithms are expected counts."""

    moves: Floats  # by the log of each of `Support.probabilities`
    choices: Floats  # by `Chooser.log_policy`
    q: Floats | float  # by `Chooser.q` and by its confidence, through an observer's choices
    confidence: float
    emissions: Callable[[], Callable[[Emissions], float]]  # gives `Emissions.linearised`


class Scored(NamedTuple):
    total: float
    steps: Callable[[], Floats]  # [step, 2]: the log-probability of the whole step, and of its action
    counts: Counts | None = None


class Pass(ABC):
    sees_states = False

    def __init__(self, problem: TabularProblem, data: Data) -> None:
        self._series = Series.of(data, np.arange(len(data.trajectories)))
        self._table = self._series.table
        self._shape = (len(problem.action_names), problem.n_states)
        self.starts = np.append(np.flatnonzero(self._table[:, ACTION] == self._shape[0]), len(self._table))

    @abstractmethod
    def score(
        self, moves: Support, emissions: Emissions, chooser: Chooser, wanted: bool, by_state: bool = False
    ) -> Scored:
        """With `counts` if they are `wanted`; their `emissions` need `by_state` too."""

    def read(self, emissions: Emissions) -> None:
        """Find the readings' densities, which is when a `LogLikelihood` first looks at theta."""
        return

    def bound(self, moves: Support, emissions: Emissions, chooser: Chooser) -> float:
        """At least the log-likelihood, and nearly always equal to it."""
        return self.score(moves, emissions, chooser, False).total


class CountingPass(Pass):
    """With every state and action seen, the data are counts, and their length costs nothing."""

    sees_states = True

    def __init__(self, problem: TabularProblem, data: Data) -> None:
        super().__init__(problem, data)
        (actions, n) = self._shape
        rows = self._series.rows
        after = data.values[rows, 0].astype(np.int64)
        taken = self._table[:, ACTION].astype(np.int64)
        self._from = taken * n + np.where(taken == actions, 0, np.roll(after, 1))
        self._measured = rows >= 0
        self._chosen = self._table[:, CHOSEN] > 0
        self._keys = (self._from * n + after)[self._measured]
        self._choices: Any = (
            np.bincount(self._from[self._chosen], minlength=actions * n).reshape(actions, n) * 1.0
        )
        self._made = self._choices > 0
        self._moves: Support | None = None

    def score(
        self, moves: Support, emissions: Emissions, chooser: Chooser, wanted: bool, by_state: bool = False
    ) -> Scored:
        if moves is not self._moves:
            if self._moves is None or moves.pattern is not self._moves.pattern:
                keys = moves.pattern.keys
                self._places = np.minimum(keys.searchsorted(self._keys), len(keys) - 1)
                self._possible = np.array_equal(keys[self._places], self._keys)
                self._counts: Any = np.bincount(self._places, minlength=len(keys)) * 1.0
            self._moves = moves
            self._logs = np.log(moves.probabilities)
            self._transition_term = float(self._counts @ self._logs) if self._possible else -np.inf
        total = self._transition_term
        acts = chooser.mode != CONVENTIONAL
        logs = self._logs
        places = self._places
        if acts:
            total += float(self._choices[self._made] @ chooser.log_policy[self._made])

        def steps() -> Floats:
            scores = np.zeros((len(self._table), 2))
            if acts:
                scores[self._chosen] = chooser.log_policy.ravel()[self._from[self._chosen], None]
            scores[self._measured, 0] += logs[places]
            return scores

        return Scored(total, steps, Counts(self._counts, self._choices, 0.0, 0.0, lambda: lambda moved: 0.0))


# Trajectories with hidden states, scored by the filter and its backward pass.

PARTS = 8  # with sums of their own, so that the threads cannot change the result
ON_FLOOR = 1e-10  # the most that the filter's floor may add to a log-likelihood
FAINT = 1e-25  # if no transition and no step is this unlikely, the floor adds nothing


def scorer_of(problem: TabularProblem, data: Data, threads: int) -> Pass:
    seen = isinstance(problem.emissions, Observed) and data.labels is None
    if seen and not np.isnan(data.values).any() and not (data.actions == UNRECORDED).any():
        return CountingPass(problem, data)
    return FilterPass(problem, data, threads)


class FilterPass(Pass):
    """Each distinct reading's density is found once. If it depends on the action, it has a row for each."""

    def __init__(self, problem: TabularProblem, data: Data, threads: int) -> None:
        super().__init__(problem, data)
        (actions, n) = self._shape
        taken = self._table[:, ACTION]
        self._levels = problem.levels
        self._groups = -(-n // WIDTH)
        readings = self._series.readings(0, len(taken))
        whole = np.nan_to_num(readings.values, nan=np.inf)
        whole = whole if readings.labels is None else np.hstack([whole, readings.labels])
        _, firsts, self._reading_of = np.unique(
            whole[:, 0] if whole.shape[1] == 1 else whole, return_index=True, return_inverse=True, axis=0
        )
        self._each = len(problem.emissions.by_action)
        labels = readings.labels
        self._readings = Readings(readings.values[firsts], None, None if labels is None else labels[firsts])
        sizes = np.where(taken == UNRECORDED, actions, 1)
        branches = sizes.cumsum() - sizes
        step_of = np.arange(len(taken)).repeat(sizes)
        action_of = np.maximum(taken, 0)[step_of] + np.arange(len(step_of)) - branches[step_of]
        parts = np.unique(
            self.starts.searchsorted(np.linspace(0, len(taken), min(PARTS, 2 + len(taken) // 2000) + 1))
        )
        self._data = Trajectories(
            self._table,
            branches,
            self._reading_of[step_of] * self._each + action_of % self._each,
            self.starts,
            parts,
        )
        self._threads = min(threads, len(parts) - 1)
        self._room = kernel.scratch_lanes(self._groups, actions, int(np.diff(self.starts).max()))
        lanes = self._threads * self._room + (len(step_of) + 4 * len(firsts) * self._each) * self._groups
        require_memory(lanes * LANE_BYTES, f"The gradient over {len(data):,} rows")
        self._scratch: dict[str, Any] = {}
        self._evidence: dict[str, tuple[Emissions, Any, Floats]] = {}

    def _in_groups(self, table: Floats, arithmetic: str) -> Any:
        """[row, state], already in this arithmetic, as lanes."""
        lanes = allocate(len(table), self._groups, arithmetic=arithmetic)
        flat = numbers(lanes).reshape(len(table), -1)
        flat[:, : self._shape[1]] = table
        flat[:, self._shape[1] :] = -np.inf if arithmetic == "log" else 0.0
        return lanes

    def _by_state(self, lanes: Any) -> Floats:
        return numbers(lanes).reshape(*lanes.shape[:-1], -1)[..., : self._shape[1]]

    def _evidence_of(self, emissions: Emissions, arithmetic: str) -> tuple[Any, Floats]:
        """`Hmm.evidence`, and the log of the scale that was removed from each step."""
        if self._evidence.get(arithmetic, (None,))[0] is not emissions:
            table = emissions.evidence(self._readings, ONLY, self._levels)[0]
            removed = np.zeros(len(table))
            table = table.reshape(-1, self._shape[1])
            _evidence.rescale(table.reshape(len(removed), 1, -1), arithmetic == "log", removed)
            self._evidence[arithmetic] = (
                emissions,
                self._in_groups(table, arithmetic),
                removed[self._reading_of],
            )
        return self._evidence[arithmetic][1:]

    def _run(
        self,
        moves: Support,
        emissions: Emissions,
        chooser: Chooser,
        back: bool,
        arithmetic: str,
        keep: bool = False,
    ) -> kernel.Adjoints:
        """`keep` asks for the counts of the states at each step."""
        (starts, sources, _) = moves.pattern.layout
        logs = arithmetic == "log"
        evidence, removed = self._evidence_of(emissions, arithmetic)
        floor = -np.inf if logs else FLOOR
        chain = Hmm(starts, sources, moves.entries(arithmetic), evidence, floor)
        log_policy, q = (np.broadcast_to(part, self._shape) for part in (chooser.log_policy, chooser.q))
        chances = self._in_groups(log_policy if logs else np.exp(log_policy), arithmetic)
        choices = Choices(
            chooser.mode,
            chooser.policy,
            chooser.confidence,
            chooser.tie,
            chances,
            self._in_groups(q - q[0], "plain"),
        )
        parts = len(self._data.parts) - 1 if back else 0
        out = kernel.Adjoints(
            back,
            np.zeros((len(self._table), 2)),
            allocate(parts, len(sources)),
            allocate(parts, *chances.shape),
            allocate(parts, *chances.shape),
            allocate(len(self._data.readings) if keep else 0, self._groups),
            np.zeros((parts, kernel.SUMS)),
        )
        if arithmetic not in self._scratch:
            self._scratch[arithmetic] = allocate(self._threads, self._room, arithmetic=arithmetic)
        threads = self._threads if len(sources) * len(self._table) > WORK_PER_THREAD else 1
        kernel.score_trajectories(
            arithmetic, threads, chain, choices, self._data, out, self._scratch[arithmetic]
        )
        self._faintest = out.scores[:, 0].min()
        out.scores[:, 0] += removed
        return out

    def read(self, emissions: Emissions) -> None:
        self._evidence_of(emissions, "plain")

    def bound(self, moves: Support, emissions: Emissions, chooser: Chooser) -> float:
        return float(self._run(moves, emissions, chooser, False, "plain").scores[:, 0].sum())

    def score(
        self, moves: Support, emissions: Emissions, chooser: Chooser, wanted: bool, by_state: bool = False
    ) -> Scored:
        keep = wanted and by_state
        mixes = moves.source.mixes and moves.source.least > FAINT
        out = self._run(moves, emissions, chooser, wanted or not mixes, "plain", keep)
        if not (out.sums[:, kernel.ON_FLOOR].sum() < ON_FLOOR if out.wanted else self._faintest > log(FAINT)):
            out = self._run(moves, emissions, chooser, wanted, "log", keep)
        total = float(out.scores[:, 0].sum())
        if not wanted:
            return Scored(total, lambda: out.scores)

        def linearised() -> Callable[[Emissions], float]:
            from scipy import sparse

            rows = self._data.readings
            size = len(self._readings.values) * self._each
            owners = sparse.csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (size, len(rows)))
            counts = (owners @ numbers(out.evidence).reshape(len(rows), -1))[:, : self._shape[1]]
            changes = [
                each.linearised(self._readings, counts[action :: self._each])
                for action, each in enumerate(emissions.by_action)
            ]
            return lambda moved: sum(
                change(each) for change, each in zip(changes, moved.by_action, strict=True)
            )

        counts = Counts(
            numbers(out.entries).sum(0).ravel()[moves.pattern.layout[2]],
            self._by_state(out.chances).sum(0),
            self._by_state(out.q).sum(0),
            out.sums[:, kernel.BY_CONFIDENCE].sum(),
            linearised,
        )
        return Scored(total, lambda: out.scores, counts)
