"""The two kinds of `Rule`: thresholds, as in equation (35), and logic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

import fasteeinfer._thresholds as _thresholds
from fasteeinfer.core import Unknown
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import Bytes, Int32s, Integers, Ints, Strings

from .circuit import Circuit, Kind, NodeOf, Program
from .logic import OFF, ON, Formula, Product, quoted

TIE = 1e-12  # of a rule's largest possible sum: 0.1 + 0.2 - 0.3 is a tie, whatever the rounding


class Rule(ABC):
    """One component's noise-free update, under every setting of the unknowns that touch it."""

    @property
    @abstractmethod
    def sources(self) -> Ints:
        """Every component that it may read, ascending."""

    @property
    @abstractmethod
    def unknowns(self) -> Ints:
        """Indices into `problem.unknowns`, ascending."""

    @abstractmethod
    def node(self, circuit: Circuit, levels: NodeOf) -> int:
        """Adds it to a circuit."""

    @cached_property
    def program(self) -> Program:
        circuit = Circuit(f"A rule of {len(self.sources)} regulators")
        return circuit.program([self.node(circuit, circuit.state)])

    def tables(self, settings: Integers) -> Bytes:
        """Truth tables [n, 2 ** len(sources)] for settings [n, len(unknowns)]; sources[0] is the top bit."""
        rows = 1 << len(self.sources)
        program = self.program
        values: list[Any] = [np.uint8(0), np.uint8(255)]  # each broadcasts to [n, byte of eight rows]
        for kind, index, setting in program.inputs:
            if kind == Kind.STATE:
                period = 1 << self.sources.index(index)
                values.append(np.packbits(np.tile(np.repeat([False, True], rows // period // 2), period)))
            else:
                values.append(values[ON] * (settings[:, self.unknowns.index(index), None] == setting))
        for selector, low, high, _ in program.gates.tolist():
            values.append(values[low] ^ values[selector] & (values[low] ^ values[high]))
        packed = np.broadcast_to(values[program.outputs[0]], (len(settings), -(-rows // 8)))
        return np.ascontiguousarray(np.unpackbits(packed, 1, rows))

    def behaviours(self, candidates: Integers) -> Integers:
        """Numbers from 0, for settings [candidate, every unknown], that are equal where its tables are."""
        options, which = np.unique(candidates[:, self.unknowns], axis=0, return_inverse=True)
        seen: dict[bytes, int] = {}
        tables = (np.packbits(self.tables(option[None])).tobytes() for option in options)
        return np.array([seen.setdefault(table, len(seen)) for table in tables])[which]

    def table(self, candidate: Sequence[int] = ()) -> Bytes:
        """The truth table under one setting of each of the problem's unknowns."""
        return self.tables(np.array([[candidate[axis] for axis in self.unknowns]], np.int32))[0]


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


class Term(NamedTuple):
    source: int | None  # None for the bias
    slot: Slot | None
    weights: list[int]  # by setting, or the one that is known


@immutable
class _EdgeRule(Rule):
    components: Strings
    target: int
    known: Mapping[int, float] = field(default_factory=dict)  # source -> weight
    slots: tuple[Slot, ...] = ()
    # source -> an input, later than any regulator, that makes the rule read it as off
    inhibitors: Mapping[int, int] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def _read_anyway(self) -> set[int]:
        """The regulators that need no edge."""

    @cached_property
    def regulators(self) -> Ints:
        edges = {source for source, weight in self.known.items() if weight}
        edges.update(slot.source for slot in self.slots if slot.source is not None)
        return tuple(sorted(edges | self._read_anyway()))

    @cached_property
    def sources(self) -> Ints:
        return *self.regulators, *sorted(self.inhibitors.values())

    @cached_property
    def unknowns(self) -> Ints:
        return tuple(slot.unknown for slot in self.slots)

    @abstractmethod
    def _node(self, circuit: Circuit, levels: NodeOf) -> int:
        """From the levels that it sees."""

    def node(self, circuit: Circuit, levels: NodeOf) -> int:
        def seen(source: int) -> int:
            inhibited = levels(self.inhibitors[source]) if source in self.inhibitors else OFF
            return OFF if inhibited == ON else circuit.choose(inhibited, levels(source), OFF)

        return self._node(circuit, seen)

    def _chosen(self, candidate: Sequence[int]) -> dict[int | None, Any]:
        """The value of each edge, by source, and of the slot that is no edge."""
        chosen = {slot.source: slot.values[candidate[slot.unknown]] for slot in self.slots}
        return dict(self.known.items()) | chosen


@immutable
class ThresholdRule(_EdgeRule):
    bias: float = 0
    keeps_at_tie: bool = False

    def _read_anyway(self) -> set[int]:
        return {self.target} if self.keeps_at_tie else set()

    @cached_property
    def terms(self) -> list[Term]:
        """The bias, then each source, in whole numbers: it is on if those that count sum to over 0."""
        slots = {slot.source: slot for slot in self.slots}
        known: dict[Any, float] = {None: self.bias, **self.known}
        largest = sum(map(abs, known.values())) + sum(max(map(abs, slot.values)) for slot in self.slots)
        tie = TIE * (largest or 1)  # a sum this close to 0
        unit = tie / (1 << 20)  # so that every sum fits in 63 bits
        known[None] -= tie
        if self.keeps_at_tie:
            known[self.target] = known.get(self.target, 0) + 2 * tie
        terms = []
        for source in (None, *self.regulators):
            slot = slots.get(source)
            fixed = round(known.get(source, 0) / unit)
            weights = [fixed + round(value / unit) for value in slot.values] if slot else [fixed]
            terms.append(Term(source, slot, weights))
        return terms

    def _node(self, circuit: Circuit, levels: NodeOf) -> int:
        """A node for each partial sum that leaves the outcome open."""
        terms = self.terms
        options = [weights if source is None else [0, *weights] for source, _, weights in terms]
        least, most = (list(accumulate(map(end, options[::-1]), initial=0))[::-1] for end in (min, max))
        sums: list[set[int]] = [{0}]
        for place, weights in enumerate(options):
            undecided = {total for total in sums[-1] if total + least[place] <= 0 < total + most[place]}
            sums[-1:] = undecided, {total + weight for total in undecided for weight in weights}
            circuit.afford(len(undecided) * len(terms))
        nodes: dict[int, int] = {}

        def outcome(total: int, place: int) -> int:
            return nodes.get(total, int(total + least[place] > 0))

        for place, (source, slot, weights) in reversed(list(enumerate(terms))):
            earlier = {}
            for total in sums[place]:
                added = [outcome(total + weight, place + 1) for weight in weights]
                node = added[0] if slot is None else circuit.by_setting(slot.unknown, added)
                if source is not None and node != (without := outcome(total, place + 1)):
                    node = circuit.choose(levels(source), without, node)
                earlier[total] = node
            nodes = earlier
        return outcome(0, 0)

    def tables(self, settings: Integers) -> Bytes:
        if self.inhibitors:
            return super().tables(settings)
        weights = np.array([[values[0] for *_, values in self.terms]]).repeat(len(settings), 0)
        for place, (_, slot, values) in enumerate(self.terms):
            if slot:
                weights[:, place] = np.array(values)[settings[:, self.unknowns.index(slot.unknown)]]
        return _thresholds.truth_tables(weights)

    def products(self) -> Iterator[Product]:
        """A known rule's smallest sets of conditions that turn the target on."""
        names = [self.components[source] for source in self.sources]
        helps = [self.known.get(source, 0) >= 0 for source in self.sources]
        # With repressors' axes reversed the rule only rises, so a smallest set needs every member.
        on = np.flip(
            self.table().reshape([2] * len(names)), tuple(i for i, up in enumerate(helps) if not up)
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


@immutable
class LogicRule(_EdgeRule):
    """One of `formulas`, edited by the edges into it.

    An edge from a regulator that the formula names drops it at 0, so that it is read as off. Any other edge
    adds `| source` if positive, and then `& !source` if negative.
    """

    formulas: tuple[Formula, ...] = ()

    def _read_anyway(self) -> set[int]:
        return {self.components.index(name) for formula in self.formulas for name in formula.names}

    def _node(self, circuit: Circuit, levels: NodeOf) -> int:
        slots: dict[Any, Slot] = {slot.source: slot for slot in self.slots}
        choice = slots.pop(None, None)
        edges = dict.fromkeys([*self.known, *slots])

        def gated(source: int, test: Callable[[float], bool]) -> int:
            """The source's level where its edge's value passes the test, and otherwise off."""
            if slot := slots.get(source):
                passes = circuit.by_setting(slot.unknown, [int(test(value)) for value in slot.values])
            else:
                passes = int(test(self.known.get(source, 1)))
            return OFF if passes == OFF else circuit.choose(passes, OFF, levels(source))

        def edited(formula: Formula) -> int:
            named = [self.components.index(name) for name in formula.names]
            nodes = {OFF: OFF, ON: ON}
            diagrams, root = formula.diagram
            for node, (variable, low, high) in diagrams.tests(root).items():
                nodes[node] = circuit.choose(gated(named[variable], bool), nodes[low], nodes[high])
            output = nodes[root]
            new = [source for source in edges if source not in named]
            for source in new:
                output = circuit.choose(gated(source, lambda value: value > 0), output, ON)
            for source in new:
                output = circuit.choose(gated(source, lambda value: value < 0), output, OFF)
            return output

        outputs = list(map(edited, self.formulas))
        return outputs[0] if choice is None else circuit.by_setting(choice.unknown, outputs)

    def resolve(self, candidate: Sequence[int]) -> Formula:
        """The rule under one setting of each of the problem's unknowns."""
        chosen = self._chosen(candidate)
        formula = self.formulas[chosen.get(None, 0)]
        where = f"the rule for {self.components[self.target]}"
        edges = {name: chosen[i] for i, name in enumerate(self.components) if i in chosen}
        new = {quoted(name): weight for name, weight in edges.items() if name not in formula.names}
        if dropped := [name for name in formula.names if edges.get(name) == 0]:
            formula = Formula.from_products(formula.products(where, off=dropped), where)
        text = f"({formula})" if {">", "="} & set(formula.tokens) else str(formula)
        text = " | ".join([text, *(name for name, weight in new.items() if weight > 0)])
        if repressors := [f"!{name}" for name, weight in new.items() if weight < 0]:
            text = " & ".join([f"({text})", *repressors])
        return Formula.parse(text, where)


# Every rule of a problem as flat arrays, which `src_ext/rules.pxi` evaluates with no table of states.

LANES = 32  # candidates that are evaluated at once
GATE = -1  # an instruction that is no input
FEW_TERMS = 6  # sources and unknowns: a threshold with more is quicker as a sum than as a circuit


class RuleArrays:
    """Each `first_x` says where each target's, or each unknown's, stretch of `x` starts."""

    def __init__(
        self, rules: Sequence[LogicRule | ThresholdRule], unknowns: Sequence[Unknown], most_edges: int | None
    ) -> None:
        self.most_edges = len(rules) if most_edges is None else min(most_edges, len(rules))
        self.first_slot, self.slots = _joined([rule.unknowns for rule in rules])
        self.first_value, is_edge = _joined(
            [[u.kind == "edge" and v != 0 for v in u.values] for u in unknowns]
        )
        self.is_edge = is_edge.astype(np.uint8)  # whether the value counts towards the in-degree
        self.prior = np.array([chance for unknown in unknowns for chance in unknown.prior], float)
        # The place of each circuit's value, or -1 for a weighted sum.
        self.output = np.full(len(rules), -1, np.int32)
        # The link that each unknown weighs, or -1. The last place takes the links that are known.
        self.link_of = np.full(len(unknowns) + 1, -1, np.int32)
        # An instruction is GATE and its operands, or a `Kind` and its component or value.
        instructions = [list[Any]() for _ in rules]
        # A link is a source (-1 for a bias), its target, its unknown (or -1) and the first of its `weights`.
        links = [list[Any]() for _ in rules]
        weights = list[int]()
        for target, rule in enumerate(rules):
            is_wide = len(rule.sources) + len(rule.slots) > FEW_TERMS
            if isinstance(rule, ThresholdRule) and is_wide and not rule.inhibitors:
                for source, slot, values in rule.terms:
                    unknown = slot.unknown if slot else -1
                    links[target].append((-1 if source is None else source, target, unknown, len(weights)))
                    weights += values
                continue
            for kind, index, setting in rule.program.inputs:
                if kind == Kind.STATE:
                    links[target].append((index, target, -1, 0))
                else:
                    index = self.first_value[index] + int(setting)
                instructions[target].append((kind, index, 0, 0))
            instructions[target] += [(GATE, *gate[:3]) for gate in rule.program.gates.tolist()]
            self.output[target] = rule.program.outputs[0]
        self.weights = np.array(weights, np.int64)
        self.first_instruction, self.instructions = _joined(instructions, 4)
        self.first_link, self.links = _joined(links, 4)
        self.link_of[self.links[:, 2]] = np.arange(len(self.links))


def _joined(parts: Sequence[Sequence[Any]], *width: int) -> tuple[Int32s, Int32s]:
    """Where each part starts, and all of them end to end."""
    items = np.array([item for part in parts for item in part], np.int32)
    return np.cumsum([0, *map(len, parts)], dtype=np.int32), items.reshape(-1, *width)
