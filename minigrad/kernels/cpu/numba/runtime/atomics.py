"""Atomic operations on an int64 array that threads share, and calling a kernel by its address.

Python has neither, so these few functions are written in LLVM's instructions.
"""

# mypy: allow-untyped-decorators

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT = ir.IntType(64)
ENTRY_TYPE = ir.FunctionType(INT, [INT, INT])  # failed = entry(job, task)

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("minigrad_yield", ctypes.cast(_yield, ctypes.c_void_p).value)
yield_cpu = types.ExternalFunction("minigrad_yield", types.int32())  # to any thread that has work


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(source.data, [arguments[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, as other threads have left it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.int64), generate


@intrinsic
def peek(_: Any, address: Any) -> Any:
    """The int64 at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], INT.as_pointer()))

    return types.int64(types.int64), generate


@intrinsic
def fetch_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an element atomically, and return what it held before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _element(context, builder, signature, arguments)
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def compare_exchange(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """Set an element to `new` if it still holds `old`, and return whether it did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _element(context, builder, signature, arguments)
        outcome = builder.cmpxchg(pointer, *arguments[2:], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.int64, types.int64, types.int64), generate


@intrinsic
def run_task(_: Any, entry: Any, job: Any, task: Any) -> Any:
    """Run one task of a job that `pack_job` made, and return 1 if it raised, else 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(builder.inttoptr(arguments[0], ENTRY_TYPE.as_pointer()), arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def pack_job(_: Any, address: Any, arguments: Any) -> Any:
    """Put a kernel's address and arguments on the stack, as a job. Return (entry, job).

    Both are addresses, so that a worker can run any kernel without knowing its signature.
    """
    kernel_types = (types.int64, *arguments)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values))
        entry = ir.Function(builder.module, ENTRY_TYPE, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        address, packed = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(entry.args[0], job.type)), 2
        )
        kernel_type = context.call_conv.get_function_type(types.none, kernel_types)
        status, _ = context.call_conv.call_function(
            inner,
            inner.inttoptr(address, kernel_type.as_pointer()),
            types.none,
            kernel_types,
            [entry.args[1], *cgutils.unpack_tuple(inner, packed, len(arguments))],
        )
        inner.ret(inner.zext(status.is_error, INT))
        addresses = [builder.ptrtoint(pointer, INT) for pointer in (entry, job)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(types.int64, arguments), generate
