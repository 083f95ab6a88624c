"""Every candidate's transition matrices (13) and initial distribution, dense or sparse.

A candidate's *rows* are numbered action x states + state, and one more row holds its initial distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.errors import InputError
from fasteeinfer.kernels.layout import Dynamics
from fasteeinfer.kernels.memory import allocate, numbers
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.logspace import Floats
from fasteeinfer.resources import require_memory
from fasteeinfer.tabular import arrays, packing
from fasteeinfer.tabular.arrays import Axis

Indices = NDArray[np.intp]
WHAT = "transitions"
WIDE_FROM = 128  # states: eight interleaved matrices of this size overflow the cache


class Transitions(ABC):
    count: int  # candidates, or 1 if they all share these
    actions: int
    states: int
    entries: int  # stored for each candidate
    least: float  # the least probability above 0
    mixes: bool  # every state can reach every state

    def owners(self, candidates: Indices) -> Indices:
        return candidates if self.count > 1 else np.zeros_like(candidates)

    @abstractmethod
    def rows(self, candidate: int, first: int, last: int) -> Floats: ...

    def positive(self, candidate: int) -> tuple[Indices, Indices, Floats]:
        """The row, column and value of each transition above 0, row by row."""
        table = self.rows(candidate, 0, self.actions * self.states)
        rows, columns = table.nonzero()
        return rows, columns, table[rows, columns]

    @abstractmethod
    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        """[candidate, pair]."""

    @abstractmethod
    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        """[candidate, action, state], of a reward that broadcasts to [action, state, next state]."""

    @abstractmethod
    def pack(self, candidates: Indices) -> Dynamics: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The `transitions` and `initial` that `unpacked` turns back into a problem's arguments."""


class Dense(Transitions):
    def __init__(self, given: Floats, initial: Floats, axes: Sequence[Axis]) -> None:
        sums, least = arrays.row_sums(given, WHAT, axes)
        self.count, self.actions, self.states = max(len(given), len(initial)), *given.shape[1:3]
        shape = self.count, self.actions * self.states + 1, -(-self.states // WIDTH)
        require_memory(8 * WIDTH * math.prod(shape), f"The transitions of {self.count:,} candidates")
        self._lanes = allocate(*shape)  # the layout that large matrices are used in, so they are copied once
        self._table = numbers(self._lanes).reshape(*shape[:2], -1)[..., : self.states]
        self._matrices = self._table[:, :-1].reshape(self.count, *given.shape[1:])
        np.multiply(given, 1 / sums, self._matrices)
        self._table[:, -1] = initial
        self.entries, self.mixes = self._table[0].size, least > 0
        self.least = min(least or given.min(initial=1, where=given > 0), initial[initial > 0].min())

    def rows(self, candidate: int, first: int, last: int) -> Floats:
        return self._table[candidate if self.count > 1 else 0, first:last].copy()

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        return self._table[self.owners(candidates)[:, None], rows, columns]

    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        found = np.einsum("caxy,axy->cax", _select(self._matrices, self.owners(candidates)), reward)
        return np.asarray(found)

    def pack(self, candidates: Indices) -> Dynamics:
        owners = self.owners(candidates)
        if self.states >= WIDE_FROM or self.states >= 4 * WIDTH * len(owners):
            used, position = np.unique(owners, return_inverse=True)
            return packing.wide(_select(self._lanes, used), position, self.actions)
        return packing.interleaved(_select(self._table, owners), self.actions, self.mixes)

    def to_dict(self) -> dict[str, Any]:
        return {WHAT: self._matrices.copy(), "initial": self._table[:, -1].copy()}


class Sparse(Transitions):
    def __init__(self, given: Any, initial: Floats, axes: Sequence[Axis]) -> None:
        from scipy import sparse

        self.count, self.actions, self.states = max(len(given), len(initial)), *arrays.shape_of(given[0])[:2]
        parts = []
        for candidate in range(self.count):
            parts += [*given[candidate % len(given)], initial[None, candidate % len(initial)]]
        table = sparse.vstack([sparse.csr_array(part, dtype=np.float64) for part in parts], format="csr")
        table.sum_duplicates()
        table.eliminate_zeros()
        self._table, self._height = table, self.actions * self.states + 1
        sums = table.sum(1)
        self._check(sums, axes)
        table.data /= sums.repeat(np.diff(table.indptr))
        self.entries, self.least, self.mixes = table.nnz // self.count, table.data.min(), False

    def _check(self, sums: Floats, axes: Sequence[Axis]) -> None:
        table = self._table
        if (bad := ~(table.data >= 0)).any():
            entry = bad.argmax()
            candidate, row = divmod(np.searchsorted(table.indptr, entry, "right") - 1, self._height)
            where = arrays.place(WHAT, axes, (candidate, *divmod(row, self.states), table.indices[entry]))
            raise InputError(f"{where}: a probability is a number from 0 to 1, not {table.data[entry]:.12g}")
        arrays.require_sums(
            sums.reshape(self.count, -1)[:, :-1].reshape(self.count, self.actions, -1), WHAT, axes
        )

    def _of(self, candidate: int) -> Any:
        first = candidate * self._height if self.count > 1 else 0
        return self._table[first : first + self._height]

    def rows(self, candidate: int, first: int, last: int) -> Floats:
        require_memory(8 * (last - first) * self.states, f"A dense matrix of {self.states:,} states")
        return np.asarray(self._of(candidate)[first:last].toarray())

    def positive(self, candidate: int) -> tuple[Indices, Indices, Floats]:
        moves = self._of(candidate)[:-1].tocoo()
        return moves.row, moves.col, moves.data

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        every = self.owners(candidates)[:, None] * self._height + rows
        return np.asarray(self._table[every.ravel(), np.tile(columns, len(candidates))]).reshape(every.shape)

    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        reward = np.broadcast_to(reward, (self.actions, self.states, self.states))
        found = np.empty((len(candidates), self._height - 1))
        for out, candidate in zip(found, candidates, strict=True):
            moves = self._of(candidate)[:-1].tocoo()
            earned = moves.data * reward[*np.divmod(moves.row, self.states), moves.col]
            out[:] = np.bincount(moves.row, earned, len(out))
        return found.reshape(len(candidates), self.actions, self.states)

    def pack(self, candidates: Indices) -> Dynamics:
        return packing.sparse([self._of(candidate).tocoo() for candidate in candidates], self.actions)

    def to_dict(self) -> dict[str, Any]:
        table = self._table
        parts = {"data": table.data, "indices": table.indices, "indptr": table.indptr}
        return {WHAT: {"shape": (self.count, self.actions, self.states), **parts}, "initial": None}


def _select(array: Any, indices: Indices) -> Any:
    """A view, if the indices are consecutive."""
    return array[indices[0] : indices[-1] + 1] if (np.diff(indices) == 1).all() else array[indices]


def unpacked(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `Transitions.to_dict`."""
    saved = tables[WHAT]
    if not isinstance(saved, Mapping):
        return {WHAT: saved, "initial": tables["initial"]}
    from scipy import sparse

    (count, actions, n), parts = saved["shape"], (saved["data"], saved["indices"], saved["indptr"])
    table, height = sparse.csr_array(parts, shape=(count * (actions * n + 1), n)), actions * n + 1
    table.check_format()
    firsts = np.arange(count)[:, None] * height + np.arange(actions) * n
    matrices = [[table[first : first + n] for first in row] for row in firsts]
    return {WHAT: matrices, "initial": table[height - 1 :: height].toarray()}


def build(given: Any, initial: Floats, axes: Sequence[Axis]) -> Transitions:
    """From [candidate][action][state, next state] and checked initial distributions."""
    shape = arrays.shape_of(given[0])[0], initial.shape[1], initial.shape[1]
    lists = [item for item in given if arrays.is_listed(item)] if arrays.is_listed(given) else []
    if not any(arrays.is_sparse(matrix) for item in lists for matrix in item):
        return Dense(arrays.stacked(given, shape, WHAT, axes), initial, axes)
    arrays.require_shape(given, (len(given), *shape), WHAT, axes, ())
    return Sparse(given, initial, axes)
