"""One row a sample: names filled down, long form widened, metadata joined and samples selected."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fasteeinfer.io.tables.fields import find_time, find_trajectory
from fasteeinfer.io.tables.matrix import read_sample_names
from fasteeinfer.io.tables.names import Lookup, fold
from fasteeinfer.io.tables.remarks import drop_remarks
from fasteeinfer.io.tables.sheet import RowIndices, Sheet, require_few_cells
from fasteeinfer.io.tables.sources import open_sheet
from fasteeinfer.io.tables.vocabulary import SAMPLE_NAMES, SERIES_NAMES, VALUE_NAMES, Wanted
from fasteeinfer.utils.validation import suggestion


def tidy(sheet: Sheet) -> Sheet:
    sheet = _fill_down(_with_samples(drop_remarks(sheet)))
    sheet = _widen(sheet) if sheet.layout == "long" else read_sample_names(sheet)
    if sheet.settings.metadata is not None:
        sheet = _join_metadata(sheet)
    if "*" in (time := sheet.settings.time or ""):  # pseudotime: a field for each branch, blank off it
        branches = sheet.matching(time, "time")
        times = np.stack([sheet.numbers(index) for index in branches])
        branch, rows = np.nonzero(~np.isnan(times))
        sheet = sheet.take(rows).adding([time, "trajectory"], [times[branch, rows], branch + 1])
    return _with_samples(_select_samples(sheet))


def _with_samples(sheet: Sheet) -> Sheet:
    if not len(sheet):
        raise sheet.error(None, "there are no samples")
    return sheet


def _fill_down(sheet: Sheet) -> Sheet:
    """What is given only in a trajectory's first row, as its name may be, is given to all of its rows."""
    settings, sheet = sheet.settings, replace(sheet, fields=list(sheet.fields))

    def with_blanks(indices: list[int]) -> dict[int, np.ndarray]:
        masks = {i: sheet.filled(i) for i in indices if not sheet.wanted.is_reading(sheet.names[i])}
        return {index: given for index, given in masks.items() if not given.all()}

    def fill(index: int, kept: np.ndarray) -> None:
        sheet.fields[index] = sheet.fields[index].iloc[np.maximum.accumulate(kept * np.arange(len(kept)))]
        sheet.note(f"a blank {sheet.names[index]} was read as the one before it")

    keys = sheet.named(*settings.trajectory or ["trajectory"]) or sheet.named(*SERIES_NAMES)
    for index, given in (names := with_blanks(keys)).items():
        if sheet.names[index].startswith("TR:"):  # in a MIDAS file, a blank treatment is none
            sheet.fields[index] = sheet.fields[index].astype(object).where(given, 0)
        elif all(other[0] for other in names.values()):  # a blank after a repeated name is no ditto
            repeated = given & (np.diff(sheet.texts(index)[0], prepend=-1) == 0)
            fill(index, given | np.r_[False, repeated[:-1]])
    constant = sheet.named(settings.condition or "condition", settings.experimenter or "experimenter")
    selecting = sheet.named(*settings.keep, *settings.drop)
    for index, given in with_blanks(constant + selecting if keys else []).items():
        firsts = np.diff(sheet.groups(keys), prepend=-1) != 0
        if index in constant or ((given == firsts).all() and len(sheet.texts(index)[1]) > 2):
            fill(index, given | firsts)
    return sheet


def _widen(sheet: Sheet) -> Sheet:
    """Long form, with a row for each reading, as a row for each sample."""
    name, value, keys = _long_fields(sheet)
    sample, (codes, names) = sheet.groups(keys), sheet.texts(name)
    # Rows that spell one name in two ways must not count as two names, one of them unused.
    ours, spellings = Lookup(sheet.wanted.readings), dict[str, str]()
    found = ([sheet.wanted.readings[i] for i in ours.all(n) or ours.all(n.rstrip("."))] for n in names)
    spelt = [own[0] if own else spellings.setdefault(fold(n), n) for n, own in zip(names, found, strict=True)]
    merged, distinct = pd.factorize(np.array(spelt, dtype=object))
    codes, names = merged[codes], list(distinct)
    if "" in names:
        raise sheet.error(~sheet.filled(name), f"{sheet.names[name]} is blank")
    if (again := pd.Series(sample * len(names) + codes).duplicated().to_numpy()).any():
        cause = f"has a second reading with the same {' and '.join(sheet.names[key] for key in keys)}"
        raise sheet.error(again, f"{names[codes[again.argmax()]]} {cause}; set [data] trajectory")
    first = np.unique(sample, return_index=True)[1]
    others = [index for index in range(len(sheet.names)) if index not in (name, value)]
    fields = [sheet.fields[index].iloc[_row_of_each_sample(sheet, index, sample, first)] for index in others]
    needed = np.array([sheet.settings.depth == "total" or sheet.wanted.is_reading(text) for text in names])
    require_few_cells(len(first), int(needed.sum()), sheet.origin.source)
    rows, column = np.flatnonzero(needed[codes]), np.where(needed, np.cumsum(needed) - 1, -1)
    readings = np.full((needed.sum() + 1, len(first)), np.nan)  # the last row stands in for the unused names
    cells = sheet.take(rows).numbers(value, limits=True)
    if (below := sheet.take(rows).below(value)).any():
        readings = readings.astype(object)
        cells = np.where(below, sheet.fields[value].iloc[rows], cells)
    readings[column[codes[rows]], sample[rows]] = cells
    kept, series = [sheet.names[index] for index in others], list(map(pd.Series, readings))
    sheet = replace(sheet, names=kept, fields=fields, origin=sheet.origin.take(first))
    return sheet.adding(names, [series[index] for index in column])


def _long_fields(sheet: Sheet) -> tuple[int, int, list[int]]:
    """The column of names, the column of readings, and those that tell the samples apart."""
    settings = sheet.settings
    worded = (index for index, cells in enumerate(sheet.fields) if cells.dtype.kind == "O")
    naming = (index for index in worded if any(map(sheet.wanted.is_reading, sheet.texts(index)[1])))
    if (name := sheet.require(settings.name, "name") if settings.name else next(naming, None)) is None:
        raise sheet.error(None, "no column names the components; set [data] name")
    keys = sheet.named(settings.sample) or sheet.named(*SAMPLE_NAMES)
    if not (keys and settings.metadata):
        keys += find_trajectory(sheet, {name}) + find_time(sheet, {name})
    if not keys:
        raise sheet.error(None, "long form needs a time or a sample column; set [data] time")
    values = [index for index in sheet.spare() if index not in (name, *keys)]
    values = [index for index in values if fold(sheet.names[index]) in VALUE_NAMES] or values
    if len(values) != 1 and not settings.value:
        raise sheet.error(None, "this is long form; set [data] value to the column of readings")
    return name, sheet.require(settings.value, "value") if settings.value else values[0], keys


def _row_of_each_sample(sheet: Sheet, index: int, sample: RowIndices, first: RowIndices) -> RowIndices:
    """The row that gives each sample's cell in a field. A sample's rows must agree, or be blank."""
    codes, filled, rows = sheet.texts(index)[0], np.flatnonzero(sheet.filled(index)), first.copy()
    rows[sample[filled]] = filled
    clash = filled[codes[filled] != codes[rows[sample[filled]]]]
    if clash.size and sheet.wanted.is_field(sheet.names[index]):
        other = sheet.place(rows[sample[clash[0]]])
        raise sheet.error(clash[0], f"{sheet.names[index]} differs from {other}, of the same sample")
    return rows


def _join_metadata(sheet: Sheet) -> Sheet:
    """Adds the fields of the second file, matched by sample name."""
    settings, unset = sheet.settings, dict.fromkeys(("sheet", "separator", "decimal", "block"))
    about = Wanted(settings.model_copy(update=unset | {"layout": "rows"}), notes=sheet.wanted.notes)
    metadata = _fill_down(_with_samples(drop_remarks(open_sheet(str(settings.metadata), about))))
    if settings.sample and not sheet.named(settings.sample):
        metadata.require(settings.sample, "sample")
    own, theirs = ([*part.named(settings.sample, *SAMPLE_NAMES), 0][0] for part in (sheet, metadata))
    if sheet.wanted.is_reading(sheet.names[own]) and len(sheet) == len(metadata):
        sheet.note(f"the samples have no names, so they were matched to {settings.metadata} in order")
    else:
        (codes, samples), (listed, texts) = sheet.texts(own), metadata.texts(theirs)
        rows = list(map(Lookup([texts[code] for code in listed]).all, samples))
        for code in (code for code, found in enumerate(rows) if len(found) != 1):
            cause = f"the sample {samples[code]!r} is listed {'more than once' if rows[code] else 'nowhere'}"
            place = f"under {metadata.names[theirs]!r} in {settings.metadata}"
            raise sheet.error(codes == code, f"{cause} {place}; see [data] sample")
        metadata = metadata.take(np.ravel(rows)[codes])
    added = [index for index, name in enumerate(metadata.names) if name and not sheet.named(name)]
    joined = dict.fromkeys(range(len(sheet.names), len(sheet.names) + len(added)), metadata.origin)
    sheet = sheet.adding([metadata.names[i] for i in added], [metadata.fields[i] for i in added])
    return replace(sheet, joined=joined)


def _select_samples(sheet: Sheet) -> Sheet:
    """The samples that `[data] keep` and `[data] drop` leave."""
    kept = np.ones(len(sheet), dtype=bool)
    for key, table in (("keep", sheet.settings.keep), ("drop", sheet.settings.drop)):
        for name, cells in table.items():
            codes, texts = sheet.texts(sheet.require(name, key))
            lookup = Lookup(texts)
            if key == "keep" and (absent := [cell for cell in cells if not lookup.all(cell)]):
                cause = f"no sample has {name} {absent[0]!r}{suggestion(absent[0], texts)}"
                raise sheet.error(None, f"[data] keep: {cause}")
            kept &= np.isin(codes, [code for cell in cells for code in lookup.all(cell)]) == (key == "keep")
    if sheet.settings.keep or sheet.settings.drop:
        sheet.note(f"[data] keep and drop left {kept.sum():,} of {len(kept):,} samples")
    return sheet if kept.all() else sheet.take(np.flatnonzero(kept))
