"""Writes data as the plain table, and a result's tables as text."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from pydantic_core import to_json

from fasteeinfer.core import NO_ACTION, Data
from fasteeinfer.io.atomic import replacing
from fasteeinfer.utils import AnyDict, Filename, InputError, TooLargeError

from .names import LABEL_SUFFIX, as_plain_text

BLOCK_ROWS = 20_000
EXCEL_ROWS = 1_048_575


def to_frame(data: Data) -> pd.DataFrame:
    """Text columns hold objects, so that users can edit them freely."""

    def texts(choices: Any, codes: Any) -> Any:
        return np.array([text or np.nan for text in choices], object)[codes]

    owners = data.owners
    times = data.times
    whole = (times % 1 == 0).all() and abs(times).max(initial=0) < 2**53
    replicated = data.followed() & (np.diff(times, append=np.nan) == 0)
    actions = np.where(replicated, NO_ACTION, data.actions)
    is_all_chosen = len(data.action_names) == 1 or data.chosen[actions != NO_ACTION].all()
    columns: list[tuple[str, Any]] = [
        ("trajectory", texts(data.trajectories, owners)),
        ("time", times.astype(int) if whole else times),
        ("action", texts([*data.action_names, None, "?"], actions)),  # NO_ACTION, UNRECORDED
        ("chosen", None if is_all_chosen else data.chosen.astype(int)),
        ("experimenter", data.experimenters and texts(data.experimenters, owners)),
        ("condition", data.conditions and texts(data.conditions, owners)),
        ("depth", data.depth),
        ("load", data.load),
    ]
    for index, (name, values) in enumerate(zip(data.columns, data.values.T, strict=True)):
        if data.below is not None and (below := data.below[:, index]).any():
            values = np.char.add(np.where(below, b"<", b""), _spelt(values)).astype(str).astype(object)
        if data.symbols:
            values = texts([*data.symbols, None], np.nan_to_num(values, nan=-1).astype(int))
        columns.append((name, values))
    if data.labels is not None:
        known = np.where(data.labels < 0, np.nan, data.labels)
        columns += zip([name + LABEL_SUFFIX for name in data.columns], known.T, strict=True)
    table: AnyDict = {}
    for name, cells in columns:
        if cells is not None and table.setdefault(name, cells) is not cells:
            raise InputError(
                f"the component {name!r} has the name of one of the table's own columns; rename it"
            )
    return pd.DataFrame(table)


def save(data: Data, path: Filename) -> None:
    suffix = Path(path).suffix.casefold()
    table = to_frame(data)
    if suffix != ".xlsx":
        return save_frame(table, path, "\t" if suffix == ".tsv" else ",")
    if len(table) > EXCEL_ROWS:
        raise TooLargeError(f"{path}: a workbook holds at most {EXCEL_ROWS:,} rows; save as CSV")
    with replacing(path) as stream:
        table.map(_cell).rename(columns=_cell).to_excel(stream, index=False, engine="openpyxl")


def save_frame(table: pd.DataFrame, path: Filename, separator: str = ",") -> None:
    with replacing(path) as stream:
        write_csv(table, stream, separator)


def write_csv(table: pd.DataFrame, stream: BinaryIO, separator: str = ",") -> None:
    """Several times as fast as `DataFrame.to_csv`, which spends its time on formatting floats one by one."""
    join = separator.encode().join
    stream.write(join(map(_quoted, table)) + b"\n")
    for start in range(0, len(table), BLOCK_ROWS):
        columns = [_spelt(cells) for _, cells in table[start : start + BLOCK_ROWS].items()]
        stream.write(b"\n".join(map(join, zip(*columns, strict=True))) + b"\n")


def _spelt(cells: Any) -> list[bytes]:
    """A number has the shortest spelling that reads back exactly, and NaN is blank."""
    if cells.dtype in (float, int):
        listed = to_json(cells.tolist())[1:-1] + b","
        return listed.replace(b"NaN", b"").replace(b".0,", b",").split(b",")[:-1]
    codes, distinct = pd.factorize(cells)
    return np.array([*map(_quoted, distinct), b""], object)[codes].tolist()


def _quoted(cell: Any) -> bytes:
    text = str(_cell(cell))
    return (text if set(text).isdisjoint(',\t;"\n\r') else '"' + text.replace('"', '""') + '"').encode()


def _cell(value: Any) -> Any:
    """With no text that a spreadsheet would take for a formula."""
    value = "; ".join(value) if isinstance(value, tuple) else value
    return as_plain_text(value) if isinstance(value, str) else value
