"""What the engine needs from a kind of model. `boolean_compiler` and `tabular_compiler` supply it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fasteeinfer.core import Goal, Holds, Readings, Settings
from fasteeinfer.engines.shared.series import Evidence, Series
from fasteeinfer.kernels.bellman import ROOM, WINDOW
from fasteeinfer.kernels.lanes import DTYPES, LANE_BYTES, WIDTH, LaneArray, allocate, in_logs, numbers
from fasteeinfer.kernels.layout import BLOCK, BOARD_ROW, SEGMENT, WEIGHTS, Dynamics, Scratch
from fasteeinfer.kernels.team import SHARING
from fasteeinfer.utils import Floats, Indices, Int32s, Tick, require_memory

if TYPE_CHECKING:
    from fasteeinfer.kernels.filter import Experts

SHARED_WORK = 20_000  # as in `src_ext/exact/planner.pxi`
WORK_PER_CALL = 200_000_000  # vector operations: a few tenths of a second, so that Ctrl-C is heard
NO_Q = allocate(0, 0)


class Moves(NamedTuple):
    table: Floats  # `Steps.moves`, as probabilities
    least: float  # the log of the least transition or initial probability above 0
    mixing: float  # `Steps.mixing`; -inf if some states can reach what others cannot


@dataclass(eq=False)
class CompiledBatch(ABC):
    """Some candidates' dynamics, ready for the kernels."""

    dynamics: Dynamics
    count: int  # candidates
    width: int  # candidates in each block
    examples: Int32s  # [state]: a hidden state that it stands for
    state_of: Int32s | None  # [block, hidden state], counted from the block's first; on request
    q = NO_Q  # `Experts.q`, once it is solved

    @abstractmethod
    def rewards(self, goal: Goal) -> tuple[Floats, bool, Floats]:
        """`Decision`'s `rewards`, `by_lane` and `noise`."""

    @abstractmethod
    def moves(self, conditions: Sequence[str | None]) -> Moves:
        """For trajectories of these designs."""

    @abstractmethod
    def evidence(self, readings: Readings, logs: bool) -> Evidence:
        """As logarithms, if `logs`."""

    @property
    def evidence_source(self) -> Hashable:
        """All that `evidence` depends on, if that is not the candidates; otherwise None."""
        return None

    def score_directly(self, series: Series, experts: "Experts") -> Floats | None:
        """What `Filters.scores` would be, if the states were seen and no filter is needed."""
        return None

    @property
    def confidence(self) -> float | None:
        """The expert's, if it depends on the candidate. Those of one batch then agree on it."""
        return None

    def most_sweeps(self, softness: float) -> float:
        """Value iteration gives way to `solve_directly` after so many."""
        return np.inf

    def solve_directly(self, goal: int, softness: float, out: Floats, tick: Tick) -> None:
        """Writes one goal's Q as [block and action and state, lane]."""
        raise NotImplementedError

    def look_ahead(self, block: int) -> Floats:
        """Q[goal, action, state, lane] of an expert who has a horizon."""
        raise NotImplementedError

    def dynamics_in(self, arithmetic: str) -> Dynamics:
        dynamics = self.dynamics
        if arithmetic == "plain":
            return dynamics
        return dynamics._replace(entries=in_logs(dynamics.entries).view(DTYPES[arithmetic]))

    def stretches(self, series: Series, usual: Dynamics) -> Iterator[tuple[int, Dynamics]]:
        """Where each stretch of steps ends, and its dynamics. `usual` came from `dynamics_in`."""
        yield len(series.table), usual

    def by_candidate(self, by_lane: Floats) -> Floats:
        """[..., block, lane] as [..., candidate]."""
        return by_lane[..., : self.width].reshape(*by_lane.shape[:-2], -1)[..., : self.count]

    @property
    def fold(self) -> int:
        """The states in each vector of lanes."""
        return WIDTH if self.dynamics.folded else 1

    @property
    def vectors(self) -> int:
        """That hold a value for every state of every block."""
        return len(self.examples) // self.fold

    def by_state(self, lanes: LaneArray) -> Floats:
        """A view of [..., vector] as [..., state, lane]."""
        return numbers(lanes).reshape(*lanes.shape[:-1], lanes.shape[-1] * self.fold, WIDTH // self.fold)

    def states_of(self, block: int) -> slice:
        """Among those of the whole batch."""
        first, count = self.dynamics.blocks[["first_state", "states"]][block].item()
        return slice(first * self.fold, (first + count) * self.fold)

    def block_of(self, q: LaneArray, block: int) -> Floats:
        """A view of one block's Q, as [goal, action, state, lane]."""
        first, count = self.dynamics.blocks[["first_state", "states"]][block].item()
        actions = self.dynamics.actions
        return self.by_state(
            q[:, first * actions : (first + count) * actions].reshape(len(q), actions, count)
        )

    @property
    def every_block(self) -> LaneArray:
        """Of any of the dynamics that `stretches` may give."""
        return self.dynamics.blocks

    @cached_property
    def _total(self) -> dict[str, int]:
        return _by_field(np.add, self.dynamics.blocks)

    @cached_property
    def _largest(self) -> dict[str, int]:
        return _by_field(np.maximum, self.every_block)

    def work(self, product: str) -> int:
        """Roughly the vector operations in one "step" or "sweep" of every block."""
        return self._total[f"{product}_work"] + 8 * self._total["states"] + 100 * len(self.dynamics.blocks)

    def scratch(self, threads: int, arithmetic: str = "plain") -> Scratch:
        largest = self._largest
        spare = max(2 + self.dynamics.actions, 1 + WINDOW) * largest["states"] + largest["points"] + ROOM
        private = largest["private"]
        shared = largest["shared"]
        lanes = WEIGHTS + 2 * SEGMENT + private + shared + spare
        require_memory(
            threads * lanes * LANE_BYTES, f"Working on {largest['states'] * self.fold:,} distinct states"
        )
        board = np.zeros((1 + threads, BOARD_ROW), np.int64)
        board[0, SHARING] = self.dynamics.components > 0 and largest["sweep_work"] >= SHARED_WORK
        return Scratch(allocate(threads, lanes, arithmetic=arithmetic), private, shared, board)


def _by_field(operation: np.ufunc, blocks: LaneArray) -> dict[str, int]:
    by_field = operation.reduce(blocks.view(np.int64).reshape(len(blocks), -1))
    return dict(zip(BLOCK.names or (), by_field.tolist(), strict=True))


class ModelCompiler(ABC):
    """A problem's candidates. `Models` is whatever a compiler needs to build a batch."""

    breadth: int  # what a candidate's cost grows with: its states, or more if they cannot lump
    batch_size: int  # candidates to build at a time; a multiple of a block's

    @property
    def lanes_are_alike(self) -> bool:
        """Whether a block always holds eight candidates, and always goes through the filter."""
        return False

    @property
    def step_cost(self) -> float:
        """Roughly the operations in one step of one candidate's filter."""
        return self.breadth + 4

    @abstractmethod
    def models_in(self, classes: Indices) -> Iterator[tuple[Indices, Any]]:
        """As `models`, for classes of the space."""

    @abstractmethod
    def models(self, settings: Settings) -> Iterator[tuple[Indices, Any]]:
        """Groups of these candidates that can share a batch: their rows, and their `Models`."""

    @abstractmethod
    def build(
        self, models: Any, holds: Holds, threads: int, apart: Int32s | None, index: bool
    ) -> CompiledBatch:
        """Hidden states with different labels in `apart` are not lumped. `index` asks for `state_of`."""
