"""What is known before the data: a table of edges' prior probabilities, and a list of regulators."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer.core import DataSettings
from fasteeinfer.io.definitions import naming
from fasteeinfer.io.tables.names import Lookup, Wanted, is_feature, is_missing, like, listing
from fasteeinfer.io.tables.sheet import Sheet, is_number
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.utils import AnyDict, AnyMapping, InputError, TooLargeError

from .edge_list import COLUMN_NAMES, column_named, read_number, read_signed

LISTED = 0.9  # the prior probability of an edge that a table lists without one
MOST_PRIORS = 2_000_000


def with_prior_knowledge(
    network: AnyMapping, components: Sequence[str], folder: Path, notes: list[str]
) -> AnyDict:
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
    if isinstance(given, str | os.PathLike):
        given = folder / given
    if isinstance(given, Path) or hasattr(given, "columns"):
        with naming("[network] priors"):
            sheet = open_sheet(given, Wanted(DataSettings(), tuple(COLUMN_NAMES)))
            rows = _read_priors(sheet, sources or (), notes)
            if not rows:
                raise sheet.error("it lists no edges")
        found = spelt([name for row in rows for name in row[:2]], "names in the priors")
        kept = [(found[s], found[t], *rest) for s, t, *rest in rows if s in found and t in found]
        if skipped := len(rows) - len(kept):
            notes.append(f"That leaves out {skipped:,} of the {len(rows):,} priors.")
        if not kept:
            raise InputError("[network] priors: none of its edges joins two components")
        keys = "source", "target", "probability", "sign"
        network["priors"] = [dict(zip(keys, row, strict=True)) for row in dict.fromkeys(kept)]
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


def _read_priors(sheet: Sheet, sources: Any, notes: list[str]) -> list[Any]:
    """Each edge's source, target, probability and sign."""
    roles = list(map(column_named, sheet.names))
    rows: Any = zip(sheet.lines, *(field.strings for field in sheet.fields), strict=True)
    if not {"source", "target"} <= set(roles):
        if roles[1:] and not (sheet.fields[1].worded.all() or any(map(is_number, sheet.names[1:3]))):
            return _from_matrix(sheet, sources, notes)
        rows = (len(sheet.preamble) + 1, *sheet.names), *rows
        roles = ["source", "target", "probability", "interaction"][: len(roles)]
    if "probability" not in roles:
        notes.append(f"The priors have no column named `probability`, so each listed edge has {LISTED}.")
    edges = []
    for line, *cells in rows:
        cell: Any = dict(reversed(list(zip(roles, cells, strict=False)))).get  # the first of each role
        source = cell("source", "")
        target = cell("target")
        where = f"{sheet.source}, {sheet.line_word} {line}"
        is_prose = not (target or cell("probability")) and (" " in source or not source)
        if is_prose or source.startswith("#"):
            continue
        if not (source and target):
            raise InputError(f"{where}: expected a source, a target and a probability")
        chance = cell("probability", str(LISTED))
        probability = read_number(chance.removesuffix("%"), where, "probability")
        if "%" in chance:
            probability /= 100
        if not 0 <= probability <= 1:
            raise InputError(f"{where}: a probability is from 0 to 1, not {chance}")
        word = cell("interaction", cell("weight", ""))
        is_blank = is_missing(word) and word not in ("-", "\u2013")
        signed = 0 if is_blank or word.lower() in ("regulates", "unknown") else read_signed(word, where)
        edges.append((source, target, probability, int(np.sign(signed))))
    if "interaction" not in roles and all(edge[3] >= 0 for edge in edges):  # its weights are only strengths
        return [(*edge[:3], 0) for edge in edges]
    return edges


def _from_matrix(sheet: Sheet, sources: Any, notes: list[str]) -> list[Any]:
    """A row for each target, as Inferelator has it, unless the corner or the regulators' names say not."""
    labels = max(sheet.fields, key=lambda field: field.worded.all())
    fields = [field for field in sheet.fields if field is not labels and np.isfinite(field.numbers).any()]
    matrix = np.nan_to_num(list(map(sheet.numbers, fields))) * ~labels.map(like("(grand_)?totals?|sum"))
    regulators = np.array([field.name for field in fields], object)
    targets = labels.strings
    each = column_named(labels.name)
    if each not in ("source", "target"):
        each = (
            "source" if np.isin(targets, sources).mean() > np.isin(regulators, sources).mean() else "target"
        )
    if each == "source":
        matrix = matrix.T
        regulators, targets = targets, regulators
    entries = matrix[matrix != 0]
    sizes = abs(entries)
    if len(sizes) > MOST_PRIORS:
        raise TooLargeError(
            f"{sheet.source}: it may give at most {MOST_PRIORS:,} edges; write 0 for the rest"
        )
    stated = any(sizes < 1) and all(sizes <= 1)
    meaning = "its size as the probability" if stated else f"a probability of {LISTED}"
    notes.append(f"The priors are a matrix with a row for each {each}. A cell that is not 0 has {meaning}.")
    chances = np.where(stated, sizes, LISTED)
    signs = np.sign(entries).astype(int) * any(entries < 0)
    rows, columns = matrix.nonzero()
    return list(zip(regulators[rows], targets[columns], chances.tolist(), signs.tolist(), strict=True))
