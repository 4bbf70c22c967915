"""Quicker ways through Numba's typing and lowering. Other users of Numba never meet them."""

import operator
from copy import copy
from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils, compiler, registry
from numba.extending import lower_builtin

_DEFAULT_FLAGS = compiler.Flags().values()


class Flags(compiler.Flags):
    """Numba hashes and compares the flags several times for each call that it types."""

    def values(self) -> dict[str, Any]:
        return {**_DEFAULT_FLAGS, **self._values}


def _parts(index: Any) -> list[Any]:
    """Returns the type of an index along each axis."""
    return list(index) if isinstance(index, types.BaseTuple) else [index]


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Reads or writes a number in a record's array. A negative index does not count from the end.

    The test for one would delay each step down a tree.
    """
    kind, index_kind, *value_kind = signature.args
    array, index, *value = arguments  # only a write has a value
    data = context.data_model_manager[kind].get_field_position("data")
    pointer = builder.extract_value(array, data)
    is_tuple = isinstance(index_kind, types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
    for part, at, stride in zip(_parts(index_kind), indices, kind.strides, strict=True):
        at = context.cast(builder, at, part, types.intp)
        offset = builder.mul(at, at.type(stride // kind.strides[-1]))
        pointer = builder.gep(pointer, [offset], inbounds=True)
    if not value:
        return context.unpack_value(builder, kind.dtype, pointer)
    number = context.cast(builder, *value, *value_kind, kind.dtype)
    context.pack_value(builder, kind.dtype, number, pointer)
    return context.get_dummy_value()


lower_builtin(_element, types.VarArg(types.Any))(_element)


class _Operator(types.Function):
    """Remembers its signatures. Numba tries dozens of rules at each use of an operator."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return _signature(self, context, tuple(args))

    def get_impl_key(self, sig: Any) -> Any:
        """Sends the indexing of a number in a record's array to `_element`."""
        if self.typing_key in (operator.getitem, operator.setitem):
            array, parts = sig.args[0], _parts(sig.args[1])
            in_record = isinstance(array, types.NestedArray) and array.dtype in types.number_domain
            are_whole = all(isinstance(part, types.Integer) for part in parts)
            if in_record and are_whole and len(parts) == array.ndim:
                return _element
        return super().get_impl_key(sig)


@cache
def _signature(function: _Operator, context: Any, kinds: tuple[Any, ...]) -> Any:
    return types.Function.get_call_type(function, context, kinds, {})


@cache
def typing_context() -> Any:
    """Returns Numba's typing context, but with each operator as an `_Operator`."""
    usual = registry.cpu_target.typing_context

    def resolve(value: Any) -> Any:
        kind = usual.resolve_value_type(value)
        is_operator = getattr(value, "__module__", None) == operator.add.__module__
        return _Operator(kind.templates) if is_operator else kind

    context = copy(usual)
    context.resolve_value_type = resolve
    return context
