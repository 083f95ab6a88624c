"""Every candidate's transition matrices (13) and initial distribution, dense or sparse.

A candidate's *rows* are numbered action x states + state, and one more row holds its initial distribution.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fasteeinfer.utils import AnyDict, AnyMapping, Floats, Indices, InputError, aligned_zeros, require_memory

from . import arrays
from .arrays import Axis

WHAT = "transitions"
CSR = "data", "indices", "indptr"  # the arrays of a sparse matrix
WIDTH = 8  # numbers that are stored side by side, for the processor's vectors


class MoveList(NamedTuple):
    """The transitions above 0, row by row."""

    rows: Indices
    columns: Indices
    probabilities: Floats


class Transitions(ABC):
    count: int  # candidates, or 1 if they all share these
    actions: int
    states: int
    entries: int  # stored for each candidate
    least: float  # the least probability above 0
    mixes = False  # every state can reach every state

    def owners(self, candidates: Any) -> Any:
        return candidates % self.count

    @abstractmethod
    def rows(self, candidate: int, first: int, last: int | None) -> Floats: ...

    def initial(self, candidate: int) -> Floats:
        return self.rows(candidate, -1, None)[0]

    @abstractmethod
    def positive(self, candidate: int) -> MoveList: ...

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
    def to_dict(self) -> AnyDict:
        """The `transitions` and `initial` that `unpacked` turns back into a problem's arguments."""


class Dense(Transitions):
    def __init__(self, given: Floats, initial: Floats, axes: Sequence[Axis]) -> None:
        self.count = max(len(given), len(initial))
        self.actions, n = given.shape[1:3]
        self.states = n
        shape = self.count, self.actions * n + 1, -(-n // WIDTH) * WIDTH
        require_memory(8 * math.prod(shape), f"The transitions of {self.count:,} candidates")
        least = given.min()
        if not least >= 0:
            arrays.require_probabilities(given, WHAT, axes)
        sums = given @ np.ones(n)
        arrays.require_sums(sums, WHAT, axes)
        self.padded = aligned_zeros(*shape)  # so that the kernels can read a large matrix where it is
        self.table = self.padded[..., :n]  # [candidate, row, column]
        self._matrices = self.table[:, :-1].reshape(self.count, self.actions, n, n)
        np.divide(given, sums[..., None], self._matrices)
        self.table[:, -1] = initial
        self.entries = self.table[0].size
        self.mixes = least > 0
        self.least = min(least or given.min(initial=1, where=given > 0), initial[initial > 0].min())

    def rows(self, candidate: int, first: int, last: int | None) -> Floats:
        return self.table[self.owners(candidate), first:last].copy()

    def positive(self, candidate: int) -> MoveList:
        table = self.table[self.owners(candidate), :-1]
        is_possible = table > 0
        return MoveList(*np.divmod(np.flatnonzero(is_possible), self.states), table[is_possible])

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        _, height, width = self.padded.shape  # one flat index is far quicker than three
        return self.padded.take((self.owners(candidates)[:, None] * height + rows) * width + columns)

    def expected(self, candidates: Indices, reward: Floats) -> Floats:
        return np.einsum("caxy,axy->cax", self._matrices[self.owners(candidates)], reward)

    def to_dict(self) -> AnyDict:
        return {WHAT: self._matrices, "initial": self.table[:, -1]}


class Sparse(Transitions):
    def __init__(self, given: Any, initial: Floats, axes: Sequence[Axis]) -> None:
        from scipy import sparse

        self.count = count = max(len(given), len(initial))
        self.actions, self.states = arrays.shape_of(given[0])[:2]
        parts = []
        for candidate in range(count):
            parts += [*given[candidate % len(given)], initial[None, candidate % len(initial)]]
        table = sparse.vstack([sparse.csr_array(part, dtype=float) for part in parts], format="csr")
        table.sum_duplicates()
        table.eliminate_zeros()
        self.table = table
        self._height = self.actions * self.states + 1
        sums = table.sum(1)
        if (bad := ~(table.data >= 0)).any():
            entry = bad.argmax()
            candidate, row = divmod(table.indptr.searchsorted(entry, "right") - 1, self._height)
            where = arrays.place(WHAT, axes, (candidate, *divmod(row, self.states), table.indices[entry]))
            raise InputError(f"{where}: a probability is a number from 0 to 1, not {table.data[entry]:.12g}")
        by_action = sums.reshape(count, -1)[:, :-1].reshape(count, self.actions, -1)
        arrays.require_sums(by_action, WHAT, axes)
        table.data /= sums.repeat(np.diff(table.indptr))
        self.entries = table.nnz // count
        self.least = table.data.min()

    def of(self, candidate: int) -> Any:
        first = self.owners(candidate) * self._height
        return self.table[first : first + self._height]

    def rows(self, candidate: int, first: int, last: int | None) -> Floats:
        rows = self.of(candidate)[first:last]
        require_memory(8 * math.prod(rows.shape), f"A dense matrix of {self.states:,} states")
        return rows.toarray()

    def positive(self, candidate: int) -> MoveList:
        moves = self.of(candidate)[:-1].tocoo()
        return MoveList(moves.row.astype(int), moves.col.astype(int), moves.data)

    def at(self, candidates: Indices, rows: Indices, columns: Indices) -> Floats:
        every = self.owners(candidates)[:, None] * self._height + rows
        return np.asarray(self.table[every.ravel(), np.tile(columns, len(candidates))]).reshape(every.shape)

    def to_dict(self) -> AnyDict:
        parts = {name: getattr(self.table, name) for name in CSR}
        return {WHAT: {"shape": (self.count, self.actions, self.states), **parts}, "initial": None}


def unpacked(tables: AnyMapping) -> AnyDict:
    """The inverse of `Transitions.to_dict`."""
    saved = tables[WHAT]
    if not isinstance(saved, Mapping):
        return {WHAT: saved, "initial": tables["initial"]}
    from scipy import sparse

    count, actions, n = saved["shape"]
    height = actions * n + 1
    table = sparse.csr_array(tuple(saved[name] for name in CSR), (count * height, n))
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
    lists = filter(arrays.is_listed, given) if arrays.is_listed(given) else []
    if not any(arrays.is_sparse(matrix) for item in lists for matrix in item):
        return Dense(arrays.stacked(given, shape, WHAT, axes), initial, axes)
    arrays.require_shape(given, (len(given), *shape), WHAT, axes, ())
    return Sparse(given, initial, axes)
