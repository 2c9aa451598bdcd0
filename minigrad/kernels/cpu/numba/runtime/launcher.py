"""Handing a compiled kernel and its arguments to the thread pool, as a job."""

# mypy: allow-untyped-decorators

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from minigrad.kernels.cpu import thread_pool
from minigrad.kernels.cpu.codegen.routines import INT, compiled
from minigrad.kernels.cpu.numba.runtime.cache import build

ENTRY_TYPE = ir.FunctionType(INT, [INT, INT])  # failed = entry(job, task)
# By name, since its address differs from one process to the next, and its callers are cached.
_share = types.ExternalFunction("minigrad_share", types.int64(*[types.int64] * 5))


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
        fields = inner.load(inner.inttoptr(entry.args[0], job.type))
        address, packed = cgutils.unpack_tuple(inner, fields, 2)
        kernel_type = context.call_conv.get_function_type(types.none, kernel_types)
        kernel = inner.inttoptr(address, kernel_type.as_pointer())
        given = [entry.args[1], *cgutils.unpack_tuple(inner, packed, len(arguments))]
        status, _ = context.call_conv.call_function(inner, kernel, types.none, kernel_types, given)
        inner.ret(inner.zext(status.is_error, INT))
        addresses = [builder.ptrtoint(pointer, INT) for pointer in (entry, job)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(types.int64, arguments), generate


def _launch(pool: int, _: int, address: int, tasks: int, arguments: Any) -> int:
    entry, job = pack_job(address, arguments)
    return int(_share(pool, entry, job, 0, tasks))


class Launcher:
    """A compiled kernel, with the code that publishes its arguments as a job."""

    def __init__(self, kernel: Any, argument_types: tuple[Any, ...]) -> None:
        binding.add_symbol(_share.symbol, compiled(thread_pool.share).address)
        (self.code,) = kernel.overloads.values()
        self.address = self.code.library.get_pointer_to_function(self.code.fndesc.llvm_func_name)
        self.checked = build(_launch, (*[types.int64] * 4, types.Tuple(argument_types)))
        (unchecked,) = self.checked.overloads.values()
        self.launch = self.checked if config.BOUNDSCHECK else unchecked.entry_point
