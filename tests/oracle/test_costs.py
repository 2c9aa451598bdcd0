"""The manual's comparison with PyTorch's counter, row by row."""

import re
from pathlib import Path

import pytest

import minigrad as mg

torch = pytest.importorskip("torch")
PAGE = (Path(__file__).parents[2] / "docs/reference/costs.md").read_text(encoding="utf-8")
ROWS = dict(re.findall(r"^\| `([A-Z].*\))` \| ([\d, |]+) \|$", PAGE, re.M))


def test_the_table_is_found():
    assert len(ROWS) > 10


@pytest.mark.parametrize("layer", ROWS)
def test_row(layer):
    from torch.utils.flop_counter import FlopCounterMode

    ours, theirs = (eval(layer, dict(vars(nn))) for nn in (mg.nn, torch.nn))
    x = mg.Spec((1, 8, 6, 6), requires_grad=True)
    forward, backward = (mg.estimate(ours, x, phase=phase) for phase in ("forward", "backward"))
    with FlopCounterMode(display=False) as their_forward:
        out = theirs(torch.randn(x.shape, requires_grad=True))
    with FlopCounterMode(display=False) as their_backward:
        out.sum().backward()
    listed = [int(cell.replace(",", "")) for cell in ROWS[layer].split("|")]
    assert listed[:3] == [forward.macs, forward.flops, their_forward.get_total_flops()]
    assert listed[4:] == [backward.macs, their_backward.get_total_flops()]
    assert listed[2] == 2 * forward.macs
    assert (listed[5] == 2 * backward.macs) == ("groups" not in layer)
