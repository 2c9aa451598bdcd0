"""The loss and Adam as pure functions, for the two libraries that differentiate those."""


def cross_entropy(xp, logits, labels):
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    picked = shifted[xp.arange(len(labels)), labels]
    return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - picked)


def adam_start(weights):
    zeros = {key: 0 * weight for key, weight in weights.items()}
    return weights, zeros, zeros, 0.0


def adam(state, grads):
    """The next (weights, means, squares, count), with PyTorch's default settings."""
    weights, means, squares, count = state
    count = count + 1
    means = {key: 0.9 * means[key] + 0.1 * grad for key, grad in grads.items()}
    squares = {key: 0.999 * squares[key] + 0.001 * grad * grad for key, grad in grads.items()}
    rate, bias = 1e-3 / (1 - 0.9**count), 1 - 0.999**count
    weights = {
        key: weight - rate * means[key] / ((squares[key] / bias) ** 0.5 + 1e-8)
        for key, weight in weights.items()
    }
    return weights, means, squares, count
