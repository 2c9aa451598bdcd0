"""The work that HIPS autograd has the ops for: the MLPs and the chain."""

import autograd
import autograd.numpy as anp

from benchmarks import pure
from benchmarks.libraries import Job


def training(work, channels_last):
    if len(work.shape) != 2:
        return None
    (inputs, labels), state = work.batch(), pure.adam_start(work.weights())

    @autograd.value_and_grad
    def loss_and_grads(weights):
        x = inputs
        for index, (name, _) in enumerate(work.layers):
            if name == "Linear":
                x = anp.dot(x, weights[f"{index}.weight"].T) + weights[f"{index}.bias"]
            else:
                x = x * (x > 0)
        return pure.cross_entropy(anp, x, labels)

    def run():
        nonlocal state
        loss, grads = loss_and_grads(state[0])
        state = pure.adam(state, grads)
        return [loss]

    return Job(run, list)


def chain(work, channels_last):
    @autograd.value_and_grad
    def rounds(x):
        for _ in range(work.rounds):
            x = anp.tanh(x * 1.01 + 0.1)
        return anp.sum(x)

    x = work.input()
    return Job(lambda: rounds(x), list)
