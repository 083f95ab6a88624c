"""Finds the table in a sheet, and turns it so that it has a row for each sample."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np
import pandas as pd

from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.names import fold, has_digit, hints_at_time, is_missing, listing, mostly
from fasteeinfer.io.tables.sheet import Sheet, is_number, parse_number
from fasteeinfer.io.tables.times import states_time, time_in_name

is_sample_file = re.compile(r"^(GSM|[SED]RR)\d+|\.(bam|sam|cel|fastq)\b", re.IGNORECASE).search
is_numbered_sample = words.like(r"s(ample)?_?\d+")


def arranged(sheet: Sheet) -> Sheet:
    """One table, with no remarks, and a row for each sample; or for each reading, in long form."""
    layout = layout_of(sheet)
    if layout is None:
        labels = sheet.texts(0)[1]
        raise sheet.question(
            "cannot tell which are the samples",
            f'layout = "rows"     # if they are {listing(labels, 3)}',
            f'layout = "columns"  # if they are {listing(sheet.names[1:], 3)}',
        )
    if titles := [row[0] for row in sheet.preamble if any(row) and sheet.names[0] != "ID_REF"]:
        sheet.note(f"skipped {len(titles):,} {sheet.line_word}s above the header: {listing(titles, 3)}")
    sheet = _chosen_block(replace(sheet, layout=layout))
    sheet = _transposed(sheet) if layout == "columns" else _without_remarks(_without_footer(sheet))
    if not len(sheet):
        raise sheet.error("there are no samples")
    if layout == "rows" and not (sheet.names[0] or sheet.like(words.is_sample)):
        sheet = replace(sheet, names=["sample", *sheet.names[1:]])  # the rows' own names
    return sheet


def name_column(sheet: Sheet) -> tuple[int, list[str]]:
    """The column that names the components, and the wanted names in it."""
    worded = [index for index in range(len(sheet.names)) if sheet.holds_text(index)]
    found = {
        i: list(filter(sheet.wanted.is_reading, sheet.texts(i)[1])) for i in (0, *worded[:12], *worded[-1:])
    }
    index = max(found, key=lambda i: (len(found[i]), words.is_feature(sheet.names[i]), i in worded))
    return index, found[index]


def layout_of(sheet: Sheet) -> str | None:
    """As given, or by where the readings are named, or by the marks of a kind of file; or else None."""
    wanted = sheet.wanted
    header = sheet.names
    given = wanted.settings.layout
    if sheet.metadata or (given == "columns" and header[:3] == ["trajectory", "time", "action"]):
        return "rows"  # whatever layout the lab's own file has
    across = len(set(filter(wanted.is_reading, header)))
    if given or across > 1:
        return given or "rows"
    column, down = name_column(sheet)
    numbers = sum(map(is_number, header))
    keys = [not numbers and (wanted.is_field(name) or hints_at_time(name)) for name in header]
    if wanted.readings:
        if (
            any(keys)
            and down
            and not across
            and sheet.map(column, wanted.is_reading).sum() >= 1.5 * len(down)
        ):
            return "long"
        return "columns" if len(down) > across or (across and 2 * numbers > max(len(header), 2)) else "rows"
    if numbers == len(header) and not sheet.holds_text(0):
        raise sheet.error("it has only numbers; add a header with the components' names")
    labels = [text for text in sheet.take(slice(200)).texts(column)[1] if text]
    if header[0] == "ID_REF" or mostly(lambda name: states_time(name) or is_sample_file(name), header[1:]):
        if words.is_series(header[0]):
            raise sheet.error(f"each row is one {header[0]}'s times; reshape it, with a column of times")
        return "columns"
    if any(keys[1:]) or hints_at_time(header[0]) or any(map(words.is_taxon, header[1:])):
        return "columns" if numbers else "rows"
    if any(map(hints_at_time, labels[:6])) or mostly(words.is_taxon, labels):
        return "columns"
    if keys[0] and not mostly(is_numbered_sample, header):
        return "rows"
    if any(map(sheet.named, labels)):  # they head columns too, so they may be knock-outs
        return "rows" if any(map(words.is_control, labels)) or words.is_design(header[column]) else None
    if words.is_feature(header[column]):
        return "rows" if len(labels) < len(sheet) and sheet.like(words.is_value) else "columns"
    if not numbers and (mostly(_names_a_sample, labels) or any(map(_is_setting, header[1:]))):
        return "rows"
    if mostly(time_in_name, header[1:]) or any(map(_is_setting, labels[:6])):
        return "columns"
    return "rows" if not labels or _is_setting(header[0]) else None


def _is_setting(name: str) -> bool:
    """An ID could as well be a gene's."""
    return words.is_design(name) and not fold(name).endswith("id")


def _names_a_sample(text: str) -> bool:
    return bool(time_in_name(text) or is_sample_file(text))


def _chosen_block(sheet: Sheet) -> Sheet:
    """The header may recur, on each page or above each of a plate reader's reads."""
    header = list(filter(None, sheet.names))
    first = sheet.names.index(header[0]) if header else 0
    worded = sheet.holds_text(first) and not is_number(sheet.names[first])
    again = np.flatnonzero(sheet.map(first, sheet.names[first].__eq__)).tolist() if worded else []
    starts = [row for row in again if 2 * len(set(header).intersection(sheet.row(row))) > len(set(header))]
    if not starts:
        return sheet
    above = [sheet.preamble[-5:], *([sheet.row(row) for row in range(max(at - 5, 0), at)] for at in starts)]
    titles = []
    for rows in above:
        cells = next((cells for row in reversed(rows) if (cells := list(filter(None, row)))), [""])
        titles.append(cells[0] if len(cells) == 1 < len(header) or not any(map(is_number, cells)) else "")
    block = sheet.settings.block
    alike = sheet.layout != "columns" and all(sheet.row(row) == sheet.names for row in starts)
    continued = sheet.settings.trajectory or sheet.named("trajectory") or not any(titles[1:])
    if alike and (block == "all" or (block is None and continued)):
        return sheet.take(np.delete(np.arange(len(sheet)), starts))
    if isinstance(block, int) and block <= len(titles):
        start, stop = [-1, *starts, len(sheet)][block - 1 : block + 1]
        return replace(
            sheet.take(slice(start + 1, stop)), names=sheet.row(start) if block > 1 else sheet.names
        )
    lines = [len(sheet.preamble) + 1, *sheet.lines[starts]]
    tables = [
        f"{title} at {sheet.line_word} {line}".strip() for title, line in zip(titles, lines, strict=True)
    ]
    choices = ["block = 1  # or the number of another", *['block = "all"  # if each is a series'] * alike]
    raise sheet.question(f"there are {len(tables)} tables ({listing(tables)})", *choices)


def _without_footer(sheet: Sheet) -> Sheet:
    """A footer is a gap and a title, after which no row fits under the header."""
    filled = [sheet.filled(index) for index in range(len(sheet.names))]
    counts = np.sum(filled, axis=0)
    titled = (counts[1:] == 1) & ((counts[:-1] == 0) | (np.diff(sheet.lines) > 1))
    if titled.any():
        fits = counts > 1
        for index, name in enumerate(sheet.names):
            if index in sheet.like(hints_at_time)[:1] or (index == 0 and is_number(sheet.row(0)[0])):
                fits &= sheet.map(index, has_digit)
            elif index and not name:
                fits &= ~filled[index]
        titled[: np.flatnonzero(fits).max(initial=0)] = False
    if titled.any() and fits.any():
        sheet.note(f"skipped as a footer: all from {sheet.place(titled.argmax() + 1)}")
        sheet = sheet.take(slice(titled.argmax() + 1))
    return sheet


def _without_remarks(sheet: Sheet) -> Sheet:
    """Without blank rows, captions, footnotes, totals and a second header row."""
    wanted = sheet.wanted
    indices = range(len(sheet.names))
    rows = np.arange(len(sheet))  # that have no numbers
    for index in sorted(indices, key=sheet.holds_text):
        part = sheet.only([index]).take(rows)
        rows = (
            rows[~(part.map(0, is_number) if part.holds_text(0) else part.filled(0))] if rows.size else rows
        )
    last = np.delete(np.arange(len(sheet)), rows).max(initial=-1)
    part = sheet.take(rows)
    data = set(map(fold, wanted.words))
    counts = np.zeros(len(rows), int)
    known = np.zeros(len(rows), bool)
    for index in indices if rows.size else ():
        counts += ~part.map(index, is_missing)
        known |= part.map(index, lambda text: fold(text) in data)
    alone = (counts == 1) & part.filled(0)
    spaced = part.map(0, re.compile("[ ;]").search)
    if not wanted.is_reading(sheet.names[0]):  # a title, unless it is a sample's name or time
        spaced |= alone & ((rows > last) | ~part.map(0, _names_a_sample))
    remarks = {*rows[~known & spaced & (alone | (rows > last))], *_second_header(sheet)}
    if sheet.holds_text(0) and len(indices) > 1:
        remarks.update(np.flatnonzero(sheet.map(0, re.compile("# |#q2:").match)))  # these may hold numbers
        totals = np.flatnonzero(sheet.map(0, words.is_summary))
        if len(totals) == len(sheet.take(totals).texts(0)[1]):  # a trajectory's name would recur
            remarks.update(totals[totals > last - len(totals)])
    blanks = rows[~known & (counts == 0)]
    if all(wanted.is_reading(name) or fold(name) in ("", "action") for name in sheet.names):
        # Nothing else marks the steps, so to drop a row would shift every later reading in time.
        if (inside := (blanks < last) | (sheet.source == "DataFrame") | wanted.symbolic).any():
            sheet.note(f"read as steps with no sample: {listing(list(map(sheet.place, blanks[inside])))}")
        blanks = blanks[~inside]
    if remarks:
        sheet.note(f"skipped as remarks or totals: {listing(list(map(sheet.place, sorted(remarks))))}")
    return (
        sheet.take(np.delete(np.arange(len(sheet)), [*remarks, *blanks])) if remarks or blanks.size else sheet
    )


def _second_header(sheet: Sheet) -> list[int]:
    """The first row, if it has no time, and holds units or the columns' numbers where readings follow."""
    times = sheet.like(hints_at_time)
    if len(sheet) < 2 or not times or has_digit(time := sheet.row(0)[times[0]]):
        return []
    pairs = zip(sheet.row(0), sheet.row(1), strict=True)
    cells = [cell for i, (cell, below) in enumerate(pairs) if i != times[0] and cell and is_number(below)]
    numbered = not time and cells[1:] and all(map(str.isdecimal, cells)) and _count_up(cells)
    return [0] if numbered or (cells and all(parse_number(cell, None) is None for cell in cells)) else []


def _transposed(sheet: Sheet) -> Sheet:
    """Samples in columns, as gene counts, taxa and microarrays are saved. The header becomes a field."""
    label = name_column(sheet)[0]
    labels = sheet.map(label, str, object)
    columns = [index for index in range(len(sheet.names)) if index != label]
    if label < len(columns):  # and not in the last column
        columns = [index for index in columns if index > label or _names_a_sample(sheet.names[index])]
    kept = np.any([pd.notna(sheet.fields[index]) for index in columns], axis=0)
    kept |= sheet.map(label, sheet.wanted.is_reading)
    kept &= ~sheet.map(label, re.compile("# |.*:$").match)  # such as "End Time:"
    sheet = sheet.take(kept)
    names = [sheet.names[label] or "header", *labels[kept]]
    head = sheet.take(slice(200))
    second = [sheet.names[columns[0]], *head.map(columns[0], str, object)] if columns else []
    if (timed := np.flatnonzero(list(map(hints_at_time, second)))).size and not any(map(is_number, second)):
        names[: timed[-1] + 1] = second[: timed[-1] + 1]  # some plate readers name the header's rows there
    samples = _sample_columns(head, columns)
    if not samples:
        raise sheet.error("there are no samples")
    fields = [np.array(sheet.names, object)[samples], *np.column_stack(sheet.only(samples).fields)]
    turned = replace(sheet, names=names, fields=fields, lines=np.add(samples, 1), line_word="column")
    described = {}  # by a GEO series matrix, in characteristics such as "time: 2 h"
    for kind, *cells in filter(None, sheet.preamble):
        if kind == "!Sample_title":
            described["title"] = cells
        for column, cell in enumerate(cells if kind.startswith("!Sample_characteristics") else ()):
            key, colon, value = cell.partition(": ")
            if colon:  # samples may list them in different orders
                described.setdefault(key + " ch2" * kind.endswith("ch2"), [""] * len(cells))[column] = value
    padded = {
        key: np.array(["", *cells, *[""] * len(sheet.names)], object) for key, cells in described.items()
    }
    return replace(turned, metadata=frozenset(names[:1]) - {*sheet.wanted.readings}).described(
        {key: cells[samples] for key, cells in padded.items()}
    )


def _sample_columns(head: Sheet, columns: list[int]) -> list[int]:
    """All but those that describe the components: by their header, or by holding words and no number."""
    wanted = head.wanted
    known = set(map(fold, (*head.settings.missing, *head.settings.times, *wanted.words)))
    others: list[int] = []
    for index in columns:
        name = head.names[index]
        annotates = (
            words.is_annotation(name)
            or words.is_summary(name)
            or (others and fold(name) in ("start", "end", "stop"))
        )
        is_blank = not name and head.map(index, is_missing).all()
        texts = head.texts(index)[1] if head.holds_text(index) else []
        wordy = not (wanted.symbolic or has_digit(name) or any(map(is_number, texts)))
        wordy = wordy and any(parse_number(text, ",") is None and fold(text) not in known for text in texts)
        if wordy or (annotates and fold(name) not in known) or is_blank:
            others.append(index)
    if others:
        head.note(f"these columns are not samples: {head.listing(others)}")
    return sorted(set(columns) - set(others))


def read_sample_names(sheet: Sheet) -> Sheet:
    """Adds the times that the samples' names state ("10", "day3.bam", "wt 2 h"), and their series."""
    settings = sheet.settings
    index = [*sheet.named("title" if "title" in sheet.metadata else None), 0][0]
    if sheet.layout != "columns":
        index = [*sheet.like(words.is_sample), 0][0]
    corner = sheet.names[index]
    stated = settings.time or settings.metadata or settings.sample or sheet.like(words.is_time)
    if stated or sheet.wanted.is_reading(corner) or corner in (settings.trajectory or ()):
        return sheet
    if sheet.layout != "columns" and not (sheet.holds_text(index) and words.is_sample(corner)):
        return sheet
    cells = sheet.map(index, str, object)
    settled = set(map(fold, (*settings.times, *settings.drop.get(corner, ()))))
    names = [cell for cell in cells if fold(cell) not in settled]
    if (sheet.layout != "columns" and not mostly(states_time, names)) or not _are_times(sheet, corner, names):
        return sheet
    sheet.note(f"took the times from the samples' names, such as {cells[-1]!r}")
    series = [time.rest if (time := time_in_name(cell)) else "" for cell in cells]
    stems, _, suffixes = zip(*(cell.partition(".") for cell in cells), strict=True)
    count = len(set(suffixes))
    if (
        set(suffixes) - {""} == set("12345"[: count - ("" in suffixes)])
        and len(set(cells)) == count * len(set(stems)) > count > 1
    ):
        sheet.note(f'{cells[-1]!r} was read as a replicate of {stems[-1]!r}; if not, set time = "{corner}"')
        cells = stems
        series = [suffix or "0" for suffix in suffixes]
    counts = Counter(filter(None, series))
    described = sheet.like(words.is_series) or sheet.named("trajectory")
    if len(counts) < 2 or max(counts.values()) < 2 or described:
        return sheet.described({"time": cells})
    if min(counts.values()) < 2:
        choices = (
            f'time = "{corner}"  # if they are one',
            'metadata = "FILE"  # with each one\'s series and time',
        )
        raise sheet.question(f"cannot tell the series of {listing(names, 4)}", *choices)
    sheet.note(f"took the rest of each sample's name as its series: {listing(list(counts))}")
    return sheet.described({"time": cells, "trajectory": series})


def _are_times(sheet: Sheet, corner: str, names: list[str]) -> bool:
    """False where the order of the file can stand for time. What is neither is refused."""
    numbers = np.array([time.number for time in map(time_in_name, names) if time])
    stated = mostly(time_in_name, names) and len(set(numbers)) > 1
    usual = time_in_name if stated else has_digit
    in_order = f'sample = "{corner}"  # if they are one series, a step apart, in this order'
    apart = f'trajectory = "{corner}"  # if each is a snapshot of its own'
    if mostly(usual, names) and (odd := [name for name in names if not usual(name)]):
        keep = [f'times = {{ "{odd[0]}" = 0 }}  # with its time'] if stated else [in_order, apart]
        drop = f'drop = {{ "{corner}" = "{odd[0]}" }}  # if it is no sample'
        raise sheet.question(f"{odd[0]!r} is named unlike the samples", *keep, drop)
    if len(numbers) == len(names) and (sheet.settings.times or (stated and all(map(states_time, names)))):
        return True
    # What is left has numbers that could as well count the samples.
    headed_id = fold(corner).endswith("id")
    if words.is_role(corner):
        return False
    if not stated:
        if headed_id or not all(map(has_digit, names)) or all(map(is_sample_file, names)) or _count_up(names):
            return False
    elif headed_id and all(map(is_number, names)) and 0 not in numbers:
        if (np.diff(numbers) == 1).all():
            return False
    elif 0 in numbers or (numbers[1:][np.diff(numbers) < 0] == numbers[0]).all():
        return True
    listed = 'metadata = "FILE"  # with each one\'s series and time'
    cause = f"{listing(names, 4)} could be times or the samples' numbers"
    raise sheet.question(cause, f'time = "{corner}"' if stated else listed, in_order, apart)


def _count_up(names: list[str]) -> bool:
    """Whether the names differ in one number alone, which rises."""
    parts = zip_longest(*(re.split(r"(\d+)", name) for name in names), fillvalue="")
    varying = [part for part in parts if len(set(part)) > 1]
    steps = [step for part in varying for step in pairwise(part)]
    return len(varying) < 2 and all(a.isdecimal() and b.isdecimal() and int(a) < int(b) for a, b in steps)
