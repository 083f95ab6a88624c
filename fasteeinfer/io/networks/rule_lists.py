"""Files with a rule on each line: BoolNet's `.bnet`, BooleanNet's, bioLQM's and AEON's."""

import re
from collections.abc import Callable, Iterable

from fasteeinfer.io.definitions import identifiers, split_rows
from fasteeinfer.models.boolean.logic import Formula
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.schema import require_distinct
from fasteeinfer.utils.errors import InputError

RuleText = tuple[int, str, str]  # a line's number, its target and its formula

_STARRED = re.compile(r"(?:\d+\s*:\s*)?([^*=]+)\*\s*=(.*)")  # a rank matters only to asynchronous updates
_STARTING_VALUES = re.compile(r"((?:[^=*]+=)+)\s*(?:true|false|random|[01]|\([-+\d.,e\s]+\))", re.IGNORECASE)
_ASSIGNED = re.compile(r"([^\s:=<,;]+)\s*(?::=?|=|<-)(.*)")
_LEVEL = re.compile(r"\d+\s*<-")  # as in bioLQM's multi-valued `A:2 <- B`
_FUNCTION = re.compile(r"\$\s*([^\s:]+)\s*:(.*)")
_REGULATION = re.compile(r"(\w+)\s*-([>|?])\??\s*(\w+)")
_LINES_JUDGED = 20


def parse_rules(rules: Iterable[RuleText]) -> dict[str, Formula]:
    rules = list(rules)
    first_line: dict[str, int] = {}
    for number, target, _ in rules:
        if first_line.setdefault(target, number) != number:
            raise InputError(
                f"line {number}: {target} is defined twice; it also has a rule on line {first_line[target]}"
            )
    formulas = {}
    for number, target, text in rules:
        where = f"line {number}, the rule for {target}"
        formulas[target] = Formula.parse(text, where, first_line)
        for name in formulas[target].names:  # published models do have both Gal4 and GAL4
            if name not in first_line and name.rstrip(".") in first_line:
                raise InputError(f"{where}: {name!r} has a stray full stop, or else needs a rule of its own")
    return formulas


def rule_list_reader(text: str) -> Callable[[str], Network] | None:
    """The reader for this text, if it is in one of these formats."""
    lines = [line for _, line in _lines(text, titled=False)]
    if any(_FUNCTION.fullmatch(line) for line in lines):
        return _read_aeon
    if any(_STARRED.fullmatch(line) for line in lines):
        return _read_booleannet
    # An edge list's names can hold colons too, so the rest of the line must be a formula.
    judged = lines[:_LINES_JUDGED]
    return _read_assignments if judged and 2 * sum(map(_is_assignment, judged)) >= len(judged) else None


def _lines(text: str, titled: bool = True) -> list[tuple[int, str]]:
    """Each line and its number, less comments, empty lines and, if `titled`, prose above the first rule."""
    stripped = (line.partition("#")[0].strip().rstrip(",; \t") for line in text.split("\n"))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    first = next((i for i, (_, line) in enumerate(lines) if re.search(r"[=*&|!:<>$?]", line)), 0)
    return lines[first:] if titled else lines


def _is_assignment(line: str) -> bool:
    try:
        match = _ASSIGNED.fullmatch(line)
        return bool(match and (_LEVEL.match(match[2]) or Formula.parse(match[2], "")))
    except InputError:
        return False


def _read_assignments(text: str) -> Network:
    rules = []
    for number, line in _lines(text):
        if not (match := _ASSIGNED.fullmatch(line)):
            raise InputError(f"line {number}: expected `target: formula`")
        if _LEVEL.match(match[2]):
            raise InputError(f"line {number}: {match[1]} is multi-valued; only Boolean models can be read")
        rules.append((number, match[1], match[2]))
    return Network.from_rules(parse_rules(rules))


def _read_booleannet(text: str) -> Network:
    rules = []
    started = []
    for number, line in _lines(text):
        if match := _STARRED.fullmatch(line):
            rules.append((number, match[1].strip(), match[2]))
        elif match := _STARTING_VALUES.fullmatch(line):
            started += [name.strip() for name in match[1].split("=")[:-1]]
        else:
            raise InputError(f"line {number}: expected `target *= formula`, or a starting value: `A = True`")
    declared = {*started, *(target for _, target, _ in rules)}

    def quoted(word: re.Match[str]) -> str:  # BooleanNet allows a name such as Ca2+c
        return f'"{word[0]}"' if "+" in word[0] and word[0] in declared else word[0]

    formulas = parse_rules((n, target, re.sub(r"[\w+-]+", quoted, rule)) for n, target, rule in rules)
    for number, target, _ in rules:
        if "Random" in formulas[target].names and "Random" not in formulas:
            raise InputError(f"line {number}: the rule for {target} is Random; only fixed rules can be read")
    return Network.from_rules(formulas, started)


def _read_aeon(text: str) -> Network:
    rules = []
    regulations = []
    for number, line in _lines(text):
        if match := _FUNCTION.fullmatch(line):
            if call := re.search(r"(\w+)\s*\(", match[2]):
                raise InputError(
                    f"line {number}: the rule for {match[1]} uses the unknown function {call[1]}"
                )
            rules.append((number, match[1], match[2]))
        elif match := _REGULATION.fullmatch(line):
            regulations.append((number, match[1], match[2], match[3]))
        else:
            raise InputError(f"line {number}: expected `source -> target` or `$target: formula`")
    formulas = parse_rules(rules)
    for number, source, sign, target in regulations:
        if target not in formulas and (source != target or sign == "|"):
            raise InputError(f"line {number}: {target} has regulators but no rule; add `${target}: formula`")
    return Network.from_rules(formulas, (source for _, source, _, _ in regulations))


HEADERS = (["targets", "factors"], ["targets", "functions"])

# What the format cannot say goes into comments, which other programs skip.
_REAL_NAME = re.compile(r"^# name of (\w+): (.*\S)", re.MULTILINE)
_INPUT = re.compile(r"^# input: (\w+)", re.MULTILINE)


def looks_like_bnet(text: str) -> bool:
    """Two columns alone are not enough: they could be an edge list with no signs."""
    rows = [cells for _, cells in split_rows(text, ",;\t")]
    return any(_is_header(cells) or (len(cells) == 2 and re.search(r"[&!]|\s\|", cells[1])) for cells in rows)


def read_bnet(text: str) -> Network:
    real = dict(_REAL_NAME.findall(text))
    formulas = parse_rules(_rule_text(*row) for row in _rule_rows(text))
    inputs = {name for name in _INPUT.findall(text) if formulas.get(name) == Formula((name,), (0,))}
    components = tuple(real.get(name, name) for name in Network.from_rules(formulas).components)
    require_distinct(components, "the names in its comments")
    rules = {
        real.get(name, name): rule.renamed(real) for name, rule in formulas.items() if name not in inputs
    }
    return Network(components, rules)


def write_bnet(network: Network) -> str:
    spelling = identifiers(network.components)
    lines = [f"# name of {plain}: {name}" for name, plain in spelling.items() if plain != name]
    lines += [f"# input: {spelling[name]}" for name in network.inputs]
    lines.append("targets, factors")
    for name in network.components:
        formula = network.formula(name)
        where = f"the rule for {name}"
        if not {"^", "0", "1"}.isdisjoint(formula.tokens):  # not every program reads these inside a formula
            formula = Formula.from_products(formula.products(where), where)
        lines.append(f"{spelling[name]}, {formula.spell(spelling)}")
    return "\n".join(lines) + "\n"


def _is_header(cells: list[str]) -> bool:
    return [cell.lower() for cell in cells[:2]] in HEADERS


def _rule_rows(text: str) -> list[tuple[int, list[str]]]:
    """The rows that are left without the header, and without titles above it."""
    rows = split_rows(re.sub("#.*", "", text), ",;\t")
    header = next((number for number, cells in rows if _is_header(cells)), 0)
    return [(number, cells) for number, cells in rows if number > header or (number < header and cells[1:])]


def _rule_text(number: int, cells: list[str]) -> RuleText:
    target, *rest = cells
    if rest[1:] in (["1"], ["1.0"]):  # a probability that leaves no choice
        rest.pop()
    if len(rest) > 1:
        raise InputError(
            f"line {number}: expected `target, formula`; "
            "probabilities and functions such as maj() are not supported"
        )
    if not rest or not target:
        raise InputError(f"line {number}: expected `target, formula`")
    return number, target, rest[0]
