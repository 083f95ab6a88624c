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


def table(
    header: Sequence[str], rows: Iterable[Any], left: int = 1, most: int = 40, total: int = 0
) -> TableBlock:
    """`total` is the number of rows, if only the first are given."""
    every = list(rows)
    shown = every[:most]
    return TableBlock(header, shown, left, (total or len(every)) - len(shown))


def records(rows: Sequence[dict[str, Any]], left: int, most: int = 40, total: int = 0) -> TableBlock:
    """From rows by title, less the columns that are blank throughout."""
    titles = list(rows[0]) if rows else []
    header = [title for title in titles if any(row[title] for row in rows)]
    cells = ([row[title] or "" for title in header] for row in rows)
    return table(header, cells, len(set(header) & set(titles[:left])), most, total)


def bar(probability: float) -> Bar:
    return Bar(chance(probability), probability)
