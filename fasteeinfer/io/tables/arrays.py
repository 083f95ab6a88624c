"""Data from NumPy arrays, which pass through the same checks as a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.data import NO_ACTION, UNRECORDED, Data
from fasteeinfer.core.model import Model
from fasteeinfer.io.tables.names import LABEL_SUFFIX
from fasteeinfer.io.tables.reader import read_sheet, wanted_names
from fasteeinfer.io.tables.sheet import Sheet
from fasteeinfer.utils.errors import InputError


def read_arrays(problem: Model, values: Any, by_row: Mapping[str, Any], by_series: Mapping[str, Any]) -> Data:
    """See `Data.from_arrays`."""
    width = len(problem.components)
    if problem.inhibitors and np.shape(next(iter(values), ()))[-1:] != (width,):  # these need no columns
        width -= len(problem.inhibitors)
    several = _is_several(values, width)
    readings = [_table(part, width, "values") for part in (values if several else [values])]
    lengths = [len(part) for part in readings]
    columns: list[tuple[str, Any]] = []
    for name, column in zip(problem.components, np.concatenate(readings).T, strict=False):
        columns.append((name, _named(column, problem.symbols, "values") if problem.symbols else column))
    for name, given in by_row.items():
        if given is not None:
            columns += _row_columns(name, given if several else [given], lengths, problem)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for name, listed in by_series.items():
        if listed is None and name == "trajectory":
            listed = range(1, len(lengths) + 1)
        if listed is not None:
            listed = [listed] if isinstance(listed, str) else list(listed)
            if len(listed) != len(lengths) or (name == "trajectory" and len(set(listed)) < len(listed)):
                raise InputError(f"arrays: each of the {len(lengths)} trajectories needs its own {name} name")
            columns.append((name, np.array(listed)[owners]))
    names, fields = map(list, zip(*columns, strict=True))
    lines = np.arange(len(owners)) + 1
    return read_sheet(Sheet(names, fields, lines, "arrays", wanted_names(problem, plain=True)), problem)


def _is_several(values: Any, width: int) -> bool:
    if isinstance(values, list | tuple) and values:
        first = _array(values[0], "values")
        return first.ndim == 2 or (width == 1 and first.ndim == 1 and any(np.size(p) > 1 for p in values))
    return _array(values, "values").ndim == 3


def _array(given: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
        return array if array.dtype.kind not in "Mm" else pd.Series(array).to_numpy(object)
    except ValueError:
        raise InputError(f"arrays: the rows of {name} differ in length") from None


def _table(given: Any, width: int, name: str) -> NDArray[Any]:
    table = _array(given, name)
    table = table[:, None] if table.ndim == 1 and width == 1 else table
    if table.ndim != 2 or table.shape[1] != width or not len(table):
        raise InputError(f"arrays: {name} must have the shape (rows, {width}), with rows, not {table.shape}")
    return table


def _row_columns(name: str, parts: Any, lengths: list[int], problem: Model) -> list[tuple[str, Any]]:
    if not hasattr(parts, "__len__") or len(parts) != len(lengths):
        raise InputError(f"arrays: {name} must be listed for each of the {len(lengths)} trajectories")
    arrays = []
    for number, (part, length) in enumerate(zip(parts, lengths, strict=True), start=1):
        array = _table(part, len(problem.components), name) if name == "labels" else _array(part, name)
        if name == "action" and array.ndim == 1:
            array = _named(array, problem.action_names, name)
            array = np.append(array, "") if len(array) == length - 1 else array
        if array.ndim != 1 + (name == "labels") or len(array) != length:
            raise InputError(f"arrays: trajectory {number} has {length} rows, but {name} has {array.shape}")
        arrays.append(array)
    joined = np.concatenate(arrays)
    if name == "labels":
        return [(c + LABEL_SUFFIX, column) for c, column in zip(problem.components, joined.T, strict=True)]
    return [(name, joined)]


def _named(cells: NDArray[Any], names: tuple[str, ...], what: str) -> NDArray[Any]:
    """Indices as names. As in `Data`, -1 is unrecorded and -2 or NaN is blank."""
    if cells.dtype.kind not in "fiub":
        return cells.astype(object)
    indices = np.nan_to_num(cells.astype(np.float64), nan=NO_ACTION)
    if (bad := (indices < NO_ACTION) | (indices >= len(names)) | (indices != np.floor(indices))).any():
        raise InputError(f"arrays: {what} {cells[bad][0]} is not an index from 0 to {len(names) - 1}")
    choices = np.array([*names, "", ""], dtype=object)
    choices[UNRECORDED] = "?"
    return choices[indices.astype(np.intp)]
