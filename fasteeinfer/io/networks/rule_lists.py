"""Files with a rule on each line: BoolNet's `.bnet`, BooleanNet's, bioLQM's and AEON's."""

import re
from itertools import dropwhile
from typing import Any

from fasteeinfer.io.definitions import identifiers, split_rows
from fasteeinfer.models.boolean.logic import Formula
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.schema import require_distinct
from fasteeinfer.utils import InputError

RuleText = tuple[int, str, str]  # a line's number, its target and its formula

_STARRED = re.compile(r"(?:\d+\s*:\s*)?([^*=]+?)\s*\*\s*=(.*)")  # a rank matters only to asynchronous updates
_STARTING_VALUES = re.compile(r"(?i)((?:[^=*]+=)+)\s*(?:true|false|random|[01]|\([-+\d.,e\s]+\))")
_ASSIGNED = re.compile(r"([^\s:=<,;]+)\s*(?::=?|=|<-)(.*)")
_LEVEL = re.compile(r"\d+\s*<-")  # as in bioLQM's multi-valued `A:2 <- B`
_FUNCTION = re.compile(r"\$\s*([^\s:]+)\s*:(.*)")
_REGULATION = re.compile(r"(\w+)\s*-([>|?])\??\s*(\w+)")


def parse_rules(rules: list[RuleText]) -> dict[str, Formula]:
    lines = {target: number for number, target, _ in rules[::-1]}
    formulas = {}
    for number, target, text in rules:
        if lines[target] != number:
            raise InputError(
                f"line {number}: {target} is defined twice; it also has a rule on line {lines[target]}"
            )
        where = f"line {number}, the rule for {target}"
        formulas[target] = Formula.parse(text, where, lines)
        for name in formulas[target].names:  # published models do have both Gal4 and GAL4
            if name not in lines and name.rstrip(".") in lines:
                raise InputError(f"{where}: {name!r} has a stray full stop, or else needs a rule of its own")
    return formulas


def read_rule_list(text: str) -> Network | None:
    """None unless it is in one of the formats that have an operator between a target and its rule."""
    stripped = (line.partition("#")[0].strip().rstrip(",; \t") for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    texts = [line for _, line in lines]
    body = list(dropwhile(lambda pair: not re.search(r"[=*&|!:<>$?]", pair[1]), lines))  # less any title
    if any(map(_FUNCTION.fullmatch, texts)):
        return _read_aeon(body)
    if any(map(_STARRED.fullmatch, texts)):
        return _read_booleannet(body)
    # An edge list's names can hold colons too, so the rest of the line must be a formula.
    if not 0 < len(texts) <= 2 * sum(map(_is_assignment, texts)):
        return None
    rules = _split(body, _ASSIGNED, _ASSIGNED, "`target: formula`")[0]
    for number, target, rule in rules:
        if _LEVEL.match(rule):
            raise InputError(f"line {number}: {target} is multi-valued; only Boolean models can be read")
    return Network.from_rules(parse_rules(rules))


def _is_assignment(line: str) -> bool:
    try:
        match = _ASSIGNED.fullmatch(line)
        return bool(match and (_LEVEL.match(match[2]) or Formula.parse(match[2], "")))
    except InputError:
        return False


def _split(lines: Any, rule: re.Pattern, other: re.Pattern, expected: str) -> tuple[Any, Any]:
    """The rules, and the other lines. Each has its number, and then its pattern's groups."""
    found: Any = {rule: [], other: []}
    for number, line in lines:
        if not (match := rule.fullmatch(line) or other.fullmatch(line)):
            raise InputError(f"line {number}: expected {expected}")
        found[match.re].append((number, *match.groups()))
    return found[rule], found[other]


def _read_booleannet(lines: Any) -> Network:
    expected = "`target *= formula`, or a starting value: `A = True`"
    rules, starts = _split(lines, _STARRED, _STARTING_VALUES, expected)
    started = [name.strip() for _, names in starts for name in names.split("=")[:-1]]
    declared = {*started, *(target for _, target, _ in rules)}

    def quoted(match: re.Match[str]) -> str:  # BooleanNet allows a name such as Ca2+c
        word = match[0]
        return f'"{word}"' if "+" in word and word in declared else word

    formulas = parse_rules([(n, target, re.sub(r"[\w+-]+", quoted, rule)) for n, target, rule in rules])
    for number, target, _ in rules:
        if "Random" in formulas[target].names and "Random" not in formulas:
            raise InputError(f"line {number}: the rule for {target} is Random; only fixed rules can be read")
    return Network.from_rules(formulas, started)


def _read_aeon(lines: Any) -> Network:
    rules, regulations = _split(lines, _FUNCTION, _REGULATION, "`source -> target` or `$target: formula`")
    for number, target, rule in rules:
        if call := re.search(r"(\w+)\s*\(", rule):
            raise InputError(f"line {number}: the rule for {target} uses the unknown function {call[1]}")
    formulas = parse_rules(rules)
    for number, source, sign, target in regulations:
        if target not in formulas and (source != target or sign == "|"):
            raise InputError(f"line {number}: {target} has regulators but no rule; add `${target}: formula`")
    return Network.from_rules(formulas, (regulation[1] for regulation in regulations))


# What the format cannot say goes into comments, which other programs skip.
_REAL_NAME = re.compile(r"(?m)^# name of (\w+): (.*\S)")
_INPUT = re.compile(r"(?m)^# input: (\w+)")


def looks_like_bnet(text: str) -> bool:
    """Two columns alone are not enough: they could be an edge list with no signs."""
    return any(
        _is_header(cells) or (len(cells) == 2 and re.search(r"[&!]|\s\|", cells[1]))
        for _, cells in split_rows(text, ",;\t")
    )


def read_bnet(text: str) -> Network:
    real = dict(_REAL_NAME.findall(text))
    rows = split_rows(re.sub("#.*", "", text), ",;\t")
    header = next((number for number, cells in rows if _is_header(cells)), 0)
    rules = []
    for number, (target, *rest) in rows:
        if number == header or (number < header and not rest):  # a title
            continue
        is_certain = rest[1:] in ([], ["1"], ["1.0"])  # a probability that leaves no choice
        if not (target and rest and is_certain):
            hint = "; probabilities and functions such as maj() are not supported" if rest[1:] else ""
            raise InputError(f"line {number}: expected `target, formula`{hint}")
        rules.append((number, target, rest[0]))
    formulas = parse_rules(rules)
    inputs = {name for name in _INPUT.findall(text) if formulas.get(name) == Formula((name,), (0,))}
    components = tuple(real.get(name, name) for name in Network.from_rules(formulas).components)
    require_distinct(components, "the names in its comments")
    kept = {real.get(name, name): rule.renamed(real) for name, rule in formulas.items() if name not in inputs}
    return Network(components, kept)


def write_bnet(network: Network) -> str:
    spelling = identifiers(network.components)
    lines = [f"# name of {plain}: {name}" for name, plain in spelling.items() if plain != name]
    lines += [f"# input: {spelling[name]}" for name in network.inputs]
    lines.append("targets, factors")
    for name in network.components:
        formula = network.formula(name)
        where = f"the rule for {name}"
        if not set("^>=01").isdisjoint(formula.tokens):  # not every program reads these inside a formula
            formula = Formula.from_products(formula.products(where), where)
        lines.append(f"{spelling[name]}, {formula.spell(spelling)}")
    return "\n".join(lines) + "\n"


def _is_header(cells: list[str]) -> bool:
    return " ".join(cells[:2]).lower() in ("targets factors", "targets functions")
