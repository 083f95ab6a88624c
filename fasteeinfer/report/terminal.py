"""A section as plain text."""

import io

from rich.console import Console
from rich.text import Text

from fasteeinfer.report import text
from fasteeinfer.report.blocks import Alert, Bullets, Section, Table


def as_text(section: Section) -> str:
    console = Console(file=(stream := io.StringIO()), width=100, force_jupyter=False, force_terminal=False)
    lines: list[str] = [section.title, "=" * min(len(section.title), 100)]
    for block in ["", *section.blocks]:
        if isinstance(block, Table):
            console.print(text.table("", block.header, block.rows, block.left))
            lines = [f"  and {block.hidden:,} more", ""] * bool(block.hidden)
        elif isinstance(block, Bullets):
            lines = [f"- {item}" for item in block.items]
        elif isinstance(block, Alert):
            lines = [f"Warning: {block.text}"]
        elif block:
            lines = [str(block)]
        for line in lines:
            console.print(Text(text.printable(line)))
    return "\n".join(line.rstrip() for line in stream.getvalue().strip().splitlines()) + "\n"
