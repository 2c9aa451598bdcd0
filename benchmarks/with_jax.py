"""The work in JAX, each piece jitted whole, with images channels-last as XLA prefers them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import pure
from benchmarks.libraries import Job


def _last(array):
    return jnp.asarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array)


def _arrays(results):
    return [np.asarray(a).transpose(0, 3, 1, 2) if a.ndim == 4 else np.asarray(a) for a in results]


def _conv(x, weight, stride, groups):
    padding, formats = [(weight.shape[1] // 2,) * 2] * 2, ("NHWC", "OHWI", "NHWC")
    return lax.conv_general_dilated(x, weight, (stride,) * 2, padding, None, None, formats, groups)


def _pool(x, kind, size, stride):
    window = (1, size, size, 1), (1, stride, stride, 1), "VALID"
    if kind == "max":
        return lax.reduce_window(x, -np.inf, lax.max, *window)
    return lax.reduce_window(x, 0.0, lax.add, *window) / size**2


def _layer(name, options, x, weight, bias):
    match name:
        case "Linear":
            return x @ weight.T + bias
        case "Conv2d":
            return _conv(x, weight, options["stride"], options["groups"]) + bias
        case "BatchNorm2d":
            return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * weight + bias
        case "MaxPool2d":
            return _pool(x, "max", options["kernel_size"], options["kernel_size"])
        case "AdaptiveAvgPool2d":
            return x.mean((1, 2), keepdims=True)
        case "Flatten":
            return x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    return {"ReLU": jax.nn.relu, "ReLU6": jax.nn.relu6}[name](x)


def _with_gradients(function, inputs, grad):
    @jax.jit
    def both(inputs, grad):
        out, backward = jax.vjp(function, *inputs)
        return out, *backward(grad)

    return Job(lambda: jax.block_until_ready(both(inputs, grad)), _arrays)


def training(work, channels_last):
    weights = {key: _last(array) for key, array in work.weights().items()}
    for index, (name, options) in enumerate(work.layers):
        if name == "BatchNorm2d":
            weights[f"{index}.weight"] = jnp.ones(options["num_features"])
            weights[f"{index}.bias"] = jnp.zeros(options["num_features"])
    state, batch = pure.adam_start(weights), tuple(map(_last, work.batch()))

    def loss_fn(weights, x, labels):
        for index, layer in enumerate(work.layers):
            x = _layer(*layer, x, weights.get(f"{index}.weight"), weights.get(f"{index}.bias", 0))
        return pure.cross_entropy(jnp, x, labels)

    @jax.jit
    def step(state, batch):
        loss, grads = jax.value_and_grad(loss_fn)(state[0], *batch)
        return loss, pure.adam(state, grads)

    def run():
        nonlocal state
        loss, state = step(state, batch)
        return [loss.block_until_ready()]

    return Job(run, _arrays)


def chain(work, channels_last):
    def rounds(x):
        for _ in range(work.rounds):
            x = jnp.tanh(x * 1.01 + 0.1)
        return x.sum()

    with jax.enable_x64():
        job = _with_gradients(rounds, [jnp.asarray(work.input())], jnp.ones(()))

    def run():
        with jax.enable_x64():
            return job.run()

    return Job(run, job.read)


def conv(work, channels_last):
    def function(x, weight):
        return _conv(x, weight, work.stride, work.groups)

    x, weight, grad = map(_last, work.arrays())
    if work.density is None:
        return _with_gradients(function, [x, weight], grad)
    dense = jax.jit(function)
    return Job(
        lambda: [dense(x, weight).block_until_ready()],
        lambda out: [_arrays(out)[0] * work.mask()[:, None]],
    )


def pool(work, channels_last):
    x, grad = map(_last, work.arrays())
    return _with_gradients(lambda x: _pool(x, work.kind, work.size, work.stride), [x], grad)
