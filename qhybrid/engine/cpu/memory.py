"""Raw memory access for the kernels, which avoids reference counting and argument checks."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types

from qhybrid.engine.cpu.simd import VECTOR_BYTES, intrinsic

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
kernel: Any = njit(**_OPTIONS)
inlined: Any = njit(forceinline=True, **_OPTIONS)

_INT64 = ir.IntType(64)


def define_reader(element: np.dtype) -> Any:
    """Define an intrinsic `(address, index)` that returns an integer or a record of an array."""
    result = from_dtype(element)

    @intrinsic
    def read_element(_: Any, address: Any, index: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            element_address = builder.add(
                values[0], builder.mul(values[1], _INT64(element.itemsize))
            )
            if element.names:
                return builder.inttoptr(element_address, context.get_value_type(result))
            return builder.load(builder.inttoptr(element_address, _INT64.as_pointer()))

        return result(types.int64, types.int64), codegen

    return read_element


load_integer = define_reader(np.dtype(np.int64))


@inlined
def get_integer_address(address: int, index: int) -> int:
    """Return the address of the integer at `index`."""
    return address + 8 * index


@intrinsic
def get_float_pointer(_: Any, like: Any, address: Any, offset: Any) -> Any:
    """Return a pointer of the type of `like`, `offset` floats past `address`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.gep(builder.inttoptr(values[1], values[0].type), [values[2]])

    return like(like, types.int64, types.int64), codegen


@intrinsic
def advance_pointer(_: Any, pointer: Any, vectors: Any) -> Any:
    """Return `pointer` advanced by a number of real `vectors`."""
    lanes = VECTOR_BYTES * 8 // pointer.dtype.bitwidth

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.gep(values[0], [builder.mul(values[1], _INT64(lanes))])

    return pointer(pointer, types.int64), codegen


@intrinsic
def fetch_and_increment(_: Any, address: Any) -> Any:
    """Atomically increment the integer at `address`, and return its previous value."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        counter = builder.inttoptr(values[0], _INT64.as_pointer())
        return builder.atomic_rmw("add", counter, _INT64(1), "monotonic")

    return types.int64(types.int64), codegen


@intrinsic
def count_trailing_zeros(_: Any, value: Any) -> Any:
    """Return the position of the lowest set bit, which is the bit that a Gray code flips next."""
    return types.int64(types.int64), lambda _c, builder, _s, v: builder.cttz(*v, ir.IntType(1)(1))


@inlined
def to_gray_code(count: int) -> int:
    """Return the Gray code of `count`: consecutive codes differ in one bit."""
    return count ^ (count >> 1)


@intrinsic
def compute_bit_parity(_: Any, value: Any) -> Any:
    """Return 1 if `value` has an odd number of set bits, and otherwise 0."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.and_(builder.ctpop(*values), _INT64(1))

    return types.int64(types.int64), codegen


@intrinsic
def make_null_pointer(_: Any, number: Any) -> Any:
    """Return a null pointer to the type of `number`, which gives other intrinsics the precision."""
    pointer = types.CPointer(number)
    return pointer(number), lambda context, *_: context.get_constant_null(pointer)
