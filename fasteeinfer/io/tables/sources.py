"""Opens a text file, a workbook or a DataFrame as a sheet that lies as the file does, under its header."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import warnings
from collections import Counter
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np
import pandas as pd

from fasteeinfer.io.tables.names import Wanted, cell_text, hints_at_time, is_missing, listing, mostly
from fasteeinfer.io.tables.sheet import Sheet, decimal_mark, is_number, require_few_cells
from fasteeinfer.io.tables.times import time_in_name
from fasteeinfer.io.text import as_utf8
from fasteeinfer.utils.errors import InputError, TooLargeError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Any  # or an AnnData

MAX_BYTES = 4 * 2**30
HEAD = 200  # the header must be among this many rows, and is known by this many cells
# Floats must read back exactly. Since 3.1, pandas' fast parser sees to that unasked.
OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if OLD_PANDAS else {}


def open_sheet(source: Source, wanted: Wanted) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return from_frame(source, wanted)
    is_path = isinstance(source, str | os.PathLike)
    if hasattr(source, "var_names") or (is_path and str(source).lower().endswith(".h5ad")):
        from fasteeinfer.io.annotated import from_anndata

        return from_anndata(source, wanted)
    if not is_path:
        raise InputError(f"data must be a path or a DataFrame, not {type(source).__name__}; see from_arrays")
    name = str(source)
    raw = _read_bytes(Path(source).expanduser(), name)
    if raw.startswith(b"PK\x03\x04"):
        from fasteeinfer.io.tables.workbook import read_workbook  # openpyxl is slow to import

        rows = read_workbook(name, raw, wanted)
        top = _header_row(rows[:HEAD], wanted)
        fields = [np.array(cells[1:], object) for cells in zip_longest(*rows[top:])]
        lines = np.arange(top + 1, len(rows)) + 1
        above = [list(map(cell_text, row)) for row in rows[:top]]
        return _headed(
            rows[top], Sheet([], fields, lines, name, wanted, "row", _decimal(rows, wanted), preamble=above)
        )
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{name}: this is an .xls file, or a .gz by another name; save it as .xlsx or CSV")
    try:
        text = as_utf8(raw, wanted.settings.encoding)
    except InputError as error:
        raise InputError(f"{name}: {error}, or set [data] encoding") from None
    if not text.strip():
        raise InputError(f"{name}: the file is empty")
    try:
        return _from_text(name, text, wanted)
    except (csv.Error, pd.errors.ParserError) as error:
        odd = (number for number, line in enumerate(io.BytesIO(text), 1) if line.count(b'"') % 2)
        cause = f"is a quote left open, from line {line}?" if (line := next(odd, None)) else error
        raise InputError(f"{name}: cannot be read as a table; {cause}") from None


def _unzip(path: Path, mode: str) -> Any:
    with ZipFile(path) as archive:
        if len(names := [name for name in archive.namelist() if not name.startswith("__MACOSX/")]) != 1:
            raise ValueError("a .zip must hold one file alone")
        return archive.open(names[0])


def _read_bytes(path: Path, name: str) -> bytes:
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}
    try:
        size = max(path.stat().st_size, 2**20)
        with openers.get(path.suffix.lower(), open)(path, "rb") as stream:
            blocks = iter(lambda: stream.read(size), b"")
            parts = list(islice(blocks, MAX_BYTES // size + 1)) if size <= MAX_BYTES else []
    except Exception as error:  # each kind of compression has errors of its own
        raise InputError(f"{name}: cannot read: {getattr(error, 'strerror', None) or error}") from None
    if max(size, sum(map(len, parts))) > MAX_BYTES:
        raise TooLargeError(f"{name}: a data file may hold at most {MAX_BYTES // 2**30} GiB")
    return b"".join(parts)


def _find_separator(text: bytes, wanted: Wanted) -> str:
    """The one that brings out the most wanted names, and then the most rows of equal length."""
    lines = [line[:2000].decode(errors="replace").replace('"', "") for line in islice(io.BytesIO(text), HEAD)]

    def evidence(separator: str) -> tuple[int, float]:
        rows = [line.split(separator.strip(" ") or None) for line in lines]
        cells = {cell.strip() for row in rows for cell in row[:40] if not cell[:1].isdigit()}
        named = sum(wanted.is_reading(cell) or wanted.is_field(cell) for cell in cells)
        alike = max(Counter(len(row) for row in rows if row[1:]).values(), default=0)
        if separator == " ":  # a title may well mention every name
            regular = 2 * alike > len(lines) and not mostly(re.compile(r"\t|[,;] ").search, lines)
            return named * regular, regular / 2
        return named, alike

    return max("\t;,| ", key=evidence)


def _decimal(rows: list[Any], wanted: Wanted) -> str | None:
    return wanted.settings.decimal or decimal_mark(cell for row in rows[:HEAD] for cell in row[:HEAD])


def _header_row(head: list[Any], wanted: Wanted) -> int:
    """The row that names the readings. Or else the first as full as the table's, or one that names a time."""
    rows = [list(filter(None, map(cell_text, row[:HEAD]))) for row in head]
    numbered = [any(map(is_number, row)) for row in rows] + [False]
    usual = max(Counter(map(len, rows)).items(), key=lambda item: item[0] ** 2 * item[1])[0]

    def marks(index: int) -> tuple[int, bool, bool]:
        row = rows[index]
        if row[:1] == ["ID_REF"] and wanted.settings.layout != "rows":  # a GEO series matrix
            return HEAD, True, True
        named = len(set(filter(wanted.is_reading, row)))
        has_readings = any(is_number(cell) and not wanted.is_reading(cell) for cell in row)
        if has_readings or named < min(len(wanted.readings), 2):  # so it is that component's row
            named = 0
        cornerless = len(row) > 0 and (numbered[index + 1] or not cell_text(head[index][0]))
        timed = any(map(hints_at_time, row)) and not (numbered[index] or mostly(time_in_name, row))
        below = next((other for other in rows[index + 1 : index + 3] if other), [])
        timed = timed and len(row) > 1 and len(below) >= usual - 1 and any(map(is_number, below))
        return named, timed or len(row) + cornerless >= usual, timed

    top = rows.index(rows[max(range(len(rows)), key=marks)])
    while top and not marks(top)[0] and rows[top - 1][1:] and wanted.is_field(rows[top - 1][0]):
        top -= 1  # such as the series' names, each given once
    return top


def _from_text(name: str, text: bytes, wanted: Wanted) -> Sheet:
    separator = wanted.settings.separator or _find_separator(text, wanted)
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # featureCounts lists all exons in one cell
    reader = csv.reader(map(bytes.decode, io.BytesIO(text)), delimiter=separator, skipinitialspace=True)
    head, line_numbers = zip(*((row, reader.line_num) for row in islice(reader, HEAD)), strict=True)
    top = _header_row(list(head), wanted)
    header = [head[top][0].removeprefix("# "), *head[top][1:]] if head[top] else [""]
    below = [row for row in head[top + 1 :] if row[1:]]
    if len({row[0] for row in below}) == len(below) > 1 and {len(row) for row in below} == {len(header) + 1}:
        header = ["", *header] if any(row[-1] for row in below) else header  # R leaves out the corner
    stream = io.BytesIO(text)
    body = np.frombuffer(text, np.uint8, offset=sum(map(len, islice(stream, line_numbers[top]))))
    ends = np.append(np.flatnonzero(body[:-1] == ord("\n")), len(body) - text.endswith(b"\n"))
    widths = np.diff(np.searchsorted(np.flatnonzero(body == ord(separator)), ends), prepend=0) + 1
    width = max(len(header), widths.max())
    require_few_cells(len(ends), width, name)
    keys = [index for index, cell in enumerate(header) if wanted.is_text(cell_text(cell))]
    texts = set(keys)
    if any(wanted.is_field(row[0]) for row in below):  # a row about the samples crosses every column
        texts = set(range(width))
    texts.update(
        i
        for row in below[1:9]
        for i, cell in enumerate(row[:HEAD])
        if cell.isidentifier() and not is_missing(cell)
    )
    decimal = _decimal(list(head[top:]), wanted)
    with warnings.catch_warnings(action="ignore"):  # that a column has both words and numbers
        frame = pd.read_csv(
            io.BytesIO((separator.join(map(str, range(width))) + "\n").encode() + stream.read()),
            sep=separator,
            decimal="," if decimal == "," != separator else ".",
            names=range(width),
            header=0,
            dtype=dict.fromkeys(texts, object) | dict.fromkeys(keys, "category"),
            keep_default_na=False,
            na_values={index: [""] if index in texts else ["", "NA", "NaN", "nan"] for index in range(width)},
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=width < HEAD,  # joining the pieces of thousands of columns is slow
            **EXACT_FLOATS,
        )
    lines = np.arange(len(frame)) + line_numbers[top] + 1
    sheet = Sheet(
        [],
        [cells.array if index in keys else cells.to_numpy() for index, cells in frame.items()],
        lines,
        name,
        wanted,
        "line",
        decimal,
    )
    if len(frame) == len(ends):  # or else a quoted cell spans lines
        if (short := lines[(widths > 1) & (widths < len(header))]).size:
            sheet.note(f"{name}: lines with fewer cells than the header end in blanks: {listing(short)}")
        if (empty := np.diff(ends, prepend=-1) == 1).any():
            sheet = sheet.take(~empty)
    return replace(_headed(header, sheet), preamble=head[:top])


def _headed(header: list[Any], sheet: Sheet) -> Sheet:
    """With the header's names, less the columns that are wholly blank."""
    sheet.names.extend(map(cell_text, [*header, *[""] * (len(sheet.fields) - len(header))]))
    return sheet.only([i for i, name in enumerate(sheet.names) if name or sheet.filled(i).any()] or [0])


def from_frame(frame: pd.DataFrame, wanted: Wanted) -> Sheet:
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    indexes = [i for i in levels if (i.dtype.kind not in "iu" if i.name is None else i.name not in frame)]
    names = [index.name or ("time" if index.dtype.kind in "Mmf" else "") for index in indexes]
    fields = []
    for cells in *indexes, *(cells for _, cells in frame.items()):
        if cells.dtype.kind == "m":
            cells = cells / pd.Timedelta(1, wanted.settings.time_unit)
        plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "M"
        fields.append(cells.to_numpy(None if plain else object))
    if not fields:
        raise InputError("DataFrame: there are no columns")
    decimal = _decimal([cells for cells in fields if cells.dtype.kind == "O"], wanted)
    lines = np.arange(len(frame)) + 1
    return _headed([*names, *frame.columns], Sheet([], fields, lines, "DataFrame", wanted, "row", decimal))
