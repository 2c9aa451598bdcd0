import importlib.util

import numpy as np
import pytest

import minigrad as mg
from examples import adaptive_resnet
from examples.adaptive_resnet import CHANNELS, UNITS, AdaptiveBlock


@pytest.fixture(autouse=True)
def no_compiling():
    with mg.use_kernels("numpy"):
        yield


def test_quick_mode_reports_both_networks(tmp_path, capsys):
    adaptive_resnet.main(["--quick", "--picture", str(tmp_path / "work.png")])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[3:5]] == ["plain", "adaptive"]
    assert (tmp_path / "work.png").exists() == bool(importlib.util.find_spec("matplotlib"))


def test_a_block_skips_work_and_computes_what_the_dense_definition_does():
    block, x = AdaptiveBlock(), mg.randn((3, CHANNELS, 6, 6), "float32")
    for head in block.heads:
        head.weight.data = 20 * head.weight.data
    out, ponder = block(x)

    states, scores, total = [x.numpy()], [], np.zeros((3, 1, 6, 6))
    for unit, head in zip(block.units, [*block.heads, None]):
        states.append(np.where(total < 0.99, unit(mg.Tensor(states[-1])).numpy(), states[-1]))
        scores.append(mg.sigmoid(head(states[-1])).numpy() if head else np.ones_like(total))
        total = total + scores[-1]
    sums = np.cumsum(scores, axis=0)
    stop, earlier = (sums >= 0.99).argmax(axis=0), sums - scores
    index = np.arange(UNITS).reshape(-1, 1, 1, 1, 1)
    remainders = (index == stop) * (1 - earlier)
    weights = (index < stop) * scores + remainders

    assert set(stop.ravel()) == set(range(UNITS))
    np.testing.assert_allclose(out.numpy(), (weights * states[1:]).sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(ponder.numpy(), (stop + 1 + remainders.sum(axis=0))[:, 0], atol=1e-4)
    second = mg.cost(out).by_module[f"units.{UNITS - 1}.second"].per_example()
    stayed = (stop == UNITS - 1).sum(axis=(1, 2, 3))
    assert [example.macs for example in second] == list(9 * CHANNELS**2 * stayed)
