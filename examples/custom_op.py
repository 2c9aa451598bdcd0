"""Write an op, get its backward rule wrong, and let `mg.gradcheck` find the mistake.

    python examples/custom_op.py

The op scales each row to length 1. It sits in the middle of a small classifier, so the checker has
to tell it from the ops around it.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn


@mg.op(flops=3)
def unit_rows(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def length(x):
    return np.sqrt((x * x).sum(axis=-1, keepdims=True))


def along(grad, out):
    """The part of `grad` that would only make the row longer, which the op undoes."""
    return out * (grad * out).sum(axis=-1, keepdims=True)


def forgets_a_term(grad, out, x):
    return grad / length(x)


def has_the_wrong_sign(grad, out, x):
    return (along(grad, out) - grad) / length(x)


def leaves_the_tape(grad, out, x):
    """Right to first order. But for second derivatives `x` is a Tensor, and this cuts it loose."""
    return (grad - along(grad, out)) / length(x.detach() if isinstance(x, mg.Tensor) else x)


def is_right(grad, out, x):
    return (grad - along(grad, out)) / length(x)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the same: it takes about a second")
    parser.parse_args(argv)

    mg.manual_seed(0)
    layer, x, labels = nn.Linear(3, 4), mg.randn((2, 3)).numpy(), np.array([0, 3])

    def loss(x):
        logits = 5 * unit_rows(mg.tanh(layer(x)))
        return nn.functional.cross_entropy(logits, labels)

    for rule in (forgets_a_term, has_the_wrong_sign, leaves_the_tape, is_right):
        unit_rows.backward("x")(rule)  # what the decorator @unit_rows.backward("x") does
        print(f"--- A rule that {rule.__name__.replace('_', ' ')}")
        print(mg.gradcheck(loss, x, params=layer, order=2, raise_exception=False))
        print()


if __name__ == "__main__":
    main()
