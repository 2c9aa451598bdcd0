"""Having LLVM turn kernels into functions for this processor."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

from minigrad._interrupts import uninterrupted
from minigrad.compiler.kernel import Kernel
from minigrad.kernels.cpu.codegen.gated import GatedTiles
from minigrad.kernels.cpu.codegen.nests import Nest
from minigrad.kernels.cpu.codegen.tiles import Tiles
from minigrad.kernels.cpu.numba.runtime import processor


@dataclass
class Code:
    address: int
    units: int  # the most tasks that it can be cut into
    engine: Any  # which owns the machine code


_WRITERS: dict[int, Any] = {0: Nest, 2: Tiles, 3: GatedTiles}
_compiled: WeakValueDictionary[Kernel, Code] = WeakValueDictionary()  # while a program uses them
_recent: deque[object] = deque(maxlen=4)  # for a function that is made again, as by a second `fit`


def compile_all(kernels: Iterable[Kernel]) -> dict[Kernel, Code]:
    found = {kernel: _compiled.get(kernel) for kernel in kernels}
    new = {k: _WRITERS[k.factors](k) for k, code in found.items() if code is None}
    if new:
        texts = [function.text(f"loop{n}") for n, function in enumerate(new.values())]
        texts += sorted({line for function in new.values() for line in function.declarations})
        with uninterrupted(), global_compiler_lock:
            module = binding.parse_assembly("\n".join(texts))
            module.triple = binding.get_process_triple()
            module.verify()
            engine = binding.create_mcjit_compiler(module, _target_machine())
            engine.finalize_object()
            for n, (kernel, function) in enumerate(new.items()):
                address = engine.get_function_address(f"loop{n}")
                found[kernel] = _compiled[kernel] = Code(address, function.units, engine)
        _recent.append(found)
    return {kernel: code for kernel, code in found.items() if code is not None}


def _target_machine() -> Any:
    """The code is in vectors already, so it needs none of LLVM's passes but the last."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(processor.NAME, processor.FEATURES, opt=2, jit=True)
