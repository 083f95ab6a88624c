"""A Numba value of eight doubles, one for each candidate of a block, in one of three arithmetics.

`plain` lanes hold numbers. `log` lanes hold logarithms, so `*` adds them and `+` is logaddexp; `peak`
lanes do too, but their `+` keeps the larger. A recursion written once with `+` and `*` therefore runs
scaled, with an unlimited exponent range, or as Viterbi's algorithm, by the type of its arrays alone.
LLVM splits the vectors to suit the processor: one AVX-512 register, two of AVX2 or four of NEON.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fasteeinfer.kernels import vector_math as vm

Emit = Callable[..., Any]


class Lanes(types.Type):
    def __init__(self, arithmetic: str) -> None:
        self.arithmetic = arithmetic
        super().__init__(f"lanes({arithmetic})")


class Mask(types.Type):
    def __init__(self) -> None:
        super().__init__("lane_mask")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, vm.DOUBLES))
register_model(Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, vm.FLAGS))
PLAIN = Lanes("plain")
MASK = Mask()


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, Lanes | Mask):
        return value
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(vm.DOUBLES, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), vm.WIDTH), None))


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
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=vm.FUSE)


def _comparison(symbol: str) -> dict[str, Emit]:
    return {"plain": lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)}


_add, _subtract, _multiply, _divide = map(_instruction, ("fadd", "fsub", "fmul", "fdiv"))
_define_operator((operator.add, operator.iadd), {"plain": _add, "log": vm.log_add_exp, "peak": vm.larger})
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
    value = vm.doubles(-0.0 if _is_plain(like) else -math.inf)
    return _arithmetic_of(like)(like), _lowering(lambda builder: value, skip=1)


@intrinsic
def from_plain(_: Any, like: Any, value: Any) -> Any:
    """A probability, in the arithmetic of `like`."""
    return _arithmetic_of(like)(like, value), _lowering(_unchanged if _is_plain(like) else vm.log, skip=1)


@intrinsic
def from_log(_: Any, like: Any, value: Any) -> Any:
    """A log-probability, in the arithmetic of `like`."""
    return _arithmetic_of(like)(like, value), _lowering(vm.exp if _is_plain(like) else _unchanged, skip=1)


@intrinsic
def to_plain(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(_unchanged if _is_plain(value) else vm.exp)


@intrinsic
def to_log(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(vm.log if _is_plain(value) else _unchanged)


@intrinsic
def exp(_: Any, value: Any) -> Any:
    return PLAIN(value), _lowering(vm.exp)


@intrinsic
def possible(_: Any, value: Any) -> Any:
    """The lanes whose probability is above 0."""
    floor = vm.doubles(0.0 if _is_plain(value) else -math.inf)
    return MASK(value), _lowering(lambda builder, x: builder.fcmp_ordered(">", x, floor))


@intrinsic
def in_range(_: Any, value: Any, least: Any) -> Any:
    """The lanes that are above `least`, or that are logarithms and so need no such care."""
    floor = None if _is_plain(value) else vm.doubles(-math.inf)
    return MASK(value, least), _lowering(lambda builder, x, low: builder.fcmp_ordered(">", x, floor or low))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), _lowering(vm.larger)


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), _lowering(vm.smaller)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    lanes = next((side for side in (a, b) if isinstance(side, Lanes)), PLAIN)
    return lanes(mask, a, b), _lowering(lambda builder, *values: builder.select(*values))


def lane_swapper(distance: int) -> Any:
    """An intrinsic that exchanges each lane with the one whose number differs in this bit."""
    order = ir.Constant(
        ir.VectorType(ir.IntType(32), vm.WIDTH), [lane ^ distance for lane in range(vm.WIDTH)]
    )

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
        return builder.bitcast(builder.trunc(arguments[0], ir.IntType(vm.WIDTH)), vm.FLAGS)

    return MASK(bits), lower


@intrinsic
def everywhere(_: Any, mask: Any) -> Any:
    def emit(builder: Any, flags: Any) -> Any:
        bits = builder.bitcast(flags, ir.IntType(vm.WIDTH))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(mask), _lowering(emit)
