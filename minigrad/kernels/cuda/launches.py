"""Waves of loops as kernels. Each loop is a device function, and gets a range of the blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from minigrad.compiler.kernel import without_addresses
from minigrad.compiler.loops import Buffer, Loop, Repeat, View, collapse
from minigrad.compiler.waves import gather
from minigrad.kernels.cuda import codegen, driver

MOST_ARGUMENTS = 500  # of 8 bytes each. A kernel's must fit in 4 kB.
HEAVY = 40_000  # cycles, from which on a product has a kernel, and so its registers, to itself

Place = tuple[Buffer, int]  # and an offset in it, in elements


class Part(NamedTuple):
    """One loop of a kernel."""

    code: codegen.Code
    views: list[View]
    cycles: float


class Launch(NamedTuple):
    kernel: str
    blocks: int
    places: list[Place]  # its arguments, after the table of addresses
    cycles: float  # that one core of a CPU would take


class Source:
    """One module. Loops and kernels that differ only in their addresses are written once."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}  # each one's name, by its text
        self.kernels: dict[str, str] = {}
        self.cursors: dict[Buffer, bool] = {}  # with whether each stays on 16 bytes

    def add(self, waves: Iterable[Sequence[Any]]) -> list[Any]:
        """The launches that run them, with the calls in between. A large wave takes several."""
        steps: list[Any] = []
        for wave in waves:
            if isinstance(wave[0], Loop):
                steps += map(self._kernel, _groups([*map(self._part, wave)]))
            else:
                steps += self._turns(wave[0]) if isinstance(wave[0], Repeat) else wave
        return steps

    def _turns(self, repeat: Repeat) -> Iterator[Launch]:
        """The same kernels at each turn, on other addresses. A carry's two buffers take turns."""
        for buffer, start, step in repeat.cursors:
            self.cursors[buffer] = self._is_aligned(start) and step % 4 == 0
        copies = _carry_copies(repeat)
        twins = {x.writes()[0].buffer: x.reads()[0].buffer for x in copies}
        twins |= {new: old for old, new in twins.items()}
        body: list[Any] = [step for step in repeat.steps if step not in copies]
        launches = self.add(gather(body))
        ending = self.add(gather(copies)) if repeat.turns % 2 else []
        for turn in range(repeat.turns):
            moved = {x: (at.buffer, at.offset + turn * step) for x, at, step in repeat.cursors}
            moved |= {x: moved[twin] for x, twin in twins.items() if turn % 2}
            for launch in launches + ending * (turn == repeat.turns - 1):
                starts = (moved.get(buffer, (buffer, 0)) for buffer, _ in launch.places)
                places = [(x, start + at[1]) for (x, start), at in zip(starts, launch.places)]
                yield launch._replace(places=places)

    def _is_aligned(self, view: View) -> bool:
        return view.offset % 4 == 0 and self.cursors.get(view.buffer, True)

    def _part(self, loop: Loop) -> Part:
        kernel, views = without_addresses(collapse(loop))
        driver.check_size(max(view.buffer.size for view in views))
        aligned = tuple(map(self._is_aligned, views[: kernel.factors]))
        return Part(codegen.write(kernel, aligned), views, kernel.cycles)

    def _kernel(self, parts: list[Part]) -> Launch:
        places: dict[Place, int] = {}
        cases, start = [], 0
        for code, views, _ in parts:
            kinds = [codegen.c_type(view.buffer.dtype) for view in views]
            operands = "".join(f", {kind}* p{k}" for k, kind in enumerate(kinds))
            text = f"(unsigned b, unsigned t, char* shared{operands}) {{\n{code.body}\n}}\n"
            name = self.functions.setdefault(text, f"loop{len(self.functions)}")
            numbers = (places.setdefault(view[:2], len(places)) for view in views)
            given = "".join(f", locate<{kind}>(table, a{k})" for kind, k in zip(kinds, numbers))
            call = f"{name}(blockIdx.x - {start}, threadIdx.x, shared{given});"
            start += code.blocks
            cases.append(f"if (blockIdx.x < {start}) {call}\n")
        arguments = "".join(f", long long a{k}" for k in range(len(places)))
        shared = max(16, *(part.code.shared for part in parts))
        memory = f"__shared__ __align__(16) char shared[{shared}];"
        text = f"(long long* table{arguments}) {{\n{memory}\n{'else '.join(cases)}}}\n"
        name = self.kernels.setdefault(text, f"wave{len(self.kernels)}")
        return Launch(name, start, [*places], sum(part.cycles for part in parts))

    def load(self) -> Callable[[Launch, list[int], Any], None]:
        """Compile it. Gives `start(launch, arguments, stream)`, which keeps the module alive."""
        entry = 'extern "C" __global__ void __launch_bounds__(256)'
        texts = [f"DEVICE void {name}{text}" for text, name in self.functions.items()]
        texts += [f"{entry} {name}{text}" for text, name in self.kernels.items()]
        module = driver.load("".join(texts))
        kernels = {name: (module, module.get_function(name)) for name in self.kernels.values()}

        def start(launch: Launch, arguments: list[int], stream: Any) -> None:
            _, kernel = kernels[launch.kernel]
            kernel((launch.blocks,), (driver.THREADS,), tuple(arguments), stream=stream)

        return start


def offset_of(place: Place) -> int:
    """In bytes, from the address in its buffer's slot."""
    return place[0].offset + place[1] * place[0].dtype.itemsize


def _carry_copies(repeat: Repeat) -> list[Any]:
    """The last steps of a turn, which copy each new carry over the old one."""
    fixed, copies = {cursor.buffer for cursor in repeat.cursors if not cursor.step}, list[Loop]()
    for step in reversed(repeat.steps):
        if not isinstance(step, Loop) or len(step.terms) != len(step.reads()):
            break
        target, *others = (view.buffer for view in step.writes())
        if others or target not in fixed or any(x.reads()[0].buffer is target for x in copies):
            break
        copies.append(step)
    return copies


def _groups(parts: list[Part]) -> Iterator[list[Part]]:
    """The slowest loops get the first blocks."""
    group: list[Part] = []
    arguments = 0
    for part in sorted(parts, key=lambda part: (-part.code.cycles, -part.cycles)):
        if group and (arguments + len(part.views) > MOST_ARGUMENTS or group[0].code.cycles > HEAVY):
            yield group
            group, arguments = [], 0
        group.append(part)
        arguments += len(part.views)
    yield group
