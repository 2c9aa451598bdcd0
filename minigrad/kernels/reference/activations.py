"""The smooth activations, each as its formula in float64."""

import math

import numpy as np

from minigrad.kernels.protocol import Array


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x, dtype=np.float64)), x.dtype)


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x, dtype=np.float64), x.dtype)


def softmax(x: Array, axes: tuple[int, ...]) -> Array:
    weights = np.exp(x.astype(np.float64) - x.max(axes, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axes, keepdims=True), x.dtype)


def normal_cdf(x: Array) -> Array:
    values = [math.erfc(-float(value) / math.sqrt(2)) / 2 for value in x.flat]
    return np.array(values, x.dtype).reshape(x.shape)
