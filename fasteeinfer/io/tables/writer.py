"""Writes data as the plain table, and a result's tables as text."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from pydantic_core import to_json

from fasteeinfer.core.data import NO_ACTION, Data
from fasteeinfer.io.atomic import replacing
from fasteeinfer.io.tables.names import LABEL_SUFFIX, as_plain_text
from fasteeinfer.utils.errors import InputError, TooLargeError

BLOCK_ROWS = 20_000
EXCEL_ROWS = 1_048_575


def to_frame(data: Data) -> pd.DataFrame:
    """Text columns hold objects, so that users can edit them freely."""
    cells = _columns(data, str).items()
    return pd.DataFrame({n: np.asarray(c, object) if isinstance(c, pd.Categorical) else c for n, c in cells})


def write_csv(data: Data, stream: BinaryIO) -> None:
    _write_text(stream, _columns(data, as_plain_text), b",")


def save(data: Data, path: str | os.PathLike[str]) -> None:
    suffix = Path(path).suffix.casefold()
    columns = _columns(data, as_plain_text)
    if suffix == ".xlsx" and len(data) > EXCEL_ROWS:
        raise TooLargeError(f"{path}: a workbook holds at most {EXCEL_ROWS:,} rows; save as CSV")
    with replacing(path) as stream:
        if suffix == ".xlsx":
            pd.DataFrame(columns).to_excel(stream, index=False, engine="openpyxl")
        else:
            _write_text(stream, columns, b"\t" if suffix == ".tsv" else b",")


def _columns(data: Data, spell: Callable[[str], str]) -> dict[str, Any]:
    """Each is an array of numbers or a Categorical of text, which `spell` may keep from being a formula."""

    def texts(choices: Any, codes: np.ndarray) -> Any:
        return pd.Categorical([text and spell(text) for text in choices])[codes]

    owners = np.repeat(np.arange(len(data.trajectories)), np.diff(data.starts))
    whole = (data.times == np.floor(data.times)).all() and np.abs(data.times).max(initial=0) < 2**53
    replicated = data.followed() & (np.diff(data.times, append=np.nan) == 0)
    actions = np.where(replicated, NO_ACTION, data.actions)
    columns = [
        ("trajectory", texts(data.trajectories, owners)),
        ("time", data.times.astype(np.int64) if whole else data.times),
        ("action", texts([*data.action_names, None, "?"], actions)),  # NO_ACTION, UNRECORDED
    ]
    if len(data.action_names) > 1 and not data.chosen[actions != NO_ACTION].all():
        columns.append(("chosen", data.chosen.astype(np.int64)))
    listed = {"experimenter": data.experimenters, "condition": data.conditions}
    columns += [(name, texts(names, owners)) for name, names in listed.items() if names is not None]
    columns += [] if data.depth is None else [("depth", data.depth)]
    columns += [] if data.load is None else [("load", data.load)]
    for index, (name, values) in enumerate(zip(data.columns, data.values.T, strict=True)):
        if data.below is not None and data.below[:, index].any():
            marks = np.where(data.below[:, index], "<", "")
            values = pd.Categorical(marks.astype(object) + [cell.decode() for cell in _numbers(values)])
        if data.symbols is not None:
            values = texts([*data.symbols, None], np.nan_to_num(values, nan=-1).astype(int))
        columns.append((name, values))
    if data.labels is not None:
        known = np.where(data.labels < 0, np.nan, data.labels)
        columns += [(name + LABEL_SUFFIX, column) for name, column in zip(data.columns, known.T, strict=True)]
    if len(dict(columns)) < len(columns):
        twice = pd.Series([name for name, _ in columns]).mode()[0]
        raise InputError(f"the component {twice!r} has the name of one of the table's own columns; rename it")
    return {spell(name): cells for name, cells in columns}


def _write_text(stream: BinaryIO, columns: dict[str, Any], separator: bytes) -> None:
    """Several times as fast as `DataFrame.to_csv`, which spends its time on formatting floats one by one."""
    stream.write(separator.join(map(_quoted, columns)) + b"\n")
    texts = {name: cells.categories for name, cells in columns.items() if isinstance(cells, pd.Categorical)}
    spellings = {name: np.array([*map(_quoted, cells), b""], dtype=object) for name, cells in texts.items()}
    for start in range(0, len(columns["time"]), BLOCK_ROWS):
        block = {name: cells[start : start + BLOCK_ROWS] for name, cells in columns.items()}
        parts = [spellings[n][c.codes].tolist() if n in texts else _numbers(c) for n, c in block.items()]
        stream.write(b"\n".join(map(separator.join, zip(*parts, strict=True))) + b"\n")


def _numbers(values: np.ndarray) -> list[bytes]:
    """The shortest spelling of each that reads back exactly; blank for NaN."""
    listed = to_json(values.tolist())[1:-1] + b","
    return listed.replace(b"NaN", b"").replace(b".0,", b",").split(b",")[:-1]


def _quoted(text: str) -> bytes:
    plain = not any(mark in text for mark in ',\t;"\n\r')
    return (text if plain else '"' + text.replace('"', '""') + '"').encode()


def _cell(value: Any) -> Any:
    value = "; ".join(value) if isinstance(value, tuple) else value
    return as_plain_text(value) if isinstance(value, str) else value


def save_frame(table: pd.DataFrame, path: str | os.PathLike[str], separator: str = ",") -> None:
    """No text in it is one that a spreadsheet would take for a formula."""
    texts = {name: table[name].map(_cell) for name in table.select_dtypes(exclude="number")}
    with replacing(path) as stream:
        table.assign(**texts).to_csv(stream, sep=separator, index=False, lineterminator="\n")
