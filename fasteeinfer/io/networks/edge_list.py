"""Signed edges: plain lists, SIF, and the edge table that Cytoscape imports."""

import re
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from fasteeinfer.io.definitions import split_rows
from fasteeinfer.io.tables.names import as_plain_text, cell_text, first_spellings
from fasteeinfer.models.boolean.logic import Formula, Product
from fasteeinfer.models.boolean.network import Network
from fasteeinfer.models.boolean.rules import Threshold
from fasteeinfer.utils import InputError

Row = tuple[int, list[str]]
EdgeLine = dict[str, str]

COLUMNS = "source", "interaction", "target", "weight", "bias", "tie", "rule", "source order", "target order"
COLUMN_NAMES = {column: column for column in COLUMNS} | {
    **dict.fromkeys(
        ["from", "regulator", "tf", "source node", "gene1", "gene 1", "node1", "node 1"], "source"
    ),
    **dict.fromkeys(["to", "target node", "gene2", "gene 2", "node2", "node 2"], "target"),
    **dict.fromkeys(
        ["sign", "effect", "type", "relation", "interaction type", "mor", "value"], "interaction"
    ),
    "probability": "probability",
    "prior": "probability",
}
INTERACTIONS = {1: "activates", -1: "inhibits", 0: "regulates"}
_ACTIVATES = re.compile(r"\+|-+>|pos(itive)?|(activat|stimulat|induc|promot|up.?regulat)\w*")
_INHIBITS = re.compile(r"-|-+\||neg(ative)?|(inhibit|inactivat|repress|suppress|down.?regulat)\w*")
_is_gate = re.compile(r"(?i)and\d+").fullmatch
_NUMBER = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?(\d{1,30}([.,]\d*)?|[.,]\d+)(e(-\d+|\+?[0-6]?\d))?")


def read_edges(text: str, is_sif: bool, thresholds: dict[str, float] | None, tie: str | None) -> Network:
    """A network of threshold rules. `thresholds` gives every node, in order, and `tie` overrules the file."""
    rules: Any = {}
    weights: Any = {name: {} for name in thresholds or ()}
    lines: dict[str, int] = {}  # on which each node is first named
    places = {}
    records = _records(_sif_rows(text) if is_sif else split_rows(text, "\t;,"), is_sif)
    for number, record in records:
        where = f"line {number}"
        for key in filter(record.get, ("source", "target")):
            name = record[key]
            if thresholds is not None and name not in thresholds:
                raise InputError(f"{where}: {name!r} is not in the nodes file")
            lines.setdefault(name, number)
            if record.get(f"{key} order", "").isdecimal():
                places[name] = int(record[f"{key} order"])
        if target := record.get("target"):
            rule = _rule(record, weights.setdefault(target, {}), where)
            if rule and rules.setdefault(target, rule) != rule:
                raise InputError(f"{where}: the rule, bias or tie of {target} differs from an earlier line's")
        elif not is_sif or record.keys() != {"source"}:  # SIF gives a lone node a line of its own
            raise InputError(f"{where}: the edge has no target")
    is_bare = thresholds is None and not any("rule" in row or "bias" in row for _, row in records)
    for name in weights:
        rule = rules.get(name, thresholds and Threshold(weights[name]))
        if not isinstance(rule, Threshold):
            continue
        if thresholds:
            rule = replace(rule, bias=0 - thresholds[name])
        elif is_sif and is_bare and tie != "keep" and (weakest := max(rule.weights.values())) < 0:
            # With no bias it could never be on. CellNOpt takes it to be on when one of its inhibitors is off.
            rule = replace(rule, bias=weakest / 2 - sum(rule.weights.values()))
        rules[name] = replace(rule, keeps_at_tie=tie == "keep") if tie else rule
    order = dict.fromkeys([*weights, *Network.from_rules(rules, lines).components])
    if is_bare:
        _require_one_spelling(lines, weights)
        if any(map(_is_gate, weights)):
            return _with_and_gates(list(filterfalse(_is_gate, order)), weights)
    return Network(tuple(sorted(order, key=lambda name: places.get(name, len(order) + 1))), rules)


def _require_one_spelling(lines: dict[str, int], weights: Any) -> None:
    """Nothing declares an edge list's nodes, so a slip in a name would quietly make another node."""
    for name, first in first_spellings(lines).items():
        # An edge such as wg -> WG joins a gene and its protein.
        if not (name == first or first in weights.get(name, ()) or name in weights.get(first, ())):
            raise InputError(
                f"line {lines[name]}: {name!r} is spelt almost like {first!r} on line {lines[first]}; "
                "spell them alike or, if they are two nodes, rename one or list both in a nodes file"
            )


def _with_and_gates(components: list[str], weights: dict[str, dict[str, float]]) -> Network:
    """CellNOpt's logic: any one edge or gate turns its target on, and an inhibitor does so by being off."""

    def conditions(source: str, target: str) -> Product:
        weight = weights[target][source]
        if not _is_gate(source):
            return [(source, weight > 0)]
        if weight < 0 or not weights.get(source):
            raise InputError(f"the AND gate {source} must have inputs, and must activate {target}")
        if any(map(_is_gate, weights[source])):
            raise InputError(f"the AND gate {source} has another gate as an input; join the two")
        return [(name, weight > 0) for name, weight in weights[source].items()]

    rules = {
        target: Formula.from_products(
            (conditions(source, target) for source in weights[target]), f"the rule for {target}"
        )
        for target in components
        if weights.get(target)
    }
    return Network(tuple(components), rules)


def _sif_rows(text: str) -> list[Row]:
    """Any tab makes tabs the separator, so that names can hold blanks."""
    rows = split_rows("\n".join(line.strip() for line in text.split("\n")), "\t", share=0)
    named = {cell for _, cells in rows if len(cells) > 2 for cell in cells}
    for position, (number, cells) in enumerate(rows):
        words = " ".join(cells).split()
        # CellNOpt splits at any white space, so its files mix in lines that were typed with blanks.
        if len(cells) < 3 <= len(words) and words[1] in ("1", "-1") and (cells[1:] or cells[0] not in named):
            rows[position] = number, words
    return rows


def read_thresholds(text: str) -> dict[str, float]:
    """A nodes file: each line has a name, and the sum that its regulators' weights must exceed."""
    thresholds: dict[str, float] = {}
    for number, cells in split_rows(text, "\t;,"):
        if len(cells) != 2:
            raise InputError(f"line {number}: expected `name threshold`")
        if cells[0] in thresholds:
            raise InputError(f"line {number}: {cells[0]} is defined twice")
        if thresholds or cells[1].lower() != "threshold":
            thresholds[cells[0]] = read_number(cells[1], f"line {number}", "threshold")
    return thresholds


def write_edges(network: Network, separator: str) -> str:
    """A row for each edge, with its target's rule. A node that needs a row of its own links to itself."""
    signs = {name: network.signs(name) for name in network.rules}
    regulators = set().union(*signs.values())
    order = {name: place for place, name in enumerate(network.components, 1)}
    rows: list[Any] = [COLUMNS]
    for target in network.components:
        rule = network.rules.get(target)
        if rule is None and target in regulators:
            continue
        shared: Any = "", "", rule or ""
        if isinstance(rule, Threshold):
            shared = rule.bias, "keep" if rule.keeps_at_tie else "off", ""
        edges = [
            (name, INTERACTIONS[(sign > 0) - (sign < 0)], sign)
            for name, sign in signs.get(target, {}).items()
        ]
        for source, interaction, weight in edges or [(target, "input" if rule is None else "constant", 0)]:
            rows.append((source, interaction, target, weight, *shared, order[source], order[target]))

    def spelt(cell: Any) -> str:
        """Cytoscape keeps quotes as part of a name, so only what would be misread without them has any."""
        text = str(cell) if isinstance(cell, int | float) else as_plain_text(str(cell))
        return '"' + text.replace('"', '""') + '"' if re.search(rf'["{separator}]|(^|\s)#', text) else text

    return "".join(separator.join(map(spelt, row)) + "\n" for row in rows)


def _records(rows: list[Row], is_sif: bool) -> list[tuple[int, EdgeLine]]:
    """Each edge's filled cells, by column."""
    for position, (_, cells) in enumerate(rows):
        columns = list(map(column_named, cells))
        if {"source", "target"} <= set(columns):
            return _by_column(columns, rows[position + 1 :])
        if any(map(_is_sign, cells[1:3])):  # the edges have begun, so there is no header
            break
    if is_sif or sum(_is_sign(cells[1]) - _is_sign(cells[2]) for _, cells in rows if cells[2:]) > 0:
        rows = [(number, [*cells[:2], target]) for number, cells in rows for target in cells[2:] or [""]]
        return _by_column(["source", "interaction", "target"], rows)
    for number, cells in rows:
        if len(cells) != 3:
            raise InputError(
                f"line {number}: expected `source target sign`, or a header that names the columns"
            )
    return _by_column(["source", "target", "interaction"], rows)


def column_named(cell: str) -> str:
    """What a header cell stands for; empty if it is none of COLUMNS."""
    return COLUMN_NAMES.get(re.sub(r"[\s_]+", " ", cell.lower().lstrip("# ")), "")


def _by_column(columns: list[str], rows: list[Row]) -> list[tuple[int, EdgeLine]]:
    return [
        (
            number,
            {
                column: cell_text(cell)
                for column, cell in zip(columns, cells, strict=False)
                if column and cell
            },
        )
        for number, cells in rows
    ]


def _rule(record: EdgeLine, weights: dict[str, float], where: str) -> Formula | Threshold | None:
    """What a row says of its target's rule. The row's edge is added to `weights`, which the rule shares."""
    target = record["target"]
    interaction = record.get("interaction")
    is_edge = interaction not in ("input", "constant") or record.get("source") != target
    source = is_edge and record.get("source")
    if "rule" in record:
        formula = Formula.parse(record["rule"], f"{where}, the rule for {target}")
        if source and source not in formula.names:
            raise InputError(f"{where}: the rule for {target} does not name the source {source}")
        return formula
    if source:
        weight = _weight(record, where)
        if weights.setdefault(source, weight) != weight:
            raise InputError(f"{where}: the edge {source}->{target} is defined twice, with different weights")
    elif interaction == "input":
        return None
    elif "bias" not in record or ("weight" in record and is_edge):
        raise InputError(f"{where}: the edge has no source")
    if (tie := record.get("tie", "off").lower()) not in ("off", "keep"):
        raise InputError(f"{where}: the tie is 'off' or 'keep', not {tie!r}")
    return Threshold(weights, read_number(record.get("bias", "0"), where, "bias"), tie == "keep")


def _weight(record: EdgeLine, where: str) -> float:
    word = record.get("interaction", "")
    sign = read_signed(word, where) if _is_sign(word) else None
    if "weight" not in record:
        if sign is None:
            raise InputError(
                f"{where}: the sign must be a number, +, -, 'activates' or 'inhibits', not {word!r}"
            )
        return sign
    weight = read_signed(record["weight"], where)
    if sign and weight < 0 < sign:
        raise InputError(f"{where}: the weight is negative, but the interaction is {word!r}")
    return -abs(weight) if sign and sign < 0 else weight  # beside a sign, a weight may be just a strength


def _plain(cell: str) -> str:
    return cell.lower().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")


def read_signed(cell: str, where: str) -> float:
    """A number, or a word for a sign."""
    if _ACTIVATES.fullmatch(_plain(cell)):
        return 1
    return -1 if _INHIBITS.fullmatch(_plain(cell)) else read_number(cell, where, "weight")


def _is_sign(cell: str) -> bool:
    return any(kind.fullmatch(_plain(cell)) for kind in (_ACTIVATES, _INHIBITS, _NUMBER))


def read_number(cell: str, where: str, noun: str) -> float:
    if not _NUMBER.fullmatch(_plain(cell)):
        raise InputError(f"{where}: the {noun} must be a plain number such as -1 or 0.5, not {cell!r}")
    return float(_plain(cell).replace(",", "."))
