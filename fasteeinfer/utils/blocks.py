"""What a document is made of. All of it is plain text, which the page escapes and a terminal never styles."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fasteeinfer.utils.formatting import chance


class TableBlock(NamedTuple):
    header: Sequence[str]
    rows: list[list[Any]]
    left: int  # how many columns are text; the rest are numbers
    hidden: int  # rows left out


class Bar(NamedTuple):
    """A cell that a page draws with a bar behind it."""

    text: str
    length: float

    def __str__(self) -> str:
        return self.text


class Bullets(NamedTuple):
    items: Sequence[str]


class Alert(NamedTuple):
    text: str


class Picture(NamedTuple):
    uri: str
    description: str


Block = str | TableBlock | Bullets | Alert | Picture


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1, most: int = 40) -> TableBlock:
    every = list(rows)
    return TableBlock(header, [list(row) for row in every[:most]], left, max(len(every) - most, 0))


def records(rows: Sequence[dict[str, Any]], left: int, most: int = 40) -> TableBlock:
    """From rows by title, less the columns that are blank throughout."""
    header = [title for title in rows[0] if any(row[title] for row in rows)]
    left = len(set(header).intersection(list(rows[0])[:left]))
    return table(header, ([row[title] for title in header] for row in rows), left, most)


def bar(probability: float) -> Bar:
    return Bar(chance(probability), probability)
