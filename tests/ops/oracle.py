"""What the fused ops compute, written apart from their formulas, and in float64."""

import math

import numpy as np


def sigmoid(x):
    return np.asarray(np.exp(-np.logaddexp(0, -x, dtype=np.float64)), x.dtype)


def softplus(x):
    return np.asarray(np.logaddexp(0, x, dtype=np.float64), x.dtype)


def softmax(x, axes):
    weights = np.exp(x.astype(np.float64) - x.max(axes, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axes, keepdims=True), x.dtype)


def softmax_grad(grad, out, axes):
    p = out.astype(np.float64)
    return np.asarray(p * (grad - (grad * p).sum(axes, keepdims=True)), out.dtype)


def standardise(x, axes, eps):
    mean, variance = (f(x, axes, np.float64, keepdims=True) for f in (np.mean, np.var))
    return np.asarray((x - mean) / np.sqrt(variance + eps), x.dtype)


def standardise_grad(grad, x, axes, eps):
    out = standardise(x.astype(np.float64), axes, eps)
    mean, slope = (y.mean(axes, np.float64, keepdims=True) for y in (grad, grad * out))
    spread = np.sqrt(x.var(axes, np.float64, keepdims=True) + eps)
    return np.asarray((grad - mean - out * slope) / spread, x.dtype)


def _normal_cdf(x):
    return np.reshape([math.erfc(-float(value) / math.sqrt(2)) / 2 for value in x.flat], x.shape)


def gelu(x):
    return np.asarray(np.where(x == -np.inf, 0, x) * _normal_cdf(x), x.dtype)


def gelu_grad(grad, x):
    near = np.clip(x.astype(np.float64), -100, 100)
    density = np.exp(-near * near / 2) / math.sqrt(2 * math.pi)
    return np.asarray(grad * (_normal_cdf(x) + near * density), x.dtype)


def column_sums(x):
    return x.sum(axis=0, dtype=np.float64).astype(x.dtype)


def clamp(x, limits):
    low, high = limits
    out = np.where(x < low, low, x)
    return out if high == np.inf else np.where(x > high, high, out)


def clamp_grad(grad, clamped, limits):
    low, high = limits
    return np.where((clamped <= low) | ((clamped >= high) & (high < np.inf)), 0, grad)


def moments(x):
    mean = x.mean(axis=0, dtype=np.float64)
    return mean, np.square(x - mean).mean(axis=0)


def normalise(x, mean, scale, shift):
    return ((x - mean) * scale + shift).astype(x.dtype)


def normalise_sums(grad, x, mean):
    return grad.sum(axis=0, dtype=np.float64), (grad * (x - mean)).sum(axis=0)


def normalise_grad(grad, x, mean, scale, slope, shift):
    return (grad * scale + (x - mean) * slope + shift).astype(x.dtype)


def gru_cell(from_x, from_h, h):
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = (
        np.split(x, 3, -1) for x in (from_x, from_h)
    )
    reset, update = sigmoid(reset_x + reset_h), sigmoid(update_x + update_h)
    return (1 - update) * np.tanh(new_x + reset * new_h) + update * h


def lstm_cell(gates, c):
    i, f, g, o = np.split(gates.astype(np.float64), 4, -1)
    new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return (sigmoid(o) * np.tanh(new_c)).astype(c.dtype), new_c.astype(c.dtype)


def adam(weight, grad, mean, square, count, lr, beta1, beta2, eps, weight_decay):
    """As in the papers, with the decay decoupled."""
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    move = mean / (1 - beta1**count) / (np.sqrt(square / (1 - beta2**count)) + eps)
    return weight - lr * (move + weight_decay * weight), mean, square
