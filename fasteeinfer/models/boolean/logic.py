"""Boolean formulas over named components. Nothing is ever run as code, and nothing recurses."""

import json
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import accumulate
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.models.boolean.decision_diagram import OFF, ON, Diagrams
from fasteeinfer.utils.errors import InputError, TooLargeError

MAX_OPERATORS = 1_000_000
MAX_NESTING = 100_000
_BLOCK_BITS = 16  # a truth table is made 2^16 states at a time

Token = int | str
Value = TypeVar("Value")
Product = list[tuple[str, bool]]  # true when each named component has the value beside it

_BARE_NAME = r"\w[\w.\-]*"
_TOKEN = re.compile(
    rf""""(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})+"|'[^']+'|{_BARE_NAME}|&&|\|\||<?=>|\S"""
)
_SYMBOLS = {symbol: symbol for symbol in "!&|^()01"} | {"&&": "&", "||": "|", "~": "!"}
_ARROWS = {"=>": ">", "<=>": "="}
_BINDS_AS_TIGHTLY = {"^": "!^", "&": "!^&", "|": "!^&|", ")": "!^&|"}
_OPERATIONS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_WORDS = {"not": "!", "and": "&", "or": "|", "xor": "^", "false": "0", "true": "1"}


def quoted(name: str) -> str:
    """`name` as a formula spells it."""
    plain = re.fullmatch(_BARE_NAME, name) and name not in _SYMBOLS and name.lower() not in _WORDS
    return name if plain else json.dumps(name, ensure_ascii=False)


@dataclass(frozen=True)
class Formula:
    """A checked formula. Each token is one of `!&|^()01`, or an index into `names`."""

    names: tuple[str, ...]  # by first mention
    tokens: tuple[Token, ...]

    @classmethod
    def parse(cls, text: str, where: str, known: Collection[str] = ()) -> "Formula":
        """Reads `text`. A word in `known` is a name even if it spells an operator, like the gene Not."""
        names: dict[str, int] = {}
        tokens: list[Token] = []
        for word in _TOKEN.findall(text):
            if word in _SYMBOLS:
                tokens.append(_SYMBOLS[word])
            elif word in _ARROWS:
                tokens.append(_ARROWS[word])
            elif word.lower() in _WORDS and word not in known:
                tokens.append(_WORDS[word.lower()])
            else:
                tokens.append(names.setdefault(_name(word, where), len(names)))
        _check_size(tokens, where)
        _check_syntax(tokens, f"{where}: cannot read {text[:80]!r}")
        return cls(tuple(names), tuple(_without_arrows(tokens) if "=>" in text else tokens))

    @classmethod
    def from_products(cls, products: Iterable[Product], where: str) -> "Formula":
        """The formula that is true when any of the products is."""
        names: dict[str, int] = {}
        tokens: list[Token] = []
        for product in products:
            for name, on in product:
                index = names.setdefault(name, len(names))
                tokens += (index, "&") if on else ("!", index, "&")
            if not product:
                tokens += ("1", "&")
            tokens[-1] = "|"
            if len(tokens) > 2 * MAX_OPERATORS + 2:
                raise _too_long(where)
        _check_size(tokens[:-1], where)
        return cls(tuple(names), tuple(tokens[:-1] or "0"))

    def __str__(self) -> str:
        return self.spell({name: quoted(name) for name in self.names})

    def renamed(self, new_names: Mapping[str, str]) -> "Formula":
        return Formula(tuple(new_names.get(name, name) for name in self.names), self.tokens)

    def spell(self, spelling: Mapping[str, str], off: str = "0", on: str = "1") -> str:
        """The formula's text, with each name written as `spelling` says."""
        symbols = {"&": " & ", "|": " | ", "^": " ^ ", "0": off, "1": on}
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
            elif count:
                stack[-count:] = [combine(token, stack[-count:])]
            else:
                stack.append(constants[token == "1"])
        return stack[0]

    def table(self, order: Sequence[str]) -> NDArray[np.uint8]:
        """The truth table over `order`, which includes every name; the first is the top bit."""
        shifts = {name: shift for shift, name in enumerate(reversed(order))}
        bits = min(len(order), _BLOCK_BITS)
        columns = _state_columns(bits)
        ones = (1 << (1 << bits)) - 1
        blocks = []
        for block in range(1 << (len(order) - bits)):
            levels = [*columns, *(ones * (block >> shift & 1) for shift in range(len(order) - bits))]
            on = self.evaluate(
                [levels[shifts[name]] for name in self.names],
                (0, ones),
                ones.__xor__,
                lambda symbol, operands: reduce(_OPERATIONS[symbol], operands),
            )
            blocks.append(on.to_bytes(max(1, (1 << bits) // 8), "little"))
        packed = np.frombuffer(b"".join(blocks), np.uint8)
        return np.unpackbits(packed, count=1 << len(order), bitorder="little")

    def products(self, where: str, off: Collection[str] = ()) -> list[Product]:
        """A short sum of products that equals the formula once the names in `off` are read as off."""
        diagrams = Diagrams(where)
        cubes = diagrams.cover(self._diagram(diagrams, off), MAX_OPERATORS // 10)
        if cubes is None:
            raise TooLargeError(f"{where}: as a sum of products, it has over {MAX_OPERATORS // 10:,} terms")
        return [[(self.names[variable], on) for variable, on in cube] for cube in sorted(cubes)]

    def sign(self, name: str) -> int:
        """+1 if `name` only activates, -1 if it only represses, and 0 if it does both or neither."""
        return self._signs[name]

    @cached_property
    def decisions(self) -> tuple[list[tuple[int, int, int]], int]:
        """Its decision diagram, as `Diagrams.listed` gives it. The variables index `names`."""
        diagrams = Diagrams(f"a rule of {len(self.names)} regulators")
        return diagrams.listed(self._diagram(diagrams))

    @cached_property
    def _signs(self) -> dict[str, int]:
        diagrams = Diagrams(f"a rule of {len(self.names)} regulators")
        found = diagrams.directions(self._diagram(diagrams))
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
                    if steps[index][0] == symbol != "!":
                        count += steps[index][1] - 1
                        steps[index] = ("", 0)
                operands.append(len(steps))
                steps.append((symbol, count))
            if token == ")":
                waiting.pop()
            else:
                waiting.append(token)
        return [step for step in steps if step[0] != ""]


@cache
def _state_columns(bits: int) -> list[int]:
    """For each bit of a state, lowest first, the states that have it set, as the bits of an integer."""
    states = np.arange(1 << bits)
    columns = (np.packbits(states >> shift & 1, bitorder="little") for shift in range(bits))
    return [int.from_bytes(column.tobytes(), "little") for column in columns]


def _check_syntax(tokens: list[Token], where: str) -> None:
    shape = "".join("x" if isinstance(token, int) or token in "01" else token for token in tokens)
    if re.search(r"[x)][x(!]", shape):
        raise InputError(f"{where}: an operator (&, | or ^) is missing; put quotes round a name with spaces")
    if re.search(r"(^|[(!&|^>=])($|[)&|^>=])", shape):
        raise InputError(f"{where}: a name is missing")


def _without_arrows(tokens: list[Token]) -> list[Token]:
    """Spells out `=>`, which binds more loosely than "or" and groups to the right, and the looser `<=>`."""
    pieces: list[list[Token]] = [[], []]  # empty pieces keep room for what an arrow puts before its operand
    starts = [(0, 1)]  # in each open bracket: where the operand of <=> starts, and where that of => does
    for token in (*tokens, ")"):
        outer, inner = starts[-1]
        if token == ">":
            pieces[inner] = ["!", "("]
            pieces += [[")", "|"], []]
            starts[-1] = outer, len(pieces) - 1
        elif token == "=":
            pieces[outer] = pieces[outer] or ["("]
            pieces += [[")", "^", "!"], ["("], []]
            starts[-1] = len(pieces) - 2, len(pieces) - 1
        elif token == "(":
            pieces += [["("], [], []]
            starts.append((len(pieces) - 2, len(pieces) - 1))
        elif token == ")":
            starts.pop()
            pieces.append([")", ")"] if pieces[outer] else [")"])
        else:
            pieces.append([token])
    return [token for piece in pieces for token in piece][:-1]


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


def _check_size(tokens: list[Token], where: str) -> None:
    depths = list(accumulate(((token == "(") - (token == ")") for token in tokens), initial=0))
    if min(depths) < 0 or depths[-1]:
        raise InputError(f"{where}: the formula's brackets do not match")
    if max(depths) > MAX_NESTING:
        raise TooLargeError(f"{where}: the formula's brackets nest over {MAX_NESTING:,} deep")
    if sum(map(tokens.count, "!&|^>=")) > MAX_OPERATORS:
        raise _too_long(where)
