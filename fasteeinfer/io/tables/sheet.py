"""A table whose cells can be read as numbers or as text."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.data_settings import DataSettings
from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.names import Lookup, Wanted, cell_text, fold, is_missing, listing
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import suggestion

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

MAX_CELLS = 300_000_000
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
BELOW = re.compile(r"^[<\u2264]=? ?(?=[-+.,]*\d)")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in (".", ",", " \xa0\u202f'")}


@dataclass(frozen=True, eq=False)
class Sheet:
    """Fields are known by position, because a file may repeat a name."""

    names: list[str]
    fields: list[Any]  # an array for each name
    lines: NDArray[np.int64]  # where each row is in the file
    source: str
    wanted: Wanted
    line_word: str = "row"
    decimal: str | None = None  # the decimal mark, if the file shows or the user states it
    layout: str = "rows"  # that the file had
    metadata: frozenset[str] = frozenset()  # the fields that the file shows to be no readings
    preamble: Sequence[list[str]] = ()  # the rows above the header

    def __len__(self) -> int:
        return len(self.lines)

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
        return f"{self.line_word} {self.lines[row]}"

    def error(self, cause: str, row: Any = None) -> InputError:
        """In the file as a whole, at a row, or at the first of a mask of rows."""
        place = "" if row is None else ", " + self.place(row.argmax() if np.ndim(row) else row)
        return InputError(f"{self.source}{place}: {cause}")

    def question(self, cause: str, *choices: str) -> InputError:
        """With the first rows as they stand, and the lines of `[data]` to choose between."""
        rows = [self.names, *(self.row(index) for index in range(min(len(self), 3)))]
        shown = [listing(row, 6) for row in rows]
        between = "\n    "
        start = f"{cause}. It starts:{between}{between.join(shown)}"
        return self.error(f"{start}\n  Add one of these to [data]:{between}{between.join(choices)}")

    def listing(self, indices: Iterable[int], most: int = 8) -> str:
        return listing([self.names[index] or f"number {index + 1} (no name)" for index in indices], most)

    def named(self, *names: str | None) -> list[int]:
        return [index for name in names if name for index in self.lookup.all(name)]

    def like(self, test: Callable[[str], Any]) -> list[int]:
        """The fields whose names pass. Far down a table of genes, "T", "run" and "cycle" are genes."""
        near = 4 if self.layout == "columns" or not self.wanted.readings else len(self.names)
        is_genome = self.metadata and len(self.names) > 100
        return [
            index
            for index, name in enumerate(self.names)
            if index < near
            or name in self.metadata
            or (name[3:] and not (is_genome and index > 12))
            or fold(name) == "day"
            if test(name)
        ]

    def find(self, name: str) -> list[int]:
        """The field with this name, if there is one."""
        if len(found := self.named(name)) > 1:
            raise self.error(f"more than one {self.field_word} is named {name!r} ({self.listing(found)})")
        return found

    def require(self, names: Iterable[str], key: str) -> list[int]:
        """The fields that `[data] key` names, where * stands for any text."""
        indices = []
        for name in names:
            found = self.find(name)
            if "*" in name and not found:
                found = [
                    i for i, own in enumerate(self.names) if fnmatchcase(own.casefold(), name.casefold())
                ]
            if not found:
                cause = f"there is no such {self.field_word}{suggestion(name, filter(None, self.names))}"
                raise self.error(f"[data] {key} names {name!r}, but {cause}")
            indices += found
        return list(dict.fromkeys(indices))

    def spare(self) -> list[int]:
        """The fields that may hold readings: not those that describe the samples, or sum up the others."""
        taxa = list(filter(words.is_taxon, self.names))[1:]  # then any other names are of metadata
        others = {"", *self.metadata, *filter(words.is_unassigned, self.names)}
        others.update(name for name in self.names if taxa and not re.search("__|Unassigned|Other", name))
        if (totals := set(filter(words.is_summary, self.names))) != {"sd"}:  # alone, it is a fly's gene
            others |= totals
        fields = {*self.like(words.is_role), *self.named(*self.settings.named_fields())}
        return [index for index, name in enumerate(self.names) if name not in others and index not in fields]

    def take(self, rows: Any) -> "Sheet":
        return replace(self, fields=[cells[rows] for cells in self.fields], lines=self.lines[rows])

    def only(self, indices: Sequence[int]) -> "Sheet":
        return replace(self, names=[self.names[i] for i in indices], fields=[self.fields[i] for i in indices])

    def described(self, added: dict[str, Any]) -> "Sheet":
        """With further fields about the samples."""
        fields = [*self.fields, *map(np.asarray, added.values())]
        return replace(self, names=[*self.names, *added], fields=fields, metadata=self.metadata.union(added))

    def row(self, row: int) -> list[str]:
        return [cell_text(cells[row]) for cells in self.fields]

    def texts(self, *indices: int) -> tuple[Indices, list[str]]:
        """Each row's code, and the distinct texts in order of appearance. Several fields join with "/"."""
        if len(indices) == 1:
            codes, cells = pd.factorize(self.fields[indices[0]], use_na_sentinel=False)
            texts = list(map(cell_text, cells.tolist()))
        else:
            codes = self.groups(indices)
            firsts = self.only(indices).take(np.unique(codes, return_index=True)[1])
            texts = ["/".join(filter(None, firsts.row(row))) for row in range(len(firsts))]
        merged, distinct = pd.factorize(np.array(texts, object))
        return merged[codes], list(distinct)

    def map(self, index: int, function: Callable[[str], Any], kind: Any = bool) -> Any:
        """A function of each cell's text."""
        codes, texts = self.texts(index)
        return np.array([function(text) for text in texts], kind)[codes]

    def filled(self, index: int) -> Flags:
        return self.map(index, bool) if self.holds_text(index) else pd.notna(self.fields[index])

    def holds_text(self, index: int) -> bool:
        return self.fields[index].dtype.kind in "OU"

    def groups(self, indices: Iterable[int]) -> Indices:
        """A code for each combination of these fields' texts, in order of appearance."""
        groups = np.zeros(len(self), np.intp)
        for codes, texts in map(self.texts, indices):
            groups = pd.factorize(groups * len(texts) + codes)[0]
        return groups

    def try_numbers(self, index: int) -> tuple[Floats, Flags]:
        """A field's numbers and limits, with NaN for the rest; and which cells are other text."""
        cells = self.fields[index]
        missing = self.settings.missing
        numbers = None
        bad = np.zeros(len(cells), bool)
        if not self.holds_text(index) or (self.decimal != "," and "_" not in str(cells[:1].tolist())):
            with suppress(ValueError, TypeError):
                numbers = cells.astype(float, copy=False)
        if numbers is None:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
            parsed = [np.nan if cell_text(c) in missing else parse_number(c, self.decimal) for c in distinct]
            numbers = np.array(parsed, float)[codes]
            bad = np.array([number is None for number in parsed], bool)[codes]
        for word in missing:
            numbers = np.where(numbers == parse_number(word, "."), np.nan, numbers)
        return numbers, bad

    def below(self, index: int) -> Flags:
        """Which cells give a limit that the reading lies below, as "<0.5" does."""
        if self.holds_text(index) and any(
            str(cell).lstrip()[:1] in "<\u2264" for cell in set(self.fields[index])
        ):
            return self.map(index, BELOW.match)
        return np.zeros(len(self), bool)

    def numbers(self, index: int, limits: bool = False) -> Floats:
        """A field's finite numbers, with NaN where one is missing. Anything else is refused."""
        numbers, bad = self.try_numbers(index)
        bad |= np.isinf(numbers) | (not limits and self.below(index))
        if bad.any():
            text = self.row(int(bad.argmax()))[index]
            cause = "not a number; if it means 'not measured', list it in [data] missing"
            if np.isinf(numbers[bad][0]):
                cause = "not finite"
            elif text.startswith("<"):
                cause = "not a number; write a reading that is below a limit with that limit, as <0.5"
            elif GROUPED[","].fullmatch(text):
                cause = 'ambiguous: set [data] decimal to "," if the comma is a decimal mark, or else to "."'
            raise self.error(f"{self.names[index]} is {shortened(text, 60)!r}, which is {cause}", bad)
        return numbers


def parse_number(cell: Any, decimal: str | None) -> float | None:
    """NaN for a missing value, and None for text that is no number or could be either of two."""
    if isinstance(cell, float):
        return cell
    text = BELOW.sub("", cell_text(cell).replace("\u2212", "-"))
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


def is_number(text: str) -> bool:
    text = BELOW.sub("", text.replace("\u2212", "-"))
    return bool(PLAIN_NUMBER.fullmatch(text) or COMMA_NUMBER.fullmatch(text))


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark that some of these cells use in a way that cannot group thousands, if only one is so used."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    marks = [m for m in ".," if any(m in t and is_number(t) and not GROUPED[m].fullmatch(t) for t in texts)]
    return marks[0] if len(marks) == 1 else None


def require_few_cells(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise TooLargeError(f"{source}: {rows:,} by {columns:,} cells is past the limit of {MAX_CELLS:,}")
