"""Explicit SIMD for Numba: real and complex vectors as LLVM vector types.

A real vector is one register of `VECTOR_BYTES`, and a complex vector is two. The indices of loads
and stores are in vectors of the respective kind. `+`, `-` and `*` are elementwise.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32

# Numba's annotation keeps the typing context, which callers do not pass, among the arguments.
intrinsic: Any = extending.intrinsic

_INT32 = ir.IntType(32)
_Codegen = tuple[Any, Callable[..., ir.Value | None]]


class Lanes(types.Type):
    """One register of floats, or several: two hold the real and the imaginary parts."""

    def __init__(self, dtype: types.Float, parts: int = 1) -> None:
        self.dtype, self.parts = dtype, parts
        self.count = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count}, {parts})")

    @property
    def register(self) -> ir.VectorType:
        element = ir.FloatType() if self.dtype == types.float32 else ir.DoubleType()
        return ir.VectorType(element, self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(lanes.register, lanes.parts))


def unpack_registers(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    """Return the registers of a vector, or the members of a tuple."""
    return [builder.extract_value(value, part) for part in range(value.type.count)]


def _shuffle_lanes(builder: ir.IRBuilder, vector: ir.Value, order: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(list(order)))


def _broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    vector = ir.VectorType(scalar.type, count)(ir.Undefined)
    return _shuffle_lanes(builder, builder.insert_element(vector, scalar, _INT32(0)), [0] * count)


def _call_intrinsic(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _to_registers(
    context: Any, builder: ir.IRBuilder, value: Any, source: Any, target: Lanes
) -> list:
    """Convert a number or a vector to one register for each part of `target`."""
    if isinstance(source, Lanes):
        return unpack_registers(builder, value) * (target.parts // source.parts)
    return [
        _broadcast_scalar(builder, context.cast(builder, value, source, target.dtype), target.count)
    ] * target.parts


def _define_operator(functions: Sequence[Callable], instruction: str) -> None:
    """Define an elementwise operator. A real operand applies to both parts of a complex one."""

    def infer_result_type(left: types.Type, right: types.Type) -> Lanes | None:
        vectors = [side for side in (left, right) if isinstance(side, Lanes)]
        return max(vectors, key=lambda lanes: lanes.parts, default=None)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        left, right = (
            _to_registers(context, builder, value, source, signature.return_type)
            for value, source in zip(values, signature.args, strict=True)
        )
        emit = getattr(builder, instruction)
        parts = [emit(a, b, flags=["contract", "nsz"]) for a, b in zip(left, right, strict=True)]
        return cgutils.pack_array(builder, parts)

    for function in functions:
        type_callable(function)(lambda _: infer_result_type)
        for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *operands)(codegen)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub, operator.isub], "fsub")
_define_operator([operator.mul, operator.imul], "fmul")


def _get_register_pointers(
    builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, lanes: Lanes
) -> list:
    base = builder.bitcast(pointer, ir.ArrayType(lanes.register, lanes.parts).as_pointer())
    return [builder.gep(base, [index, _INT32(part)]) for part in range(lanes.parts)]


def _define_load(parts: int) -> Any:
    @intrinsic
    def load(_: Any, pointer: Any, index: Any) -> _Codegen:
        lanes = Lanes(pointer.dtype, parts)

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            slots = _get_register_pointers(builder, values[0], values[1], lanes)
            return cgutils.pack_array(builder, [builder.load(slot, align=4) for slot in slots])

        return lanes(pointer, types.intp), codegen

    return load


load = _define_load(1)
load_complex = _define_load(2)


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> _Codegen:
    """Write the real or complex vector `value` at `index`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        slots = _get_register_pointers(builder, values[0], values[1], value)
        for slot, part in zip(slots, unpack_registers(builder, values[2]), strict=True):
            builder.store(part, slot, align=4)

    return types.none(pointer, types.intp, value), codegen


@intrinsic
def splat(_: Any, like: Any, number: Any) -> _Codegen:
    """Broadcast `number` to all lanes, at the precision of the pointer or vector `like`."""
    lanes = Lanes(like.dtype)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(
            builder, _to_registers(context, builder, values[1], number, lanes)
        )

    return lanes(like, number), codegen


@intrinsic
def get_lane_count(_: Any, like: Any) -> _Codegen:
    """Return the number of floats in a real vector, at the precision of `like`."""
    count = Lanes(like.dtype).count
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def multiply_by_i(_: Any, value: Any) -> _Codegen:
    """Multiply a complex vector by i."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        real, imaginary = unpack_registers(builder, values[0])
        return cgutils.pack_array(builder, [builder.fneg(imaginary), real])

    return value(value), codegen


@intrinsic
def split_complex(_: Any, value: Any) -> _Codegen:
    """Return the real and the imaginary part."""
    pair = types.UniTuple(Lanes(value.dtype), 2)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        vectors = [
            cgutils.pack_array(builder, [part]) for part in unpack_registers(builder, values[0])
        ]
        return context.make_tuple(builder, pair, vectors)

    return pair(value), codegen


@intrinsic
def round_lanes(_: Any, value: Any) -> _Codegen:
    """Round each lane to the nearest integer."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        name = f"llvm.rint.v{value.count}f{value.dtype.bitwidth}"
        return cgutils.pack_array(
            builder, [_call_intrinsic(builder, name, *unpack_registers(builder, values[0]))]
        )

    return value(value), codegen


@intrinsic
def clamp_lanes(_: Any, value: Any, low: Any, high: Any) -> _Codegen:
    """Clamp each lane to `[low, high]`. NaN becomes `low`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (vector,) = unpack_registers(builder, values[0])
        for comparison, source in zip("><", values[1:], strict=True):
            (bound,) = _to_registers(context, builder, source, types.float64, value)
            vector = builder.select(builder.fcmp_ordered(comparison, vector, bound), vector, bound)
        return cgutils.pack_array(builder, [vector])

    return value(value, types.float64, types.float64), codegen


@intrinsic
def sum_lanes(_: Any, value: Any) -> _Codegen:
    """Return the horizontal sum of a real vector."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (vector,) = unpack_registers(builder, values[0])
        while (half := vector.type.count // 2) > 0:
            upper = _shuffle_lanes(builder, vector, range(half, 2 * half))
            vector = builder.fadd(_shuffle_lanes(builder, vector, range(half)), upper)
        return builder.extract_element(vector, _INT32(0))

    return value.dtype(value), codegen


@intrinsic
def swap_lanes(_: Any, value: Any, mask: Any) -> _Codegen:
    """Exchange each lane `k` with lane `k ^ mask`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        swap = _permute_words if "+avx2" in _FEATURES else _swap_bit_by_bit
        mask = builder.trunc(values[1], _INT32)
        return cgutils.pack_array(
            builder, [swap(builder, p, mask) for p in unpack_registers(builder, values[0])]
        )

    return value(value, types.intp), codegen


def _permute_words(builder: ir.IRBuilder, vector: ir.Value, mask: ir.Value) -> ir.Value:
    words = VECTOR_BYTES // 4
    word_mask = _broadcast_scalar(
        builder, builder.mul(mask, _INT32(words // vector.type.count)), words
    )
    order = builder.xor(word_mask, word_mask.type(list(range(words))))
    name = "llvm.x86.avx512.permvar.sf.512" if words == 16 else "llvm.x86.avx2.permps"
    floats = builder.bitcast(vector, ir.VectorType(ir.FloatType(), words))
    return builder.bitcast(_call_intrinsic(builder, name, floats, order), vector.type)


def _swap_bit_by_bit(builder: ir.IRBuilder, vector: ir.Value, mask: ir.Value) -> ir.Value:
    count = vector.type.count
    for bit in range(count.bit_length() - 1):
        swapped = _shuffle_lanes(builder, vector, [lane ^ (1 << bit) for lane in range(count)])
        chosen = builder.trunc(builder.lshr(mask, _INT32(bit)), ir.IntType(1))
        vector = builder.select(chosen, swapped, vector)
    return vector
