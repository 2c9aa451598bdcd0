"""The manual's table of prices is complete, and says what the cost rules say."""

import math
import re
from itertools import pairwise
from pathlib import Path

import pytest

import minigrad as mg
from tests.ops.samples import builtin_ops, calls

PAGE = (Path(__file__).parents[2] / "docs/reference/costs.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (`.*?`) \| `(.*?)` \|", PAGE.split("## The FLOPs of every op")[1], re.M)
PRICES = [(name, price) for names, price in ROWS for name in re.findall(r"\w+", names)]


class Terms:
    """What each word in a price stands for, in one call."""

    ceil, log2 = math.ceil, math.log2

    def __init__(self, name, inputs, settings, out):
        self.name, self.inputs, self.settings, self.out = name, inputs, settings, out.size
        self.first, self.plan = inputs[0], settings.get("plan")

    def __getitem__(self, word):
        return getattr(self, word)

    x = property(lambda self: self.first.size)
    bias = property(lambda self: self.inputs[2] is not None)
    affine = property(lambda self: sum(value is not None for value in self.inputs[1:3]))
    channels = property(lambda self: self.first.shape[self.settings["axis"]])
    labels = property(lambda self: self.inputs[1].size)
    mean = property(lambda self: self.settings["reduction"] == "mean")
    taps = property(lambda self: math.prod(self.plan.window.size))
    n = property(lambda self: self.first.shape[self.settings.get("axis", -1)])
    matrices = property(lambda self: math.prod(self.first.shape[:-2]))
    repeats = property(lambda self: any(index.dtype != bool for index in self.inputs[1:]))
    k = property(lambda self: self.taps * self.plan.fan_in if self.plan else self.first.shape[-1])

    short = property(lambda self: min(self.first.shape[-2:]))
    long = property(lambda self: max(self.first.shape[-2:]))
    knots = property(lambda self: self.inputs[1].size)
    pieces = property(lambda self: sum(piece.size for piece in self.inputs[1:]))
    centre = property(lambda self: self.settings["centre"])
    chained = property(lambda self: self.settings["chained"])
    count = property(lambda self: self.settings["count"])

    @property
    def lines(self):
        return self.x // math.prod(self.first.shape[axis] for axis in self.settings["axes"])

    @property
    def extra(self):
        side = self.first.shape[-2] if self.name == "qr" else self.long
        return side - self.short if self.settings["full"] else 0

    @property
    def covered(self):
        edges = [i * self.settings["cells"] / self.count for i in range(self.count + 1)]
        return sum(math.ceil(end) - math.floor(start) for start, end in pairwise(edges))

    @property
    def clamp(self):
        return sum(map(math.isfinite, self.settings["limits"] or ()))

    @property
    def y(self):
        mask, dense = self.inputs[-1], self.x if "grad" in self.name else self.out
        return dense if mask is None else dense * mask.sum() // mask.size


def test_each_op_is_listed_once():
    assert sorted(name for name, _ in PRICES) == [op.name for op in builtin_ops()]


@pytest.mark.parametrize("op", builtin_ops(), ids=lambda op: op.name)
def test_the_listed_price_is_true(op):
    twins = [call for found in calls().values() for call in found if call.op.forward is op.forward]
    price = dict(PRICES)[op.name]
    assert twins
    for call in twins:
        with mg.Tape() as tape:
            out = op(*call.inputs, **call.settings)
        terms = Terms(op.name, call.inputs, call.settings, op.each(out)[0])
        if op.name.startswith("conv_transpose") and call.inputs[-1] is not None:
            continue  # it takes no mask, unlike its twin, conv_grad_input
        contraction = re.search(r"2 \* k.* (\w+)$", price)
        assert tape.cost().flops == eval(price, {}, terms)
        assert tape.cost().macs == (terms.k * terms[contraction[1]] if contraction else 0)
