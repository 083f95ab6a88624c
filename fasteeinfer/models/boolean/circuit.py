"""Rules as circuits of one gate, a selector's choice between two values, with the unknowns among the inputs.

A rule reads each regulator at most once on the way from any input to its output. So the same circuit gives
the rule's value from bits, and its probability of being on from independent regulators' probabilities."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.space import Unknown
from fasteeinfer.models.boolean.logic import OFF, ON, Formula
from fasteeinfer.models.boolean.rules import LogicRule, Slot, ThresholdRule
from fasteeinfer.utils.errors import TooLargeError

MAX_NODES = 500_000
NodeOf = Callable[[int], int]  # from a component to the node that holds its level


class Kind(IntEnum):
    """Of an input. `src_ext/rules.pxi` has the same numbers."""

    STATE = 0  # of the component `index`
    SETTING = 1  # whether the unknown `index` has the setting `value`
    NOISE = 2
    INERTIA = 3
    CONSTANT = 4
    HELD = 5  # whether the trajectory's condition holds the component `index` at `value`


class Input(NamedTuple):
    kind: Kind
    index: int = 0  # type: ignore[assignment]
    value: float = 0


class Gate(NamedTuple):
    """low + selector * (high - base), which is a choice when `base` is `low`."""

    selector: int
    low: int
    high: int
    base: int


class Program(NamedTuple):
    """What some outputs need of a circuit. Places 0 and 1 hold off and on; inputs and gates follow."""

    inputs: list[Input]
    gates: NDArray[np.int32]  # [gate, 4]: the places of its operands
    outputs: NDArray[np.int32]
    needs: NDArray[np.int32]  # [output, 2]: the inputs and gates that it and those before it need


class Circuit:
    """Nodes are numbers, which equal nodes share."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._nodes: list[Input | Gate] = [Input(Kind.CONSTANT, 0, 0), Input(Kind.CONSTANT, 0, 1)]
        self._numbers = {node: number for number, node in enumerate(self._nodes)}

    def _add(self, node: Input | Gate) -> int:
        number = self._numbers.setdefault(node, len(self._nodes))
        if number == len(self._nodes):
            if number == MAX_NODES:
                raise TooLargeError(f"{self._what} takes over {MAX_NODES:,} operations")
            self._nodes.append(node)
        return number

    def input(self, kind: Kind, index: int = 0, value: float = 0) -> int:
        return self._add(Input(kind, index, value))

    def state(self, component: int) -> int:
        return self.input(Kind.STATE, component)

    def constant(self, value: float) -> int:
        return self.input(Kind.CONSTANT, 0, value)

    def choose(self, selector: int, low: int, high: int) -> int:
        if selector == OFF or low == high:
            return low
        if selector == ON:
            return high
        return selector if (low, high) == (OFF, ON) else self._add(Gate(selector, low, high, low))

    def add_scaled(self, total: int, weight: float, node: int) -> int:
        """total + weight * node."""
        return (
            total if node == OFF or not weight else self._add(Gate(self.constant(weight), total, node, OFF))
        )

    def by_setting(self, slot: Slot, nodes: Sequence[int]) -> int:
        """The node for whichever setting the slot's unknown has."""
        chosen = usual = max(nodes, key=nodes.count)
        for setting, node in enumerate(nodes):
            if node != usual:
                chosen = self.choose(self.input(Kind.SETTING, slot.unknown, setting), chosen, node)
        return chosen

    def rule(self, rule: "LogicRule | ThresholdRule | DerivedRule", levels: NodeOf) -> int:
        if not isinstance(rule, LogicRule | ThresholdRule):
            return rule.node(self, levels)

        def seen(source: int) -> int:
            inhibited = levels(rule.inhibitors[source]) if source in rule.inhibitors else OFF
            return OFF if inhibited == ON else self.choose(inhibited, levels(source), OFF)

        return self._logic(rule, seen) if isinstance(rule, LogicRule) else self._threshold(rule, seen)

    def table(self, values: Iterable[int], selectors: Sequence[int]) -> int:
        """The entry that the selectors pick from these nodes; the first selector is the top bit."""
        nodes = list(values)
        for selector in reversed(selectors):
            nodes = [self.choose(selector, *pair) for pair in zip(nodes[::2], nodes[1::2], strict=True)]
        return nodes[0]

    def _logic(self, rule: LogicRule, levels: NodeOf) -> int:
        slots = {slot.source: slot for slot in rule.slots if slot.source is not None}
        choice = next((slot for slot in rule.slots if slot.source is None), None)
        edges = dict.fromkeys([*rule.known, *slots])

        def gated(source: int, test: Callable[[float], bool]) -> int:
            """The source's level where its edge's value passes the test, and otherwise off."""
            if source in slots:
                passes = self.by_setting(slots[source], [int(test(value)) for value in slots[source].values])
            else:
                passes = int(test(rule.known.get(source, 1)))
            return OFF if passes == OFF else self.choose(passes, OFF, levels(source))

        def edited(formula: Formula) -> int:
            named = [rule.components.index(name) for name in formula.names]
            nodes = [OFF, ON]
            tests, root = formula.decisions
            for variable, low, high in tests:
                nodes.append(self.choose(gated(named[variable], bool), nodes[low], nodes[high]))
            output = nodes[root]
            new = [source for source in edges if source not in named]
            for source in new:
                output = self.choose(gated(source, lambda value: value > 0), output, ON)
            for source in new:
                output = self.choose(gated(source, lambda value: value < 0), output, OFF)
            return output

        outputs = [edited(formula) for formula in rule.formulas]
        return outputs[0] if choice is None else self.by_setting(choice, outputs)

    def _threshold(self, rule: ThresholdRule, levels: NodeOf) -> int:
        """A node for each partial sum that leaves the outcome open."""
        terms = weighted_terms(rule)
        options = [term.weights if term.source is None else (0, *term.weights) for term in terms]
        least, most = (list(accumulate(map(end, options[::-1]), initial=0))[::-1] for end in (min, max))
        sums: list[set[int]] = [{0}]
        for place, weights in enumerate(options):
            undecided = {total for total in sums[-1] if total + least[place] <= 0 < total + most[place]}
            sums[-1:] = undecided, {total + weight for total in undecided for weight in weights}
            if len(undecided) * len(terms) > MAX_NODES:
                raise TooLargeError(f"{self._what} takes over {MAX_NODES:,} operations")
        nodes: dict[int, int] = {}

        def outcome(total: int, place: int) -> int:
            return nodes.get(total, int(total + least[place] > 0))

        for place, (source, slot, weights) in reversed(list(enumerate(terms))):
            earlier = {}
            for total in sums[place]:
                added = [outcome(total + weight, place + 1) for weight in weights]
                node = added[0] if slot is None else self.by_setting(slot, added)
                if source is not None and node != (without := outcome(total, place + 1)):
                    node = self.choose(levels(source), without, node)
                earlier[total] = node
            nodes = earlier
        return outcome(0, 0)

    def program(self, outputs: Sequence[int]) -> Program:
        first_use = {OFF: 0, ON: 0}
        needs = []
        counts = [0, 0]
        for place, output in enumerate(outputs):
            waiting = [output]
            while waiting:
                if (number := waiting.pop()) not in first_use:
                    first_use[number] = place
                    node = self._nodes[number]
                    counts[isinstance(node, Gate)] += 1
                    waiting += node if isinstance(node, Gate) else ()
            needs.append(tuple(counts))
        order = sorted(first_use, key=lambda n: (isinstance(self._nodes[n], Gate), first_use[n], n))
        places = {number: place for place, number in enumerate(order)}
        nodes = [self._nodes[n] for n in order]
        gates = [[places[operand] for operand in node] for node in nodes if isinstance(node, Gate)]
        return Program(
            [node for node in nodes[2:] if isinstance(node, Input)],
            np.array(gates, np.int32).reshape(-1, 4),
            np.array([places[number] for number in outputs], np.int32),
            np.array(needs, np.int32),
        )


class DerivedRule(Protocol):
    def node(self, circuit: Circuit, levels: NodeOf) -> int: ...


class Term(NamedTuple):
    source: int | None  # None for the bias
    slot: Slot | None
    weights: tuple[int, ...]  # by setting, or the one that is known


def weighted_terms(rule: ThresholdRule) -> list[Term]:
    """The bias, then each source, in whole numbers: the rule is on when those that count add up to over 0."""
    tie = rule.tie
    slots = {slot.source: slot for slot in rule.slots}
    unit = tie / (1 << 20)  # a tie is 1e-12 of the largest sum, so every sum fits in 63 bits
    terms = []
    for source in (None, *rule.regulators):
        if source is None:
            known = rule.bias - tie
        else:
            known = rule.known.get(source, 0) + (
                2 * tie if rule.keeps_at_tie and source == rule.target else 0
            )
        slot = slots.get(source)
        values = (0,) if slot is None else slot.values
        terms.append(Term(source, slot, tuple(round(known / unit) + round(value / unit) for value in values)))
    return terms


# Every rule of a problem as flat arrays, which `src_ext/rules.pxi` evaluates with no table of states.

Ints = NDArray[np.int32]
LANES = 32  # candidates that are evaluated at once
GATE = -1  # an instruction that is no input
FEW_TERMS = 6  # sources and unknowns: a threshold with more is quicker as a sum than as a circuit


@dataclass(frozen=True, eq=False)
class RuleArrays:
    """Each `first_x` says where each target's, or each unknown's, stretch of `x` starts."""

    first_instruction: Ints
    instructions: Ints  # [instruction, 4]: GATE and its operands, or a `Kind` and its component or value
    output: Ints  # [target]: the place of its circuit's value, or -1 for a weighted sum
    first_link: Ints
    links: Ints  # [link, 4]: the source (-1 for a bias), target, unknown (or -1) and first of its `weights`
    weights: NDArray[np.int64]
    first_slot: Ints
    slots: Ints  # the unknowns in each rule
    first_value: Ints
    prior: NDArray[np.float64]  # [value]
    is_edge: NDArray[np.uint8]  # [value]: whether it counts towards the in-degree
    most_edges: int

    @classmethod
    def of(
        cls, rules: Sequence[LogicRule | ThresholdRule], unknowns: Sequence[Unknown], most_edges: int | None
    ) -> "RuleArrays":
        first_value = starts(unknown.values for unknown in unknowns)
        programs = []
        outputs = []
        links = []
        weights = list[int]()
        for target, rule in enumerate(rules):
            is_wide = len(rule.sources) + len(rule.slots) > FEW_TERMS
            if isinstance(rule, ThresholdRule) and is_wide and not rule.inhibitors:
                instructions = list[Any]()
                output = -1
                own = []
                for source, slot, values in weighted_terms(rule):
                    unknown = -1 if slot is None else slot.unknown
                    own.append((-1 if source is None else source, target, unknown, len(weights)))
                    weights += values
            else:
                instructions, output = _instructions(rule, first_value)
                own = [(source, target, -1, 0) for kind, source, _, _ in instructions if kind == Kind.STATE]
            programs.append(instructions)
            outputs.append(output)
            links.append(own)
        return cls(
            starts(programs),
            _joined(programs).reshape(-1, 4),
            np.array(outputs, np.int32),
            starts(links),
            _joined(links).reshape(-1, 4),
            np.array(weights, np.int64),
            starts(rule.slots for rule in rules),
            _joined(rule.unknowns for rule in rules),
            first_value,
            np.array([chance for unknown in unknowns for chance in unknown.prior], np.float64),
            np.array([u.kind == "edge" and value != 0 for u in unknowns for value in u.values], np.uint8),
            len(rules) if most_edges is None else min(most_edges, len(rules)),
        )


def _instructions(rule: LogicRule | ThresholdRule, first_value: Ints) -> tuple[list[Any], int]:
    circuit = Circuit(f"The rule for {rule.components[rule.target]}")
    program = circuit.program([circuit.rule(rule, circuit.state)])
    loads = [
        (kind, index if kind == Kind.STATE else first_value[index] + value, 0, 0)
        for kind, index, value in program.inputs
    ]
    return [*loads, *((GATE, *gate[:3]) for gate in program.gates.tolist())], int(program.outputs[0])


def starts(parts: Iterable[Sized]) -> Ints:
    return np.cumsum([0, *map(len, parts)], dtype=np.int32)


def _joined(parts: Iterable[Iterable[Any]]) -> Ints:
    return np.array([item for part in parts for item in part], np.int32)
