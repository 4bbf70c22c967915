"""`Lanes`: sixteen doubles as one Numba value, which LLVM maps to the machine's own vectors.

Explicit vectors need no alias checks and no `reassoc`, compile faster than loops that must be
vectorized, and add in the same order on every machine. Memory is read by address, so that a
column of the data and a register are the same to an operator.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from dimorph.kernels.jit import inlined

WIDTH = 16
STRIDE = 8 * WIDTH  # bytes
_CACHE_LINE = 64  # bytes
_MANTISSA_BITS, _SIGN_BIT, EXPONENTS = 52, 63, 2048  # of a double

Lanes: TypeAlias = Any
Emitter: TypeAlias = Callable[..., Any]  # from a builder and LLVM values, builds the result

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WORD, _LANE_INDEX = ir.IntType(64), ir.IntType(32)
_WORDS = ir.VectorType(_WORD, WIDTH)


class _VectorType(types.Type):
    """Numba's type for a vector of LLVM's."""

    def __init__(self, name: str, element: Any) -> None:
        super().__init__(name)
        self.element = element


@register_model(_VectorType)
def _model(manager: Any, kind: _VectorType) -> Any:
    return models.PrimitiveModel(manager, kind, ir.VectorType(kind.element, WIDTH))


_lanes, _mask = _VectorType("Lanes", ir.DoubleType()), _VectorType("Mask", ir.IntType(1))


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """Returns zeros that start on a cache line: a vector that straddles two loads at half speed."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE  # the bytes to the next line
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """Returns a copy that starts on a cache line."""
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


@inlined
def copy_array(out: np.ndarray, source: np.ndarray) -> None:
    """Does `out[: len(source)] = source` on one axis, for which Numba would allocate."""
    for i in range(len(source)):
        out[i] = source[i]


def _shuffle(builder: Any, vector: Any, picks: Sequence[int]) -> Any:
    """Builds a vector of these lanes."""
    order = ir.VectorType(_LANE_INDEX, len(picks))(list(picks))
    return builder.shuffle_vector(vector, vector, order)


def _spread(builder: Any, value: Any) -> Any:
    """Puts a double into every lane, and leaves anything else as it is."""
    if value.type != ir.DoubleType():
        return value
    first = builder.insert_element(_DOUBLES(None), value, _LANE_INDEX(0))
    return _shuffle(builder, first, [0] * WIDTH)


def _lowering(emit: Emitter) -> Emitter:
    """Returns an emitter in the form that Numba calls."""
    # Numba passes its context, the builder, the signature and the arguments.
    return lambda _, builder, __, args: emit(builder, *(_spread(builder, a) for a in args))


def _llvm(name: str) -> Emitter:
    """Returns the emitter of one of LLVM's own functions."""

    def emit(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(args))
        full_name = f"llvm.{name}.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)

    return emit


def _overload(function: Any, result: Any, emit: Emitter) -> None:
    """Defines one of Python's operators on lanes. One operand may be a double."""
    accepted = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]
    # The first call gives Numba the result's type, and the loop gives it the code.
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


# These three make a function that kernels can call, of one, two or three arguments, from an emitter
# and the result's type.
def _unary(emit: Emitter, result: Any = _lanes) -> Any:
    return intrinsic(lambda _, a: (result(a), _lowering(emit)))


def _binary(emit: Emitter, result: Any = _lanes) -> Any:
    return intrinsic(lambda _, a, b: (result(a, b), _lowering(emit)))


def _ternary(emit: Emitter, result: Any = _lanes) -> Any:
    return intrinsic(lambda _, a, b, c: (result(a, b, c), _lowering(emit)))


def _on_bits(emit: Emitter) -> Emitter:
    """Returns the emitter of an operation on integers, applied to the bits of doubles."""

    def on_doubles(builder: Any, *args: Any) -> Any:
        words = [builder.bitcast(a, _WORDS) for a in args]
        return builder.bitcast(emit(builder, *words), _DOUBLES)

    return on_doubles


def _total(builder: Any, vector: Any) -> Any:
    """Adds the lanes by halves, which is the same order on every machine."""
    count = WIDTH
    while count > 1:
        low = _shuffle(builder, vector, range(count // 2))
        high = _shuffle(builder, vector, range(count // 2, count))
        vector = builder.fadd(low, high)
        count //= 2
    return builder.extract_element(vector, _LANE_INDEX(0))


def _any(builder: Any, mask: Any) -> Any:
    packed = ir.IntType(WIDTH)  # the mask as one integer, with a bit for each lane
    return builder.icmp_unsigned("!=", builder.bitcast(mask, packed), packed(0))


def _load(builder: Any, where: Any) -> Any:
    return builder.load(builder.inttoptr(where, _DOUBLES.as_pointer()), align=8, typ=_DOUBLES)


def _store(builder: Any, where: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(where, _DOUBLES.as_pointer()), align=8)


def _select(builder: Any, *args: Any) -> Any:
    """Chooses with no branch, which the processor could mispredict."""
    chosen = builder.select(*args)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def _horner(builder: Any, x: Any, coefficients: Any) -> Any:
    """Builds a polynomial. The lanes fill several machine vectors, whose steps overlap."""
    *terms, value = [_spread(builder, c) for c in cgutils.unpack_tuple(builder, coefficients)]
    for term in reversed(terms):
        value = _llvm("fmuladd")(builder, value, x, term)
    return value


def by_exponent(name: str, table: Callable[[], list[float]]) -> Any:
    """Returns a function that looks each lane's biased exponent up in a table."""

    def emit(builder: Any, x: Any) -> Any:
        # The table is computed only when a module first needs it.
        values = builder.module.globals.get(name)
        if values is None:
            numbers = ir.ArrayType(ir.DoubleType(), EXPONENTS)(table())
            values = cgutils.global_constant(builder.module, name, numbers)
        with_sign = builder.lshr(builder.bitcast(x, _WORDS), _WORDS(_MANTISSA_BITS))
        places = builder.and_(with_sign, _WORDS(EXPONENTS - 1))
        for lane in map(_LANE_INDEX, range(WIDTH)):
            at = builder.gep(values, [_WORD(0), builder.extract_element(places, lane)])
            x = builder.insert_element(x, builder.load(at), lane)
        return x

    return _unary(emit)


splat = _unary(lambda _, a: a)
load = _unary(_load)
store = _binary(_store, types.void)
total = _unary(_total, types.float64)
any_lane = _unary(_any, types.boolean)
negative = _unary(ir.IRBuilder.fneg)
sqrt = _unary(_llvm("sqrt"))
fabs = _unary(_llvm("fabs"))
rint = _unary(_llvm("rint"))
floor = _unary(_llvm("floor"))
fmod = _binary(ir.IRBuilder.frem)
# These six treat a double's bits as an integer. The shifts move its lowest bits to the exponent or
# the sign, or its exponent to the lowest bits.
bits_to_exponent = _unary(_on_bits(lambda builder, a: builder.shl(a, _WORDS(_MANTISSA_BITS))))
bits_to_sign = _unary(_on_bits(lambda builder, a: builder.shl(a, _WORDS(_SIGN_BIT))))
exponent_to_bits = _unary(_on_bits(lambda builder, a: builder.lshr(a, _WORDS(_MANTISSA_BITS))))
bit_xor = _binary(_on_bits(ir.IRBuilder.xor))
bit_add = _binary(_on_bits(ir.IRBuilder.add))
bit_subtract = _binary(_on_bits(ir.IRBuilder.sub))
copysign = _binary(_llvm("copysign"))
polynomial = _binary(_horner)  # the coefficients are a tuple, lowest power first
fma = _ternary(_llvm("fma"))  # rounds once on every machine
muladd = _ternary(_llvm("fmuladd"))  # rounds once where that is free
where = _ternary(ir.IRBuilder.select)

# On single integers.
either = _ternary(_select, types.int64)  # `either(c, a, b)` is `a if c else b`
popcount = _unary(ir.IRBuilder.ctpop, types.int64)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Returns the address of an array's first byte."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, _WORD)

    return types.int64(array), emit
