"""The one format for what the package saves: versioned JSON, with arrays inside it in NumPy's own format."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fasteeinfer import __version__
from fasteeinfer.utils import AnyDict, AnyMapping, Filename, InputError

from .atomic import write_text

FORMAT_VERSION = 2  # version 1 has no checksum


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return {"$array": base64.b64encode(buffer.getbuffer()).decode()}
    if isinstance(value, Mapping):  # a user's key that starts with $ gains another
        return {f"${key}" if key.startswith("$") else key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encode, value))
    if isinstance(value, np.generic):
        value = value.item()
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decode(table: AnyDict) -> Any:
    if "$array" in table:
        return np.load(io.BytesIO(base64.b64decode(table["$array"])), allow_pickle=False)
    if "$float" in table:
        return float(table["$float"])
    return {key.removeprefix("$"): item for key, item in table.items()}


def dumps(content: Any) -> str:
    """Text for tables, lists, numbers and arrays. Tuples come back as lists."""
    return json.dumps(_encode(content), allow_nan=False)


def loads(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_decode)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def file_text(kind: str, content: AnyMapping) -> str:
    header = {"format": f"fasteeinfer {kind}", "format_version": FORMAT_VERSION, "written_by": __version__}
    text = dumps({**header, **content})
    return f'{text[:-1]}, "checksum": "{_checksum(text)}"}}'


def write(path: Filename, kind: str, content: AnyMapping) -> None:
    write_text(path, file_text(kind, content))


def read(path: Filename, kind: str) -> AnyDict:
    """What `write` was given, and its header. The checksum is of the content, so it survives re-indenting."""
    try:
        raw = Path(path).read_bytes()
        plain = json.loads(raw)
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: this is not a saved {kind}, or it is damaged") from None
    found = plain.get("format") if isinstance(plain, dict) else None
    if found != f"fasteeinfer {kind}":
        raise InputError(f"{path}: this is not a saved {kind}" + (f" but a {found}" if found else ""))
    if (version := plain.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: its format version is {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
        )
    checksum = plain.pop("checksum", None)
    if (checksum, version) != (None, 1) and checksum != _checksum(json.dumps(plain)):
        raise InputError(f"{path}: this {kind} is damaged or was edited: it does not match its checksum")
    del plain
    try:
        return loads(raw)
    except Exception:  # format 1 has no checksum, and NumPy has many ways to fail on a damaged array
        raise InputError(f"{path}: this {kind} is damaged: an array cannot be read") from None


_OPENING = b'"format": "fasteeinfer '


def sources_of(path: Path) -> list[Path]:
    """Its data, its problem and the files that the problem names. Any other file has none."""
    names: list[object] = []

    def note(table: dict) -> dict:
        if {"source", "columns", "values"} <= table.keys():
            names.append(table["source"])
        if {"kind", "tables"} <= table.keys():
            names.append(f"{table['tables'].get('name')}.toml")
            names.append((table["tables"].get("data") or {}).get("metadata"))
            names.extend(table["tables"].get("read_from") or ())
        return table

    # A file that cannot be read is reported by the command that needs it.
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError), path.open("rb") as stream:
        if _OPENING in (start := stream.read(64)):
            json.loads(start + stream.read(), object_hook=note)
    return [Path(name) for name in names if isinstance(name, str) and Path(name).name]
