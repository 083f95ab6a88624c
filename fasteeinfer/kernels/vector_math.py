"""LLVM code for the exponential and logarithm of eight doubles at once, to about one rounding error.

LLVM would otherwise call the C library once for each lane.
"""

import math
from typing import Any

from llvmlite import ir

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


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = doubles(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(builder, total, x, doubles(coefficient))
    return total


def exp(builder: Any, x: Any) -> Any:
    """For x <= 709. Gives 0 below the normal range, and for NaN."""
    rounded = _multiply_add(builder, x, doubles(1 / math.log(2)), doubles(_ROUNDER))
    exponent = builder.fsub(rounded, doubles(_ROUNDER))
    rest = _multiply_add(builder, exponent, doubles(-_LN2_HIGH), x)
    rest = _multiply_add(builder, exponent, doubles(-_LN2_LOW), rest)
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(14)])
    power = builder.shl(builder.add(builder.bitcast(rounded, WORDS), words(1023)), words(52))
    result = builder.fmul(series, builder.bitcast(power, DOUBLES))
    return builder.select(builder.fcmp_ordered(">", x, doubles(-708.0)), result, doubles(0.0))


def log(builder: Any, x: Any) -> Any:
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


def log_add_exp(builder: Any, a: Any, b: Any) -> Any:
    top = larger(builder, a, b)
    share = exp(builder, builder.fsub(smaller(builder, a, b), top))
    return builder.fadd(top, log(builder, builder.fadd(share, doubles(1.0))))
