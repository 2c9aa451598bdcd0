"""When another program is worth compiling, so that a jitted function is never much the slower.

The seconds here are estimates from counts, never from the clock or from what is cached. A script
therefore compiles the same calls, and gives the same bits, each time that it runs.
"""

from collections import Counter
from collections.abc import Hashable

from minigrad.transforms.graph import Graph, Value, values_in

FREE_LAYOUTS = 4  # the first few shapes are compiled at once,
FREE_SECONDS = 0.4  # until they have taken this long, after which each waits a little;
FREE_RESTAGINGS = 12  # and so are the first few changes that leave the shapes as they were
OFTEN, NOW_AND_THEN = 100, 3  # calls
SHARE = 0.15  # of the plain time of all calls, which may go into further compiles
MOST_COUNTED = 4096  # kinds of call


def plain_seconds(graph: Graph) -> float:
    """Roughly what its ops take one by one, erring on the low side."""
    arrays = (x for node in graph.nodes for x in (*node.inputs, *values_in(node.out)))
    cells = sum(x.size for x in arrays if isinstance(x, Value))
    return float(20e-6 + 8e-6 * len(graph.nodes) + 0.5e-9 * cells)


class Policy:
    """Every call earns credit, and every compile after the first few spends it."""

    def __init__(self) -> None:
        self.free = {True: FREE_LAYOUTS, False: FREE_RESTAGINGS}  # by whether the layout is new
        self.layouts: set[Hashable] = set()  # that have been staged
        self.waiting = Counter[Hashable]()  # the calls of each kind since it was last staged
        self.plain_seconds = self.compile_seconds = 0.0  # of the latest Graph
        self.credit, self.calls = 0.0, 0

    def allows(self, layout: Hashable, key: Hashable, calls: int) -> bool:
        """Whether to stage this call, for which there is no program. It is call number `calls`."""
        self.credit += SHARE * self.plain_seconds * (calls - self.calls)
        self.calls, is_new = calls, layout not in self.layouts
        if len(self.waiting) > MOST_COUNTED:
            self.waiting.clear()
        self.waiting[key] += 1
        waited = self.waiting[key]
        repays = waited >= OFTEN or waited * self.plain_seconds >= self.compile_seconds
        is_affordable = waited >= NOW_AND_THEN and self.credit >= self.compile_seconds
        is_dear = len(self.layouts) * self.compile_seconds > FREE_SECONDS
        is_one_of_few = len(self.waiting) < FREE_LAYOUTS
        is_due = is_one_of_few and 10 * waited * self.plain_seconds >= self.compile_seconds
        if self.free[is_new] and (is_due or not (is_new and is_dear)):
            self.free[is_new] -= 1
        elif is_affordable or (repays and self.credit >= 0):  # which allows one compile of debt
            self.credit -= self.compile_seconds
        else:
            return False
        del self.waiting[key]
        return True

    def observe(self, graph: Graph) -> None:
        self.plain_seconds = plain_seconds(graph)
        self.compile_seconds = 0.02 + 0.001 * len(graph.nodes)
