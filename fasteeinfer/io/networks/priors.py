"""What is known before the data: a table of edges' prior probabilities, and a list of regulators."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.io.definitions import naming
from fasteeinfer.io.networks.edge_list import COLUMN_NAMES, column_named, read_number, read_sign
from fasteeinfer.io.tables.names import Lookup, Wanted, is_feature, is_missing, listing
from fasteeinfer.io.tables.sheet import Sheet, is_number
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.utils.errors import InputError, TooLargeError

LISTED = 0.9  # the prior probability of an edge that a table lists without one
MOST_PRIORS = 2_000_000


def with_prior_knowledge(
    network: Mapping[str, Any], components: Sequence[str], folder: Path, notes: list[str]
) -> dict[str, Any]:
    """`[network]` with those files read. A name that is no component is skipped, and `notes` counts it."""
    network = dict(network)
    lookup = Lookup(components)

    def spelt(names: Sequence[str], what: str) -> dict[str, str]:
        found = {name: lookup.only(name) for name in names}
        if absent := [name for name in found if not found[name]]:
            if len(absent) == len(found):
                raise InputError(f"[network] {what}: none is a component: {listing(absent)}")
            notes.append(f"Skipped {len(absent):,} {what} that are not components: {listing(absent)}.")
        return {name: found[name] for name in found if found[name]}

    opened = network.get("unknown")
    sources = opened.get("sources") if isinstance(opened, Mapping) else None
    if isinstance(sources, str | os.PathLike):
        sources = read_regulators(folder / sources, components)
    if isinstance(sources, list) and sources and all(isinstance(name, str) for name in sources):
        sources = list(dict.fromkeys(spelt(sources, "sources").values()))
        network["unknown"] = {**network["unknown"], "sources": sources}
    given = network.get("priors")
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
        wanted = Wanted(DataSettings(), (*COLUMN_NAMES, "probability", "prior"))
        with naming("[network] priors"):
            sheet = open_sheet(folder / given if isinstance(given, str | os.PathLike) else given, wanted)
            rows = _read_priors(sheet, sources or (), notes)
        found = spelt([name for row in rows for name in row[:2]], "names in the priors")
        kept = dict.fromkeys((found[s], found[t], *rest) for s, t, *rest in rows if s in found and t in found)
        if skipped := sum(row[0] not in found or row[1] not in found for row in rows):
            notes.append(f"That leaves out {skipped:,} of the {len(rows):,} priors.")
        if not kept:
            raise InputError("[network] priors: none of its edges joins two components")
        keys = "source", "target", "probability", "sign"
        network["priors"] = [dict(zip(keys, row, strict=True)) for row in kept]
    return network


def read_regulators(path: Path, components: Sequence[str]) -> list[str]:
    """The column, or the only row, that names the most components."""
    wanted = Wanted(DataSettings(), tuple(components), symbolic=True)
    sheet = open_sheet(path, wanted)
    lists = [sheet.names] * (not len(sheet))
    for index, (name, field) in enumerate(zip(sheet.names, sheet.fields, strict=True)):
        heading = (is_feature(name) or column_named(name.rstrip("s"))) and not wanted.is_reading(name)
        above = [cell for row in sheet.preamble for cell in row[index : index + 1] if wanted.is_reading(cell)]
        lists.append([*above, *[name] * (not heading), *field.texts])
    names = max(lists, key=lambda names: sum(map(wanted.is_reading, names)))
    return [name for name in names if name and not name.startswith("#")] or [""]


def _read_priors(sheet: Sheet, sources: Sequence[str], notes: list[str]) -> list[tuple[str, str, float, int]]:
    """Each edge's source, target, probability and sign."""
    roles = [
        name if name in ("probability", "prior") else column_named(name)
        for name in (name.lower().lstrip("# ") for name in sheet.names)
    ]
    if not {"source", "target"} <= set(roles):
        if roles[1:] and not (sheet.fields[1].worded.all() or any(map(is_number, sheet.names[1:3]))):
            return _from_matrix(sheet, roles[0], sources, notes)
        fields = [sheet.field("", [field.name, *field.strings]) for field in sheet.fields]
        sheet = replace(sheet, fields=fields, lines=np.append(len(sheet.preamble) + 1, sheet.lines))
        roles = ["source", "target", "probability", "interaction"][: len(fields)]
    cells = {role: sheet.fields[roles.index(role)].strings for role in roles}
    blank = [""] * len(sheet)
    chances = cells.get("probability", cells.get("prior"))
    if chances is None:
        notes.append(f"The priors have no column named `probability`, so each listed edge has {LISTED}.")
    columns = (
        cells["source"],
        cells.get("target", blank),
        blank if chances is None else chances,
        cells.get("interaction", cells.get("weight", blank)),
    )
    rows = []
    for line, source, target, chance, word in zip(sheet.lines, *columns, strict=True):
        where = f"{sheet.source}, {sheet.line_word} {line}"
        if source.startswith("#") or not (target or chance or (source and " " not in source)):
            continue  # a remark
        if not (source and target):
            raise InputError(f"{where}: expected a source, a target and a probability")
        probability = (
            LISTED if chances is None else read_number(chance.removesuffix("%"), where, "probability")
        )
        probability /= 100 if chance.endswith("%") else 1
        if not 0 <= probability <= 1:
            raise InputError(f"{where}: a probability is from 0 to 1, not {chance}")
        unsigned = word.lower() in ("regulates", "unknown") or (is_missing(word) and not read_sign(word))
        sign = 0 if unsigned else read_sign(word) or int(np.sign(read_number(word, where, "sign")))
        rows.append((source, target, probability, sign))
    if not rows:
        raise sheet.error("it lists no edges")
    if "interaction" not in cells and min(row[3] for row in rows) >= 0:  # so its weights are only strengths
        return [(*row[:3], 0) for row in rows]
    return rows


def _from_matrix(sheet: Sheet, corner: str, sources: Sequence[str], notes: list[str]) -> list[Any]:
    """A row for each target, as Inferelator has it, unless the corner or the regulators' names say not."""
    labels = list(sheet.first.strings)
    header = sheet.names[1:]
    matrix = np.nan_to_num(list(map(sheet.numbers, sheet.fields[1:])))
    across, down = (np.isin(names, sources).mean() for names in (header, labels))
    turned = corner == "source" or (corner != "target" and down > across)
    if turned:
        matrix = matrix.T
    regulators, targets = (labels, header) if turned else (header, labels)
    places = np.nonzero(matrix)
    entries = matrix[places]
    if len(entries) > MOST_PRIORS:
        raise TooLargeError(
            f"{sheet.source}: it may give at most {MOST_PRIORS:,} edges; write 0 for the rest"
        )
    if not entries.size:
        raise sheet.error("it lists no edges")
    stated = np.abs(entries).min() < 1 and np.abs(entries).max() <= 1
    meaning = "its size as the probability" if stated else f"a probability of {LISTED}"
    each = "source" if turned else "target"
    notes.append(f"The priors are a matrix with a row for each {each}. A cell that is not 0 has {meaning}.")
    chances = np.abs(entries) if stated else np.full(len(entries), LISTED)
    signs = np.sign(entries).astype(int) * (entries < 0).any()
    edges = zip(*places, chances.tolist(), signs.tolist(), strict=True)
    return [(regulators[source], targets[target], *rest) for source, target, *rest in edges]
