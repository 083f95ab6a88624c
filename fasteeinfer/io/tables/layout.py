"""Finds the table in a sheet, and makes it tidy: with a row for each sample, and a field for each reading."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import filterfalse, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from fasteeinfer.utils import suggestion

from .names import (
    Lookup,
    Wanted,
    first_spellings,
    fold,
    has_digit,
    hints_at_time,
    is_annotation,
    is_control,
    is_design,
    is_feature,
    is_midas_treatment,
    is_missing,
    is_role,
    is_sample,
    is_series,
    is_summary,
    is_taxon,
    is_time,
    is_value,
    like,
    listing,
    mostly,
)
from .sheet import Field, Sheet, firsts, is_number, latest, require_few_cells, starts_run
from .sources import HEAD, open_sheet
from .times import states_time, suggests_time, time_in_name

PLAIN_HEADER = ["trajectory", "time", "action"]
LISTED_ELSEWHERE = 'metadata = "FILE"  # with each one\'s series and time'
is_sample_file = re.compile(r"(?i)^(GSM|[SED]RR)\d+|\.(bam|sam|cel|fastq)\b").search


def arranged(sheet: Sheet) -> Sheet:
    """One table, with no remarks, and a row for each sample; or for each reading, in long form."""
    if not (layout := layout_of(sheet)):
        raise sheet.question(
            "cannot tell which are the samples",
            f'layout = "rows"     # if they are {listing(sheet.first.texts, 3)}',
            f'layout = "columns"  # if they are {listing(sheet.names[1:], 3)}',
        )
    sheet.mention("skipped above the header", [row[0] for row in sheet.preamble if any(row)], 3)
    sheet = _chosen_block(replace(sheet, layout=layout))
    sheet = _transposed(sheet) if layout == "columns" else _without_remarks(sheet)
    if not sheet:
        raise sheet.error("there are no samples")
    names = sheet.names.copy()
    own = -1 if names[0] and not names[-1] and sheet.fields[-1].worded.all() else 0  # the rows' own names
    if layout != "rows" or names[own] or sheet.like(is_sample):
        return sheet
    names[own] = "sample"
    return sheet.renamed(names)


def tidy(sheet: Sheet) -> Sheet:
    """From an `arranged` sheet."""
    sheet = _with_named_times(_filled_down(sheet if sheet.layout == "columns" else _stacked(sheet)))
    for position, path in enumerate(sheet.settings.metadata):
        sheet = with_metadata(sheet, path, not position)
    if "*" in (time := str(sheet.settings.time)):  # pseudotime: a field for each branch, blank off it
        times = np.array(list(map(sheet.numbers, sheet.role("time"))))
        branch, rows = np.nonzero(~np.isnan(times))
        sheet = sheet.take(rows).described(trajectory=branch + 1, **{time: times[branch, rows]})
    sheet = _selected(sheet)
    return _widened(sheet) if sheet.layout == "long" else sheet


# Which way the table lies.


def _name_field(sheet: Sheet) -> Field:
    """The one that names the components, if they run down the file."""
    worded = [field for field in sheet.fields if field.holds_text]
    return max(
        [sheet.first, *worded[:12], *worded[-1:]],
        key=lambda f: (sum(map(sheet.wanted.is_reading, f.texts)), is_feature(f), f.holds_text),
    )


def layout_of(sheet: Sheet) -> str | None:
    """As given, or by where the readings are named, or by the marks of a kind of file; or else None."""
    wanted = sheet.wanted
    header = sheet.names
    given = sheet.settings.layout
    if sheet.metadata or (given == "columns" and header[:3] == PLAIN_HEADER):
        return "rows"  # whatever layout the lab's own file has
    across = len(set(filter(wanted.is_reading, header)))
    if given or across > 1:
        return given or "rows"
    names = _name_field(sheet)
    numbers = len(list(filter(is_number, header)))
    keys = [not numbers and (wanted.is_field(name) or hints_at_time(name)) for name in header]
    if wanted.readings:
        down = sum(map(wanted.is_reading, names.texts))
        if any(keys) and not across and names.map(wanted.is_reading).sum() >= 1.5 * down > 0:
            return "long"
        return "columns" if down > across or (across and 2 * numbers > max(len(header), 2)) else "rows"
    if numbers == len(header) and not sheet.first.holds_text:
        raise sheet.error("it has only numbers; add a header with the components' names")
    corner, *others = header
    labels = list(filter(None, names.texts[:HEAD]))
    if corner == "ID_REF" or mostly(states_time, others) or mostly(is_sample_file, others):
        if is_series(corner):
            raise sheet.error(f"each row is one {corner}'s times; reshape it, with a column of times")
        return "columns"
    if any(keys[1:]) or hints_at_time(corner) or any(map(is_taxon, others)):
        return "columns" if numbers else "rows"
    if any(map(hints_at_time, labels[:6])) or mostly(is_taxon, labels):
        return "columns"
    if keys[0] and not mostly(like(r"s(ample)?_?\d+"), header):
        return None if is_sample(corner) and mostly(suggests_time, others) else "rows"
    if sheet.named(*labels):  # they head columns too, so they may be knock-outs
        return "rows" if any(map(is_control, labels)) or is_design(names) else None
    if is_feature(names):
        return "rows" if names.repeats and sheet.like(is_value) else "columns"
    if not labels or (not numbers and (mostly(_names_a_sample, labels) or any(map(_is_setting, header)))):
        return "rows"
    return "columns" if mostly(time_in_name, others) else None


def _is_setting(name: str) -> bool:
    """An ID could as well be a gene's."""
    return is_design(name) and not fold(name).endswith("id")


def _names_a_sample(text: str) -> bool:
    return bool(time_in_name(text) or is_sample_file(text))


def _chosen_block(sheet: Sheet) -> Sheet:
    """The header may recur, on each page or above each of a plate reader's reads."""
    header = set(sheet.names) - {""}
    first = next((field for field in sheet.fields if field.name), sheet.first)
    if not first.holds_text or is_number(first.name):
        return sheet
    again = np.flatnonzero(first.map(first.name.__eq__))
    starts: Any = [row for row in again if 2 * len(header.intersection(sheet.row(row))) > len(header)]
    if not starts:
        return sheet

    def title(rows: Any) -> str:
        """The last of these that is not blank, unless it holds readings."""
        cells = list(filter(None, [[], *filter(any, rows)][-1]))
        return "" if any(map(is_number, cells)) and (cells[1:] or len(header) == 1) else listing(cells[:1])

    titles = [title(map(sheet.row, range(row)[-5:])) for row in starts]
    block = sheet.settings.block
    alike = sheet.layout != "columns" and all(sheet.row(row) == sheet.names for row in starts)
    continued = sheet.settings.trajectory or sheet.named("trajectory") or not any(titles)
    if alike and (block == "all" or (continued and not block)):
        return sheet.take(np.delete(sheet.rows, starts))
    if isinstance(block, int) and block <= len(starts) + 1:
        start, stop = [-1, *starts, len(sheet)][block - 1 : block + 1]
        rows = sheet.rows[start + 1 : stop]
        return sheet.take(rows).renamed(sheet.row(start) if block > 1 else sheet.names)
    tables = [f"{title(sheet.preamble)} at {sheet.line_word} {len(sheet.preamble) + 1}"]
    tables += map("{} at {}".format, titles, map(sheet.place, starts))
    raise sheet.question(
        f"there are {len(tables)} tables ({listing(map(str.strip, tables))})",
        "block = 1  # or the number of another",
        *['block = "all"  # if each is a series'] * alike,
    )


def _without_remarks(sheet: Sheet) -> Sheet:
    """Without blank rows, captions, footnotes, totals, a second header row and a footer."""
    wanted = sheet.wanted
    first = sheet.first
    rows = sheet.rows
    blanks = rows >= 0  # no number, and no word of the problem's
    for field in sorted(sheet.fields, key=lambda field: field.holds_text):
        if blanks.any():
            blanks &= (
                np.isnan(field.numbers) & ~field.map(wanted.is_word) if field.holds_text else ~field.filled
            )
    last = rows[~blanks].max(initial=-1)
    remarks = rows < _has_second_header(sheet)
    if blanks.any():
        counts = sum(~field.map(is_missing) if field.holds_text else field.filled for field in sheet.fields)
        if footer := _footer(sheet, counts):
            sheet.note(f"skipped as a footer: all from {sheet.place(footer)}")
            return _without_remarks(sheet.take(rows[:footer]))
        alone = (counts == 1) & first.filled
        is_prose = first.map(re.compile("[ ;]").search)
        if not wanted.is_reading(first.name):  # a title, unless it is a sample's name or time
            is_prose |= alone & ((rows > last) | ~first.map(_names_a_sample))
        remarks |= blanks & is_prose & (alone | (rows > last))
        blanks &= counts == 0
    if first.holds_text and sheet.fields[1:]:
        remarks |= first.map(re.compile("# |#q2:").match)  # these may hold numbers
        totals = first.map(is_summary)
        if not first.at(totals).repeats:  # as a trajectory's name would
            remarks |= totals & (rows > last - totals.sum())
    if all(wanted.is_reading(name) or fold(name) in ("", "action") for name in sheet.names):
        # Nothing else marks the steps, so to drop a row would shift every later reading in time.
        steps = blanks & ((rows < last) | (sheet.source == "DataFrame") | wanted.symbolic)
        sheet.mention(f"{sheet.line_word}s read as steps with no sample", sheet.lines[steps])
        blanks &= ~steps
    sheet.mention(f"{sheet.line_word}s skipped as remarks or totals", sheet.lines[remarks])
    return sheet.take(~(remarks | blanks))


def _footer(sheet: Sheet, counts: Any) -> Any:
    """Where one starts, or 0. A footer is a gap and a title, after which no row fits under the header."""
    fits = counts > 1
    for field in sheet.like(hints_at_time)[:1] + [sheet.first] * bool(is_number(sheet.first.texts[0])):
        fits &= field.map(has_digit)
    for field in sheet.fields[1:]:
        if not field.name:
            fits &= ~field.filled
    titles = 1 + np.flatnonzero((counts[1:] == 1) & ((counts[:-1] == 0) | (np.diff(sheet.lines) > 1)))
    return next((row for row in titles if fits.any() and not fits[row:].any()), 0)


def _has_second_header(sheet: Sheet) -> Any:
    """Whether the first row has no time, and holds units or the columns' numbers where readings follow."""
    times = sheet.like(hints_at_time)
    if len(sheet) < 2 or not times or has_digit(time := times[0].at([0]).texts[0]):
        return False
    pairs = zip(sheet.row(0), sheet.row(1), strict=True)
    cells = [cell for cell, below in pairs if cell not in ("", time) and is_number(below)]
    if not time and cells[1:] and all(map(str.isdecimal, cells)):
        return _count_up(cells)
    return any(cells) and sheet.field("", cells).worded.all()


def _transposed(sheet: Sheet) -> Sheet:
    """Samples in columns, as gene counts, taxa and microarrays are saved. The header becomes a field."""
    wanted = sheet.wanted
    labels = _name_field(sheet)
    position = sheet.fields.index(labels)
    after = sheet.fields[position + 1 :]
    columns = [field for field in sheet.fields[:position] if not after or _names_a_sample(field.name)] + after
    kept = np.any([pd.notna(field.cells) for field in columns], 0) | labels.map(wanted.is_reading)
    kept &= ~labels.map(re.compile("# |.*:$").match)  # such as "End Time:"
    head = np.flatnonzero(kept)[:HEAD]
    names = [labels.name or "header", *labels.strings[kept]]
    for field in columns[:1]:  # some plate readers name the header's rows there
        second = [field.name, *field.at(head).strings]
        for row, name in enumerate(second, 1):
            if hints_at_time(name) and not any(map(is_number, second)):
                names[:row] = second[:row]
    others: list[Field] = []
    for field in columns:
        if _describes_components(field.at(head), wanted) or (others and like("start|end|stop")(field)):
            others.append(field)
    sheet.mention("these columns are not samples", others)
    samples = [field for field in columns if field not in others]
    if not samples:
        raise sheet.error("there are no samples")
    places = pd.Index(sheet.fields).get_indexer(samples)
    header = sheet.field(names[0], np.array(sheet.names, object)[places], names[0] not in wanted.readings)
    fields = map(sheet.field, names[1:], np.column_stack([field.cells[kept] for field in samples]))
    turned = replace(sheet, fields=[header, *fields], lines=places + 1, line_word="column")
    return turned.described(**_characteristics(sheet, header, places))


def _characteristics(sheet: Sheet, header: Field, places: Any) -> Any:
    """A GEO series matrix describes its samples above the header, as in "time: 2 h", and in any order."""
    described: Any = defaultdict(dict)
    for kind, *cells in filter(None, sheet.preamble):
        kind = fold(kind)
        if kind == "!sample_geo_accession" and set(cells) >= set(header.texts):
            places = header.map(cells.index, int) + 1
        for column, cell in enumerate(cells, 1):
            key, colon, value = cell.partition(": ")
            if kind == "!sample_title":
                described["title"][column] = cell
            elif colon and kind.startswith("!sample_characteristics"):
                described[f"{key} ch2" if "ch2" in kind else key][column] = value
    return pd.DataFrame(described, places, dtype=object)


def _describes_components(column: Field, wanted: Wanted) -> bool:
    """Whether it is no sample: by its header, or by holding words and no number."""
    name = column.name
    known = Lookup([*wanted.words, *wanted.settings.times]).all
    if (is_annotation(name) or is_summary(name)) and not known(name):
        return True
    if not name and all(map(is_missing, column.texts)):
        return True
    if wanted.symbolic or has_digit(name) or not column.holds_text or any(map(is_number, column.texts)):
        return False
    return not all(map(known, column.at(column.worded).texts))


def _stacked(sheet: Sheet) -> Sheet:
    """Prism puts a component's replicates side by side, under its name repeated or given once."""
    groups = defaultdict(list)
    name = ""
    for field in sheet.fields:
        name = field.name or name
        groups[name].append(field.cells)
    shared = [name for name in groups if not groups[name][1:]]
    if not (
        any(map(hints_at_time, shared))
        and len(groups) > len(shared) + ("" in sheet.names)
        and all(hints_at_time(name) or sheet.wanted.is_field(name) for name in shared)
    ):
        for field in takewhile(lambda field: not field.name, sheet.fields[:0:-1]):
            sheet.refuse(~np.isnan(field.numbers), "there are more cells than the header has names")
        return sheet
    count = max(map(len, groups.values()))
    sheet.note(f"each component's {count} columns were read as replicates")
    fields = []
    for name, parts in groups.items():
        parts += [parts[0] if name in shared else np.full(len(sheet), np.nan)] * count
        fields.append(sheet.field(name, np.concatenate(parts[:count])))
    key = "replicate" if sheet.settings.repeats or sheet.like(is_series) else "trajectory"
    stacked = replace(sheet, fields=fields, lines=np.tile(sheet.lines, count))
    return stacked.described(**{key: np.arange(count).repeat(len(sheet)) + 1})


def _widened(sheet: Sheet) -> Sheet:
    """Long form, with a row for each reading. A second reading of the same sample starts a replicate."""
    settings = sheet.settings
    wanted = sheet.wanted
    label = sheet.role("name")[0] if settings.name else _name_field(sheet)
    keys = (sheet.named(settings.sample) or sheet.like(is_sample)) + sheet.named(*settings.condition or ())
    keys = [key for key in keys + sheet.role("trajectory") + sheet.role("time") if key is not label]
    if not keys:
        raise sheet.error("long form needs a time or a sample column; set [data] time")
    values = [field for field in sheet.spare() if field not in (label, *keys)]
    values = list(filter(is_value, values)) or values
    value = sheet.choose("value", values, "this is long form, but which column holds the readings")
    sheet.refuse(~label.filled, f"{label} is blank")
    if not wanted.symbolic:  # so that a bad cell is refused by its own line
        rows = label.map(wanted.is_reading)
        sheet.take(rows).numbers(value.at(rows), limits=True)
    # Rows that spell one name in two ways must not count as two names, one of them unused.
    spelt = first_spellings([*wanted.readings, *label.texts]) | {name: name for name in wanted.readings}
    names = sheet.field("", label.map(spelt.get, object))
    repeat = pd.Series(names.codes).groupby(sheet.groups(names, *keys)).cumcount().to_numpy()
    if not settings.repeats:
        sheet.refuse(
            repeat > 0,
            lambda row: (
                f"{names.cells[row]} has a second reading with the same {listing(keys)}; "
                'set [data] trajectory, or repeats to "each" or "mean"'
            ),
        )
    sample = sheet.groups(*keys, sheet.field("", repeat))
    starts = firsts(sample)
    require_few_cells(len(starts), len(names.texts), sheet.source)
    readings = np.full((len(names.texts), len(starts)), np.nan, object if value.holds_text else float)
    readings[names.codes, sample] = value.cells
    about = {
        field.name: sheet.constant(field, sample, "sample")
        if wanted.is_field(field.name)
        else field.cells[starts]
        for field in sheet.fields
        if field not in (label, value)
    }
    fields = [sheet.field(name, about[name], True) for name in about]
    return replace(
        sheet, fields=[*fields, *map(sheet.field, names.texts, readings)], lines=sheet.lines[starts]
    )


# What the samples' names, and other files, say of them.


def _with_named_times(sheet: Sheet) -> Sheet:
    """Adds the times that the samples' names state ("10", "day3.bam", "wt 2 h"), and their series."""
    settings = sheet.settings
    if settings.time or settings.metadata or settings.sample or sheet.like(is_time):
        return sheet
    in_rows = sheet.layout != "columns"
    titles = [field for field in sheet.metadata if field.name == "title"]
    field = next(iter(sheet.like(is_sample) if in_rows else [*titles, sheet.first]), None)
    if not field or sheet.wanted.is_reading(field.name) or field.name in (settings.trajectory or ()):
        return sheet
    cells = field.strings
    settled = Lookup([*settings.times, *settings.drop.get(field.name, ())])
    names = [cell for cell in cells if not settled.all(cell)]
    if (in_rows and not mostly(suggests_time, names)) or not _are_times(sheet, field.name, names):
        return sheet
    sheet.note(f"took the times from the samples' names, such as {cells[-1]!r}")
    series = [time.rest if time else "" for time in map(time_in_name, cells)]
    stems, _, suffixes = np.char.partition(cells.astype(str), ".").T.tolist()
    kinds = sorted(set(suffixes))
    if (
        "12345".startswith("".join(kinds))
        and len(field.texts) == len(kinds) * len(set(stems)) > len(kinds) > 1
    ):
        sheet.note(f'{cells[-1]!r} was read as a replicate of {stems[-1]!r}; if not, set time = "{field}"')
        cells = stems
        series = [suffix or "0" for suffix in suffixes]
    counts = Counter(filter(None, series))
    if not 1 < len(counts) < counts.total() or sheet.like(is_series) or sheet.named("trajectory"):
        return sheet.described(time=cells)
    if 1 in counts.values():
        raise sheet.question(
            f"cannot tell the series of {listing(names, 4)}",
            f'time = "{field}"  # if they are one',
            LISTED_ELSEWHERE,
        )
    sheet.mention("took the rest of each sample's name as its series", counts)
    return sheet.described(time=cells, trajectory=series)


def _are_times(sheet: Sheet, corner: str, names: list[str]) -> bool:
    """False where the order of the file can stand for time. What is neither is refused."""
    numbers = np.array([time.number for time in map(time_in_name, names) if time])
    stated = mostly(time_in_name, names) and len(set(numbers)) > 1
    usual = time_in_name if stated else has_digit
    untimed = (
        f'sample = "{corner}"  # if they are one series, a step apart, in this order',
        f'trajectory = "{corner}"  # if each is a snapshot of its own',
    )
    if mostly(usual, names) and (odd := [name for name in names if not usual(name)]):
        raise sheet.question(
            f"{odd[0]!r} is named unlike the samples",
            *[f'times = {{ "{odd[0]}" = 0 }}  # with its time'] if stated else untimed,
            f'drop = {{ "{corner}" = "{odd[0]}" }}  # if it is no sample',
        )
    if len(numbers) == len(names) and (sheet.settings.times or (stated and all(map(states_time, names)))):
        return True
    # What is left has numbers that could as well count the samples.
    headed_id = fold(corner).endswith("id")
    if is_role(corner) and not mostly(suggests_time, names):
        return False
    if not stated:
        if headed_id or not all(map(has_digit, names)) or all(map(is_sample_file, names)) or _count_up(names):
            return False
    elif headed_id and all(map(is_number, names)) and 0 not in numbers:
        if all(np.diff(numbers) == 1):
            return False
    elif 0 in numbers or all(numbers[1:][np.diff(numbers) < 0] == numbers[0]):
        return True
    timed = f'time = "{corner}"' if stated else LISTED_ELSEWHERE
    raise sheet.question(f"{listing(names, 4)} could be times or the samples' numbers", timed, *untimed)


def _count_up(names: list[str]) -> bool:
    """Whether the names differ in one number alone, which rises."""
    parts = zip_longest(*(re.split(r"(\d+)", name) for name in names), fillvalue="")
    varying = [part for part in parts if len(set(part)) > 1]
    steps = (step for part in varying for step in pairwise(part))
    return not varying[1:] and all(a.isdecimal() and b.isdecimal() and int(a) < int(b) for a, b in steps)


def _filled_down(sheet: Sheet) -> Sheet:
    """What is given only in a trajectory's first row, as its name may be, is given to all of its rows."""
    settings = sheet.settings
    keys = sheet.stated("trajectory") or sheet.like(is_series)
    constant = sheet.stated("condition") + sheet.stated("experimenter")
    # In MIDAS, a blank treatment is none.
    filled = {f: replace(f, cells=np.where(f.filled, f.cells, 0)) for f in sheet.like(is_midas_treatment)}
    for field in keys + constant + sheet.named(*settings.keep, *settings.drop):
        if field in filled or sheet.wanted.is_reading(field.name) or (given := field.filled).all():
            continue
        starts = starts_run(sheet.groups(*map(filled.get, keys, keys)))
        count = len(field.texts) - 1
        once = given[0] and count > 1 and np.all(given == starts if keys else given.sum() == count)
        if field in keys and given[0] and (once or not (is_design(field) and keys[1:])):
            given[1:] |= (given & ~starts_run(field.codes))[:-1]  # a blank after a repeated name is no ditto
        elif field in constant and field not in keys and keys:
            given |= starts
        elif not once:
            continue
        filled[field] = field.at(latest(given))
        sheet.note(f"a blank {field} was read as the one before it")
    return replace(sheet, fields=list(map(filled.get, sheet.fields, sheet.fields)))


def _chained(sheet: Sheet) -> Sheet:
    """Inferelator's metadata give each sample the one before it, and the time between them."""
    sheet = sheet.take(firsts(sheet.groups(*sheet.find("condName"))))  # a start may be listed for each series
    own, before, gap = sheet.require("metadata", "condName", "prevCol", "del.t")
    earlier = pd.Index(own.texts).get_indexer(before.strings)
    follows = (earlier >= 0) & ~pd.Index(earlier).duplicated()  # a second follower starts a branch
    heads = own.codes
    times = gaps = np.nan_to_num(sheet.numbers(gap))
    for _ in earlier:
        heads = np.where(follows, heads[earlier], heads)
        times = np.where(earlier < 0, 0, times[earlier] + gaps)
    return sheet.described(trajectory=own.strings[heads], time=times)


def with_metadata(sheet: Sheet, path: Path, complete: bool = True) -> Sheet:
    """Adds a second file's fields, matched by the samples' names. Unless `complete`, it may lack some."""
    settings = sheet.settings
    unset = dict.fromkeys(("sheet", "separator", "decimal", "block")) | {"layout": "rows"}
    wanted = Wanted(settings.model_copy(update=unset), notes=sheet.wanted.notes)
    about = _filled_down(arranged(open_sheet(path, wanted)))
    if about.named("prevCol"):
        about = _chained(about)
    if settings.sample and not sheet.named(settings.sample):
        about.role("sample")  # which refuses it if neither file has it
    own, theirs = (
        [*part.named(settings.sample), *part.like(is_sample), part.first][0] for part in (sheet, about)
    )
    rows = about.rows
    is_nameless = sheet.wanted.is_reading(own.name) or theirs.name in (settings.load or ())
    if is_nameless and len(sheet) == len(about):
        sheet.note(f"the samples have no names, so they were matched to {about.source} in order")
    else:
        lookup = Lookup(theirs.strings, range(len(about)))
        rows = own.map(lambda name: max(lookup.all(name), default=-1), int)
        twice = own.map(lambda name: len(lookup.all(name)) > 1)
        sheet.refuse(
            twice | ((rows < 0) & (complete or max(rows) < 0)),
            lambda row: (
                f"the sample {own.strings[row]!r} is listed {'more than once' if twice[row] else 'nowhere'} "
                f"under {theirs.name!r} in {about.source}; see [data] sample"
            ),
        )
    added = [
        replace(field, cells=take(field.cells, rows, allow_fill=True), is_metadata=True)
        for field in about.fields
        if field.name and not sheet.named(field.name)
    ]
    return replace(sheet, fields=sheet.fields + added)


def _selected(sheet: Sheet) -> Sheet:
    """The samples that `[data] keep` and `[data] drop` leave."""
    kept = np.ones(len(sheet), bool)
    for key in "keep", "drop":
        for name, cells in getattr(sheet.settings, key).items():
            field = sheet.joined(sheet.require(key, name))
            lookup = Lookup(field.texts)
            if key == "keep":
                for cell in filterfalse(lookup.all, cells):
                    raise sheet.error(
                        f"[data] keep: no sample has {name} {cell!r}{suggestion(cell, field.texts)}"
                    )
                if "" in field.texts and "" not in cells:
                    sheet.note(f"[data] keep left out the samples whose {name} is blank")
            listed = {text for cell in cells for text in lookup.all(cell)}
            kept &= field.map(listed.__contains__) == (key == "keep")
    if not kept.any():
        raise sheet.error("there are no samples left by [data] keep and drop")
    if not kept.all():
        sheet.note(f"[data] keep and drop left {kept.sum():,} of {len(kept):,} samples")
    return sheet.take(kept)
