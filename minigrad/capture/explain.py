"""What `explain()` says of a jitted function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from minigrad.compiler.kernel import without_addresses
from minigrad.compiler.loops import Call, Loop, collapse
from minigrad.kernels.cpu import can_compile

if TYPE_CHECKING:
    from minigrad.capture.replay import Compiled
    from minigrad.compiler.kernel import Kernel


def explain(
    name: str, refusals: Iterable[str], log: Iterable[str], programs: Iterable[Compiled]
) -> str:
    if not can_compile():
        return f"{name} runs plain, as llvmlite is missing. Install the [fast] extra."
    lines = [f"{name} runs plain, because {why}." for why in refusals]
    lines += [f"Staged: {cause}." for cause in log]
    for number, compiled in enumerate(programs, 1):
        lines += _program(number, compiled)
    return "\n".join(lines) or (
        f"{name} has not been staged. Inside a Tape, a transform, a check or "
        'use_kernels("numpy" or "reference"), it runs plain.'
    )


def _program(number: int, compiled: Compiled) -> list[str]:
    schedule = compiled.program.schedule
    calls = Counter(step.function.name for step in schedule.steps if isinstance(step, Call))
    loops = [without_addresses(collapse(x))[0] for x in schedule.steps if isinstance(x, Loop)]
    return [
        f"Program {number}: {len(compiled.graph.nodes)} ops, fused into {len(loops)} "
        f"loops that work in {schedule.block_size:,} bytes.",
        f"  In Python: {', '.join(_counted(calls)) or 'nothing'}.",
        *(f"  {line}" for line in _counted(Counter(map(_loop, loops)))),
    ]


def _loop(kernel: Kernel) -> str:
    steps = [term.op for term in kernel.terms if term.op not in ("load", "constant", "cast")]
    steps += [{"add": "sum"}.get(s.how, s.how) for s in kernel.stores if s.how != "set"]
    return f"{kernel.shape}: {', '.join(_counted(Counter(steps))) or 'copy'}"


def _counted(counts: Counter[str]) -> list[str]:
    return [name if n == 1 else f"{name} ({n} times)" for name, n in counts.items()]
