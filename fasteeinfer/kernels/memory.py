"""Aligned arrays of lanes, and the pointers through which kernels read them."""

import math
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fasteeinfer.kernels.lanes import PLAIN, Lanes
from fasteeinfer.kernels.vector_math import WIDTH

LANE_BYTES = 8 * WIDTH
# The field's name tells a kernel which arithmetic the array is in.
DTYPES = {name: np.dtype([(name, np.float64, WIDTH)]) for name in ("plain", "log", "peak")}


def allocate(*shape: int, arithmetic: str = "plain") -> NDArray[np.void]:
    """Zero-filled lanes, each on its own cache line."""
    raw = np.zeros((math.prod(shape) + 1) * LANE_BYTES, np.uint8)
    return np.ndarray(shape, DTYPES[arithmetic], raw, -addressof(c_char.from_buffer(raw.data)) % LANE_BYTES)


def numbers(lanes: NDArray[np.void]) -> NDArray[np.float64]:
    """A view with the lanes as the last axis."""
    return lanes[lanes.dtype.names[0]]  # type: ignore[index, return-value]


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """A pointer to element `offset` of a contiguous array of any shape, or that far past a pointer."""
    element = source.dtype
    if isinstance(element, types.Record):
        element = Lanes(next(iter(element.fields)))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = arguments[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        start = builder.bitcast(start, context.get_value_type(signature.return_type))
        return builder.gep(start, [context.cast(builder, arguments[1], offset, types.intp)])

    return types.CPointer(element)(source, offset), lower


def _recast(element: Any, pointer: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(element)(pointer), lower


@intrinsic
def doubles_of(_: Any, pointer: Any) -> Any:
    """The same memory, a lane at a time."""
    return _recast(types.float64, pointer)


@intrinsic
def plain_of(_: Any, pointer: Any) -> Any:
    """The same memory, as plain numbers."""
    return _recast(PLAIN, pointer)


@intrinsic
def load_lanes(_: Any, pointer: Any, index: Any) -> Any:
    """Entry `index` of a table of doubles that has one for each lane. It need not be aligned."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table = builder.bitcast(arguments[0], context.get_value_type(signature.return_type).as_pointer())
        return builder.load(
            builder.gep(table, [context.cast(builder, arguments[1], index, types.intp)]), align=8
        )

    return PLAIN(pointer, index), lower


@intrinsic
def atomic_add(_: Any, pointer: Any, amount: Any) -> Any:
    """Returns the value before."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", *arguments, "seq_cst")

    return types.int64(pointer, types.int64), lower


@intrinsic
def atomic_set(_: Any, pointer: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("xchg", *arguments, "seq_cst")

    return types.int64(pointer, types.int64), lower


@intrinsic
def atomic_get(_: Any, pointer: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(pointer), lower
