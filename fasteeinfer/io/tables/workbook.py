"""A workbook's sheet as the cells that Excel shows."""

import io
import re
import warnings
from itertools import islice
from typing import Any
from zipfile import ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from fasteeinfer.io.tables.names import Lookup, Wanted, listing
from fasteeinfer.io.tables.sheet import is_number
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.validation import suggestion

MAX_UNZIPPED_BYTES = 2**30
MAX_CELLS = 50_000_000
# openpyxl reports neither of these when it streams a sheet. A formula that gave empty text has t="str".
MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


def read_workbook(name: str, raw: bytes, wanted: Wanted) -> list[Any]:
    try:
        if sum(member.file_size for member in ZipFile(io.BytesIO(raw)).infolist()) > MAX_UNZIPPED_BYTES:
            raise TooLargeError(f"{name}: a workbook may hold at most 1 GiB unzipped; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            book = ExcelReader(io.BytesIO(raw), read_only=True, data_only=True)
            book.read()
            return _cells(name, book, _chosen_sheet(name, book.wb.worksheets, wanted))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"{name}: cannot be read as an .xlsx workbook ({error})") from None


def _chosen_sheet(name: str, sheets: list[Any], wanted: Wanted) -> Any:
    """The one asked for, or else the first with the most wanted names."""
    titles = [sheet.title for sheet in sheets]
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs record them wrongly
    if (title := wanted.settings.sheet) is not None:
        if (index := Lookup(titles).only(title)) is None:
            raise InputError(f"{name}: [data] sheet: there is no sheet {title!r}{suggestion(title, titles)}")
        return sheets[index]

    def merit(sheet: Any) -> tuple[int, int, bool]:
        cells = {str(cell).strip() for row in islice(sheet.values, 200) for cell in row}
        numbers = any(map(is_number, cells))
        return sum(map(wanted.is_reading, cells)), sum(map(wanted.is_field, cells)), numbers

    sheet = max(sheets, key=merit)
    if len(sheets) > 1:
        wanted.notes.append(f"read {sheet.title!r} of {listing(titles)}; [data] sheet chooses another sheet")
    return sheet


def _cells(name: str, book: Any, sheet: Any) -> list[Any]:
    part = next(link.target for entry, link in book.parser.find_sheets() if entry.name == sheet.title)
    markup = book.archive.read(part)
    options = book.archive.read(book.parser.workbook_part_name)
    # Some libraries save 0 for every formula, and ask the spreadsheet program to work them out.
    unset = (b"", b"0") if b'fullCalcOnLoad="1"' in options else (b"",)
    if unsaved := next((cell for cell in FORMULA.finditer(markup) if (cell[2] or b"") in unset), None):
        cause = "is a formula with no saved value; open the workbook in a spreadsheet program and save it"
        raise InputError(f"{name}: the cell {unsaved[1].decode()} {cause}")
    grid = []
    widest = 10
    for row in sheet.values:
        grid.append(list(row))
        widest = max(widest, len(row))
        if len(grid) * widest > MAX_CELLS:
            raise TooLargeError(f"{name}: a sheet may span at most {MAX_CELLS:,} cells; save it as CSV")
    if not grid:
        raise InputError(f"{name}: the sheet {sheet.title!r} is empty")
    for merged in MERGED.findall(markup):
        left, top, right, bottom = range_boundaries(merged.decode())
        rows = grid[top - 1 : bottom]
        right = min(right, widest)
        if sum(cell is not None for row in rows for cell in row) > 1:  # or else it is a title or a footnote
            for row in rows:
                row += [None] * (right - len(row))
                row[left - 1 : right] = rows[0][left - 1 : left] * (right - left + 1)
    return grid
