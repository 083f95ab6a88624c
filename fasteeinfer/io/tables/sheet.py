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

from fasteeinfer.utils import Floats, Indices, InputError, Mask, TooLargeError, as_list, shortened, suggestion

from .names import (
    Lookup,
    Test,
    Wanted,
    cell_text,
    fold,
    is_missing,
    is_role,
    is_series,
    is_summary,
    is_taxon,
    is_time,
    is_unassigned,
    listing,
)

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

    @property
    def repeats(self) -> bool:
        return len(self.texts) < len(self.cells)

    def map(self, function: Test, kind: Any = bool) -> Any:
        """A function of each cell's text."""
        return np.array(list(map(function, self.texts)), kind)[self.codes]

    @property
    def strings(self) -> Any:
        return self.map(str, object)

    @property
    def filled(self) -> Mask:
        return self.map(bool) if self.holds_text else pd.notna(self.cells)

    @cached_property
    def _parsed(self) -> Any:
        """Floats; or else objects, with None for each word."""
        if not self.holds_text or self.decimal != ",":
            with suppress(ValueError, TypeError):
                return self.cells.astype(float, copy=False)
        return self.map(
            lambda text: np.nan if text in self.missing else parse_number(text, self.decimal), object
        )

    @property
    def numbers(self) -> Floats:
        """Numbers and limits, with NaN for the rest."""
        numbers = self._parsed.astype(float, copy=False)
        for word in self.missing:
            numbers = np.where(numbers == parse_number(word, "."), np.nan, numbers)
        return numbers

    @cached_property
    def worded(self) -> Mask:
        """Which cells are neither numbers nor missing."""
        parsed = self._parsed
        return parsed == None if parsed.dtype == object else np.zeros(len(parsed), bool)  # noqa: E711

    @cached_property
    def below(self) -> Mask:
        """Which cells give a limit that the reading lies below, as "<0.5" does."""
        return self.map(BELOW.match) if self._parsed.dtype == object else self.worded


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
        self.rows: Any = np.arange(len(self))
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

    def mention(self, what: str, items: Any, most: int = 8) -> None:
        """Notes them, if there are any."""
        if len(items):
            self.note(f"{what}: {listing(items, most)}")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")

    def refuse(self, rows: Any, cause: str | Callable[[int], str]) -> None:
        """At the first of the flagged rows, if there is one."""
        if rows.any():
            row = rows.argmax()
            raise InputError(f"{self.source}, {self.place(row)}: {cause(row) if callable(cause) else cause}")

    def question(self, cause: str, *choices: str) -> InputError:
        """With the first rows as they stand, and the lines of `[data]` to choose between."""
        shown = [listing(row, 6) for row in (self.names, *map(self.row, self.rows[:3]))]
        start = "\n    ".join([f"{cause}. It starts:", *shown])
        return self.error("\n    ".join([f"{start}\n  Add one of these to [data]:", *choices]))

    def named(self, *names: str | None) -> Fields:
        return [field for name in names if name for field in self.lookup.all(name)]

    def like(self, test: Test) -> Fields:
        """Those whose names pass. Far down a table, "T", "run" and "rep" are genes, unless they count."""
        is_header = self.layout != "columns" and self.wanted.readings
        fields = self.fields[:12] + self.metadata if self.metadata and self.fields[100:] else self.fields
        return [
            field
            for index, field in enumerate(dict.fromkeys(fields))
            if test(field.name)
            if is_header
            or index < 4
            or field.is_metadata
            or field.name[3:]
            or fold(field.name) == "day"
            or field.texts[:2] == ["1", "2"]
        ]

    def find(self, name: str) -> Fields:
        """The field with this name, if there is one."""
        if (found := self.named(name))[1:]:
            raise self.error(f"more than one {self.field_word} is named {name!r} ({listing(found)})")
        self.wanted.taken.update(map(str, found))
        return found

    def require(self, key: str, *names: str) -> Fields:
        """The fields that `[data] key` names, where * stands for any text."""
        fields = []
        for name in names:
            found = self.find(name) or [
                field for field in self.fields if fnmatchcase(field.name.casefold(), name.casefold())
            ]
            if not found:
                raise self.error(
                    f"[data] {key} names {name!r}, but there is no such {self.field_word}"
                    f"{suggestion(name, filter(None, self.names))}"
                )
            fields += found
        self.wanted.taken.update(map(str, fields))
        return list(dict.fromkeys(fields))

    def stated(self, key: str) -> Fields:
        """The fields that `[data] key` names, or else the one named `key`; if there are any."""
        return self.named(*as_list(getattr(self.settings, key) or key))

    def role(self, key: str) -> Fields:
        """The fields that `[data] key` names; or else the one named `key`, or the only one named like it."""
        if (given := getattr(self.settings, key, None)) is not None:
            return self.require(key, *as_list(given))

        def free(fields: Fields) -> Fields:
            return [
                f
                for f in fields
                if not (self.wanted.is_reading(f.name) or f.name in self.settings.unmeasured)
            ]

        test = {"time": is_time, "trajectory": is_series}.get(key)
        found = free(self.find(key))
        if test and not found and (found := free(self.like(test))):
            name = self.choose(key, found, f"any of {listing(found)} could be the {key}").name
            self.note(f"took {name!r} as the {key}")
            return self.find(name)
        return found

    def choose(self, key: str, fields: Fields, doubt: str) -> Field:
        """What `[data] key` names, or else the only one of these."""
        if getattr(self.settings, key):
            return self.role(key)[0]
        if len(fields) != 1:
            raise self.question(doubt, *(f'{key} = "{field}"' for field in fields or self.spare()))
        return fields[0]

    def spare(self) -> Fields:
        """The fields that may hold readings: not those that describe the samples, or sum up the others."""
        others = {"", *filter(is_unassigned, self.names)}
        if list(filter(is_taxon, self.names))[1:]:  # then any other names are of metadata
            others.update(name for name in self.names if not re.search("__|Unassigned|Other", name))
        if (totals := set(filter(is_summary, self.names))) != {"sd"}:  # alone, it is a fly's gene
            others |= totals
        roles = {*self.metadata, *self.like(is_role), *self.named(*self.settings.named_fields())}
        return [field for field in self.fields if field.name not in others and field not in roles]

    def take(self, rows: Any) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return replace(self, fields=[field.at(rows) for field in self.fields], lines=self.lines[rows])

    def field(self, name: str, cells: Any, is_metadata: bool = False) -> Field:
        """A new one, that is read as this sheet's are."""
        return replace(self.first, name=name, cells=np.asarray(cells), is_metadata=is_metadata)

    def described(self, /, **added: Any) -> Self:
        """With further fields about the samples."""
        return replace(self, fields=self.fields + [self.field(name, added[name], True) for name in added])

    def renamed(self, names: list[str]) -> Self:
        return replace(
            self, fields=[replace(field, name=names[index]) for index, field in enumerate(self.fields)]
        )

    def constant(self, field: Field, groups: Indices, noun: str) -> Any:
        """Its one cell in each group of rows, of which some may be blank."""
        rows = firsts(groups)
        filled = np.flatnonzero(field.filled)[::-1]
        rows[groups[filled]] = filled
        changes = field.filled & (field.codes != field.codes[rows][groups])
        self.refuse(changes, lambda row: f"{field} changes to {field.strings[row]!r} within one {noun}")
        return field.cells[rows]

    def row(self, row: Any) -> list[str]:
        return [cell_text(field.cells[row]) for field in self.fields]

    def groups(self, *fields: Field) -> Indices:
        """A code for each combination of these fields' texts, in order of appearance."""
        groups = np.zeros_like(self.rows)
        for field in fields:
            groups = pd.factorize(groups * len(field.texts) + field.codes)[0]
        return groups

    def count(self, *fields: Field) -> int:
        """How many samples these fields tell apart."""
        return self.groups(*fields).max() + 1

    def joined(self, fields: Fields) -> Field:
        """As one, with "/" between their texts."""
        if not fields[1:]:
            return fields[0]
        groups = self.groups(*fields)
        rows = zip(*(field.strings[firsts(groups)] for field in fields), strict=True)
        return Field(listing(fields), np.array(["/".join(filter(None, row)) for row in rows], object)[groups])

    def numbers(self, field: Field, limits: bool = False) -> Floats:
        """A field's finite numbers, with NaN where one is missing. Anything else is refused."""
        numbers = field.numbers

        def cause(row: int) -> str:
            text = field.strings[row]
            fault = "not a number; if it means 'not measured', list it in [data] missing"
            if np.isinf(numbers[row]):
                fault = "not finite"
            elif text.startswith("<"):
                fault = "not a number; write a reading that is below a limit with that limit, as <0.5"
            elif GROUPED.fullmatch(text):
                fault = 'ambiguous: set [data] decimal to "," if the comma is a decimal mark, or else to "."'
            return f"{field} is {shortened(text, 60)!r}, which is {fault}"

        self.refuse(field.worded | np.isinf(numbers) | (not limits and field.below), cause)
        return numbers


def firsts(codes: Indices) -> Indices:
    """The first row with each code."""
    return np.unique(codes, return_index=True)[1]


def starts_run(codes: Any) -> Mask:
    """Which rows differ from the one before."""
    return np.diff(codes, prepend=-1) != 0


def latest(flags: Any) -> Indices:
    """For each row, the last flagged one up to it."""
    return np.maximum.accumulate(flags * np.arange(len(flags)))


def parse_number(text: str, decimal: str | None) -> float | None:
    """NaN for a missing value, and None for text that is no number or could be either of two."""
    text = BELOW.sub("", text.replace("\u2212", "-"))
    if (grouped := GROUPED.fullmatch(text)) and (mark := grouped[1]) != decimal:
        if decimal or grouped[2] or grouped[3] or mark not in ".,":
            return float(text.replace(mark, "").replace(",", "."))
        return None if mark == "," else float(text)
    if is_number(text) and not (decimal == "." and "," in text):
        return float(text.replace(",", "."))
    return np.nan if is_missing(text) else TRUTH_WORDS.get(text.casefold())


def require_few_cells(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise TooLargeError(f"{source}: {rows:,} by {columns:,} cells is past the limit of {MAX_CELLS:,}")
