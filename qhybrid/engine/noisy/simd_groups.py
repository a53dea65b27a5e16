"""Groups of four real vectors from four addresses, which the kernels treat as one value.

They share each coefficient load and loop iteration, and their sums are independent.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qhybrid.engine.cpu.simd import Lanes, intrinsic, unpack_registers
from qhybrid.engine.noisy.records import GROUP_SIZE

_INT64 = ir.IntType(64)
_ADDRESSES = types.UniTuple(types.int64, GROUP_SIZE)


def _build_pointers(builder: ir.IRBuilder, bases: ir.Value, offset: ir.Value, lanes: Lanes) -> list:
    pointer = lanes.register.as_pointer()
    return [
        builder.inttoptr(builder.add(base, offset), pointer)
        for base in unpack_registers(builder, bases)
    ]


@intrinsic
def gather_group(_: Any, like: Any, bases: Any, offset: Any) -> Any:
    """Load the vectors at `offset` bytes past each of the addresses `bases`."""
    lanes = Lanes(like.dtype, GROUP_SIZE)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pointers = _build_pointers(builder, values[1], values[2], lanes)
        return cgutils.pack_array(builder, [builder.load(element, align=4) for element in pointers])

    return lanes(like, _ADDRESSES, types.int64), codegen


@intrinsic
def scatter_group(_: Any, bases: Any, offset: Any, group: Any) -> Any:
    """Store the vectors at `offset` bytes past each of the addresses `bases`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        pointers = _build_pointers(builder, values[0], values[1], group)
        for pointer, vector in zip(pointers, unpack_registers(builder, values[2]), strict=True):
            builder.store(vector, pointer, align=4)

    return types.none(_ADDRESSES, types.int64, group), codegen


@intrinsic
def make_zero_group(_: Any, like: Any) -> Any:
    """Return a group of zeros, at the precision of the pointer `like`."""
    lanes = Lanes(like.dtype, GROUP_SIZE)
    return lanes(like), lambda context, *_: context.get_constant_null(lanes)


@intrinsic
def mask_group(_: Any, group: Any, count: Any) -> Any:
    """Return `group` with all but its first `count` vectors zeroed."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        masked = [
            builder.select(
                builder.icmp_signed("<", _INT64(k), values[1]), element, element.type(None)
            )
            for k, element in enumerate(unpack_registers(builder, values[0]))
        ]
        return cgutils.pack_array(builder, masked)

    return group(group, types.int64), codegen


@intrinsic
def sum_group(_: Any, group: Any) -> Any:
    """Return the elementwise sum of the vectors of `group`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        total, *others = unpack_registers(builder, values[0])
        for vector in others:
            total = builder.fadd(total, vector, flags=["contract"])
        return cgutils.pack_array(builder, [total])

    return Lanes(group.dtype)(group), codegen
