"""Every candidate's transition matrices (13) and initial distribution, dense or sparse.

A candidate's *rows* are numbered action x states + state, and one more row holds its initial distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import fasteeinfer._rows as _rows
from fasteeinfer.models.tabular import arrays
from fasteeinfer.models.tabular.arrays import Axis
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, Indices
from fasteeinfer.utils.resources import aligned_zeros, over_ranges, require_memory, thread_count

WHAT = "transitions"
WIDTH = 8  # numbers that are stored side by side, for the processor's vectors
WIDE_FROM = 128  # states: eight interleaved matrices of this size overflow the cache
THREADED_FROM = 1 << 19  # entries


class Transitions(ABC):
    count: int  # candidates, or 1 if they all share these
    actions: int
    states: int
    entries: int  # stored for each candidate
    least: float  # the least probability above 0
    mixes: bool  # every state can reach every state

    def owners(self, candidates: Any) -> Any:
        return candidates % self.count

    @abstractmethod
    def rows(self, candidate: int, first: int, last: int | None) -> Floats: ...

    def initial(self, candidate: int) -> Floats:
        return self.rows(candidate, -1, None)[0]

    @abstractmethod
    def positive(self, candidate: int) -> tuple[Indices, Indices, Floats]:
        """The row, column and value of each transition above 0, row by row."""

    @abstractmethod
    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        """[candidate, pair]."""

    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        """[candidate, action, state], of a reward that broadcasts to [action, state, next state]."""
        reward = np.broadcast_to(reward, (self.actions, self.states, self.states))
        found = [
            np.bincount(rows, chances * reward[*np.divmod(rows, self.states), columns])
            for rows, columns, chances in map(self.positive, candidates)
        ]
        return np.reshape(found, (-1, self.actions, self.states))

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The `transitions` and `initial` that `unpacked` turns back into a problem's arguments."""


class Dense(Transitions):
    """Held as the kernels read them, so that consecutive candidates need no further copy."""

    def __init__(self, given: Floats, initial: Floats, axes: Sequence[Axis]) -> None:
        self.count = max(len(given), len(initial))
        self.actions, self.states = given.shape[1:3]
        n = self.states
        height = self.actions * self.states + 1
        self.width = 1 if self.is_wide(self.count) else WIDTH
        shape = -(-self.count // self.width), height, -(-n // WIDTH) if self.width == 1 else n
        require_memory(8 * WIDTH * math.prod(shape), f"The transitions of {self.count:,} candidates")
        self.lanes = aligned_zeros(*shape, WIDTH)
        self.table = self._as_table(self.lanes)
        least = self._fill(np.ascontiguousarray(given), axes)
        starts = np.minimum(np.arange(shape[0] * self.width), len(initial) - 1)
        self.table[:, :, -1] = initial[starts].reshape(shape[0], self.width, n)
        self.entries = height * n
        self.mixes = least > 0
        self.least = min(least or given.min(initial=1, where=given > 0), initial[initial > 0].min())

    def _as_table(self, lanes: Floats) -> Floats:
        """A view, as [block, member, row, column]."""
        if self.width == WIDTH:
            return lanes.transpose(0, 3, 1, 2)
        return lanes.reshape(len(lanes), 1, lanes.shape[1], -1)[..., : self.states]

    def is_wide(self, candidates: int) -> bool:
        return self.states >= min(WIDE_FROM, 4 * WIDTH * candidates)

    def _fill(self, given: Floats, axes: Sequence[Axis]) -> float:
        """Returns the least entry."""
        rows = given.reshape(len(given), -1, self.states)
        sums = np.empty(given.shape[:-1])
        copy = partial(_rows.normalise, rows, self.table, sums.reshape(len(given), -1))
        least = min(over_ranges(copy, len(self.table), thread_count() if given.size >= THREADED_FROM else 1))
        if least < 0 or np.isnan(sums).any():
            arrays.require_probabilities(given, WHAT, axes)
        arrays.require_sums(sums, WHAT, axes)
        return float(least)

    def places(self, candidates: Any) -> Any:
        return np.divmod(self.owners(candidates), self.width)

    def rows(self, candidate: int, first: int, last: int | None) -> Floats:
        return self.table[*self.places(candidate), first:last].copy()

    def positive(self, candidate: int) -> tuple[Indices, Indices, Floats]:
        table = self.table[*self.places(candidate), :-1]
        rows, columns = table.nonzero()
        return rows, columns, table[rows, columns]

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        places = (*self.places(candidates[:, None]), rows, columns)  # one flat index is far quicker than four
        return self.lanes.take(
            sum(place * (stride // 8) for place, stride in zip(places, self.table.strides, strict=True))
        )

    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        blocks, members = self.places(candidates)
        used, position = np.unique(blocks, return_inverse=True)
        table = self._as_table(select(self.lanes, used))
        matrices = table[:, :, :-1].reshape(len(used), self.width, self.actions, self.states, -1)
        return np.einsum("bmaxy,axy->bmax", matrices, reward)[position, members]

    def to_dict(self) -> dict[str, Any]:
        table = self.table[self.places(np.arange(self.count))]
        return {
            WHAT: table[:, :-1].reshape(self.count, self.actions, self.states, -1),
            "initial": table[:, -1],
        }


class Sparse(Transitions):
    def __init__(self, given: Any, initial: Floats, axes: Sequence[Axis]) -> None:
        from scipy import sparse

        self.count = max(len(given), len(initial))
        self.actions, self.states = arrays.shape_of(given[0])[:2]
        parts = []
        for candidate in range(self.count):
            parts += [*given[candidate % len(given)], initial[None, candidate % len(initial)]]
        table = sparse.vstack([sparse.csr_array(part, dtype=np.float64) for part in parts], format="csr")
        table.sum_duplicates()
        table.eliminate_zeros()
        self.table = table
        self._height = self.actions * self.states + 1
        sums = table.sum(1)
        self._check(sums, axes)
        table.data /= sums.repeat(np.diff(table.indptr))
        self.entries = table.nnz // self.count
        self.least = table.data.min()
        self.mixes = False

    def _check(self, sums: Floats, axes: Sequence[Axis]) -> None:
        table = self.table
        if (bad := ~(table.data >= 0)).any():
            entry = bad.argmax()
            candidate, row = divmod(np.searchsorted(table.indptr, entry, "right") - 1, self._height)
            where = arrays.place(WHAT, axes, (candidate, *divmod(row, self.states), table.indices[entry]))
            raise InputError(f"{where}: a probability is a number from 0 to 1, not {table.data[entry]:.12g}")
        arrays.require_sums(
            sums.reshape(self.count, -1)[:, :-1].reshape(self.count, self.actions, -1), WHAT, axes
        )

    def of(self, candidate: int) -> Any:
        first = self.owners(candidate) * self._height
        return self.table[first : first + self._height]

    def rows(self, candidate: int, first: int, last: int | None) -> Floats:
        rows = self.of(candidate)[first:last]
        require_memory(8 * math.prod(rows.shape), f"A dense matrix of {self.states:,} states")
        return rows.toarray()

    def positive(self, candidate: int) -> tuple[Indices, Indices, Floats]:
        moves = self.of(candidate)[:-1].tocoo()
        return moves.row, moves.col, moves.data

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        every = self.owners(candidates)[:, None] * self._height + rows
        return np.asarray(self.table[every.ravel(), np.tile(columns, len(candidates))]).reshape(every.shape)

    def to_dict(self) -> dict[str, Any]:
        table = self.table
        parts = {"data": table.data, "indices": table.indices, "indptr": table.indptr}
        return {WHAT: {"shape": (self.count, self.actions, self.states), **parts}, "initial": None}


def select(lanes: Floats, blocks: Indices) -> Floats:
    """A view, if the blocks are consecutive. The kernels need a copy to be aligned too."""
    if (np.diff(blocks) == 1).all():
        return lanes[blocks[0] : blocks[-1] + 1]
    return lanes.take(blocks, 0, aligned_zeros(len(blocks), *lanes.shape[1:]), "clip")


def unpacked(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `Transitions.to_dict`."""
    saved = tables[WHAT]
    if not isinstance(saved, Mapping):
        return {WHAT: saved, "initial": tables["initial"]}
    from scipy import sparse

    (count, actions, n) = saved["shape"]
    parts = (saved["data"], saved["indices"], saved["indptr"])
    table = sparse.csr_array(parts, shape=(count * (actions * n + 1), n))
    height = actions * n + 1
    table.check_format()
    firsts = np.arange(count)[:, None] * height + np.arange(actions) * n
    matrices = [[table[first : first + n] for first in row] for row in firsts]
    return {WHAT: matrices, "initial": table[height - 1 :: height].toarray()}


def by_candidate(given: Any, grid: arrays.Thetas) -> Any:
    """As [candidate][action][state, next state]."""
    listed = arrays.each_candidate(given, grid, 3, WHAT)
    if arrays.rank(listed[0]) == 2:  # no actions
        listed = [[matrix] for matrix in listed] if arrays.is_listed(listed) else listed[:, None]
    shape = arrays.shape_of(listed[0])
    if len(shape) != 3 or 0 in shape:
        raise InputError(f"transitions: the shape is {shape}, but must be [action, state, next state]")
    return listed


def build(given: Any, initial: Any, grid: arrays.Thetas, axes: Sequence[Axis]) -> Transitions:
    """From what `by_candidate` gives."""
    n = len(axes[1].names)
    initial = arrays.each_candidate(np.full(n, 1 / n) if initial is None else initial, grid, 1, "initial")
    initial = arrays.distributions(initial, (n,), "initial", (arrays.candidate_axis(initial, grid), axes[1]))
    axes = arrays.candidate_axis(given, grid), *axes
    shape = arrays.shape_of(given[0])[0], n, n
    lists = [item for item in given if arrays.is_listed(item)] if arrays.is_listed(given) else []
    if not any(arrays.is_sparse(matrix) for item in lists for matrix in item):
        return Dense(arrays.stacked(given, shape, WHAT, axes), initial, axes)
    arrays.require_shape(given, (len(given), *shape), WHAT, axes, ())
    return Sparse(given, initial, axes)
