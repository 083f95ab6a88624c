"""A document as HTML, or as plain text that fits the terminal with no name split between lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len

from fasteeinfer.utils.blocks import Alert, Block, Bullets, Section, TableBlock
from fasteeinfer.utils.formatting import printable, terminal_width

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
    full = [max(map(cell_len, column)) for column in columns]
    least = [
        max(cell_len(piece.rstrip()) for cell in column for piece in _pieces(cell)) for column in columns
    ]
    parts: list[list[int]] = [[]]
    for index in range(len(columns)):
        if parts[-1] and sum(least[i] + GAP for i in (*parts[-1], index)) > width + 1:
            parts.append([0] if least[0] + least[index] + 2 * GAP <= width + 1 else [])
        parts[-1].append(index)
    for part in parts:
        widths = {index: full[index] for index in part}
        for _ in range(sum(widths.values()) + GAP * len(part) - width - 1):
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
                yield "─" * (sum(widths.values()) + GAP * len(part) - 1)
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


def as_html(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fasteeinfer", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template(template).render(**values)
