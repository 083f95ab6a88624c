"""Reduced ordered binary decision diagrams, for rules with too many regulators for a truth table."""

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any

from fasteeinfer.utils.errors import TooLargeError

MAX_STEPS = 2_000_000
OFF = 0
ON = 1
_LEAF = 1 << 62  # the level below every variable

Cube = tuple[tuple[int, bool], ...]  # variables, each with the value that it must have
_Call = tuple[Hashable, ...]  # a recursive method and its arguments
_Steps = Generator[_Call, Any, Any]


class Diagrams:
    """Boolean functions of numbered variables. Each is a node's number, which equal functions share."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._nodes = [(_LEAF, OFF, OFF), (_LEAF, ON, ON)]  # the variable, and the nodes for off and on
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._results: dict[_Call, Any] = {}

    def variable(self, index: int) -> int:
        return self._node(index, OFF, ON)

    def negate(self, node: int) -> int:
        return self._run(self._apply, "^", node, ON)

    def combine(self, operator: str, nodes: Sequence[int]) -> int:
        """Joins neighbours in rounds, which keeps the intermediate diagrams small."""
        while len(nodes) > 1:
            pairs = zip(nodes[::2], nodes[1::2], strict=False)
            joined = [self._run(self._apply, operator, *pair) for pair in pairs]
            nodes = [*joined, *nodes[2 * len(joined) :]]
        return nodes[0]

    def _reachable(self, root: int) -> list[int]:
        """Children first, from OFF and ON."""
        seen = {OFF, ON}
        waiting = [root]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += self._nodes[node][1:]
        return sorted(seen)

    def listed(self, root: int) -> tuple[list[tuple[int, int, int]], int]:
        """A function's own nodes, children first and renumbered from 2; and its root's new number."""
        numbers = {node: number for number, node in enumerate(self._reachable(root))}
        nodes = (self._nodes[node] for node in list(numbers)[2:])
        return [(variable, numbers[low], numbers[high]) for variable, low, high in nodes], numbers[root]

    def directions(self, root: int) -> set[tuple[int, bool]]:
        """(variable, True) if turning it on can turn the function on, and (variable, False) if off."""
        found = set()
        for variable, low, high in (self._nodes[node] for node in self._reachable(root)[2:]):
            either = self.combine("|", [low, high])
            found |= {(variable, on) for on, other in ((True, low), (False, high)) if either != other}
        return found

    def cover(self, root: int, most: int) -> list[Cube] | None:
        """An irredundant sum of products (Minato, 1992), or None if it has over `most` products."""
        _, count, tree = self._run(self._cover, root, root)
        if count > most:
            return None
        cubes: list[Cube] = []
        waiting: list[tuple[Any, Cube]] = [(tree, ())]
        while waiting:
            tree, cube = waiting.pop()
            if tree == ON:
                cubes.append(cube)
            elif tree != OFF:
                variable, low, high, either = tree
                waiting += [
                    (low, (*cube, (variable, False))),
                    (high, (*cube, (variable, True))),
                    (either, cube),
                ]
        return cubes

    def _node(self, variable: int, low: int, high: int) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault((variable, low, high), len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append((variable, low, high))
        return number

    def _split(self, first: int, second: int) -> tuple[int, int, int, int, int]:
        """The top variable of two functions, and each with that variable off and on."""
        i, *a = self._nodes[first]
        j, *b = self._nodes[second]
        if i < j:
            b = [second, second]
        elif j < i:
            a = [first, first]
        return min(i, j), a[0], a[1], b[0], b[1]

    def _run(self, method: Callable[..., _Steps], *arguments: Hashable) -> Any:
        """Memoised recursion on a stack of our own, since a rule can be deeper than Python's."""
        call: _Call = (method, *arguments)
        stack = [(call, method(*arguments))]
        result = None
        while stack:
            call, steps = stack[-1]
            try:
                inner: Any = steps.send(result)
            except StopIteration as stop:
                result = self._results[call] = stop.value
                stack.pop()
                if len(self._results) > MAX_STEPS:
                    raise TooLargeError(f"{self._where}: the formula is too intricate to analyse") from None
            else:
                if (result := self._results.get(inner)) is None:
                    stack.append((inner, inner[0](*inner[1:])))
        return result

    def _apply(self, operator: str, first: int, second: int) -> _Steps:
        first, second = sorted((first, second))
        if first == second:
            return OFF if operator == "^" else first
        if first == OFF:
            return OFF if operator == "&" else second
        if first == ON and operator != "^":
            return second if operator == "&" else ON
        variable, first_low, first_high, second_low, second_high = self._split(first, second)
        low = yield self._apply, operator, first_low, second_low
        high = yield self._apply, operator, first_high, second_high
        return self._node(variable, low, high)

    def _cover(self, lower: int, upper: int) -> _Steps:
        """A function between the two bounds, the number of its products, and those as a shared tree."""
        if lower == OFF:
            return OFF, 0, OFF
        if upper == ON:
            return ON, 1, ON
        variable, lower_off, lower_on, upper_off, upper_on = self._split(lower, upper)
        off, off_count, off_tree = yield self._cover, self._without(lower_off, upper_on), upper_off
        on, on_count, on_tree = yield self._cover, self._without(lower_on, upper_off), upper_on
        left = self.combine("|", [self._without(lower_off, off), self._without(lower_on, on)])
        rest, rest_count, rest_tree = yield self._cover, left, self.combine("&", [upper_off, upper_on])
        covered = self.combine("|", [self._node(variable, off, on), rest])
        return covered, off_count + on_count + rest_count, (variable, off_tree, on_tree, rest_tree)

    def _without(self, kept: int, removed: int) -> int:
        return self.combine("&", [kept, self.negate(removed)])
