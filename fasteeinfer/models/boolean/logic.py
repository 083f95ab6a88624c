"""Boolean formulas over named components, and their decision diagrams."""

import json
import re
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

from fasteeinfer.utils import InputError, Ints, Strings, TooLargeError

# Reduced ordered binary decision diagrams, for rules with too many regulators for a truth table.

MAX_STEPS = 2_000_000
MAX_LITERALS = 10 * MAX_STEPS  # in all the products that are tried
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
        self._literals = 0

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

    def tests(self, root: int) -> dict[int, tuple[int, int, int]]:
        """A function's own nodes, children first."""
        found = {}
        waiting = [root]
        while waiting:
            if (node := waiting.pop()) > ON and node not in found:
                found[node] = self._nodes[node]
                waiting += found[node][1:]
        return dict(sorted(found.items()))

    def directions(self, root: int) -> set[tuple[int, bool]]:
        """(variable, True) if turning it on can turn the function on, and (variable, False) if off."""
        found = set()
        for variable, low, high in self.tests(root).values():
            either = self.combine("|", [low, high])
            found |= {(variable, on) for on, other in ((True, low), (False, high)) if either != other}
        return found

    def cover(self, root: int) -> list[Cube]:
        """An irredundant sum of products (Minato, 1992)."""
        return sorted(self._run(self._cover, root, root)[1])

    def _node(self, variable: int, low: int, high: int) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault((variable, low, high), len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append((variable, low, high))
        return number

    def _split(self, first: int, second: int) -> Ints:
        """The top variable of two functions, and each with that variable off and on."""
        i, *a = self._nodes[first]
        j, *b = self._nodes[second]
        if i < j:
            b = [second, second]
        elif j < i:
            a = [first, first]
        return min(i, j), *a, *b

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
        """A function between the two bounds, and its products."""
        if lower == OFF:
            return OFF, []
        if upper == ON:
            return ON, [()]
        variable, lower_off, lower_on, upper_off, upper_on = self._split(lower, upper)
        off, if_off = yield self._cover, self._without(lower_off, upper_on), upper_off
        on, if_on = yield self._cover, self._without(lower_on, upper_off), upper_on
        left = self.combine("|", [self._without(lower_off, off), self._without(lower_on, on)])
        rest, either = yield self._cover, left, self.combine("&", [upper_off, upper_on])
        cubes = [((variable, False), *cube) for cube in if_off]
        cubes += [((variable, True), *cube) for cube in if_on]
        self._literals += sum(map(len, cubes)) + len(either)
        if self._literals > MAX_LITERALS:
            raise _too_long(self._where)
        return self.combine("|", [self._node(variable, off, on), rest]), cubes + either

    def _without(self, kept: int, removed: int) -> int:
        return self.combine("&", [kept, self.negate(removed)])


# Boolean formulas over named components. Nothing is ever run as code, and nothing recurses.

MAX_OPERATORS = 1_000_000
MAX_NESTING = 100_000


Token = int | str
Value = TypeVar("Value")
Product = list[tuple[str, bool]]  # true when each named component has the value beside it

_BARE_NAME = r"\w[\w.\-]*"
_TOKEN = re.compile(
    rf""""(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})+"|'[^']+'|{_BARE_NAME}|&&|\|\||<?=>|\S"""
)
_SYMBOLS = {symbol: symbol for symbol in "!&|^()01"} | {"&&": "&", "||": "|", "~": "!", "=>": ">", "<=>": "="}
_BINDS_AS_TIGHTLY = {"^": "!^", "&": "!^&", "|": "!^&|", ">": "!^&|", "=": "!^&|>=", ")": "!^&|>="}
_WORDS = {"not": "!", "and": "&", "or": "|", "xor": "^", "false": "0", "true": "1"}


def quoted(name: str) -> str:
    """`name` as a formula spells it."""
    plain = re.fullmatch(_BARE_NAME, name) and name not in _SYMBOLS and name.lower() not in _WORDS
    return name if plain else json.dumps(name, ensure_ascii=False)


@dataclass(frozen=True)
class Formula:
    """A checked formula. A token is one of `!&|^()01`, `>` for =>, `=` for <=>, or an index into `names`."""

    names: Strings  # by first mention
    tokens: tuple[Token, ...]

    @classmethod
    def parse(cls, text: str, where: str, known: Collection[str] = ()) -> "Formula":
        """Reads `text`. A word in `known` is a name even if it spells an operator, like the gene Not."""
        names: dict[str, int] = {}
        tokens: list[Token] = []
        for word in _TOKEN.findall(text):
            if word in _SYMBOLS:
                tokens.append(_SYMBOLS[word])
            elif word.lower() in _WORDS and word not in known:
                tokens.append(_WORDS[word.lower()])
            else:
                tokens.append(names.setdefault(_name(word, where), len(names)))
        _check(tokens, text, where)
        return cls(tuple(names), tuple(tokens))

    @classmethod
    def from_products(cls, products: Iterable[Product], where: str) -> "Formula":
        """The formula that is true when any of the products is."""
        terms = []
        operators = -1
        for product in products:
            terms.append("&".join(quoted(name) if on else f"!{quoted(name)}" for name, on in product) or "1")
            operators += len(product)
            if operators > MAX_OPERATORS:
                raise _too_long(where)
        return cls.parse("|".join(terms) or "0", where)

    def __str__(self) -> str:
        return self.spell({name: quoted(name) for name in self.names})

    def renamed(self, new_names: Mapping[str, str]) -> "Formula":
        return Formula(tuple(new_names.get(name, name) for name in self.names), self.tokens)

    def spell(self, spelling: Mapping[str, str]) -> str:
        """The formula's text, with each name written as `spelling` says."""
        symbols = {"&": " & ", "|": " | ", "^": " ^ ", ">": " => ", "=": " <=> "}
        return "".join(
            spelling[self.names[token]] if isinstance(token, int) else symbols.get(token, token)
            for token in self.tokens
        )

    def evaluate(
        self,
        values: Sequence[Value],
        constants: tuple[Value, Value],
        negate: Callable[[Value], Value],
        combine: Callable[[str, list[Value]], Value],
    ) -> Value:
        """The formula in any algebra, given a value for each of `names`, and those for off and on.

        `combine` gets one of `&|^` and two or more operands.
        """
        stack: list[Value] = []
        for token, count in self._postfix:
            if isinstance(token, int):
                stack.append(values[token])
            elif token == "!":
                stack[-1] = negate(stack[-1])
            elif token in ">=":  # these are !a | b and !a ^ b
                stack[-2:] = [combine("|" if token == ">" else "^", [negate(stack[-2]), stack[-1]])]
            elif count:
                stack[-count:] = [combine(token, stack[-count:])]
            else:
                stack.append(constants[token == "1"])
        return stack[0]

    def products(self, where: str, off: Collection[str] = ()) -> list[Product]:
        """A short sum of products that equals the formula once the names in `off` are read as off."""
        diagrams = Diagrams(where)
        cubes = diagrams.cover(self._diagram(diagrams, off))
        return [[(self.names[variable], on) for variable, on in cube] for cube in cubes]

    def sign(self, name: str) -> int:
        """+1 if `name` only activates, -1 if it only represses, and 0 if it does both or neither."""
        return self._signs[name]

    @cached_property
    def diagram(self) -> tuple[Diagrams, int]:
        """Its decision diagram's nodes and root. The variables index `names`."""
        diagrams = Diagrams(f"a rule of {len(self.names)} regulators")
        return diagrams, self._diagram(diagrams)

    @cached_property
    def _signs(self) -> dict[str, int]:
        found = Diagrams.directions(*self.diagram)
        return {name: ((i, True) in found) - ((i, False) in found) for i, name in enumerate(self.names)}

    def _diagram(self, diagrams: Diagrams, off: Collection[str] = ()) -> int:
        values = [OFF if name in off else diagrams.variable(i) for i, name in enumerate(self.names)]
        return self.evaluate(values, (OFF, ON), diagrams.negate, diagrams.combine)

    @cached_property
    def _postfix(self) -> list[tuple[Token, int]]:
        """Each token after its operands, with their number. A run of one operator is one step."""
        steps: list[tuple[Token, int]] = []
        operands: list[int] = []  # the step that ends each operand that is still to be used
        waiting: list[str] = []
        for token in ("(", *self.tokens, ")"):
            if isinstance(token, int) or token in "01":
                operands.append(len(steps))
                steps.append((token, 0))
                continue
            while token not in "(!" and waiting[-1] in _BINDS_AS_TIGHTLY[token]:
                symbol = waiting.pop()
                count = 1 if symbol == "!" else 2
                for index in [operands.pop() for _ in range(count)]:
                    if steps[index][0] == symbol and symbol in "&|^":
                        count += steps[index][1] - 1
                        steps[index] = ("", 0)
                operands.append(len(steps))
                steps.append((symbol, count))
            if token == ")":
                waiting.pop()
            else:
                waiting.append(token)
        return [step for step in steps if step[0] != ""]


def _too_long(where: str) -> TooLargeError:
    return TooLargeError(f"{where}: as a formula, it has over {MAX_OPERATORS:,} operators")


def _name(word: str, where: str) -> str:
    if len(word) > 1 and word[0] in "\"'":
        return json.loads(word, strict=False) if word[0] == '"' else word[1:-1]
    if not re.fullmatch(_BARE_NAME, word):
        raise InputError(
            f"{where}: {word!r} cannot appear in a formula; use ! & | ^ and brackets, "
            "and put quotes round a name with other signs"
        )
    return word


def _check(tokens: list[Token], text: str, where: str) -> None:
    depths = list(accumulate(((token == "(") - (token == ")") for token in tokens), initial=0))
    if min(depths) < 0 or depths[-1]:
        raise InputError(f"{where}: the formula's brackets do not match")
    if max(depths) > MAX_NESTING:
        raise TooLargeError(f"{where}: the formula's brackets nest over {MAX_NESTING:,} deep")
    if sum(map(tokens.count, "!&|^>=")) > MAX_OPERATORS:
        raise _too_long(where)
    where += f": cannot read {text[:80]!r}"
    shape = "".join("x" if isinstance(token, int) or token in "01" else token for token in tokens)
    if re.search(r"[x)][x(!]", shape):
        raise InputError(f"{where}: an operator (&, | or ^) is missing; put quotes round a name with spaces")
    if re.search(r"(^|[(!&|^>=])($|[)&|^>=])", shape):
        raise InputError(f"{where}: a name is missing")
