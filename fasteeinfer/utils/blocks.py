"""What a document is made of, and how a terminal shows it. All of it is plain text, never styled."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rich.cells import cell_len

from .formatting import chance, printable, terminal_width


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


# As text that fits the terminal, with no name split between lines.

GAP = 3  # between columns
NAME_WORDS = 3  # more words than this between commas are taken for prose


def _pieces(cell: str) -> list[str]:
    """The parts of a cell that must each stay on one line, since a name may have spaces."""
    parts = re.split(r"(?<=[,;&|] |->)", cell)
    return [
        piece
        for part in parts
        for piece in (re.split("(?<=[^<>] )", part) if part.split()[NAME_WORDS:] else [part])
    ]


def wrapped(text: str, width: int) -> list[str]:
    first, *pieces = _pieces(text)
    lines = [first]
    for piece in pieces:
        if cell_len(lines[-1] + piece.rstrip()) <= width:
            lines[-1] += piece
        else:
            lines.append(piece)
    return [line.rstrip() for line in lines]


def _table(block: TableBlock, width: int) -> Iterator[str]:
    """Text wraps if that makes the table fit. Columns that still do not fit go on below."""
    rows = [[printable(str(cell)) for cell in row] for row in (block.header, *block.rows)]
    columns = list(zip_longest(*rows, fillvalue=""))
    least = [
        max(cell_len(piece.rstrip()) for cell in column for piece in _pieces(cell)) for column in columns
    ]
    parts: list[list[int]] = [[]]
    for index in range(len(columns)):
        if parts[-1] and sum(least[i] + GAP for i in (*parts[-1], index)) > width + 1:
            parts.append([0] if least[0] + least[index] + 2 * GAP <= width + 1 else [])
        parts[-1].append(index)
    for part in parts:
        widths = {index: max(map(cell_len, columns[index])) for index in part}
        unwrapped = sum(widths.values()) + GAP * len(part) - 1
        for _ in range(unwrapped - width):
            widths[max(part, key=lambda index: (widths[index] > least[index], widths[index]))] -= 1
        yield ""
        for number, row in enumerate(zip(*columns, strict=True)):
            for cells in zip_longest(*(wrapped(row[i], widths[i]) for i in part), fillvalue=""):
                padded = []
                for index, cell in zip(part, cells, strict=True):
                    padding = " " * (widths[index] - cell_len(cell))
                    padded.append(cell + padding if index < block.left else padding + cell)
                yield " " + (" " * GAP).join(padded)
            if number == 0:
                yield "-" * min(unwrapped, width)
    yield from (f" and {block.hidden:,} more" if block.hidden else "", "")


def _lines(block: Block, width: int) -> Iterator[str]:
    if isinstance(block, TableBlock):
        yield from _table(block, width)
    elif isinstance(block, Bullets):
        for item in block.items:
            yield from _lines(f"- {item}", width)
    elif isinstance(block, Alert):
        yield from _lines(f"WARNING: {block.text}", width)
    elif isinstance(block, str):
        yield from wrapped(printable(block), width)


def as_text(sections: Iterable[Section]) -> str:
    """Pictures are left out."""
    width = terminal_width()
    lines = [""]
    for title, blocks in sections:
        heading = ["", title, "=" * min(len(title), width)] if title else []
        for block in *heading, *blocks:
            for line in map(str.rstrip, _lines(block, width)):
                if line or lines[-1]:
                    lines.append(line)
    return "\n".join(lines).strip("\n")
