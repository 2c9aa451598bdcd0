"""Having LLVM turn functions into code for this processor, or finding that code on disk."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Hashable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding

from minigrad.kernels.cpu import compiling, disk_cache, processor

Source = TypeVar("Source", bound=Hashable)  # what a function is made from; its repr tells it all
Writer = Callable[[Source, str], tuple[str, int]]  # of a source and a name: LLVM's text, and units

# An engine frees its code only all at once. So a full one is left to the programs that use it.
FUNCTIONS_PER_ENGINE = 2048

_PACKAGE = Path(__file__).parents[3]
_PATHS = sorted([*_PACKAGE.glob("compiler/**/*.py"), *_PACKAGE.glob("kernels/**/*.py")])
_TEXT = b"".join(map(Path.read_bytes, _PATHS)) or os.urandom(16)  # A frozen program has no source.
_SOURCES = hashlib.sha256(_TEXT).hexdigest()


class Code(NamedTuple):
    address: int
    units: int  # the most tasks that it can be cut into
    engine: binding.ExecutionEngine  # which owns the machine code


def load(sources: Collection[Source], write: Writer[Source]) -> dict[Source, Code]:
    """The function for each source: from memory, from disk, or else newly written and compiled."""
    with compiling():
        if len(_engine()[1]) >= FUNCTIONS_PER_ENGINE:
            _engine.cache_clear()
        engine, loaded = _engine()
    objects = {source: _object_file(source, write) for source in sources if source not in loaded}
    with compiling():
        new = [source for source in objects if source not in loaded]  # Threads may have raced.
        for source in new:
            engine.add_object_file(binding.ObjectFileRef.from_data(objects[source][2]))
        engine.finalize_object()
        for source in new:
            name, units, _ = objects[source]
            loaded[source] = Code(engine.get_function_address(name), units, engine)
    return {source: loaded[source] for source in sources}


def key_of(source: Hashable) -> str:
    """In the disk cache. It tells all that the machine code depends on."""
    versions = _SOURCES, llvmlite.__version__, np.__version__, sys.version
    target = binding.get_process_triple(), processor.NAME, processor.FEATURES
    parts = source, versions, target, processor.REGISTER_BYTES
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _object_file(source: Source, write: Writer[Source]) -> tuple[str, int, bytes]:
    """The function's name, its units and its machine code."""
    name = f"minigrad_{(key := key_of(source))}"
    if (entry := disk_cache.read(key)) is None:
        text, units = write(source, name)
        entry = units.to_bytes(8, "little") + _compile(text)
        disk_cache.write(key, entry)
    return name, int.from_bytes(entry[:8], "little"), entry[8:]


def _compile(text: str) -> bytes:
    """The code is in vectors already, so it needs none of LLVM's passes but the last."""
    # A context keeps every constant that it has seen, so each module gets its own.
    with compiling(), binding.create_context() as context:
        machine = _shared_target_machine()
        with binding.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            return bytes(machine.emit_object(module))


@lru_cache(1)
def _engine() -> tuple[binding.ExecutionEngine, dict[Hashable, Code]]:
    """It only links. It has to own a target machine, which stays small as it is never used."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine()), {}


def _target_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(processor.NAME, processor.FEATURES, opt=2, jit=True)


_shared_target_machine = cache(_target_machine)  # One that has compiled holds megabytes of tables.
