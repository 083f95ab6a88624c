"""A table whose cells can be read as numbers or as text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.io.tables import names as words
from fasteeinfer.io.tables.names import Lookup, Wanted, cell_text, fold, listing
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.formatting import shortened
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.validation import suggestion

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

MAX_CELLS = 300_000_000
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
BELOW = re.compile(r"^[<\u2264]=? ?(?=[-+.,]*\d)")
is_number = re.compile(
    r"(?i)([<\u2264]=? ?)?[-+\u2212]?((\d+\.?\d*|\.\d+|\d*,\d+)(e[-+\u2212]?\d+)?|inf(inity)?)"
).fullmatch
# A mark that groups thousands. If it is a point or a comma and comes once, it could be the decimal mark.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., \u202f'])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


@dataclass(eq=False)
class Field:
    """A sheet's column. Fields are told apart by identity, because a file may repeat a name."""

    name: str
    cells: Any
    decimal: str | None = None  # the decimal mark, if the file shows or the user states it
    missing: Sequence[str] = ()  # further cells that mean "not measured"
    is_metadata: bool = False  # whether the file shows that it holds no readings

    def __str__(self) -> str:
        return self.name or "(no name)"

    def at(self, rows: Any) -> Self:
        return replace(self, cells=self.cells[rows])

    @property
    def holds_text(self) -> bool:
        return self.cells.dtype.kind in "OU"

    @cached_property
    def _coded(self) -> tuple[Indices, list[str]]:
        codes, cells = pd.factorize(self.cells, use_na_sentinel=False)
        merged, texts = pd.factorize(np.array(list(map(cell_text, cells.tolist())), object))
        return merged[codes], list(texts)

    @property
    def codes(self) -> Indices:
        """Each row's place in `texts`."""
        return self._coded[0]

    @property
    def texts(self) -> list[str]:
        """The distinct ones, in order of appearance."""
        return self._coded[1]

    def map(self, function: Callable[[str], Any], kind: Any = bool) -> Any:
        """A function of each cell's text."""
        return np.array(list(map(function, self.texts)), kind)[self.codes]

    @property
    def strings(self) -> Any:
        return self.map(str, object)

    @property
    def filled(self) -> Flags:
        return self.map(bool) if self.holds_text else pd.notna(self.cells)

    @cached_property
    def _parsed(self) -> tuple[Floats, Flags, Flags]:
        none = np.zeros(len(self.cells), bool)
        if not self.holds_text or (self.decimal != "," and "_" not in str(self.cells[0:1])):
            with suppress(ValueError, TypeError):
                return self.cells.astype(float, copy=False), none, none
        codes, cells = pd.factorize(self.cells, use_na_sentinel=False)
        parsed = np.array(
            [np.nan if cell_text(c) in self.missing else parse_number(c, self.decimal) for c in cells]
        )
        below = np.array([BELOW.match(cell_text(cell)) for cell in cells], bool)
        return parsed.astype(float)[codes], np.equal(parsed, None)[codes], below[codes]  # type: ignore[call-overload]

    @property
    def numbers(self) -> Floats:
        """Numbers and limits, with NaN for the rest."""
        numbers = self._parsed[0]
        for word in self.missing:
            numbers = np.where(numbers == parse_number(word, "."), np.nan, numbers)
        return numbers

    @property
    def worded(self) -> Flags:
        """Which cells are neither numbers nor missing."""
        return self._parsed[1]

    @property
    def below(self) -> Flags:
        """Which cells give a limit that the reading lies below, as "<0.5" does."""
        return self._parsed[2]


Fields = list[Field]


@dataclass(eq=False)
class Sheet:
    fields: Fields
    lines: Indices  # where each row is in the file
    source: str
    wanted: Wanted
    line_word: str = "row"
    preamble: Sequence[list[str]] = ()  # the rows above the header
    layout: str = "rows"  # that the file had

    def __post_init__(self) -> None:
        self.names = [field.name for field in self.fields]
        self.first = self.fields[0]
        self.metadata = [field for field in self.fields if field.is_metadata]
        self.settings = self.wanted.settings
        self.note = self.wanted.notes.append
        self.field_word = "row" if self.layout == "columns" else "column"

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.names, self.fields)

    def place(self, row: Any) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def error(self, cause: str, row: Any = None) -> InputError:
        """In the file as a whole, at a row, or at the first of a mask of rows."""
        place = "" if row is None else f", {self.place(row.argmax() if np.ndim(row) else row)}"
        return InputError(f"{self.source}{place}: {cause}")

    def question(self, cause: str, *choices: str) -> InputError:
        """With the first rows as they stand, and the lines of `[data]` to choose between."""
        shown = [listing(row, 6) for row in (self.names, *map(self.row, range(len(self))[:3]))]
        indented = "\n    ".join
        start = indented([f"{cause}. It starts:", *shown])
        return self.error(indented([f"{start}\n  Add one of these to [data]:", *choices]))

    def named(self, *names: str | None) -> Fields:
        return [field for name in names if name for field in self.lookup.all(name)]

    def like(self, test: Callable[[str], Any]) -> Fields:
        """The fields whose names pass. Far down a table of genes, "T", "run" and "cycle" are genes."""
        near = 4 if self.layout == "columns" or not self.wanted.readings else len(self.fields)
        reach = 12 if self.metadata and self.fields[100:] else len(self.fields)
        return [
            field
            for index, field in enumerate(self.fields)
            if index < near
            or field.is_metadata
            or (field.name[3:] and index <= reach)
            or fold(field.name) == "day"
            if test(field.name)
        ]

    def find(self, name: str) -> Fields:
        """The field with this name, if there is one."""
        if (found := self.named(name))[1:]:
            raise self.error(f"more than one {self.field_word} is named {name!r} ({listing(found)})")
        return found

    def require(self, key: str, *names: str) -> Fields:
        """The fields that `[data] key` names, where * stands for any text."""
        fields = []
        for name in names:
            found = self.find(name) or [
                f for f in self.fields if fnmatchcase(f.name.casefold(), name.casefold())
            ]
            if not found:
                raise self.error(
                    f"[data] {key} names {name!r}, but there is no such {self.field_word}"
                    f"{suggestion(name, filter(None, self.names))}"
                )
            fields += found
        return list(dict.fromkeys(fields))

    def spare(self) -> Fields:
        """The fields that may hold readings: not those that describe the samples, or sum up the others."""
        others = {"", *filter(words.is_unassigned, self.names)}
        if list(filter(words.is_taxon, self.names))[1:]:  # then any other names are of metadata
            others.update(name for name in self.names if not re.search("__|Unassigned|Other", name))
        if (totals := set(filter(words.is_summary, self.names))) != {"sd"}:  # alone, it is a fly's gene
            others |= totals
        roles = {*self.metadata, *self.like(words.is_role), *self.named(*self.settings.named_fields())}
        return [field for field in self.fields if field.name not in others and field not in roles]

    def take(self, rows: Any) -> Self:
        return replace(self, fields=[field.at(rows) for field in self.fields], lines=self.lines[rows])

    def field(self, name: str, cells: Any, is_metadata: bool = False) -> Field:
        """A new one, that is read as this sheet's are."""
        return replace(self.first, name=name, cells=np.asarray(cells), is_metadata=is_metadata)

    def described(self, /, **added: Any) -> Self:
        """With further fields about the samples."""
        return replace(self, fields=self.fields + [self.field(name, added[name], True) for name in added])

    def row(self, row: Any) -> list[str]:
        return [cell_text(field.cells[row]) for field in self.fields]

    def groups(self, *fields: Field) -> Indices:
        """A code for each combination of these fields' texts, in order of appearance."""
        groups = np.zeros(len(self), np.intp)
        for field in fields:
            groups = pd.factorize(groups * len(field.texts) + field.codes)[0]
        return groups

    def joined(self, fields: Fields) -> Field:
        """As one, with "/" between their texts."""
        if len(fields) == 1:
            return fields[0]
        groups = self.groups(*fields)
        rows = zip(*(field.strings[firsts(groups)] for field in fields), strict=True)
        return Field(listing(fields), np.array(["/".join(filter(None, row)) for row in rows], object)[groups])

    def numbers(self, field: Field, limits: bool = False) -> Floats:
        """A field's finite numbers, with NaN where one is missing. Anything else is refused."""
        numbers = field.numbers
        if (bad := field.worded | np.isinf(numbers) | (not limits and field.below)).any():
            text = field.at(bad).texts[0]
            cause = "not a number; if it means 'not measured', list it in [data] missing"
            if np.isinf(numbers[bad][0]):
                cause = "not finite"
            elif text.startswith("<"):
                cause = "not a number; write a reading that is below a limit with that limit, as <0.5"
            elif GROUPED.fullmatch(text):
                cause = 'ambiguous: set [data] decimal to "," if the comma is a decimal mark, or else to "."'
            raise self.error(f"{field} is {shortened(text, 60)!r}, which is {cause}", bad)
        return numbers


def firsts(codes: Indices) -> Indices:
    """The first row with each code."""
    return np.unique(codes, return_index=True)[1]


def starts_run(codes: Any) -> Flags:
    """Which rows differ from the one before."""
    return np.diff(codes, prepend=-1) != 0


def latest(flags: Any) -> Indices:
    """For each row, the last flagged one up to it."""
    return np.maximum.accumulate(flags * np.arange(len(flags)))


def parse_number(cell: Any, decimal: str | None) -> float | None:
    """NaN for a missing value, and None for text that is no number or could be either of two."""
    if isinstance(cell, float):
        return cell
    text = BELOW.sub("", cell_text(cell).replace("\u2212", "-"))
    if (grouped := GROUPED.fullmatch(text)) and grouped[1] != decimal:
        if decimal or grouped[2] or grouped[3] or grouped[1] not in ".,":
            return float(text.replace(grouped[1], "").replace(",", "."))
        return None if grouped[1] == "," else float(text)
    if is_number(text) and not (decimal == "." and "," in text):
        return float(text.replace(",", "."))
    return np.nan if words.is_missing(text) else TRUTH_WORDS.get(text.casefold())


def require_few_cells(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise TooLargeError(f"{source}: {rows:,} by {columns:,} cells is past the limit of {MAX_CELLS:,}")
