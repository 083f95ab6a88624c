"""The two kinds of `Rule`: thresholds, as in equation (35), and logic."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._thresholds as _thresholds
from fasteeinfer.models.boolean.logic import Formula, Product, quoted

TIE = 1e-12  # of a rule's largest possible sum: 0.1 + 0.2 - 0.3 is a tie, whatever the rounding


class Rule(Protocol):
    """One component's noise-free update, under every setting of the unknowns that touch it."""

    @property
    def sources(self) -> tuple[int, ...]:
        """Every component that it may read, ascending."""

    @property
    def unknowns(self) -> tuple[int, ...]:
        """Indices into `problem.unknowns`, ascending."""

    def tables(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        """Truth tables [n, 2 ** len(sources)] for settings [n, len(unknowns)]; sources[0] is the top bit."""


@dataclass(frozen=True)
class Threshold:
    """A known threshold rule: on when the bias plus the weights of the regulators that are on exceeds 0."""

    weights: Mapping[str, float]
    bias: float = 0
    keeps_at_tie: bool = False


@dataclass(frozen=True)
class Slot:
    """Where one unknown enters a rule."""

    unknown: int  # an index into problem.unknowns
    source: int | None  # None for the bias, or for the choice among formulas
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class _EdgeRule(ABC):
    components: tuple[str, ...]
    target: int
    known: Mapping[int, float] = field(default_factory=dict)  # source -> weight
    slots: tuple[Slot, ...] = ()
    # source -> an input, later than any regulator, that makes the rule read it as off
    inhibitors: Mapping[int, int] = field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def regulators(self) -> tuple[int, ...]: ...

    @cached_property
    def sources(self) -> tuple[int, ...]:
        return *self.regulators, *sorted(self.inhibitors.values())

    @cached_property
    def unknowns(self) -> tuple[int, ...]:
        return tuple(slot.unknown for slot in self.slots)

    @abstractmethod
    def _uninhibited(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        """Truth tables over the regulators alone."""

    def tables(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        tables = self._uninhibited(settings)
        if not self.inhibitors:
            return tables
        bit = {source: 1 << shift for shift, source in enumerate(reversed(self.sources))}
        seen = np.arange(1 << len(self.sources))
        for source, inhibitor in self.inhibitors.items():
            seen[seen & bit[inhibitor] > 0] &= ~bit[source]
        return tables.take(seen >> len(self.inhibitors), axis=1)

    def table(self) -> NDArray[np.uint8]:
        """The truth table of a rule with no unknowns."""
        return self.tables(np.zeros((1, 0), np.intp))[0]

    @cached_property
    def _lookup(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Every slot's values, end to end, and where each slot's values start."""
        values = np.array([value for slot in self.slots for value in slot.values], np.float64)
        return values, np.cumsum([0, *(len(slot.values) for slot in self.slots)], dtype=np.intp)[:-1]

    def _values(self, settings: NDArray[np.integer]) -> NDArray[np.float64]:
        values, starts = self._lookup
        return values[np.asarray(settings, np.intp) + starts]

    def _chosen(self, candidate: Sequence[int]) -> dict[int | None, Any]:
        """The value of each edge, by source, and of the slot that is no edge."""
        chosen = {slot.source: slot.values[candidate[slot.unknown]] for slot in self.slots}
        return dict(self.known.items()) | chosen


@dataclass(frozen=True, eq=False)
class ThresholdRule(_EdgeRule):
    bias: float = 0
    keeps_at_tie: bool = False

    @cached_property
    def regulators(self) -> tuple[int, ...]:
        edges = {source for source, weight in self.known.items() if weight}
        edges.update(slot.source for slot in self.slots if slot.source is not None)
        return tuple(sorted(edges | {self.target} if self.keeps_at_tie else edges))

    @property
    def tie(self) -> float:
        """A sum this close to 0 is a tie."""
        largest = abs(self.bias) + sum(map(abs, self.known.values()))
        return float(TIE * (largest + sum(max(map(abs, slot.values)) for slot in self.slots) or 1))

    def _uninhibited(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        keeper = self.target if self.keeps_at_tie else None
        tabulator = _thresholds.Tabulator(
            self.regulators, self.known, self.bias, self.tie, self.slots, keeper
        )
        return tabulator.tables(np.asarray(settings, np.int32))

    def products(self) -> Iterator[Product]:
        """A known rule's smallest sets of conditions that turn the target on."""
        names = [self.components[source] for source in self.sources]
        table = self.table()
        helps = [self.known.get(source, 0) >= 0 for source in self.sources]
        # With repressors' axes reversed the rule only rises, so a smallest set needs every member.
        on = np.flip(
            table.reshape([2] * len(names)), tuple(i for i, up in enumerate(helps) if not up)
        ).ravel()
        smallest = on.copy()
        for axis in range(len(names)):
            smallest.reshape(1 << axis, 2, -1)[:, 1] &= 1 - on.reshape(1 << axis, 2, -1)[:, 0]
        for state in np.flatnonzero(smallest)[::-1]:
            yield [(name, helps[i]) for i, name in enumerate(names) if state >> (len(names) - 1 - i) & 1]

    def resolve(self, candidate: Sequence[int]) -> Threshold:
        """The rule under one setting of each of the problem's unknowns."""
        chosen = self._chosen(candidate)
        weights = {name: chosen[i] for i, name in enumerate(self.components) if chosen.get(i)}
        return Threshold(weights, chosen.get(None, self.bias), self.keeps_at_tie)


@dataclass(frozen=True, eq=False)
class LogicRule(_EdgeRule):
    """One of `formulas`, edited by the edges into it.

    An edge from a regulator that the formula names drops it at 0, so that it is read as off. Any other edge
    adds `| source` if positive, and then `& !source` if negative.
    """

    formulas: tuple[Formula, ...] = ()

    @cached_property
    def regulators(self) -> tuple[int, ...]:
        named = {self.components.index(name) for formula in self.formulas for name in formula.names}
        named.update(source for source, weight in self.known.items() if weight)
        return tuple(sorted(named.union(slot.source for slot in self.slots if slot.source is not None)))

    @cached_property
    def _design(self) -> tuple[NDArray[np.uint8], NDArray[np.int32], NDArray[np.int32]]:
        """Each formula's table and mask of named sources; the bit of each slot, then of each known edge."""
        order = [self.components[source] for source in self.regulators]
        bit = {source: 1 << shift for shift, source in enumerate(reversed(self.regulators))}
        named = [sum(bit[self.components.index(name)] for name in f.names) for f in self.formulas]
        edges = [0 if s is None else bit.get(s, 0) for s in (*(x.source for x in self.slots), *self.known)]
        tables = np.array([formula.table(order) for formula in self.formulas])
        return tables, np.array(named, np.int32), np.array(edges, np.int32)

    def _uninhibited(self, settings: NDArray[np.integer]) -> NDArray[np.uint8]:
        tables, named, edge_bits = self._design
        values = self._values(settings)
        is_choice = np.array([slot.source is None for slot in self.slots], np.bool_)
        choice = values[:, is_choice].sum(axis=1).astype(np.intp)[:, None]
        values = np.hstack([values, np.tile(list(self.known.values()), (len(values), 1))])
        absent, activators, repressors = (
            (signs @ edge_bits)[:, None] for signs in (values == 0, values > 0, values < 0)
        )
        states = np.arange(tables.shape[1], dtype=np.int32)
        new = ~named[choice]
        on = tables[choice, states & ~absent] | (states & (activators & new) != 0)
        return on & (states & (repressors & new) == 0)

    def resolve(self, candidate: Sequence[int]) -> Formula:
        """The rule under one setting of each of the problem's unknowns."""
        chosen = self._chosen(candidate)
        formula = self.formulas[chosen.get(None, 0)]
        where = f"the rule for {self.components[self.target]}"
        edges = {name: chosen[i] for i, name in enumerate(self.components) if i in chosen}
        new = {quoted(name): weight for name, weight in edges.items() if name not in formula.names}
        if dropped := [name for name in formula.names if edges.get(name) == 0]:
            formula = Formula.from_products(formula.products(where, off=dropped), where)
        text = " | ".join([str(formula), *(name for name, weight in new.items() if weight > 0)])
        if repressors := [f"!{name}" for name, weight in new.items() if weight < 0]:
            text = " & ".join([f"({text})", *repressors])
        return Formula.parse(text, where)
