"""Half precision, and PyTorch's hints on how to run a step."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

each_kind = pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])


def stepped(kind, dtype="float64", **options):
    w = mg.ones(3, dtype, requires_grad=True)
    optimizer = kind([w], lr=0.01, **options)
    for _ in range(3):
        w.grad = [0, 2**-13, 512]  # squares that vanish and overflow in float16
        optimizer.step()
    return w.numpy()


@each_kind
def test_float16_takes_the_step_of_float64(kind):
    np.testing.assert_allclose(stepped(kind, "float16"), stepped(kind), rtol=2e-3)


@each_kind
def test_pytorchs_hints_change_nothing(kind):
    hints = {"foreach": True} | ({} if kind is optim.RMSprop else {"fused": True})
    assert stepped(kind, **hints).tolist() == stepped(kind).tolist()
    with pytest.raises(NotImplementedError, match="differentiable"):
        stepped(kind, differentiable=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_batch_norm_without_eps_is_right_or_refuses(dtype):
    layer = nn.BatchNorm1d(2, eps=0, dtype=dtype)
    assert layer(np.array([[1, 0], [3, 600]], dtype)).tolist() == [[-1, -1], [1, 1]]
    with pytest.raises(ValueError, match=r"channel 1 has a variance of 0.*eps"):
        layer(np.array([[1, 5], [3, 5]], dtype))
