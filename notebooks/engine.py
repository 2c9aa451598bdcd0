"""The engine of lessons 8 to 14, with the worked answers. run.py writes this file."""

import itertools

import numpy as np

counter = itertools.count()  # next(counter) gives 0, 1, 2, ...


class Tensor:
    """A value, and the op call that made it. A leaf has no op and no inputs."""

    __array_ufunc__ = None  # tells NumPy to leave `array * tensor` to us

    def __init__(self, value, op=None, inputs=(), settings=None):
        self.value = np.asarray(value, float)
        self.shape = self.value.shape
        self.op, self.inputs, self.settings = op, inputs, settings or {}
        self.number = next(counter)  # always larger than the numbers of its inputs

    def __repr__(self):
        return f"Tensor({self.value})"


def as_tensor(x):
    return x if isinstance(x, Tensor) else Tensor(x)


class Op:
    """A function and its backward rule. A call is recorded if any input is a Tensor."""

    def __init__(self, name, forward, backward):
        self.name, self.forward, self.backward = name, forward, backward

    def __call__(self, *inputs, **settings):
        if any(isinstance(x, Tensor) for x in inputs):
            return record(self, inputs, settings)
        return self.forward(*[np.asarray(x, float) for x in inputs], **settings)


def add_backward(grad, a, b):
    return grad, grad


def power_backward(grad, x, exponent):
    slope = exponent * x ** (exponent - 1) if exponent else 0.0
    return (grad * slope,)  # the comma makes a tuple of one


add = Op("add", np.add, add_backward)
power = Op("power", lambda x, exponent: x**exponent, power_backward)


def record(op, inputs, settings):
    inputs = [as_tensor(x) for x in inputs]
    value = op.forward(*[x.value for x in inputs], **settings)
    return Tensor(value, op, inputs, settings)


def multiply_backward(grad, a, b):
    return grad * b, grad * a


multiply = Op("multiply", np.multiply, multiply_backward)


def exp_backward(grad, x):
    return (grad * exp(x),)


def log_backward(grad, x):
    return (grad / x,)


exp = Op("exp", np.exp, exp_backward)
log = Op("log", np.log, log_backward)
Tensor.__add__ = Tensor.__radd__ = lambda a, b: add(a, b)
Tensor.__mul__ = Tensor.__rmul__ = lambda a, b: multiply(a, b)
Tensor.__pow__ = lambda a, exponent: power(a, exponent=exponent)
Tensor.__neg__ = lambda a: a * -1
Tensor.__sub__ = lambda a, b: a + -b
Tensor.__rsub__ = lambda a, b: b + -a
Tensor.__truediv__ = lambda a, b: a * b**-1.0
Tensor.__rtruediv__ = lambda a, b: b * a**-1.0


def history(y):
    seen, waiting = set(), [y]
    while waiting:
        tensor = waiting.pop()
        if tensor not in seen:
            seen.add(tensor)
            waiting.extend(tensor.inputs)
    return sorted(seen, key=lambda tensor: tensor.number)


def gradients(y, create_graph=False):
    grads = {y: 1.0}
    for tensor in reversed(history(y)):
        if tensor.op is None:
            continue
        inputs = [x if create_graph else x.value for x in tensor.inputs]
        shares = tensor.op.backward(grads[tensor], *inputs, **tensor.settings)
        for x, share in zip(tensor.inputs, shares):
            grads[x] = grads.get(x, 0.0) + sum_to(share, shape=x.shape)
    return grads


def unbroadcast(grad, shape):
    while grad.ndim > len(shape):
        grad = grad.sum(axis=0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis=axis, keepdims=True)
    return grad


def sum_to_backward(grad, x, shape):
    return (grad * np.ones(x.shape),)


sum_to = Op("sum_to", lambda x, shape: unbroadcast(x, shape), sum_to_backward)
Tensor.sum = lambda x: sum_to(x, shape=())


def train_step(loss, parameters, rate):
    leaves = [Tensor(parameter) for parameter in parameters]
    grads = gradients(loss(*leaves))
    return [leaf.value - rate * grads[leaf] for leaf in leaves]


def reshape_backward(grad, x, shape):
    return (reshape(grad, shape=x.shape),)


transpose = Op("transpose", np.transpose, lambda grad, x: (transpose(grad),))
reshape = Op("reshape", lambda x, shape: x.reshape(shape), reshape_backward)
Tensor.T = property(transpose)
Tensor.reshape = lambda x, *sizes: reshape(x, shape=sizes[0] if len(sizes) == 1 else sizes)


def matmul_backward(grad, a, b):
    return grad @ b.T, a.T @ grad


def matmul_forward(a, b):
    if a.ndim != 2 or b.ndim != 2:  # NumPy would accept these, but our rule is for matrices
        raise ValueError(f"matmul: expected two matrices, got shapes {a.shape} and {b.shape}.")
    return a @ b


matmul = Op("matmul", matmul_forward, matmul_backward)
Tensor.__matmul__ = lambda a, b: matmul(a, b)
Tensor.__rmatmul__ = lambda a, b: matmul(b, a)


def logsumexp_forward(x):
    largest = x.max(axis=1, keepdims=True)
    return largest + np.log(np.exp(x - largest).sum(axis=1, keepdims=True))


def logsumexp_backward(grad, x):
    return (grad * exp(x - logsumexp(x)),)


logsumexp = Op("logsumexp", lambda x: logsumexp_forward(x), logsumexp_backward)


def cross_entropy(scores, targets):
    return (logsumexp(scores).sum() - (scores * targets).sum()) / scores.shape[0]


def flat_backward(grad, *inputs, **settings):
    """The rule of any op whose result stays the same under a tiny nudge."""
    return [np.zeros(x.shape) for x in inputs]


greater = Op("greater", np.greater, flat_backward)
Tensor.__gt__ = lambda a, b: greater(a, b)
Tensor.__lt__ = lambda a, b: greater(b, a)


def relu(x):
    return where(x > 0, x, 0.0)


def where_backward(grad, condition, a, b):
    return np.zeros(condition.shape), where(condition, grad, 0.0), where(condition, 0.0, grad)


where = Op("where", np.where, where_backward)


def window_slices(shape, size, stride):
    """For each place in a window, row by row: the rows and columns where all windows have it."""
    _, height, width, _ = shape
    rows = [slice(i, height - size + i + 1, stride) for i in range(size)]
    columns = [slice(j, width - size + j + 1, stride) for j in range(size)]
    return itertools.product(rows, columns)


def copy_windows(x, size, stride):
    """(n, height, width, channels) -> (n, windows down, windows across, size * size, channels)"""
    places = [x[:, rows, columns] for rows, columns in window_slices(x.shape, size, stride)]
    return np.stack(places, axis=3)  # so result[:, :, :, k] is places[k]


def add_windows(grad, shape, size, stride):
    total = np.zeros(shape)
    for k, (rows, columns) in enumerate(window_slices(shape, size, stride)):
        total[:, rows, columns] += grad[:, :, :, k]
    return total


def windows_backward(grad, x, size, stride):
    return (unwindows(grad, shape=x.shape, size=size, stride=stride),)


def unwindows_backward(grad, x, shape, size, stride):
    return (windows(grad, size=size, stride=stride),)


windows = Op("windows", copy_windows, windows_backward)
unwindows = Op("unwindows", lambda x, **settings: add_windows(x, **settings), unwindows_backward)


def conv2d(x, w):
    size, _, channels, filters = w.shape
    patches = windows(x, size=size, stride=1)
    length = size * size * channels
    products = patches.reshape(-1, length) @ w.reshape(length, filters)
    return products.reshape(*patches.shape[:3], filters)


def find_winners(x, axis):
    is_largest = x == x.max(axis=axis, keepdims=True)
    return is_largest / is_largest.sum(axis=axis, keepdims=True)


winners = Op("winners", find_winners, flat_backward)


def maximum_backward(grad, x, axis):
    return (grad * winners(x, axis=axis),)


maximum = Op("maximum", lambda x, axis: x.max(axis=axis, keepdims=True), maximum_backward)


def max_pool(x, size):
    largest = maximum(windows(x, size=size, stride=size), axis=3)
    n, down, across, _, channels = largest.shape
    return largest.reshape(n, down, across, channels)


def op_flops(tensor):
    if tensor.op is None or tensor.op.name in ("reshape", "transpose", "windows"):
        return 0
    first, elements = tensor.inputs[0].value, tensor.value.size
    if tensor.op.name == "matmul":
        return 2 * elements * first.shape[1]
    if tensor.op.name in ("sum_to", "maximum"):
        return first.size - elements
    return {"logsumexp": 4 * first.size, "unwindows": first.size}.get(tensor.op.name, elements)


def count_flops(y):
    return sum(op_flops(tensor) for tensor in history(y))


def needs_gradient(y, parameters):
    needed = set()
    for tensor in history(y):
        if tensor in parameters or any(x in needed for x in tensor.inputs):
            needed.add(tensor)
    return needed


def product_tangent(op, a, b, da, db):
    return op(da, b) + op(a, db)


def tangent_of(tensor, tangents):
    """The tangent of an op's result, from a list of the tangents of its inputs."""
    op, values, settings = tensor.op, [x.value for x in tensor.inputs], tensor.settings
    if op in (add, sum_to, reshape, transpose, windows, unwindows):
        return op(*tangents, **settings)
    if op in (multiply, matmul):
        return product_tangent(op, *values, *tangents)
    if op is where:
        return where(values[0], *tangents[1:])
    if op in (greater, winners):
        return np.zeros(tensor.shape)
    if op in (exp, log, power, logsumexp, maximum):
        (slopes,) = op.backward(1.0, *values, **settings)
        # An element that stands still adds 0, even if its slope is infinite.
        moves = where(tangents[0], slopes, 0.0) * tangents[0]
        return sum_to(moves, shape=tensor.shape)  # add up the elements that feed one result
    raise NotImplementedError(f"{op.name} has no tangent rule.")


def jvp(y, x, direction):
    tangents = {}
    for tensor in history(y):
        if tensor.op is None:
            tangents[tensor] = direction if tensor is x else np.zeros(tensor.shape)
        else:
            tangents[tensor] = tangent_of(tensor, [tangents[t] for t in tensor.inputs])
    return tangents[y]


def derivative(f):
    def slope(x):
        x = as_tensor(x) + 0.0
        grads = gradients(as_tensor(f(x)), create_graph=True)
        return as_tensor(grads.get(x, np.zeros(x.shape)))

    return slope


def trace(f, examples):
    inputs = [Tensor(example) for example in examples]
    outputs = f(*inputs)
    used = {tensor for y in outputs for tensor in history(y)}
    return inputs, sorted(used, key=lambda tensor: tensor.number), outputs


def replay(graph, arrays):
    inputs, tape, outputs = graph
    values = dict(zip(inputs, arrays))
    for tensor in tape:
        if tensor.op is not None:
            values[tensor] = tensor.op(*[values[x] for x in tensor.inputs], **tensor.settings)
        elif tensor not in values:
            values[tensor] = tensor.value
    return [values[y] for y in outputs]


def jit(f):
    graphs = {}

    def replayed(*arrays):
        shapes = tuple(np.shape(x) for x in arrays)
        if shapes not in graphs:
            graphs[shapes] = trace(f, arrays)
        return replay(graphs[shapes], arrays)

    return replayed
