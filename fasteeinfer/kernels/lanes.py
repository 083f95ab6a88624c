"""A Numba value of eight doubles, one for each candidate of a block, in one of three arithmetics.

`plain` lanes hold numbers. `log` lanes hold logarithms, so `*` adds them and `+` is logaddexp; `peak`
lanes do too, but their `+` keeps the larger. A recursion written once with `+` and `*` therefore runs
scaled, with an unlimited exponent range, or as Viterbi's algorithm, by the type of its arrays alone.
LLVM splits the vectors to suit the processor: one AVX-512 register, two of AVX2 or four of NEON.
"""

import math
import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from fasteeinfer.utils import Floats, log

# LLVM code for the exponential and logarithm of eight doubles at once, to about one rounding error.
# LLVM would otherwise call the C library once for each lane.

WIDTH = 8
DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
WORDS = ir.VectorType(ir.IntType(64), WIDTH)
FLAGS = ir.VectorType(ir.IntType(1), WIDTH)
FUSE = ("contract",)  # fused multiply-add, and no other liberty with IEEE arithmetic

# ln 2 in two parts, so that an exponent times the first is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def doubles(value: float) -> Any:
    return ir.Constant(DOUBLES, [value] * WIDTH)


def words(value: int) -> Any:
    return ir.Constant(WORDS, [value] * WIDTH)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = doubles(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(builder, total, x, doubles(coefficient))
    return total


def _exp(builder: Any, x: Any) -> Any:
    """For x <= 709. Gives 0 below the normal range, and for NaN."""
    rounded = _multiply_add(builder, x, doubles(1 / math.log(2)), doubles(_ROUNDER))
    exponent = builder.fsub(rounded, doubles(_ROUNDER))
    rest = _multiply_add(builder, exponent, doubles(-_LN2_HIGH), x)
    rest = _multiply_add(builder, exponent, doubles(-_LN2_LOW), rest)
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(14)])
    power = builder.shl(builder.add(builder.bitcast(rounded, WORDS), words(1023)), words(52))
    result = builder.fmul(series, builder.bitcast(power, DOUBLES))
    return builder.select(builder.fcmp_ordered(">", x, doubles(-708.0)), result, doubles(0.0))


def _log(builder: Any, x: Any) -> Any:
    """For 0 <= x < 1e290, subnormal numbers included."""
    bits = builder.bitcast(builder.fmul(x, doubles(2.0**54)), WORDS)
    power = builder.ashr(builder.sub(bits, words(_SQRT_HALF_BITS)), words(52))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(power, words(52))), DOUBLES)
    narrow = builder.trunc(builder.sub(power, words(54)), ir.VectorType(ir.IntType(32), WIDTH))
    ratio = builder.fdiv(builder.fsub(mantissa, doubles(1.0)), builder.fadd(mantissa, doubles(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * k + 1) for k in range(10)])
    whole = builder.fmul(builder.sitofp(narrow, DOUBLES), doubles(math.log(2)))
    result = _multiply_add(builder, series, ratio, whole)
    return builder.select(builder.fcmp_ordered(">", x, doubles(0.0)), result, doubles(-math.inf))


def _log_add_exp(builder: Any, a: Any, b: Any) -> Any:
    top = _larger(builder, a, b)
    share = _exp(builder, builder.fsub(_smaller(builder, a, b), top))
    return builder.fadd(top, _log(builder, builder.fadd(share, doubles(1.0))))


# The type, and its operations.

Emit = Callable[..., Any]


class Lanes(types.Type):
    def __init__(self, arithmetic: str) -> None:
        self.arithmetic = arithmetic
        super().__init__(f"lanes({arithmetic})")


class Mask(types.Type):
    def __init__(self) -> None:
        super().__init__("lane_mask")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, DOUBLES))
register_model(Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLAGS))
PLAIN = Lanes("plain")
MASK = Mask()


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, Lanes | Mask):
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(DOUBLES, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def _lowering(emit: Emit, skip: int = 0) -> Emit:
    """Calls `emit(builder, *vectors)`, with scalars copied to every lane and `skip` arguments dropped."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = list(zip(arguments, signature.args, strict=True))[skip:]
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return lower


def _define_operator(symbols: tuple[Any, ...], emitters: dict[str, Emit], result: Any = None) -> None:
    def lanes_among(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) and left == right:
            return left
        mixed = PLAIN in (left, right) and any(isinstance(side, types.Number) for side in (left, right))
        return PLAIN if mixed else None

    def typer(left: Any, right: Any) -> Any:
        lanes = lanes_among(left, right)
        return (result or lanes) if lanes is not None and lanes.arithmetic in emitters else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = emitters[lanes_among(*signature.args).arithmetic]
        return _lowering(emit)(context, builder, signature, arguments)

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for sides in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *sides)(lower)


def _instruction(name: str) -> Emit:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=FUSE)


def _comparison(symbol: str) -> dict[str, Emit]:
    return {"plain": lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)}


_add, _subtract, _multiply, _divide = map(_instruction, ("fadd", "fsub", "fmul", "fdiv"))
_define_operator((operator.add, operator.iadd), {"plain": _add, "log": _log_add_exp, "peak": _larger})
_define_operator((operator.mul, operator.imul), {"plain": _multiply, "log": _add, "peak": _add})
_define_operator((operator.truediv,), {"plain": _divide, "log": _subtract, "peak": _subtract})
_define_operator((operator.sub,), {"plain": _subtract})
_define_operator((operator.lt,), _comparison("<"), MASK)
_define_operator((operator.le,), _comparison("<="), MASK)
_define_operator((operator.gt,), _comparison(">"), MASK)


def _unchanged(builder: Any, value: Any) -> Any:
    return value


def _is_plain(like: Any) -> bool:
    return bool(_arithmetic_of(like) == PLAIN)


def _arithmetic_of(like: Any) -> Any:
    """`like` is a value or a pointer to values."""
    return like if isinstance(like, Lanes) else like.dtype


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return PLAIN(value), _lowering(_unchanged)


@intrinsic
def stored(_: Any, like: Any, value: Any) -> Any:
    """A value that is already written in the arithmetic of `like`."""
    return _arithmetic_of(like)(like, value), _lowering(_unchanged, skip=1)


@intrinsic
def zero(_: Any, like: Any) -> Any:
    """Probability 0 in the arithmetic of `like`."""
    # With +0.0, LLVM turns short clearing loops into calls of memset, whose stores stall the next loads.
    value = doubles(-0.0 if _is_plain(like) else -math.inf)
    return _arithmetic_of(like)(like), _lowering(lambda builder: value, skip=1)


@intrinsic
def from_plain(_: Any, like: Any, value: Any) -> Any:
    """A probability, in the arithmetic of `like`."""
    return _arithmetic_of(like)(like, value), _lowering(_unchanged if _is_plain(like) else _log, skip=1)


@intrinsic
def from_log(_: Any, like: Any, value: Any) -> Any:
    """A log-probability, in the arithmetic of `like`."""
    return _arithmetic_of(like)(like, value), _lowering(_exp if _is_plain(like) else _unchanged, skip=1)


@intrinsic
def to_plain(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(_unchanged if _is_plain(value) else _exp)


@intrinsic
def to_log(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(_log if _is_plain(value) else _unchanged)


@intrinsic
def possible(_: Any, value: Any) -> Any:
    """The lanes whose probability is above 0."""
    floor = doubles(0.0 if _is_plain(value) else -math.inf)
    return MASK(value), _lowering(lambda builder, x: builder.fcmp_ordered(">", x, floor))


@intrinsic
def exp(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(_exp)


@intrinsic
def in_range(_: Any, value: Any, least: Any) -> Any:
    """The lanes that are above `least`, or that are logarithms and so need no such care."""
    floor = None if _is_plain(value) else doubles(-math.inf)
    return MASK(value, least), _lowering(lambda builder, x, low: builder.fcmp_ordered(">", x, floor or low))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), _lowering(_larger)


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), _lowering(_smaller)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    lanes = next((side for side in (a, b) if isinstance(side, Lanes)), PLAIN)
    return lanes(mask, a, b), _lowering(lambda builder, *values: builder.select(*values))


def lane_swapper(distance: int) -> Any:
    """An intrinsic that exchanges each lane with the one whose number differs in this bit."""
    order = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), [lane ^ distance for lane in range(WIDTH)])

    @intrinsic
    def swap(_: Any, value: Any) -> Any:
        return value(value), _lowering(lambda builder, x: builder.shuffle_vector(x, x, order))

    return swap


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    """As it is stored."""
    return types.float64(value), _lowering(lambda builder, x: builder.extract_element(x, ir.IntType(32)(0)))


@intrinsic
def lanes_in(_: Any, bits: Any) -> Any:
    """The lanes whose bit is set."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.trunc(arguments[0], ir.IntType(WIDTH)), FLAGS)

    return MASK(bits), lower


@intrinsic
def everywhere(_: Any, mask: Any) -> Any:
    def emit(builder: Any, flags: Any) -> Any:
        bits = builder.bitcast(flags, ir.IntType(WIDTH))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(mask), _lowering(emit)


# Aligned arrays of lanes, and the pointers through which kernels read them.

LaneArray = NDArray[np.void]
LANE_BYTES = 8 * WIDTH
# The field's name tells a kernel which arithmetic the array is in.
DTYPES = {name: np.dtype([(name, np.float64, WIDTH)]) for name in ("plain", "log", "peak")}


def allocate(*shape: int, arithmetic: str = "plain") -> LaneArray:
    """Zero-filled lanes, each on its own cache line."""
    raw = np.zeros((math.prod(shape) + 1) * LANE_BYTES, np.uint8)
    return np.ndarray(shape, DTYPES[arithmetic], raw, -addressof(c_char.from_buffer(raw.data)) % LANE_BYTES)


def numbers(lanes: LaneArray) -> Floats:
    """A view with the lanes as the last axis."""
    return lanes[lanes.dtype.names[0]]  # type: ignore[index, return-value]


def in_logs(plain: LaneArray) -> LaneArray:
    logs = allocate(*plain.shape, arithmetic="log")
    numbers(logs)[:] = log(numbers(plain))
    return logs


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


def _atomic(operation: str) -> Any:
    """An intrinsic that changes a word by this operation, and returns its value before."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw(operation, *arguments, "seq_cst")

    return intrinsic(lambda _, pointer, amount: (types.int64(pointer, types.int64), lower))


atomic_add = _atomic("add")
atomic_set = _atomic("xchg")


@intrinsic
def atomic_get(_: Any, pointer: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(pointer), lower
