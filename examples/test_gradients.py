"""Gradient tests to copy, one of each kind. Run them with `pytest examples/test_gradients.py`.

A failed check raises an AssertionError that says which entry is wrong, and often why.
"""

import numpy as np
import pytest

import minigrad as mg


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def test_a_numpy_forward_and_backward():
    def affine(x, w, b):
        return x @ w + b

    def affine_backward(grad, x, w, b):
        return grad @ w.T, x.T @ grad, grad.sum(axis=0)

    mg.gradcheck(affine, (normal(4, 3), normal(3, 2), normal(2)), backward=affine_backward)


def test_a_function_that_returns_its_loss_and_gradient():
    def mean_square(x):
        return (x * x).mean(), 2 * x / x.size

    mg.gradcheck(
        lambda x: mean_square(x)[0], normal(5), backward=lambda grad, x: grad * mean_square(x)[1]
    )


def test_a_maximum_at_a_tie():
    def row_max(x):
        return x.max(axis=1)

    def row_max_backward(grad, x):
        is_max = x == x.max(axis=1, keepdims=True)
        return is_max / is_max.sum(axis=1, keepdims=True) * grad[:, None]

    # Random inputs never tie, so put a tie in.
    mg.gradcheck(row_max, np.array([[3.0, 3.0, 1.0], [0.0, 2.0, 1.0]]), backward=row_max_backward)


def test_a_minigrad_op():
    @mg.op(elementwise=True, flops=2)
    def cube(x):
        return x * x * x

    @cube.backward("x")
    def cube_backward(grad, out, x):
        return 3 * x * x * grad

    mg.gradcheck(cube, normal(5), order=2)


def test_a_minigrad_model():
    model = mg.nn.Sequential(mg.nn.Linear(3, 4), mg.nn.Tanh(), mg.nn.Linear(4, 2))
    mg.gradcheck(model, normal(5, 3))


def test_a_pytorch_function():
    torch = pytest.importorskip("torch")

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return 3 * x * x * grad

    mg.gradcheck(Cube.apply, torch.linspace(-2, 3, 5), order=2)


def test_a_pytorch_module():
    torch = pytest.importorskip("torch")
    mg.gradcheck(torch.nn.LayerNorm(3), torch.tensor(normal(2, 3), dtype=torch.float32))


def test_a_jax_custom_vjp():
    jax = pytest.importorskip("jax")

    @jax.custom_vjp
    def cube(x):
        return x * x * x

    cube.defvjp(lambda x: (cube(x), x), lambda x, grad: (3 * x * x * grad,))

    mg.gradcheck(cube, jax.numpy.linspace(-2, 3, 5))
