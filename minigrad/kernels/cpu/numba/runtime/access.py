"""The LLVM instructions that read and write part of an array, for `simd` and `rows`."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils

from minigrad.kernels.cpu.numba.runtime.vector import INT32, INT64, Vector, as_vector, shuffle

Steps = list[Any]  # LLVM integers, whose sum is the number of a cell


def pointer(context: Any, builder: Any, array: Any, steps: Steps, count: Any) -> Any:
    """The address of `count` cells, from cell `sum(steps)` on.

    The steps are taken one by one, so that LLVM can lift the earlier ones out of a loop.
    """
    address, at = array.data, INT64(0)
    for step in steps:
        address, at = builder.gep(address, [step]), builder.add(at, step)
    if config.BOUNDSCHECK:
        is_beyond = builder.icmp_signed(">", builder.add(at, count), array.nitems)
        with builder.if_then(builder.or_(builder.icmp_signed("<", at, INT64(0)), is_beyond)):
            context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))
    return address


def _touched(builder: Any, count: Any, width: int) -> tuple[Any, Any]:
    """Whether `count` cells fill a vector, and how many of its lanes they fill."""
    is_whole = builder.icmp_signed(">=", count, INT64(width))
    return is_whole, builder.select(is_whole, INT64(width), count)


def load(context: Any, builder: Any, array: Any, steps: Steps, vector: Vector, count: Any) -> Any:
    """Lanes beyond `count` are zero, and their cells are not touched."""
    llvm_type = context.get_value_type(vector)
    is_whole, touched = _touched(builder, count, vector.width)
    start = pointer(context, builder, array, steps, touched)
    address = builder.bitcast(start, llvm_type.as_pointer())
    if isinstance(count, ir.Constant) and count.constant >= vector.width:
        return builder.load(address, align=1)
    result = cgutils.alloca_once(builder, llvm_type)
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=1), result)
        with part:
            builder.store(_load_part(context, builder, address, vector, count), result)
    return builder.load(result)


def _load_part(context: Any, builder: Any, address: Any, vector: Vector, count: Any) -> Any:
    counts = as_vector(context, builder, count, types.int64, Vector(types.int32, vector.width))
    mask = builder.icmp_signed("<", counts.type(list(range(vector.width))), counts)
    zeros = context.get_value_type(vector)(None)
    operands = [address, INT32(1), mask, zeros]
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    name = f"llvm.masked.load.v{vector.width}{kind}{vector.dtype.bitwidth}.p0"
    signature = ir.FunctionType(zeros.type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def store(
    context: Any, builder: Any, array: Any, places: list[Steps], values: list[Any], count: Any
) -> None:
    """Write a vector to each place, or only its first `count` lanes."""
    width = values[0].type.count
    is_whole, touched = _touched(builder, count, width)
    addresses = [pointer(context, builder, array, steps, touched) for steps in places]
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            _store_each(builder, addresses, values)
        with part:  # 13 lanes are written as 8 + 4 + 1. Masked stores are slower on most machines.
            while width := width // 2:
                taken = builder.and_(count, INT64(width))
                is_taken = builder.icmp_signed("!=", taken, INT64(0))
                lower = [shuffle(builder, v, v, range(width)) for v in values]
                upper = [shuffle(builder, v, v, range(width, 2 * width)) for v in values]
                with builder.if_then(is_taken):
                    _store_each(builder, addresses, lower)
                values = [builder.select(is_taken, *halves) for halves in zip(upper, lower)]
                addresses = [builder.gep(address, [taken]) for address in addresses]


def _store_each(builder: Any, addresses: list[Any], values: list[Any]) -> None:
    for address, value in zip(addresses, values):
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)
