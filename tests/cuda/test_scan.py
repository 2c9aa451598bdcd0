"""`mg.scan` on the card."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.transforms import scan_op

pytestmark = pytest.mark.filterwarnings("error:jit")


@pytest.fixture(autouse=True)
def never_unrolled(monkeypatch):
    monkeypatch.setattr(scan_op, "MOST_UNROLLED_ON_CARD", 0)


@pytest.mark.parametrize(("length", "reverse"), [(1, False), (4, True), (5, False)])
def test_carries_slices_draws_and_gradients(checked, length, reverse):
    def run(w, xs):
        def turn(carry, x):
            h, earlier, count = carry
            new = mg.tanh(h @ w + nn.functional.dropout(x, 0.25))
            inner, _ = mg.scan(lambda total, row: (total / 2 + row, None), new[0], new)
            return (new, h, count + 1), inner + earlier.sum(0)

        last, ys = mg.scan(turn, (xs[0], xs[0], 0.0), xs, reverse=reverse)
        grads = mg.autograd.grad(mg.sin(ys).sum() + last[1].sum(), [w, xs])
        return *(y.detach() for y in (*last[:2], ys)), *grads

    def results(device, wrap):
        mg.manual_seed(0)
        given = (mg.randn(shape, None, True, device=device) for shape in [(3, 3), (length, 3, 3)])
        return wrap(run)(*given)

    expected = results("cpu", lambda fn: fn)
    for wrap in (lambda fn: fn), mg.jit:
        for y, want in zip(results("cuda", wrap), expected, strict=True):
            assert y.device == "cuda"
            np.testing.assert_allclose(y, want, 1e-10, 1e-12)


def test_an_index_out_of_range_in_one_turn():
    fn = mg.jit(lambda x, ids: mg.scan(lambda total, i: (total + x[i], None), 0.0, ids)[0])
    x = mg.arange(3.0, device="cuda")
    assert fn(x, np.array([1, 2, 2])).item() == 5
    with pytest.raises(IndexError):
        fn(x, np.array([1, 3, 2]))
