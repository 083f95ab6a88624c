"""What the readers of problem and network files share: getting the text, and naming the file in errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fasteeinfer.errors import InputError, TooLargeError

MAX_BYTES = 32 << 20


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Starts the message of any InputError from the block with `path`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def read_definition(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text; save it with that encoding") from None
    if len(text) > MAX_BYTES:
        raise TooLargeError(f"over the limit of {MAX_BYTES >> 20} MB for a problem or a network")
    return text
