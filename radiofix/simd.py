"""Short vectors of floats for numba's loops, as LLVM's own vector type, which it fits to any processor.

numba vectorises only an innermost loop, so sums over many vectors would each go through memory. A `Vector`
is one value, and stays in registers. It takes + - * / >, `abs`, `min`, `max` and `math.sqrt`, lane by lane,
with another or with a number. No index is checked.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

Vector = Any
CACHE_LINE = 64

_intrinsic: Any = extending.intrinsic  # what it makes is called without the first argument
_INT = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, lanes: int, dtype: Any) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(f"Vector({lanes}, {dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.lanes))


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + CACHE_LINE, np.uint8)
    first = -room.ctypes.data % CACHE_LINE
    return room[first : first + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def vectors_of(lanes: int, dtype: DTypeLike = np.float32) -> tuple[Any, Any]:
    """`load(table, row, number)`, from rows of such vectors or of uint8 ones; and `splat(value)`."""
    kind = _VectorType(lanes, from_dtype(np.dtype(dtype)))

    @_intrinsic
    def load(_: Any, table: Any, row: Any, number: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            loaded = builder.load(_address(context, builder, table, values, lanes), align=1)
            return (
                builder.uitofp(loaded, context.get_value_type(kind)) if table.dtype == types.uint8 else loaded
            )

        return kind(table, types.intp, types.intp), emit

    @_intrinsic
    def splat(_: Any, value: Any) -> Any:
        return kind(kind.dtype), lambda context, builder, _, values: _spread(builder, values[0], lanes)

    return load, splat


@_intrinsic
def store(_: Any, table: Any, row: Any, number: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, table, values, vector.lanes), align=4)

    return types.void(table, types.intp, types.intp, vector), emit


@_intrinsic
def prefetch(_: Any, table: Any, row: Any, column: Any) -> Any:
    """Starts to bring an element's line into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, table, values, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # to read, to keep near, data

    return types.void(table, types.intp, types.intp), emit


@_intrinsic
def multiply_add(_: Any, number: Any, vector: Any, addend: Any) -> Any:
    """Rounded once, wherever the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = _spread(builder, values[0], vector.lanes)
        return _call(builder, "llvm.fmuladd", factor, *values[1:])

    return vector(vector.dtype, vector, vector), emit


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), partial(_reduce, _BINARY[operator.add])


@_intrinsic
def largest(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), partial(_reduce, _BINARY[max])


@_intrinsic
def nonzero_bits(_: Any, vector: Any) -> Any:
    """A bit for each of up to 64 lanes, the first lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = builder.fcmp_ordered("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.uint64(vector), emit


@_intrinsic
def next_lane(_: Any, bits: Any) -> Any:
    """The lowest lane in `nonzero_bits`, or 64; and the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane = builder.cttz(values[0], cgutils.false_bit)
        others = builder.and_(values[0], builder.sub(values[0], values[0].type(1)))
        return context.make_tuple(builder, signature.return_type, [lane, others])

    return types.Tuple([types.int64, types.uint64])(types.uint64), emit


def _address(context: Any, builder: Any, table: Any, values: Any, lanes: int) -> Any:
    array, row, number = context.make_array(table)(context, builder, values[0]), values[1], values[2]
    at = cgutils.get_item_pointer(
        context, builder, table, array, [row, builder.mul(number, number.type(lanes))]
    )
    return builder.bitcast(at, ir.VectorType(context.get_data_type(table.dtype), lanes).as_pointer())


def _spread(builder: Any, number: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _reduce(combine: Callable[..., Any], context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Half with half, in the same order on every processor."""
    vector = values[0]
    while half := vector.type.count // 2:
        picks = (ir.VectorType(_INT, half)([*range(first, first + half)]) for first in (0, half))
        vector = combine(builder, *(builder.shuffle_vector(vector, vector, each) for each in picks))
    return builder.extract_element(vector, _INT(0))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    name += f".v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _define(function: Any, emit: Callable[..., Any], *forms: tuple[Any, ...]) -> None:
    def result(first: Any, second: Any = None) -> _VectorType | None:
        return next((kind for kind in (first, second) if isinstance(kind, _VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def as_vector(value: Any, kind: Any) -> Any:
            if kind == signature.return_type:
                return value
            number = context.cast(builder, value, kind, signature.return_type.dtype)
            return _spread(builder, number, signature.return_type.lanes)

        return emit(builder, *map(as_vector, values, signature.args))

    type_callable(function)(lambda _: result)
    for form in forms:
        lower_builtin(function, *form)(lower)


_BINARY: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((operator.add, operator.iadd), ir.IRBuilder.fadd),
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
    operator.gt: lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type),  # 1 or 0
    min: lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b),
    max: lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
}
_UNARY: dict[Any, Callable[..., Any]] = {
    abs: lambda builder, a: _call(builder, "llvm.fabs", a),
    math.sqrt: lambda builder, a: _call(builder, "llvm.sqrt", a),
}
for _function, _emit in _BINARY.items():
    _define(_function, _emit, (_VectorType,) * 2, (_VectorType, types.Number), (types.Number, _VectorType))
for _function, _emit in _UNARY.items():
    _define(_function, _emit, (_VectorType,))
