"""A table with a row for each sample, whose cells can be read as numbers or as text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.io.tables.names import Lookup, cell_text, fold, is_missing, shorten
from fasteeinfer.io.tables.vocabulary import SUMMARY_WORDS, Wanted
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.validation import suggestion

RowIndices = NDArray[np.intp]
Floats = NDArray[np.float64]

MAX_CELLS = 300_000_000
BELOW = ("<", "\u2264")
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
NUMBERS = re.compile(r"-?[0-9]+(\.[0-9]+)?(\x00-?[0-9]+(\.[0-9]+)?)*")
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in (".", ",", " \xa0\u202f'")}


@dataclass(frozen=True, eq=False)
class Origin:
    """Where each row came from."""

    source: str
    lines: NDArray[np.int64]
    line_word: str = "line"
    decimal: str | None = None  # the decimal mark, if the file shows or the user states it

    def take(self, rows: RowIndices) -> "Origin":
        return replace(self, lines=self.lines[rows])


@dataclass(frozen=True, eq=False)
class Sheet:
    """Fields are known by position, because a file may repeat a name."""

    names: list[str]
    fields: list[pd.Series]
    origin: Origin
    wanted: Wanted
    layout: str = "rows"  # that the file had
    joined: dict[int, Origin] = field(default_factory=dict)  # the fields that came from a second file

    def __len__(self) -> int:
        return len(self.origin.lines)

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.names)

    @property
    def settings(self) -> DataSettings:
        return self.wanted.settings

    @property
    def field_word(self) -> str:
        return "row" if self.layout == "columns" else "column"

    def note(self, text: str) -> None:
        self.wanted.notes.append(text)

    def place(self, row: Any) -> str:
        return f"{self.origin.line_word} {self.origin.lines[row]}"

    def error(self, row: Any, cause: str, index: int | None = None) -> InputError:
        """At a row, at the first of a mask of rows, or for None in the file as a whole."""
        origin = self.origin if index is None else self.joined.get(index, self.origin)
        row = row.argmax() if isinstance(row, np.ndarray) else row
        place = "" if row is None else f", {origin.line_word} {origin.lines[row]}"
        return InputError(f"{origin.source}{place}: {cause}")

    def named(self, *names: str | None) -> list[int]:
        return [index for name in names if name for index in self.lookup.all(name)]

    def like(self, test: Callable[[str], Any]) -> list[int]:
        """The fields whose folded names pass. Far down a table of genes, "T" and "run" are genes."""
        found = [(index, name) for index, name in enumerate(map(fold, self.names)) if test(name)]
        near = 4 if self.layout == "columns" or not self.wanted.readings else len(self.names)
        return [i for i, name in found if i < near or i in self.joined or len(name) > 3 or name == "day"]

    def find(self, name: str) -> int | None:
        """The field with this name, if there is one."""
        if len(found := self.named(name)) > 1:
            twins = " and ".join(repr(self.names[index]) for index in found[:2])
            raise self.error(None, f"more than one {self.field_word} is named {name!r} ({twins})")
        return found[0] if found else None

    def require(self, name: str, key: str) -> int:
        """The field that `[data] key` names."""
        if (index := self.find(name)) is None:
            cause = f"there is no such {self.field_word}{suggestion(name, filter(None, self.names))}"
            raise self.error(None, f"[data] {key} names {name!r}, but {cause}")
        return index

    def matching(self, pattern: str, key: str) -> list[int]:
        """The fields that `[data] key` names, where * stands for any text."""
        names = [name.casefold() for name in self.names] if "*" in pattern else []
        found = [index for index, name in enumerate(names) if fnmatchcase(name, pattern.casefold())]
        return found or [self.require(pattern, key)]

    def spare(self) -> list[int]:
        """The data file's own fields, besides those that describe the samples or sum up the others."""
        # In a GEO series matrix, all rows down to ID_REF describe the samples.
        first = max(self.named("ID_REF"), default=0) + 1 if self.layout == "columns" else 0
        names = enumerate(self.names[: min(self.joined, default=len(self.names))])
        spare = [i for i, name in names if i >= first and fold(name) not in ("", *SUMMARY_WORDS)]
        return [index for index in spare if not self.wanted.is_field(self.names[index])]

    def take(self, rows: RowIndices) -> "Sheet":
        fields = [cells.iloc[rows] for cells in self.fields]
        joined = {index: origin.take(rows) for index, origin in self.joined.items()}
        return replace(self, fields=fields, origin=self.origin.take(rows), joined=joined)

    def adding(self, names: list[str], fields: list[Any]) -> "Sheet":
        return replace(self, names=self.names + names, fields=[*self.fields, *map(pd.Series, fields)])

    def texts(self, index: int) -> tuple[RowIndices, list[str]]:
        """Each row's code, and the distinct texts in order of appearance. A blank is ""."""
        codes, cells = pd.factorize(self.fields[index], use_na_sentinel=False)
        distinct: dict[str, int] = {}
        merged = [distinct.setdefault(text, len(distinct)) for text in map(cell_text, cells.tolist())]
        return np.array(merged, dtype=np.intp)[codes], list(distinct)

    def text(self, row: int, index: int) -> str:
        return cell_text(self.fields[index].iloc[row])

    def filled(self, index: int) -> NDArray[np.bool_]:
        codes, texts = self.texts(index)
        return np.array(list(map(bool, texts)), dtype=bool)[codes]

    def groups(self, indices: Iterable[int]) -> RowIndices:
        """A code for each combination of these fields' texts, in order of appearance."""
        groups = np.zeros(len(self), dtype=np.intp)
        for codes, texts in map(self.texts, indices):
            groups = pd.factorize(groups * len(texts) + codes)[0] if groups.any() else codes
        return groups

    def try_numbers(self, index: int) -> tuple[Floats, NDArray[np.bool_]]:
        """A field's numbers, with NaN for the rest, and which cells are neither number nor missing."""
        cells, missing = self.fields[index], self.settings.missing
        decimal = self.joined.get(index, self.origin).decimal
        if cells.dtype.kind in "fiub":
            numbers, bad = cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), dtype=bool)
        elif len(cells) < 1000 and decimal != "," and NUMBERS.fullmatch("\0".join(map(str, cells.tolist()))):
            numbers, bad = cells.to_numpy(np.float64), np.zeros(len(cells), dtype=bool)  # a gene's short row
        else:
            codes, texts = self.texts(index)
            parsed = [np.nan if text in missing else parse_number(text, decimal) for text in texts]
            numbers = np.array(parsed, dtype=np.float64)[codes]
            bad = np.array([number is None for number in parsed], dtype=bool)[codes]
        if codes_for_missing := [n for word in missing if (n := parse_number(word, ".")) is not None]:
            numbers = np.where(np.isin(numbers, codes_for_missing), np.nan, numbers)
        return numbers, bad

    def below(self, index: int) -> NDArray[np.bool_]:
        """Which cells give a limit that the reading lies below, as "<0.5" does."""
        if self.fields[index].dtype.kind != "O":
            return np.zeros(len(self), bool)
        codes, texts = self.texts(index)
        return np.array([text.startswith(BELOW) for text in texts])[codes] & ~np.isnan(
            self.try_numbers(index)[0]
        )

    def numbers(self, index: int, limits: bool = False) -> Floats:
        """A field's finite numbers, with NaN where one is missing. Anything else is refused."""
        numbers, bad = self.try_numbers(index)
        bad = bad if limits else bad | self.below(index)
        if (bad := bad | np.isinf(numbers)).any():
            row = int(bad.argmax())
            text = self.text(row, index)
            cause = "not a number; if it means 'not measured', list it in [data] missing"
            if np.isinf(numbers[row]):
                cause = "not finite"
            elif GROUPED[","].fullmatch(text):
                cause = 'ambiguous: set [data] decimal to "," if the comma is a decimal mark, or else to "."'
            raise self.error(row, f"{self.names[index]} is {shorten(text)!r}, which is {cause}", index)
        return numbers


def parse_number(text: str, decimal: str | None) -> float | None:
    """NaN for a missing value, and None for text that is no number or could be either of two."""
    text = text.replace("\u2212", "-")
    if text.startswith(BELOW) and (limit := text.lstrip("<\u2264= "))[-1:].isdigit():
        text = limit
    if decimal != "," and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    for marks, pattern in GROUPED.items():
        grouped = pattern.match(text)
        if grouped and marks != decimal and re.fullmatch(r"([.,]\d+)?", fraction := text[grouped.end() :]):
            if marks in (".", ",") and (fraction[:1] == marks or not (decimal or fraction or len(text) > 8)):
                return None
            return float(re.sub(f"[{marks}]", "", grouped.group()) + fraction.replace(",", "."))
    if PLAIN_NUMBER.fullmatch(text) or (decimal != "." and COMMA_NUMBER.fullmatch(text)):
        return float(text.replace(",", "."))
    return np.nan if is_missing(text) else TRUTH_WORDS.get(text.casefold())


def is_number(cell: Any) -> bool:
    text = cell_text(cell).replace("\u2212", "-").lstrip("<\u2264 ")
    return bool(PLAIN_NUMBER.fullmatch(text) or COMMA_NUMBER.fullmatch(text))


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark that some of these cells use in a way that cannot group thousands, if only one is so used."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    point = any("." in t and PLAIN_NUMBER.fullmatch(t) and not GROUPED["."].fullmatch(t) for t in texts)
    comma = any(COMMA_NUMBER.fullmatch(text) and not GROUPED[","].fullmatch(text) for text in texts)
    return None if point == comma else "." if point else ","


def require_few_cells(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise TooLargeError(f"{source}: {rows:,} by {columns:,} cells is past the limit of {MAX_CELLS:,}")


def padded(rows: Sequence[Sequence[Any]], source: str) -> np.ndarray:
    require_few_cells(len(rows), width := max(map(len, rows)), source)
    cells = np.full((len(rows), width), None, dtype=object)
    for index, row in enumerate(rows):
        cells[index, : len(row)] = row
    return cells


def as_fields(cells: np.ndarray) -> list[pd.Series]:
    index = pd.RangeIndex(cells.shape[1])
    return [pd.Series(row, index, dtype=object, copy=False) for row in cells]
