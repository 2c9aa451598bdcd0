"""The work in JAX: each step jitted whole, with its state donated, and images channels-last.

Where a layer is not written in the most obvious way, this form was measured to be quicker.
"""

import sys
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import cases
from benchmarks.race import Job

# Every step is waited for, so handing it to another thread would only add latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _cross_entropy(logits, labels):
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[1])).sum(1).mean()


def _binary_cross_entropy(logits, targets, reduction):
    return getattr(jnp, reduction)(jax.nn.softplus(logits) - logits * targets)


F = SimpleNamespace(
    relu=jax.nn.relu,
    cross_entropy=_cross_entropy,
    binary_cross_entropy_with_logits=_binary_cross_entropy,
)
exp = jnp.exp


def split(x, parts):
    return jnp.split(x, parts, axis=-1)


def causal_attention(*qkv):
    q, k, v = (x.swapaxes(1, 2) for x in qkv)
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    weights = jax.nn.softmax(jnp.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf))
    return (weights @ v).swapaxes(1, 2)


def last_state(cell, sequence):
    return cell(sequence)  # `_gru` scans


def value_and_second_derivative(net, t):
    ones = jnp.ones_like(t)
    (u, _), (_, curvature) = jax.jvp(lambda t: jax.jvp(net, [t], [ones]), [t], [ones])
    return u, curvature


# A layer is a function of its parameters `p`, its input, and the arguments of its `nn` class.


def _affine(x, weight, bias):
    return (x.reshape(-1, len(weight)) @ weight + bias).reshape(*x.shape[:-1], -1)


def _depthwise(x, weight, stride, padding):
    """As a sum of shifted images, several times as fast as XLA's grouped convolution."""
    (_, height, width, _), size = x.shape, len(weight)
    x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])

    def shifted(i, j):
        rows = lax.slice_in_dim(x, i, i + height, stride, axis=1)
        return lax.slice_in_dim(rows, j, j + width, stride, axis=2)

    return sum(shifted(i, j) * weight[i, j, 0] for i, j in np.ndindex(size, size))


def _conv(p, x, inputs, outputs, size, stride, padding, groups=1, bias=True):
    if groups == inputs > 1:
        x = _depthwise(x, p["weight"], stride, padding)
    else:
        geometry, formats = ([stride] * 2, [(padding, padding)] * 2), ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, p["weight"], *geometry, None, None, formats, groups)
    return x + p["bias"] if bias else x


def _batch_norm(p, x, channels):
    """Both moments in one pass, as Flax takes them. It keeps no running statistics."""
    rows = x.reshape(-1, channels)
    mean = rows.mean(0)
    gain = lax.rsqrt((rows * rows).mean(0) - mean * mean + 1e-5) * p["weight"]
    return x * gain + (p["bias"] - mean * gain)


def _layer_norm(p, x, width):
    mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return (x - mean) * lax.rsqrt(variance + 1e-5) * p["weight"] + p["bias"]


def _windows(x, size):
    """Pooling as a reshape, whose gradient is much quicker than that of `reduce_window`."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // size, size, width // size, size, channels)


def _lstm(p, x, inputs, width):
    def step(state, gates):
        h, c = state
        admit, forget, candidate, emit = split(gates + h @ p["weight_hh_l0"], 4)
        c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        h = jax.nn.sigmoid(emit) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], width))
    gates = _affine(x, p["weight_ih_l0"], p["bias_ih_l0"] + p["bias_hh_l0"])
    last, states = lax.scan(step, (zeros, zeros), gates)
    return states, last


def _gru(p, x, inputs, width):
    def step(h, gates):
        reset_x, update_x, new_x = split(gates, 3)
        reset_h, update_h, new_h = split(h @ p["weight_hh"] + p["bias_hh"], 3)
        candidate = jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)
        return candidate + jax.nn.sigmoid(update_x + update_h) * (h - candidate), None

    gates = _affine(x, p["weight_ih"], p["bias_ih"])
    return lax.scan(step, jnp.zeros((x.shape[1], width)), gates)[0]


_key = None  # for dropout: that of the step which JAX is tracing


def _dropout(x, p):
    global _key
    if not p:
        return x
    _key, own = jax.random.split(_key)
    return jnp.where(jax.random.bernoulli(own, 1 - p, x.shape), x / (1 - p), 0)


def _encoder_layer(p, x, width, heads, hidden, dropout, batch_first):
    def affine(name, x):
        return _affine(x, p[f"{name}weight"], p[f"{name}bias"])

    def add_and_norm(name, x, y):
        own = {key: p[f"{name}.{key}"] for key in ("weight", "bias")}
        return _layer_norm(own, x + _dropout(y, dropout), width)

    projected = split(affine("self_attn.in_proj_", x), 3)
    q, k, v = (a.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for a in projected)
    weights = _dropout(jax.nn.softmax(q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5), dropout)
    mixed = (weights @ v).swapaxes(1, 2).reshape(x.shape)
    x = add_and_norm("norm1", x, affine("self_attn.out_proj.", mixed))
    inner = _dropout(jax.nn.relu(affine("linear1.", x)), dropout)
    return add_and_norm("norm2", x, affine("linear2.", inner))


LAYERS = {
    "Linear": lambda p, x, *sizes: _affine(x, p["weight"], p["bias"]),
    "Conv2d": _conv,
    "TransformerEncoderLayer": _encoder_layer,
    "LSTM": _lstm,
    "GRUCell": _gru,
    "Embedding": lambda p, x, *sizes: p["weight"].T[x],
    "BatchNorm2d": _batch_norm,
    "LayerNorm": _layer_norm,
    "MaxPool2d": lambda p, x, size: _windows(x, size).max((2, 4)),
    "AvgPool2d": lambda p, x, size: _windows(x, size).mean((2, 4)),
    "AdaptiveAvgPool2d": lambda p, x, size: x.mean((1, 2), keepdims=True),
    "Flatten": lambda p, x: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
    "ReLU": lambda p, x: jax.nn.relu(x),
    "ReLU6": lambda p, x: jax.nn.relu6(x),
    "Tanh": lambda p, x: jnp.tanh(x),
    "GELU": lambda p, x: 0.5 * x * (1 + lax.erf(x * 0.5**0.5)),
}


class Sequential(list):
    def __call__(self, x):
        for layer in self:
            x = layer(x)
        return x


def _bind(layers, weights, prefix=""):
    """The network as a function of its input. This runs only while JAX traces."""
    if isinstance(layers, cases.Layer):
        p = {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}
        return lambda x: LAYERS[layers.name](p, x, *layers.args, **layers.options)
    return Sequential(_bind(layer, weights, f"{prefix}{i}.") for i, layer in enumerate(layers))


def _weights(work):
    """As Flax lays them out: (inputs, outputs), or (height, width, inputs, outputs)."""
    return {
        key: jnp.array(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T)
        for key, w in work.weights().items()
    }


def _input(array):
    return jnp.asarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array)


def _adam(state, grads):
    weights, means, squares, count = state
    count = count + 1
    means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
    squares = jax.tree.map(lambda square, grad: 0.999 * square + 0.001 * grad**2, squares, grads)
    rate, correction = 1e-3 / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)

    def update(weight, mean, square):
        return weight - rate * mean / (jnp.sqrt(square) * correction + 1e-8)

    return jax.tree.map(update, weights, means, squares), means, squares, count


def _training(work):
    weights, batch = _weights(work), [_input(array) for array in work.batch()]
    means, squares = jax.tree.map(jnp.zeros_like, (weights, weights))
    state = weights, means, squares, jnp.zeros(())

    def loss_fn(weights, *batch):
        return work.loss(sys.modules[__name__], _bind(work.layers, weights), *batch)

    @partial(jax.jit, donate_argnums=0)
    def step(state, *batch):
        global _key
        _key = jax.random.key(state[-1].astype(int))
        loss, grads = jax.value_and_grad(loss_fn)(state[0], *batch)
        return loss, _adam(state, grads)

    def run():
        nonlocal state
        loss, state = step(state, *batch)
        return loss.block_until_ready()  # All the results of one call are ready together.

    return Job(run, lambda loss: [np.asarray(loss)])


def _lone_op(work):
    weights, (x, grad) = _weights(work), map(_input, work.arrays())

    @jax.jit
    def forward(weights, x):
        return _bind(work.layers, weights)(x)

    @jax.jit
    def both(weights, x, grad):
        out, backward = jax.vjp(forward, weights, x)
        return out, *backward(grad)

    def nchw(image):
        return np.asarray(image).transpose(0, 3, 1, 2)

    def read(results):
        out, grads, x_grad = results
        grads = [np.asarray(grads[key]) for key in weights]
        grads = [g.transpose(3, 2, 0, 1) if g.ndim == 4 else g for g in grads]
        return nchw(out), nchw(x_grad), *grads

    if isinstance(work, cases.MaskedConv):
        mask = work.mask()[:, None]
        return Job(lambda: forward(weights, x).block_until_ready(), lambda out: [nchw(out) * mask])
    return Job(lambda: jax.block_until_ready(both(weights, x, grad)), read)


def jobs(work):
    if isinstance(work, cases.Where):  # The shape of the result depends on the data.
        return []
    return [_training(work) if isinstance(work, cases.Training) else _lone_op(work)]
