"""Ops whose backward rule is the caller's to get wrong."""

import numpy as np

import minigrad as mg


def make(forward, rule, name="mine", **options):
    """An op of one input `x`, with `rule(grad, out, x)`."""

    def run(x):
        return forward(x)

    run.__name__ = name
    op = mg.op(**options)(run)
    op.backward("x")(rule)
    return op


def sine(factor=1.0):
    return make(np.sin, lambda grad, out, x: factor * grad * np.cos(x), elementwise=True)


def failure(fn, inputs, **options):
    report = mg.gradcheck(fn, inputs, raise_exception=False, **options)
    assert not report, report
    return report


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)
