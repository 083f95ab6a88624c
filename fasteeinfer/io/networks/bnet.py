"""The `.bnet` format of BoolNet and PyBoolNet: a `target, formula` pair on each line."""

import re

from fasteeinfer.io.definitions import identifiers, split_rows
from fasteeinfer.io.networks.rule_lists import RuleText, parse_rules
from fasteeinfer.models.boolean.logic import Formula
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.schema import require_distinct
from fasteeinfer.utils.errors import InputError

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
