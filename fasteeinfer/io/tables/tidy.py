"""One row a sample: names filled down, metadata joined, samples selected, and long form widened."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.layout import arranged, name_column, read_sample_names
from fasteeinfer.io.tables.names import Lookup, Wanted
from fasteeinfer.io.tables.sheet import Sheet, require_few_cells
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.utils.validation import suggestion


def tidy(sheet: Sheet) -> Sheet:
    """From an `arranged` sheet."""
    sheet = read_sample_names(_fill_down(sheet if sheet.layout == "columns" else _stack_replicates(sheet)))
    for position, path in enumerate(sheet.settings.metadata):
        sheet = join_metadata(sheet, open_metadata(path, sheet.wanted), complete=position == 0)
    if "*" in (time := sheet.settings.time or ""):  # pseudotime: a field for each branch, blank off it
        times = np.stack([sheet.numbers(index) for index in sheet.require([time], "time")])
        branch, rows = np.nonzero(~np.isnan(times))
        sheet = sheet.take(rows).described({time: times[branch, rows], "trajectory": branch + 1})
    sheet = _select_samples(sheet)
    return _widen(sheet) if sheet.layout == "long" else sheet


def find_role(sheet: Sheet, key: str) -> list[int]:
    """The fields that `[data] key` names; or else the one named `key`, or the only one named like it."""
    if (given := getattr(sheet.settings, key, None)) is not None:
        return sheet.require([given] if isinstance(given, str) else given, key)

    def free(indices: list[int]) -> list[int]:
        return [
            i
            for i in indices
            if not sheet.wanted.is_reading(sheet.names[i]) and sheet.names[i] not in sheet.settings.unmeasured
        ]

    test = {"time": words.is_time, "trajectory": words.is_series}.get(key)
    if (found := free(sheet.find(key))) or not test:
        return found
    if len(found := free(sheet.like(test))) > 1:
        choices = [f'{key} = "{sheet.names[index]}"' for index in found]
        raise sheet.question(f"any of {sheet.listing(found)} could be the {key}", *choices)
    if found:
        sheet.note(f"took {sheet.listing(found)!r} as the {key}")
    return found


def _stack_replicates(sheet: Sheet) -> Sheet:
    """Prism puts a component's replicates side by side, under its name repeated or given once."""
    names = list(accumulate(sheet.names, lambda before, name: name or before, initial=""))[1:]
    sizes = Counter(names)
    shared = [index for index, name in enumerate(names) if sizes[name] == 1]
    count = max(sizes.values())
    described = all(words.hints_at_time(names[i]) or sheet.wanted.is_field(names[i]) for i in shared)
    described = described and sheet.layout == "rows"
    if not (shared and described and len(sizes) > len(shared) + ("" in sheet.names) and count > 1):
        # Any other number with no name above it means that its row's cells are out of place.
        for index in range(len(names) - 1, 0, -1):
            if sheet.names[index]:
                break
            if (extra := ~np.isnan(sheet.try_numbers(index)[0])).any():
                raise sheet.error(f"there are more cells than the header's {index}", extra)
        return sheet
    sheet.note(f"each component's {count} columns were read as replicates")
    wide = replace(sheet, names=names)
    stacked = sheet.only(shared).take(np.tile(np.arange(len(sheet)), count))
    for name in (name for name in sizes if sizes[name] > 1):
        stacked.names.append(name)
        blank = np.full(len(sheet) * (count - sizes[name]), np.nan)
        stacked.fields.append(np.concatenate([*wide.only(wide.named(name)).fields, blank]))
    key = "replicate" if sheet.settings.repeats or sheet.like(words.is_series) else "trajectory"
    return stacked.described({key: np.arange(count).repeat(len(sheet)) + 1})


def _fill_down(sheet: Sheet) -> Sheet:
    """What is given only in a trajectory's first row, as its name may be, is given to all of its rows."""
    settings = sheet.settings
    sheet = replace(sheet, fields=list(sheet.fields))
    keys = sheet.named(*settings.trajectory or ["trajectory"]) or sheet.like(words.is_series)
    constant = sheet.named(*settings.condition or ["condition"], settings.experimenter or "experimenter")
    for index in sheet.like(lambda name: name.startswith("TR:")):  # in MIDAS, a blank treatment is none
        sheet.fields[index] = np.where(sheet.filled(index), sheet.fields[index], 0)
    for index in dict.fromkeys([*keys, *constant, *sheet.named(*settings.keep, *settings.drop)]):
        name = sheet.names[index]
        if sheet.wanted.is_reading(name) or (given := sheet.filled(index)).all():
            continue
        codes, texts = sheet.texts(index)
        firsts = np.diff(sheet.groups(keys), prepend=-1) != 0
        once = (
            given[0] and len(texts) > 2 and (given == firsts if keys else given.sum() == len(texts) - 1).all()
        )
        if index in keys and given[0] and not (words.is_design(name) and keys[1:] and not once):
            repeated = given & (np.diff(codes, prepend=-1) == 0)  # a blank after a repeated name is no ditto
            given = given | np.append(False, repeated[:-1])
        elif index in constant and index not in keys and keys:
            given = given | firsts
        elif not once:
            continue
        sheet.fields[index] = sheet.fields[index][np.maximum.accumulate(given * np.arange(len(given)))]
        sheet.note(f"a blank {name} was read as the one before it")
    return sheet


def open_metadata(path: Path, wanted: Wanted) -> Sheet:
    unset = dict.fromkeys(("sheet", "separator", "decimal", "block")) | {"layout": "rows"}
    about = Wanted(wanted.settings.model_copy(update=unset), notes=wanted.notes)
    metadata = _fill_down(arranged(open_sheet(path, about)))
    if not (metadata.named("prevCol") and metadata.named("del.t")):
        return metadata
    # Inferelator gives each sample the one before it, and the time between them.
    own, before, gap = (metadata.require([name], "metadata")[0] for name in ("condName", "prevCol", "del.t"))
    metadata = metadata.take(np.unique(metadata.texts(own)[0], return_index=True)[1])  # a start may be shared
    samples = list(metadata.map(own, str, object))
    earlier = dict(zip(samples, metadata.map(before, str, object), strict=True))
    gaps = dict(zip(samples, np.nan_to_num(metadata.numbers(gap)), strict=True))
    followers = {earlier[sample]: sample for sample in reversed(samples)}  # any other starts a branch
    series = []
    times = []
    for sample in samples:
        chain = [sample]
        while earlier[chain[-1]] in earlier and len(chain) <= len(samples):
            chain.append(earlier[chain[-1]])
        series.append(next((each for each in chain if followers[earlier[each]] != each), chain[-1]))
        times.append(sum(gaps[each] for each in chain[:-1]))
    return metadata.described({"trajectory": series, "time": times})


def join_metadata(sheet: Sheet, metadata: Sheet, complete: bool = True) -> Sheet:
    """Adds a second file's fields, matched by the samples' names. Unless `complete`, it may lack some."""
    given = sheet.settings.sample
    if given and not sheet.named(given):
        metadata.require([given], "sample")
    own, theirs = ([*part.named(given), *part.like(words.is_sample), 0][0] for part in (sheet, metadata))
    unnamed = sheet.wanted.is_reading(sheet.names[own]) or metadata.names[theirs] in (
        sheet.settings.load or ()
    )
    if unnamed and len(sheet) == len(metadata):
        sheet.note(f"the samples have no names, so they were matched to {metadata.source} in order")
        rows = np.arange(len(sheet))
    else:
        lookup = Lookup(metadata.map(theirs, str, object))
        rows = sheet.map(own, lambda name: [*lookup.all(name), -1][0], int)
        counts = sheet.map(own, lambda name: len(lookup.all(name)), int)
        if (bad := (counts > 1) | ((counts == 0) & (complete or not counts.any()))).any():
            name = sheet.row(bad.argmax())[own]
            cause = f"the sample {name!r} is listed {'more than once' if counts[bad][0] else 'nowhere'}"
            place = f"under {metadata.names[theirs]!r} in {metadata.source}"
            raise sheet.error(f"{cause} {place}; see [data] sample", bad)
    pairs = zip(metadata.names, metadata.fields, strict=True)
    added = {name: cells[rows] for name, cells in pairs if name and not sheet.named(name)}
    if (rows < 0).any():
        added = {name: np.where(rows < 0, np.nan, cells) for name, cells in added.items()}
    return sheet.described(added)


def _select_samples(sheet: Sheet) -> Sheet:
    """The samples that `[data] keep` and `[data] drop` leave."""
    kept = np.ones(len(sheet), bool)
    for key, table in ("keep", sheet.settings.keep), ("drop", sheet.settings.drop):
        for name, cells in table.items():
            codes, texts = sheet.texts(*sheet.require([name], key))
            lookup = Lookup(texts)
            if key == "keep" and (absent := [cell for cell in cells if not lookup.all(cell)]):
                raise sheet.error(
                    f"[data] keep: no sample has {name} {absent[0]!r}{suggestion(absent[0], texts)}"
                )
            if key == "keep" and "" in texts and "" not in cells:
                sheet.note(f"[data] keep left out the samples whose {name} is blank")
            kept &= np.isin(codes, [code for cell in cells for code in lookup.all(cell)]) == (key == "keep")
    if not kept.any():
        raise sheet.error("there are no samples left by [data] keep and drop")
    if sheet.settings.keep or sheet.settings.drop:
        sheet.note(f"[data] keep and drop left {kept.sum():,} of {len(kept):,} samples")
    return sheet if kept.all() else sheet.take(kept)


def _widen(sheet: Sheet) -> Sheet:
    """Long form, with a row for each reading. A second reading of the same sample starts a replicate."""
    settings = sheet.settings
    wanted = sheet.wanted
    name = sheet.require([settings.name], "name")[0] if settings.name else name_column(sheet)[0]
    keys = sheet.named(settings.sample) or sheet.like(words.is_sample)
    keys = [key for key in keys + find_role(sheet, "trajectory") + find_role(sheet, "time") if key != name]
    keys += sheet.named(*settings.condition or ())
    if not keys:
        raise sheet.error("long form needs a time or a sample column; set [data] time")
    values = [index for index in sheet.spare() if index not in (name, *keys)]
    values = [index for index in values if words.is_value(sheet.names[index])] or values
    values = sheet.require([settings.value], "value") if settings.value else values
    if len(values) != 1:
        raise sheet.question("this is long form", *(f'value = "{sheet.names[index]}"' for index in values))
    codes, texts = sheet.texts(name)
    if "" in texts:
        raise sheet.error(f"{sheet.names[name]} is blank", ~sheet.filled(name))
    # Rows that spell one name in two ways must not count as two names, one of them unused.
    ours = Lookup(wanted.readings)
    pairs = zip(texts, words.first_spellings(texts), strict=True)
    spelt = [
        wanted.readings[i[0]] if (i := ours.all(text) or ours.all(text.rstrip("."))) else first
        for text, first in pairs
    ]
    merged, names = pd.factorize(np.array(spelt, object))
    codes = merged[codes]
    sample = sheet.groups(keys)
    repeat = pd.Series(codes).groupby([sample, codes]).cumcount().to_numpy()
    if repeat.any() and not settings.repeats:
        cause = f"{names[codes[repeat > 0][0]]} has a second reading with the same {sheet.listing(keys)}"
        raise sheet.error(f'{cause}; set [data] trajectory, or repeats to "each" or "mean"', repeat > 0)
    sample = pd.factorize(sample * (repeat.max() + 1) + repeat)[0]
    others = [index for index in range(len(sheet.names)) if index not in (name, *values)]
    firsts = np.unique(sample, return_index=True)[1]
    wide = sheet.only(others).take(firsts)
    wide = replace(wide, metadata=frozenset(wide.names))
    for index, cells in zip(others, wide.fields, strict=True):  # a sample's rows must agree, or be blank
        if wanted.is_field(sheet.names[index]) and index not in keys:
            filled = sheet.filled(index)
            cells[sample[filled]] = sheet.fields[index][filled]
            if (clash := filled & (cells[sample] != sheet.fields[index])).any():
                raise sheet.error(f"{sheet.names[index]} differs between the rows of one sample", clash)
    needed = np.array(
        [settings.depth == "total" or not wanted.readings or wanted.is_reading(n) for n in names]
    )
    require_few_cells(len(wide), needed.sum(), sheet.source)
    rows = needed[codes]
    part = sheet.only(values).take(rows)
    if wanted.readings and not wanted.symbolic:
        part.numbers(0, limits=True)  # so that a bad cell is refused by its own line
    readings = np.full((needed.sum(), len(wide)), np.nan, object if part.holds_text(0) else float)
    readings[needed.cumsum()[codes[rows]] - 1, sample[rows]] = part.fields[0]
    if not needed.all():
        sheet.note(f"unused names: {words.listing(names[~needed], 40)}")
    return replace(wide, names=[*wide.names, *names[needed]], fields=[*wide.fields, *readings])
