"""Rules as circuits of one gate, a selector's choice between two values, with the unknowns among the inputs.

A rule reads each regulator at most once on the way from any input to its output. So the same circuit gives
the rule's value from bits, and its probability of being on from independent regulators' probabilities."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fasteeinfer.utils import Int32s, TooLargeError

from .logic import OFF, ON

MAX_NODES = 500_000
NodeOf = Callable[[int], int]  # from a component to the node that holds its level


class Kind(IntEnum):
    """Of an input. `src_ext/rules.pxi` has the same numbers."""

    STATE = 0  # of the component `index`
    SETTING = 1  # whether the unknown `index` has the setting `value`
    OUTPUT = 2  # of the rule of the component `index`, on the state
    NOISE = 3
    INERTIA = 4
    HELD = 5  # whether the trajectory's condition holds the component `index` at `value`
    CONSTANT = 6


class Input(NamedTuple):
    kind: Kind
    index: int  # type: ignore[assignment]
    value: float


class Gate(NamedTuple):
    """low + selector * (high - base), which is a choice when `base` is `low`."""

    selector: int
    low: int
    high: int
    base: int


class Program(NamedTuple):
    """What some outputs need of a circuit. Places 0 and 1 hold off and on; inputs and gates follow."""

    inputs: list[Input]
    gates: Int32s  # [gate, 4]: the places of its operands
    outputs: Int32s
    needs: Int32s  # [group of outputs, 2]: the inputs and gates that it and those before it need


class Circuit:
    """Nodes are numbers, which equal nodes share."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._nodes: list[Input | Gate] = [Input(Kind.CONSTANT, 0, 0), Input(Kind.CONSTANT, 0, 1)]
        self._depths = [0, 0]  # the most gates between each node and an input
        self._numbers = {node: number for number, node in enumerate(self._nodes)}

    def afford(self, nodes: int) -> None:
        if nodes >= MAX_NODES:
            raise TooLargeError(f"{self._what} takes over {MAX_NODES:,} operations")

    def _add(self, node: Input | Gate) -> int:
        number = self._numbers.setdefault(node, len(self._nodes))
        if number == len(self._nodes):
            self.afford(number)
            self._nodes.append(node)
            self._depths.append(1 + max(map(self._depths.__getitem__, node)) if isinstance(node, Gate) else 0)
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

    def by_setting(self, unknown: int, nodes: Sequence[int]) -> int:
        """The node for whichever setting the unknown has."""
        chosen = usual = max(nodes, key=nodes.count)
        for setting, node in enumerate(nodes):
            if node != usual:
                chosen = self.choose(self.input(Kind.SETTING, unknown, setting), chosen, node)
        return chosen

    def table(self, values: Iterable[int], selectors: Sequence[int]) -> int:
        """The entry that the selectors pick from these nodes; the first selector is the top bit."""
        nodes = list(values)
        for selector in reversed(selectors):
            nodes = [self.choose(selector, *pair) for pair in zip(nodes[::2], nodes[1::2], strict=True)]
        return nodes[0]

    def program(self, *groups: Sequence[int]) -> Program:
        """For groups of outputs. Gates of one depth lie together, so that a processor can overlap them."""
        first_use = {OFF: 0, ON: 0}
        needs = []
        counts = [0, 0]
        for place, waiting in enumerate(map(list, groups)):
            while waiting:
                if (number := waiting.pop()) not in first_use:
                    first_use[number] = place
                    node = self._nodes[number]
                    counts[isinstance(node, Gate)] += 1
                    waiting += node if isinstance(node, Gate) else ()
            needs.append(tuple(counts))
        order = sorted(first_use, key=lambda n: (self._depths[n] > 0, first_use[n], self._depths[n], n))
        places = {number: place for place, number in enumerate(order)}
        nodes = [self._nodes[n] for n in order]
        gates = [[places[operand] for operand in node] for node in nodes if isinstance(node, Gate)]
        return Program(
            [node for node in nodes[2:] if isinstance(node, Input)],
            np.array(gates, np.int32).reshape(-1, 4),
            np.array([places[number] for group in groups for number in group], np.int32),
            np.array(needs, np.int32),
        )
