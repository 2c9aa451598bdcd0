"""The smooth activations and the kernels of whole rows, each as its formula in float64."""

import math

import numpy as np

from minigrad.kernels.protocol import Array
from minigrad.kernels.window import Ints


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x, dtype=np.float64)), x.dtype)


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0, x, dtype=np.float64), x.dtype)


def softmax(x: Array, axes: Ints) -> Array:
    weights = np.exp(x.astype(np.float64) - x.max(axes, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axes, keepdims=True), x.dtype)


def softmax_grad(grad: Array, out: Array, axes: Ints) -> Array:
    p = out.astype(np.float64)
    return np.asarray(p * (grad - (grad * p).sum(axes, keepdims=True)), out.dtype)


def standardise(x: Array, axes: Ints, eps: float) -> Array:
    mean, variance = (f(x, axes, np.float64, keepdims=True) for f in (np.mean, np.var))
    return np.asarray((x - mean) / np.sqrt(variance + eps), x.dtype)


def standardise_grad(grad: Array, x: Array, axes: Ints, eps: float) -> Array:
    out = standardise(x.astype(np.float64), axes, eps)
    mean, slope = (y.mean(axes, np.float64, keepdims=True) for y in (grad, grad * out))
    spread = np.sqrt(x.var(axes, np.float64, keepdims=True) + eps)
    return np.asarray((grad - mean - out * slope) / spread, x.dtype)


def _normal_cdf(x: Array) -> Array:
    return np.reshape([math.erfc(-float(value) / math.sqrt(2)) / 2 for value in x.flat], x.shape)


def gelu(x: Array) -> Array:
    return np.asarray(np.where(x == -np.inf, 0, x) * _normal_cdf(x), x.dtype)


def gelu_grad(grad: Array, x: Array) -> Array:
    near = np.clip(x.astype(np.float64), -100, 100)
    density = np.exp(-near * near / 2) / math.sqrt(2 * math.pi)
    return np.asarray(grad * (_normal_cdf(x) + near * density), x.dtype)
