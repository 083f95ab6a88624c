"""What the readers share: text, rows, plain names, and errors that name the file."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path

from fasteeinfer.utils import InputError, TooLargeError

MAX_BYTES = 32 << 20
# In this order: any UTF-8 would pass for the others, garbled. The last takes every byte, so none is guessed.
ENCODINGS = "utf-8", "windows-1252", "latin-1"

_COMMENT = re.compile(r'("[^"]*")|(?:^|(?<=\s))#.*')  # a quoted cell is matched first, to be kept
_is_identifier = re.compile(r"(?!(?i:not|and|or|xor|true|false|targets)$)[A-Za-z_][A-Za-z0-9_]*").fullmatch


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Starts the message of any InputError from the block with `path`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def as_utf8(raw: bytes, encoding: str | None = None, advice: str = "") -> bytes:
    """With "\\n" ending each line. A byte-order mark settles the encoding, and is removed."""
    if encoding or not raw.isascii():  # ASCII is UTF-8 already, and large files nearly always are
        from bs4 import UnicodeDammit

        text = UnicodeDammit(raw, user_encodings=[encoding or "utf-8", *ENCODINGS]).unicode_markup
        raw = (text or "").encode(errors="replace")
    if b"\0" in raw:
        raise InputError(f"this is not text in a known encoding; save it as UTF-8{advice}")
    if b"\r" in raw:
        raw = raw.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return raw


def read_definition(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror or error}") from None
    if len(raw) > MAX_BYTES:
        raise TooLargeError(f"over the limit of {MAX_BYTES >> 20} MB for a problem or a network")
    return as_utf8(raw).decode()


def split_rows(text: str, separators: str, share: float = 0.5) -> list[tuple[int, list[str]]]:
    """Each line's number and cells, less comments and empty rows.

    Cells are split at the first of `separators` that this `share` of the lines use, or else at blanks.
    """
    bare = (_COMMENT.sub(r"\1", line) for line in text.split("\n"))
    lines = {number: line for number, line in enumerate(bare, 1) if line.strip(' \t,;"')}
    unquoted = [re.sub('"[^"]*"', "", line) for line in lines.values()]
    needed = max(1, share * len(lines))
    separator = next((s for s in separators if sum(s in line for line in unquoted) >= needed), " ")
    rows = []
    for number, line in lines.items():
        line = line.replace("\t", " ").strip() if separator == " " else line
        csv.field_size_limit(max(csv.field_size_limit(), len(line)))  # a published rule can take megabytes
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct spelling of each name that `.bnet` and SBML readers accept, changing as few as it can."""
    spelling = {name: name for name in names}
    taken = set(filter(_is_identifier, spelling))
    for number, name in enumerate(filterfalse(_is_identifier, spelling), 1):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        plain = plain if _is_identifier(plain) else f"v_{plain}"
        while plain in taken:
            plain += f"_{number}"
        taken.add(plain)
        spelling[name] = plain
    return spelling
