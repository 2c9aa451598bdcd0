"""Calls of the fused ops, for the tests that walk the registry."""

import numpy as np

from minigrad.nn.functional import layer_norm
from minigrad.ops.activation import gelu_grad
from minigrad.ops.nn.batch_norm import batch_norm
from minigrad.ops.nn.binary_cross_entropy import binary_cross_entropy
from minigrad.ops.nn.cross_entropy import cross_entropy, nll_loss
from minigrad.ops.nn.gru import gru_cell
from minigrad.ops.nn.linear import linear
from minigrad.ops.nn.lstm import lstm_cell
from minigrad.ops.nn.recurrent_linear import recurrent_linear
from minigrad.ops.nn.standardise import standardise_grad
from minigrad.ops.softmax import softmax_grad
from tests.ops.sample import Sample

LABELS = np.array([2, 0, -100, 1])
PIXELS = np.array([[2, 0], [1, 1], [0, -100], [1, 2]])
MEAN, VARIANCE = np.float32([0.5, -1, 0]), np.float32([2, 0.5, 1])

SAMPLES = {
    "linear": Sample(linear, (4, 3), (2, 3), (2,)),
    "linear on a stack": Sample(linear, (2, 4, 3), (5, 3), (5,)),
    "linear on a vector": Sample(linear, (3,), (2, 3)),
    "recurrent_linear, twice and beside another use": Sample(
        lambda x, w, b: recurrent_linear(recurrent_linear(x, w, b), w, None) @ w,
        (2, 3),
        (3, 3),
        (3,),
    ),
    "gru_cell": Sample(gru_cell, (3, 6), (3, 6), (3, 2)),
    "lstm_cell": Sample(lambda *inputs: np.stack(lstm_cell(*inputs)), (3, 8), (3, 2)),
    "lstm_cell with only h used": Sample(lambda *inputs: lstm_cell(*inputs)[0], (12,), (3,)),
    "cross_entropy": Sample(cross_entropy, (4, 3), LABELS),
    "cross_entropy summed": Sample(
        lambda x, y: cross_entropy(x, y, reduction="sum"), (4, 3), LABELS
    ),
    "cross_entropy per pixel": Sample(
        lambda x, y: cross_entropy(x, y, reduction="none"), (4, 3, 2), PIXELS
    ),
    "cross_entropy weighted and smoothed": Sample(
        lambda *inputs: cross_entropy(*inputs, label_smoothing=0.2),
        (4, 3),
        LABELS,
        (3,),
        domain=(0.2, 2),
    ),
    "cross_entropy of probabilities": Sample(cross_entropy, (4, 3), (4, 3), (3,), domain=(0.1, 1)),
    "binary_cross_entropy": Sample(binary_cross_entropy, (4, 3), (4, 3), domain=(0.1, 0.9)),
    "nll_loss": Sample(nll_loss, (4, 3), LABELS),
    "nll_loss per row": Sample(lambda x, y: nll_loss(x, y, reduction="none"), (4, 3), LABELS),
    "layer_norm": Sample(lambda x: layer_norm(x, (2, 3)), (2, 2, 3)),
    "gelu_grad": Sample(gelu_grad, (2, 3), (3,)),
    "softmax_grad": Sample(lambda y, p: softmax_grad(y, p, axes=(1,)), (2, 3), (2, 3)),
    "standardise_grad": Sample(
        lambda y, x: standardise_grad(y, x, axes=(1,), eps=0.1), (2, 4), (2, 4)
    ),
    "batch_norm": Sample(
        lambda x, w, b: batch_norm(x, None, None, w, b, training=True), (2, 3, 2, 2), (3,), (3,)
    ),
    "batch_norm channels-last, plain": Sample(
        lambda x: batch_norm(x, None, None, training=True, axis=-1), (2, 2, 3)
    ),
    "batch_norm_eval": Sample(
        lambda x, w, b: batch_norm(x, MEAN, VARIANCE, w, b), (2, 3, 2), (3,), (3,)
    ),
}
