"""What `explain()` says of a jitted function."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from minigrad.compiler.loops import Call
from minigrad.kernels import compiled_available

if TYPE_CHECKING:
    from minigrad.compiler.codegen.kernel import Kernel
    from minigrad.compiler.runtime.jitted import Cache
    from minigrad.compiler.runtime.replay import Compiled


def explain(cache: Cache) -> str:
    if not compiled_available():
        return f"{cache.name} runs plain, as Numba is missing. Install the [fast] extra."
    with cache.lock:
        programs = [replay.compiled for each in cache.replays.values() for replay in each]
        lines = [f"{cache.name} runs plain, because {why}." for why in {*cache.plain.values()}]
        lines += [f"Staged: {cause}." for cause in cache.log]
    for number, compiled in enumerate(programs, 1):
        lines += _program(number, compiled)
    return "\n".join(lines) or (
        f"{cache.name} has not been staged. Inside a Tape, a transform, a check or "
        'use_kernels("numpy" or "reference"), it runs plain.'
    )


def _program(number: int, compiled: Compiled) -> list[str]:
    program, launches = compiled.program, compiled.program.launches
    calls = Counter(each.node.op.name for each in launches.stages if isinstance(each, Call))
    return [
        f"Program {number}: {len(compiled.graph.nodes)} ops, fused into {launches.kernels.total()} "
        f"loops that work in {program.size:,} bytes.",
        f"  In Python: {', '.join(_counted(calls)) or 'nothing'}.",
        *(f"  {line}" for line in _counted(Counter(map(_loop, launches.kernels.elements())))),
    ]


def _loop(kernel: Kernel) -> str:
    steps = [term.op for term in kernel.terms if term.op not in ("load", "constant", "cast")]
    steps += [{"add": "sum"}.get(s.how, s.how) for s in kernel.stores if s.how != "set"]
    return f"{kernel.shape}: {', '.join(_counted(Counter(steps))) or 'copy'}"


def _counted(counts: Counter[str]) -> list[str]:
    return [name if n == 1 else f"{name} ({n} times)" for name, n in counts.items()]
