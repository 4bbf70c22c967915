"""`Lanes`: sixteen doubles as one Numba value, which LLVM maps to the machine's own vectors.

Explicit vectors need no alias checks and no `reassoc`, compile faster than loops that must be
vectorized, and add in the same order on every machine. Memory is read by address, so that a
column of the data and a register are the same to an operator.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
STRIDE = 8 * WIDTH  # bytes

Lanes: TypeAlias = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    pass


class _MaskType(types.Type):
    pass


_lanes, _mask = _LanesType("Lanes"), _MaskType("Mask")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))
register_model(_MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), WIDTH))
)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An array that starts on a cache line: a vector that straddles two loads at half speed."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(vector, vector, order)


def _spread(builder: Any, value: Any) -> Any:
    """A double goes to every lane; anything else stays as it is."""
    if value.type != ir.DoubleType():
        return value
    first = builder.insert_element(ir.Constant(_DOUBLES, None), value, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * WIDTH)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, builder, __, args: emit(builder, *(_spread(builder, a) for a in args))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(args))
        full_name = f"llvm.{name}.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)

    return emit


def _overload(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    accepted = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]
    type_callable(function)(lambda _: lambda a, b: result if (a, b) in accepted else None)
    for pair in accepted:
        lower_builtin(function, *pair)(_lowering(emit))


_overload(operator.add, _lanes, ir.IRBuilder.fadd)
_overload(operator.sub, _lanes, ir.IRBuilder.fsub)
_overload(operator.mul, _lanes, ir.IRBuilder.fmul)
_overload(operator.truediv, _lanes, ir.IRBuilder.fdiv)
_overload(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_overload(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_overload(operator.eq, _mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))


def _unary(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    return intrinsic(lambda _, a: (result(a), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_lanes(a, b), _lowering(emit)))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: (_lanes(a, b, c), _lowering(emit)))


def _on_bits(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, *args: builder.bitcast(
        emit(builder, *(builder.bitcast(a, _WORDS) for a in args)), _DOUBLES
    )


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * WIDTH)


def _total(builder: Any, vector: Any) -> Any:
    half = WIDTH // 2
    while half:
        low = _shuffle(builder, vector, list(range(half)))
        vector = builder.fadd(low, _shuffle(builder, vector, list(range(half, 2 * half))))
        half //= 2
    return builder.extract_element(vector, ir.IntType(32)(0))


def _any(builder: Any, mask: Any) -> Any:
    packed = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, packed), packed(0))


def _load(builder: Any, where: Any) -> Any:
    return builder.load(builder.inttoptr(where, _DOUBLES.as_pointer()), align=8, typ=_DOUBLES)


def _horner(builder: Any, x: Any, coefficients: Any) -> Any:
    """The lanes fill several of the machine's vectors, whose steps overlap."""
    *terms, value = [_spread(builder, c) for c in cgutils.unpack_tuple(builder, coefficients)]
    for term in reversed(terms):
        value = _llvm("fmuladd")(builder, value, x, term)
    return value


def by_exponent(name: str, table: Callable[[], list[float]]) -> Any:
    """A function that looks each lane's biased exponent up in a table of 2,048 numbers."""

    def emit(builder: Any, x: Any) -> Any:
        values = builder.module.globals.get(name)
        if values is None:
            numbers = ir.Constant(ir.ArrayType(ir.DoubleType(), 2048), table())
            values = cgutils.global_constant(builder.module, name, numbers)
        places = builder.and_(builder.lshr(builder.bitcast(x, _WORDS), _words(52)), _words(2047))
        for lane in map(ir.IntType(32), range(WIDTH)):
            at = builder.gep(values, [ir.IntType(64)(0), builder.extract_element(places, lane)])
            x = builder.insert_element(x, builder.load(at), lane)
        return x

    return _unary(emit)


splat = _unary(lambda _, a: a)
load = _unary(_load)
total = _unary(_total, types.float64)
any_lane = _unary(_any, types.boolean)
negative = _unary(ir.IRBuilder.fneg)
sqrt = _unary(_llvm("sqrt"))
fabs = _unary(_llvm("fabs"))
rint = _unary(_llvm("rint"))
floor = _unary(_llvm("floor"))
fmod = _binary(ir.IRBuilder.frem)
bits_to_exponent = _unary(_on_bits(lambda builder, a: builder.shl(a, _words(52))))
bits_to_sign = _unary(_on_bits(lambda builder, a: builder.shl(a, _words(63))))
exponent_to_bits = _unary(_on_bits(lambda builder, a: builder.lshr(a, _words(52))))
bit_xor = _binary(_on_bits(ir.IRBuilder.xor))
bit_add = _binary(_on_bits(ir.IRBuilder.add))
bit_subtract = _binary(_on_bits(ir.IRBuilder.sub))
copysign = _binary(_llvm("copysign"))
polynomial = _binary(_horner)  # the coefficients are a tuple, lowest power first
fma = _ternary(_llvm("fma"))  # rounds once on every machine
muladd = _ternary(_llvm("fmuladd"))  # rounds once where that is free
where = _ternary(ir.IRBuilder.select)


@intrinsic
def store(_: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], _DOUBLES.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(types.int64, _lanes), emit


@intrinsic
def either(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """The integer `a if condition else b`, with no branch that the processor could mispredict."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def address(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), emit


def _scalar(signature: Any, emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (signature, lambda _, builder, __, args: emit(builder, *args)))


float_bits = _scalar(
    types.uint64(types.float64), lambda builder, a: builder.bitcast(a, ir.IntType(64))
)
popcount = _scalar(types.int64(types.uint64), ir.IRBuilder.ctpop)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
