"""Writes that leave the earlier file whole if they fail."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fasteeinfer.utils import Filename, InputError


def is_stream(path: Filename) -> bool:
    """A pipe, a device, or a descriptor such as /dev/stdout, which may lead to someone's log."""
    descriptor = Path(path).as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return descriptor or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def _draft(path: Filename) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and a name beside it that is gone after the block."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        yield target, draft
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def check_writable(path: Filename) -> None:
    """Refuses now, and leaves no trace, if `replacing` would be refused. Permissions alone do not tell."""
    with _draft(path) as (target, draft):
        if is_stream(path):
            return
        if not target.parent.is_dir():
            raise InputError(f"{path}: cannot write: there is no folder {Path(path).parent}")
        with suppress(FileNotFoundError):
            target.stat()  # fails for a name that the file system does not allow
        with draft.open("xb") as stream:
            stream.write(b"\n")  # a full disk may still take an empty file


@contextmanager
def replacing(path: Filename) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once the block has ended without error."""
    with _draft(path) as (target, draft):
        if is_stream(path):
            with open(path, "ab") as stream:
                yield stream
            return
        # Created no more open than the earlier file, since some shared file systems refuse `chmod`.
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            with suppress(OSError):
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)


def write_text(path: Filename, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())
