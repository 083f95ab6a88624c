"""Numbers and names as people read them."""

import math
import shutil
from collections.abc import Sequence
from typing import Any

# How many rows, columns or names a reader is shown, by how much they matter.
FEW = 6
SEVERAL = 12
MANY = 20
LINE = 100  # characters: wider lines are hard to read


def duration(seconds: float) -> str:
    """To two figures, in a unit that suits."""
    units = ("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60)
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{float(f'{seconds / size:.2g}'):,.12g} {name}"


def chance(probability: float) -> str:
    """Never rounded to certainty."""
    return "> 0.99" if probability > 0.99 else "< 0.01" if probability < 0.01 else f"{probability:.2f}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    number = f"{count:,}" if count < 10**12 else f"about 10^{math.log10(count):.0f}"
    return f"{number} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = SEVERAL, between: str = ", ") -> str:
    shown = between.join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def terminal_width() -> int:
    return min(shutil.get_terminal_size((LINE, 0)).columns, LINE)


def printable(text: str) -> str:
    """Control characters, such as those that reverse the direction of writing, are spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def frame_text(table: Any, number: str = "{:.4g}") -> str:
    """A DataFrame for the terminal, with its floats in that format."""
    table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    return table.to_string(index=False, line_width=terminal_width(), na_rep="", float_format=number.format)


def shortened(name: Any, most: int = 32) -> str:
    """Both ends are kept: names of taxa often differ only in the last word."""
    text = printable(str(name))
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def value_text(value: Any) -> str:
    """An unknown's value. A general model's may be a vector."""
    if isinstance(value, tuple):
        return f"({listed([f'{v:.3g}' if isinstance(v, float) else value_text(v) for v in value], 8)})"
    if isinstance(value, int) and value:
        return f"{value:+g}"
    return f"{value:g}" if isinstance(value, float) else str(value)
