"""The conditions that a screen's table states, in fields that name knocked-out genes, drugs and doses."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.names import Lookup, fold
from fasteeinfer.io.tables.sheet import Indices, Sheet

AFFIXES = re.compile(r"^(\u0394|delta|s[ghi](?=[A-Z]))|(KO|KD|OE|i)$")


def screen_conditions(
    sheet: Sheet, components: list[str], doses: list[int], series: Indices | None
) -> tuple[list[int], dict[str, Any]]:
    """The fields whose texts name each condition, and the conditions' tables. One lasts through a series."""
    lookup = Lookup(components)
    effects: dict[int, Any] = {}
    own_names = sheet.like(words.is_sample) + [0] * (sheet.layout == "columns")
    for index in *sheet.like(words.is_design), *sheet.like(words.is_feature), *own_names:
        field = sheet.names[index]
        codes, texts = sheet.texts(index)
        lasts = series is None or len(np.unique(series + 1j * codes)) == series.max() + 1
        if not lasts or not sheet.try_numbers(index)[1].any() or (index in own_names and effects):
            continue
        found = {text: list(_effects(field, text, components, lookup)) for text in texts}
        keys = [key for pairs in found.values() for key, _ in pairs]
        # In a time course, a treatment with no dose may be anything, such as a diet or a mock-up.
        is_drug = words.is_treatment(field) and (doses or series is None or "treatment" not in fold(field))
        if (keys and is_drug) or (set(keys) - {"inputs"} and not (index in own_names and "inputs" in keys)):
            effects[index] = found
    fields = list(effects)
    levels = np.ones(len(sheet))
    if len(doses) == 1 and any(words.is_treatment(sheet.names[index]) for index in fields):
        fields += doses
        levels = np.nan_to_num(sheet.numbers(doses[0]))
    codes, names = sheet.texts(*fields)
    conditions: dict[str, Any] = {name: {} for name in names if name}
    for name, row in zip(names, np.unique(codes, return_index=True)[1], strict=True):
        cells = sheet.only(fields).row(row)
        for (index, found), cell in zip(effects.items(), cells, strict=False):
            for key, target in (
                found[cell] if levels[row] or not words.is_treatment(sheet.names[index]) else ()
            ):
                if key in ("off", "inhibit"):
                    conditions[name].setdefault(key, []).append(target)
                else:
                    level = levels[row] if words.is_treatment(sheet.names[index]) else 1
                    conditions[name].setdefault(key, {})[target] = "unknown" if key == "scale" else level
    return fields, conditions


def _effects(field: str, cell: str, components: list[str], lookup: Lookup) -> Iterator[tuple[str, str]]:
    """What a cell such as "G1+G7", "sigB_KO", "MEKi" or "heat" does. What names no component is an input."""
    for part in [cell] if lookup.all(cell) else re.split(r"\s*(?:[+,;&|]|(?<!-)/)\s*", cell):
        if words.is_missing(part) or words.is_control(re.sub(r"([\W_](rep)?\d+|\.)$", "", part)):
            continue
        for pieces in [part], re.findall(r"[^\W_\u0394]+", part), [AFFIXES.sub("", part)]:
            if found := [components[index] for piece in pieces for index in lookup.all(piece)[:1]]:
                break
        said = fold(f"{field} {part}")
        key = "off"
        if re.search(r"down|overex|s[ih]rna|rnai|crispr[ia]|(^|_)(kd|oe)(_|$)", said):
            key = "scale"
        elif "inhib" in said or (part.endswith("i") and not lookup.all(part)):
            key = "inhibit"
        elif words.is_treatment(field) and not re.search("ko|\u03b4", said):
            found = []
        yield from ((key, name) for name in found)
        if not found:
            yield "inputs", f"{part} added" if lookup.all(part) else part
