"""Schedule: the loops that compute some Exprs, and where their arrays lie, on any device."""

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from minigrad.compiler import memory
from minigrad.compiler.expr import Expr, Ints, input_like, is_native
from minigrad.compiler.fusion import fuse
from minigrad.compiler.loops import Buffer, Repeat, unnested
from minigrad.compiler.target import current_build
from minigrad.compiler.views import own_memory

Exprs = Sequence[Expr]
Pairs = Mapping[int, int]  # the number of an input, by that of an output


class Schedule:
    """Every array has a slot, which holds its address at run time.

    Slot 0 is one block for all that is temporary. Then come the inputs, the outputs and the flag
    that a failed check sets; and last, constants, the results of calls, and cursors.

    `effects` are calls that must run even if nothing uses them. `replaces` gives, for some outputs,
    the input that the caller is going to drop in their favour.
    """

    def __init__(
        self, inputs: Exprs, outputs: Exprs, effects: Exprs = (), replaces: Pairs | None = None
    ) -> None:
        self.inputs, self.outputs = ([*map(input_like, xs)] for xs in (inputs, outputs))
        # The caller's channels-last images, by number: loops see their axes in these orders.
        self.image_inputs, self.image_outputs = dict[int, Ints](), dict[int, Ints]()
        self.first_output = 1 + len(inputs)
        self.flag = Buffer(1, np.dtype(bool), self.first_output + len(outputs))
        buffers = {x: Buffer(x.size, x.dtype, slot) for slot, x in enumerate(inputs, 1)}
        uncopied = {}  # loops cannot copy an output whose dtype they lack
        for index, y in enumerate(outputs):
            if y.size and is_native(y.dtype):
                slot = self.first_output + index
                buffers[own_memory(y, buffers)] = Buffer(y.size, y.dtype, slot)
            elif y.size:
                uncopied[index] = y
        self.has_checks = bool(failures := current_build().failures)
        if failures:
            buffers[own_memory(functools.reduce(operator.or_, failures), buffers)] = self.flag

        steps = fuse([*buffers, *effects, *uncopied.values()], buffers)
        self.waves = current_build().target.waves(steps)
        self.steps = [step for wave in self.waves for step in wave]
        # For each such output: the buffer that it is copied from at the end, or its constant.
        self.uncopied = {k: y if y.op == "constant" else buffers[y] for k, y in uncopied.items()}
        self.outside = [buffer for x, buffer in buffers.items() if x.op in ("array", "result")]
        repeats = (step for step in unnested(steps) if isinstance(step, Repeat))
        self.outside += [cursor.buffer for step in repeats for cursor in step.cursors]
        for slot, buffer in enumerate(self.outside, self.flag.slot + 1):
            buffer.slot = slot

        spans = memory.lifetimes(self.waves)
        self.block_size = memory.plan(spans)
        kept = [x for x in self.uncopied.values() if isinstance(x, Buffer)]
        memory.note_frees(self.waves, spans, kept)
        in_place = memory.InPlace(self.waves, spans, self.flag)
        self.reuses: dict[int, int] = {}  # the outputs that may be written over an input, and which
        for k, j in (replaces or {}).items():
            is_alike = (inputs[j].shape, inputs[j].dtype) == (outputs[k].shape, outputs[k].dtype)
            if is_alike and not uncopied and in_place.allows(self.first_output + k, 1 + j):
                self.reuses[k] = j
        firsts = (spans[in_place.in_slot[self.first_output + k]][0] for k in self.reuses)
        # The steps from the first such output on, which have to run to their end once begun.
        last_waves = self.waves[min(firsts, default=len(self.waves)) :]
        self.overwriting = [step for wave in last_waves for step in wave]
