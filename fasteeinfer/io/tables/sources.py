"""Opens a text file, a workbook, a DataFrame or an AnnData as a sheet that lies as the file does."""

import bz2
import csv
import gzip
import lzma
import os
import re
import warnings
from collections import Counter
from dataclasses import replace
from io import BytesIO
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

from fasteeinfer.io.definitions import as_utf8, naming
from fasteeinfer.utils import AT_ONCE, Floats, Indices, InputError, TooLargeError, suggestion

from .names import (
    Lookup,
    Wanted,
    cell_text,
    hints_at_time,
    is_design,
    is_feature,
    is_missing,
    is_sample,
    is_time,
    listing,
    mostly,
)
from .sheet import GROUPED, Field, Sheet, firsts, is_number, require_few_cells
from .times import states_time, time_in_name

MAX_BYTES = 4 << 30
MAX_WORKBOOK_BYTES = 1 << 30  # unzipped
MAX_WORKBOOK_CELLS = 50_000_000
HEAD = 200  # the header must be among this many rows, and is known by this many cells
# Floats must read back exactly. Since 3.1, pandas' fast parser sees to that unasked.
EXACT_FLOATS: Any = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0", pd.__version__) else {}
# openpyxl reports neither of these when it streams a sheet. A formula that gave empty text has t="str".
MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


def open_sheet(source: Any, wanted: Wanted) -> Sheet:
    """From a path, a DataFrame or an AnnData."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source, wanted)
    if hasattr(source, "var_names"):
        return _pooled("AnnData", source.obs, source.var_names, source.X, wanted)
    name = str(source)
    if name.lower().endswith(".h5ad"):
        return _from_h5ad(name, wanted)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"data must be a path or a DataFrame, not {type(source).__name__}; see from_arrays")
    # pandas warns of columns with both words and numbers, and openpyxl of styles, which hold no data.
    with naming(name), warnings.catch_warnings(action="ignore"):
        raw = _read_bytes(Path(name).expanduser())
        if raw.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise InputError("this is an .xls file, or a .gz by another name; save it as .xlsx or CSV")
        if raw.startswith(b"PK\x03\x04"):
            return _from_workbook(name, raw, wanted)
        text = as_utf8(raw, wanted.settings.encoding, ", or set [data] encoding")
        if not re.search(rb"\S", text):
            raise InputError("the file is empty")
        try:
            return _from_text(name, text, wanted)
        except (csv.Error, pd.errors.ParserError) as error:
            odd = (number for number, line in enumerate(BytesIO(text), 1) if line.count(b'"') % 2)
            causes = map("is a quote left open, from line {}?".format, odd)
            raise InputError(f"cannot be read as a table; {next(causes, error)}") from None


def _unzip(path: Path, mode: str) -> Any:
    with ZipFile(path) as archive:
        if len(names := [name for name in archive.namelist() if not name.startswith("__MACOSX/")]) != 1:
            raise ValueError("a .zip must hold one file alone")
        return archive.open(names[0])


def _read_bytes(path: Path) -> bytes:
    openers: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}
    try:
        size = np.clip(path.stat().st_size, 2**20, MAX_BYTES + 1)  # so that a plain file is not copied
        with openers.get(path.suffix.lower(), open)(path, "rb") as stream:
            raw = b"".join(islice(iter(lambda: stream.read(size), b""), MAX_BYTES // size + 1))
    except Exception as error:  # each kind of compression has errors of its own
        raise InputError(f"cannot read: {getattr(error, 'strerror', None) or error}") from None
    if len(raw) > MAX_BYTES:
        raise TooLargeError(f"a data file may hold at most {MAX_BYTES >> 30} GiB")
    return raw


def _find_separator(text: bytes, wanted: Wanted) -> str:
    """The one that brings out the most wanted names, and then the most rows of equal length."""
    lines = [line[:2000].decode(errors="replace").replace('"', "") for line in islice(BytesIO(text), HEAD)]

    def evidence(separator: str) -> tuple[int, int]:
        rows = [line.split(separator.strip(" ") or None) for line in lines]
        cells = {cell.strip() for row in rows for cell in row[:40] if not cell[:1].isdigit()}
        alike = max(Counter(len(row) for row in rows if row[1:]).values(), default=0)
        if separator == " ":  # it wins only by the names, which a title may well mention
            if 2 * alike <= len(lines) or mostly(re.compile(r"\t|[,;] ").search, lines):
                return 0, 0
            alike = 1
        return sum(wanted.is_reading(cell) or wanted.is_field(cell) for cell in cells), alike

    return max("\t;,| ", key=evidence)


def _decimal_mark(rows: Any, wanted: Wanted) -> str | None:
    """As stated; or else the one that some cells use in a way that cannot group thousands."""
    texts = {cell.strip() for row in rows[:HEAD] for cell in row[:HEAD] if isinstance(cell, str)}
    marks = {".", ","}.intersection("".join(t for t in texts if is_number(t) and not GROUPED.fullmatch(t)))
    return wanted.settings.decimal or (marks.pop() if len(marks) == 1 else None)


def _header_row(head: Any, wanted: Wanted) -> int:
    """The row that names the readings. Or else the first as full as the table's, or one that names a time."""
    rows = [list(filter(None, map(cell_text, row[:HEAD]))) for row in head]
    numbered = [any(map(is_number, row)) for row in rows] + [False]
    sizes = Counter(map(len, rows))
    usual = max(sizes, key=lambda size: size**2 * sizes[size])

    def marks(index: int) -> tuple[int, bool, bool]:
        row = rows[index]
        if row[:1] == ["ID_REF"] and wanted.settings.layout != "rows":  # a GEO series matrix
            return HEAD, True, True
        named = set(filter(wanted.is_reading, row))
        if any(map(is_number, set(row) - named)) or len(named) < min(len(wanted.readings), 2):
            named.clear()  # it is that component's row
        cornerless = bool(row) and (numbered[index + 1] or not cell_text(head[index][0]))
        below = next(filter(None, rows[index + 1 : index + 3]), [])
        timed = any(map(hints_at_time, row)) and not (numbered[index] or mostly(time_in_name, row))
        timed = timed and len(row) > 1 and len(below) >= usual - 1 and any(map(is_number, below))
        return len(named), timed or len(row) + cornerless >= usual, timed

    top = rows.index(rows[max(range(len(rows)), key=marks)])
    while top and not marks(top)[0] and (above := rows[top - 1])[1:]:
        is_timed = any(map(hints_at_time, above)) or mostly(states_time, above)
        # This row may hold only the units; and the one above may name the series, each once.
        if not ((is_timed and len(above) >= len(rows[top]) > 2) or wanted.is_field(above[0])):
            break
        top -= 1
    return top


def _fields(header: Any, columns: Any, decimal: str | None, wanted: Wanted) -> list[Field]:
    """Less the columns that are wholly blank."""
    fields = [
        Field(cell_text(name), cells, decimal, wanted.settings.missing)
        for name, cells in zip_longest(header, columns)
    ]
    return [field for field in fields if field.name or field.filled.any()] or fields[:1]


def _from_text(name: str, text: bytes, wanted: Wanted) -> Sheet:
    separator = wanted.settings.separator or _find_separator(text, wanted)
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # featureCounts lists all exons in one cell
    reader = csv.reader(map(bytes.decode, BytesIO(text)), delimiter=separator, skipinitialspace=True)
    head, line_numbers = zip(*((row, reader.line_num) for row in islice(reader, HEAD)), strict=True)
    top = _header_row(head, wanted)
    header = head[top] or [""]
    header[0] = header[0].removeprefix("# ")
    below = [row for row in head[top + 1 :] if row[1:]]
    labels = [row[0] for row in below]
    is_labelled = len(set(labels)) == len(below) > 1 and any(row[-1] for row in below)
    if is_labelled and set(map(len, below)) == {len(header) + 1}:
        header.insert(0, "")  # R leaves out the corner
    stream = BytesIO(text)
    body = np.frombuffer(text, np.uint8)[sum(map(len, islice(stream, line_numbers[top]))) - 1 :]
    widths = _cell_counts(body, separator)
    columns = range(max(len(header), widths.max(initial=0)))
    require_few_cells(len(widths), len(columns), "the table")
    kinds = {index: "category" for index, cell in enumerate(header) if wanted.is_text(cell_text(cell))}
    if any(label.isidentifier() and not is_missing(label) for label in labels):  # a gene may be called "nan"
        kinds.setdefault(0, "object")
    if any(map(wanted.is_field, labels)):  # a row about the samples crosses every column
        kinds = dict.fromkeys(columns, "object")
    decimal = _decimal_mark(head[top:], wanted)
    frame = pd.read_csv(
        stream,
        sep=separator,
        decimal="," if decimal == "," != separator else ".",
        names=columns,
        dtype=kinds,
        keep_default_na=False,
        na_values={index: [""] if index in kinds else ["", "NA", "NaN", "nan"] for index in columns},
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=len(columns) < HEAD,  # joining the pieces of thousands of columns is slow
        **EXACT_FLOATS,
    )
    lines = np.arange(len(frame)) + line_numbers[top] + 1
    cells = [each.array if each.dtype == "category" else each.to_numpy() for _, each in frame.items()]
    sheet = Sheet(_fields(header, cells, decimal, wanted), lines, name, wanted, "line", head[:top])
    if len(frame) != len(widths):  # a quoted cell spans lines
        return sheet
    sheet.mention(
        f"{name}: lines with fewer cells than the header end in blanks",
        lines[(widths > 1) & (widths < len(header))],
    )
    return sheet.take(widths > 0)  # an empty line is no row


def _cell_counts(body: Any, separator: str) -> Any:
    """[line], of text that starts with a line break. An empty line has none."""
    breaks = np.flatnonzero(body[:-1] == ord("\n"))
    gaps = np.flatnonzero(body == ord(separator)).searchsorted(np.append(breaks, len(body)))
    return np.diff(gaps) + (body[breaks + 1] != ord("\n"))


def from_frame(frame: pd.DataFrame, wanted: Wanted, source: str = "DataFrame") -> Sheet:
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    indexes = [i for i in levels if (i.dtype.kind not in "iu" if i.name is None else i.name not in frame)]
    names = [index.name or ("time" if index.dtype.kind in "Mmf" else "") for index in indexes]
    columns = []
    for cells in *indexes, *(cells for _, cells in frame.items()):
        if cells.dtype.kind == "m":
            cells = cells / pd.Timedelta(1, wanted.settings.time_unit)
        plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "M"
        columns.append(cells.to_numpy(None if plain else object))
    if not columns:
        raise InputError(f"{source}: there are no columns")
    decimal = _decimal_mark([cells for cells in columns if cells.dtype == object], wanted)
    return Sheet(
        _fields([*names, *frame], columns, decimal, wanted), np.arange(len(frame)) + 1, source, wanted
    )


def _from_workbook(name: str, raw: bytes, wanted: Wanted) -> Sheet:
    from openpyxl.reader.excel import ExcelReader  # slow to import

    try:
        if sum(member.file_size for member in ZipFile(BytesIO(raw)).infolist()) > MAX_WORKBOOK_BYTES:
            raise TooLargeError("a workbook may hold at most 1 GiB unzipped; save it as CSV")
        book = ExcelReader(BytesIO(raw), read_only=True, data_only=True)
        book.read()
        rows = _shown_cells(book, _chosen_sheet(book.wb.worksheets, wanted))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"cannot be read as an .xlsx workbook ({error})") from None
    top = _header_row(rows[:HEAD], wanted)
    columns = [np.array(cells[1:], object) for cells in zip_longest(*rows[top:])]
    fields = _fields(rows[top], columns, _decimal_mark(rows, wanted), wanted)
    above = [list(map(cell_text, row)) for row in rows[:top]]
    return Sheet(fields, np.arange(top + 1, len(rows)) + 1, name, wanted, "row", above)


def _chosen_sheet(sheets: list[Any], wanted: Wanted) -> Any:
    """The one asked for, or else the first with the most wanted names."""
    titles = [sheet.title for sheet in sheets]
    if title := wanted.settings.sheet:
        sheets = Lookup(titles, sheets).all(title)
        if not sheets:
            raise InputError(f"[data] sheet: there is no sheet {title!r}{suggestion(title, titles)}")

    def merit(sheet: Any) -> list[int]:
        sheet.reset_dimensions()  # some programs record them wrongly
        cells = {cell_text(cell) for row in islice(sheet.values, HEAD) for cell in row}
        return [
            sum(map(wanted.is_reading, cells)),
            sum(map(wanted.is_field, cells)),
            any(map(is_number, cells)),
        ]

    sheet = max(sheets, key=merit)
    if sheets[1:]:
        wanted.notes.append(f"read {sheet.title!r} of {listing(titles)}; [data] sheet chooses another sheet")
    return sheet


def _shown_cells(book: Any, sheet: Any) -> list[Any]:
    from openpyxl.utils import range_boundaries

    part = next(link.target for entry, link in book.parser.find_sheets() if entry.name == sheet.title)
    markup = book.archive.read(part)
    # Some libraries save 0 for every formula, and ask the spreadsheet program to work them out.
    is_stale = b'fullCalcOnLoad="1"' in book.archive.read(book.parser.workbook_part_name)
    for cell, value in FORMULA.findall(markup):
        if not value or (is_stale and value == b"0"):
            raise InputError(
                f"the cell {cell.decode()} is a formula with no saved value; "
                "open the workbook in a spreadsheet program and save it"
            )
    grid = []
    widest = 10
    for row in sheet.values:
        grid.append(list(row))
        widest = max(widest, len(row))
        if len(grid) * widest > MAX_WORKBOOK_CELLS:
            raise TooLargeError(f"a sheet may span at most {MAX_WORKBOOK_CELLS:,} cells; save it as CSV")
    if not any(grid):
        raise InputError(f"the sheet {sheet.title!r} is empty")
    for merged in MERGED.findall(markup):
        left, top, right, bottom = range_boundaries(merged.decode())
        rows = grid[top - 1 : bottom]
        right = min(right, widest)
        if sum(cell is not None for row in rows for cell in row) > 1:  # or else it is a title or a footnote
            for row in rows:
                row += [None] * (right - len(row))
                row[left - 1 : right] = rows[0][left - 1 : left] * (right - left + 1)
    return grid


# AnnData, with the cells of each sample pooled.


def _from_h5ad(source: str, wanted: Wanted) -> Sheet:
    try:
        import h5py
        from anndata.io import read_elem
    except ImportError:
        raise InputError(f"{source}: reading it needs `pip install 'fasteeinfer[anndata]'`") from None
    try:
        # Only these parts are read: `read_h5ad` would load every layer, even if backed.
        with h5py.File(Path(source).expanduser()) as file:
            return _pooled(source, read_elem(file["obs"]), read_elem(file["var"]).index, file["X"], wanted)
    except (OSError, KeyError, AttributeError) as error:
        raise InputError(f"{source}: cannot be read as an .h5ad file with X, obs and var ({error})") from None


def _pooled(name: str, obs: Any, genes: Any, matrix: Any, wanted: Wanted) -> Sheet:
    """Cells are of one sample if they agree in every field of `obs` that says how a sample was made."""
    if matrix is None or not len(obs):
        raise InputError(f"{name}: it has no readings in X")
    cells = from_frame(obs.rename_axis("obs_names"), wanted, name)
    tests = wanted.is_field, is_time, is_design, is_feature
    keys = [
        field
        for field in cells.fields
        if any(test(field.name) for test in tests)
        # A field such as "cell_id" or "depth" describes the cell.
        if is_sample(field) or not (field.name.endswith(("id", "depth")) and field.texts[len(cells) // 2 :])
    ]
    sample = cells.groups(*keys or [cells.first])
    sizes = np.bincount(sample)
    require_few_cells(len(sizes), len(genes), name)
    totals, whole = _totals(matrix, sample, len(genes))
    if len(sizes) < len(cells):
        cells.note(
            f"{len(cells):,} cells were {'summed' if whole else 'averaged'} into {len(sizes):,} samples "
            f'by {listing(keys)}; [data] sample = "obs_names" keeps them apart'
        )
        cells = replace(cells, fields=keys)
    sheet = cells.take(firsts(sample))
    fields = [replace(field, is_metadata=True) for field in sheet.fields]
    fields += map(sheet.field, map(cell_text, genes), (totals if whole else totals / sizes[:, None]).T)
    return replace(sheet, fields=fields, line_word="observation")


def _totals(matrix: Any, sample: Indices, genes: int) -> tuple[Floats, bool]:
    """[sample, gene], and whether the matrix holds counts. It is read in blocks, in its stored order."""
    from scipy import sparse  # slow to import

    cells = len(sample)
    members = sparse.csc_array((np.ones(cells), (sample, np.arange(cells))))
    totals = np.zeros((members.shape[0], genes))
    stored = getattr(matrix, "attrs", {}).get("encoding-type", "")
    by_gene = getattr(matrix, "format", stored).startswith("csc")
    length, width = (genes, cells) if by_gene else (cells, genes)
    size = AT_ONCE // max(width, 1) + 1
    whole = True
    for start in range(0, length, size):
        part = slice(start, min(start + size, length))
        if stored.endswith("_matrix"):  # anndata's own slicing on disk breaks with some versions of SciPy
            ends = matrix["indptr"][start : part.stop + 1]
            entries = [matrix[key][ends[0] : ends[-1]] for key in ("data", "indices")]
            block = sparse.csr_array((*entries, ends - ends[0]), (len(ends) - 1, width))
            block.check_format()
        else:
            block = sparse.csr_array(matrix[:, part].T if by_gene else matrix[part])
        whole = whole and (block.data == abs(np.floor(block.data))).all()
        if by_gene:
            totals[:, part] = (members @ block.T).toarray()
        else:
            totals += (members[:, part] @ block).toarray()
    return totals, whole
