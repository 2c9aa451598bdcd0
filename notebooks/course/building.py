"""The checks of lessons 8 to 14. Students: the answers can be read off from here."""

import contextlib
import functools
import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np

import minigrad as mg

from .marking import Wrong, builds_on, close, exercise, expect, namespace


def engine_of(answer):
    """The student's engine: all that their notebook has defined."""
    return SimpleNamespace(**namespace(answer))


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.normal(size=shape)) for shape in shapes]


def is_array(x):
    return isinstance(x, (np.ndarray, np.number, float, int))


def expect_array(got, shape, what):
    expect(is_array(got), f"{what} should be a plain number or array, not a {type(got).__name__}.")
    expect(np.shape(got) == shape, f"{what} should have shape {shape}, but has {np.shape(got)}.")


def expect_rule(forward, rule, inputs, hint):
    """Hold a backward rule to its form, and then to finite differences."""
    inputs = tuple(np.asarray(x, float) for x in inputs)
    grad = np.ones(np.shape(forward(*inputs)))
    shares = rule(grad, *inputs)
    expect(
        isinstance(shares, (tuple, list)) and len(shares) == len(inputs),
        f"Return a tuple with a share for each input: {len(inputs)} here. A tuple of one is (x,).",
    )
    for position, (share, x) in enumerate(zip(shares, inputs), 1):
        expect_array(share, x.shape, f"The share of input {position}")
    expect(
        not any(np.any(a) and close(a, b) for a, b in zip(shares, rule(2 * grad, *inputs))),
        "A share does not depend on grad. The chain rule multiplies the local slope by grad.",
    )
    expect(mg.gradcheck(forward, inputs, backward=rule, raise_exception=False).ok, hint)


@contextlib.contextmanager
def settings_by_name(op, example):
    """Refuse a setting that is passed by position to this op of one input. It can work by luck."""
    forward = op.forward

    def guarded(*inputs, **settings):
        hint = f"Pass settings by name, as in {example}: anything passed by position is an input."
        expect(len(inputs) == 1, hint)
        return forward(*inputs, **settings)

    with mock.patch.object(op, "forward", guarded):
        yield


def expect_gradients(got, expected, hint):
    expect(isinstance(got, dict), "Return the dict from Tensors to their gradients.")
    for tensor, gradient in expected.items():
        expect(tensor in got, "The dict should have every Tensor on the tape, leaves included.")
        expect_array(got[tensor], tensor.shape, "A gradient")
        expect(close(got[tensor], gradient), hint)


# 8. Scalars, the tape and the sweep


@exercise
def record(record):
    e = engine_of(record)

    def subtract(a, b, scale=1):
        expect(is_array(a) and is_array(b), "forward takes plain values: pass each input's .value.")
        return (a - b) * scale

    op, x = e.Op("subtract", subtract, None), e.Tensor(7.0)
    y = record(op, (x, e.Tensor(2.0)), {})
    expect(isinstance(y, e.Tensor), "Return a Tensor that holds the result.")
    expect(close(y.value, 5), "The value should be what op.forward gives for the inputs, in order.")
    expect(y.op is op, "Give the new Tensor its op: Tensor(value, op, inputs, settings).")
    expect(isinstance(y.inputs, (tuple, list)), "Keep the inputs in a list or a tuple.")
    expect(len(y.inputs) == 2 and y.inputs[0] is x, "Keep the input Tensors themselves, in order.")
    y = record(op, (2.0, x), {"scale": 3})
    expect(isinstance(y.inputs[0], e.Tensor), "Keep a plain number as a Tensor too: as_tensor(x).")
    expect(close(y.value, -15), "Pass the settings on to forward, with **settings.")
    expect(y.settings == {"scale": 3}, "Keep the settings too: the backward rule will need them.")
    return "Every op call now leaves a record."


@exercise
def multiply_rule(rule):
    hint = "The slope of a * b with respect to a is b, and with respect to b it is a."
    expect_rule(np.multiply, rule, (3.0, -5.0), hint)
    return "Each factor is sent grad times the other."


@exercise
def exp_and_log_rules(exp_rule, log_rule):
    for x in (0.3, 2.5):
        expect_rule(np.exp, exp_rule, [x], "The slope of exp(x) is exp(x).")
        expect_rule(np.log, log_rule, [x], "The slope of log(x) is 1 / x.")
    return "A rule needs to know only its own op."


@exercise
def history(history):
    e = engine_of(history)

    def made_from(*inputs):
        return e.Tensor(0.0, e.add if inputs else None, inputs)

    x, w, _unused = made_from(), made_from(), made_from()
    a = made_from(w, x)
    b = made_from(a, a)
    y = made_from(a, b)
    tape = history(y)
    expect(isinstance(tape, (list, tuple)), "Return a list. sorted(..., key=...) makes one.")
    expect(y in tape, "y itself belongs on the tape.")
    expect(set(tape) == {x, w, a, b, y}, "Follow the inputs of the inputs, down to the leaves.")
    expect(len(tape) == 5, "A Tensor that is used twice should still be listed once.")
    expect(list(tape) == [x, w, a, b, y], "Sort by .number, with the smallest first.")

    class Watched(e.Tensor):
        """Stops a walk that follows each of the 2 ** 3000 paths below."""

        visits = 0

        def __getattribute__(self, name):
            Watched.visits += name == "inputs"
            expect(Watched.visits < 100_000, "Do not visit the inputs of a Tensor already seen.")
            return super().__getattribute__(name)

    for _ in range(3000):
        y = Watched(0.0, e.add, (y, y))
    try:
        expect(len(history(y)) == 3005, "A chain of 3,000 ops came out with the wrong length.")
    except RecursionError:
        raise Wrong("A chain of 3,000 ops is too deep for recursion. Use a loop.") from None
    return "Read backwards, that list has every value after all that used it."


@exercise
def sweep(gradients):
    builds_on("record", "multiply_rule", "exp_and_log_rules", "history")
    e = engine_of(gradients)
    x, w = e.Tensor(3.0), e.Tensor(5.0)
    y = x * w
    expect_gradients(gradients(y), {y: 1, x: 5, w: 3}, "For x * w, x should get w, and w get x.")
    y = e.log(x * w)
    expect_gradients(gradients(y), {x: 1 / 3}, "Hand each rule the gradient of its own Tensor.")
    expect_gradients(gradients(x * x), {x: 6}, "x * x sends two shares to x. Add them up.")
    a = x**2
    y = a * (3 * a) - w / x
    for _ in range(2):  # a second sweep must start afresh
        expected = {a: 54, x: 324 + 5 / 9, w: -1 / 3}
        expect_gradients(gradients(y), expected, "Each Tensor passes its gradient on once, whole.")
    return "You have written backpropagation."


# 9. Arrays and broadcasting

BROADCASTS = {  # the large shape and the small, with a hint
    ((3, 4), (3, 4)): "Equal shapes need no sum.",
    ((3, 4), (4,)): "Sum away each extra axis in front.",
    ((4, 4), (4,)): "The extra axes are those in front.",
    ((2, 3, 4), (4,)): "There may be several extra axes in front.",
    ((3, 4), ()): "For a scalar, every axis is an extra one.",
    ((3, 4), (3, 1)): "Where shape has a 1, sum with keepdims=True.",
    ((2, 3, 4), (1, 3, 1)): "There may be several axes of size 1.",
    ((2, 3, 4), (3, 1)): "Remove the extra axes first, so that the others line up with shape.",
    ((1, 3), (3,)): "An extra axis goes even if its size is 1.",
    ((), ()): "Equal shapes need no sum.",
}


@exercise
def unbroadcast(unbroadcast):
    for (large, small), hint in BROADCASTS.items():
        grad, x = normal(large, small)
        got = unbroadcast(grad, small)
        expect(
            np.shape(got) == small,
            f"From {large} to {small}, you return shape {np.shape(got)}. {hint}",
        )
        expect_rule(
            lambda x, large=large: x * np.ones(large),
            lambda grad, x: (unbroadcast(grad, x.shape),),
            [x],
            f"From {large} to {small} the shape is right, but not the sums. {hint}",
        )
    return "Summing is the backward rule of repeating."


@exercise
def sum_to_rule(rule):
    sums = {(): np.sum, (4,): lambda x: x.sum(0), (3, 1): lambda x: x.sum(1, keepdims=True)}
    for shape, forward in sums.items():
        hint = "Each element of x gets the gradient of the sum that it went into, whole."
        expect_rule(forward, functools.partial(rule, shape=shape), normal((3, 4)), hint)
    return "And repeating is the backward rule of summing."


@exercise
def array_sweep(gradients):
    builds_on("unbroadcast", "sum_to_rule")
    e = engine_of(gradients)
    a, b = map(e.Tensor, normal((3, 1), (4,)))
    with settings_by_name(e.sum_to, "sum_to(share, shape=x.shape)"):
        got = gradients((a * b).sum())
    expect(
        not isinstance(got, dict) or np.shape(got.get(b)) != (3, 4),
        "An input of shape (4,) got a gradient of shape (3, 4). Pass each share through sum_to.",
    )
    expected = {a: np.full((3, 1), b.value.sum()), b: np.full(4, a.value.sum())}
    expect_gradients(got, expected, "Sum each share to the shape of the input that gets it.")
    a, b = map(e.Tensor, normal((3,), (3,)))
    expect_gradients(
        gradients((a**2 + (a + b)).sum()),
        {a: 2 * a.value + 1, b: np.ones(3)},
        "Shares must add up, and not in place: += also changes the array that another Tensor got.",
    )
    return "No rule will ever have to think about broadcasting."


@exercise
def train_step(train_step):
    builds_on("array_sweep")
    old = [np.array([1.0, 5.0]), np.array(2.0)]
    new = train_step(lambda w, b: ((w - 3) ** 2).sum() + b * b, old, 0.25)
    expect(isinstance(new, (list, tuple)) and len(new) == 2, "Return a list, an array for each.")
    expect_array(new[0], (2,), "A new parameter")
    expect(close(old[0], [1, 5]), "The old arrays have changed. Make new ones; do not use -=.")
    expect(not close(new[0], [0, 6]), "That went uphill. Step against the gradient.")
    expect(close(new[0], [2, 4]) and close(new[1], 1), "Take rate * gradient off each parameter.")
    return "That step will train every model from here on."


# 10. Matmul and softmax cross-entropy


@exercise
def matmul_rule(rule):
    hint = "The share of a is grad times b transposed. That of b sums over the rows of a and grad."
    for shapes in ([(2, 3), (3, 4)], [(3, 3), (3, 3)]):
        try:
            expect_rule(np.matmul, rule, normal(*shapes), hint)
        except ValueError as error:
            shapes = "a is (2, 3), b is (3, 4) and grad is (2, 4)"
            raise Wrong(f"The shapes do not fit: {shapes}. Transpose, or swap sides.") from error
    return "The backward pass of a matrix product is two more matrix products."


def log_of_sum(x):
    return np.logaddexp.reduce(x, axis=1, keepdims=True)


FAR_APART = np.array([[1000.0, 999.0, 0.0], [-1000.0, -1001.0, -1002.0]])


@exercise
def logsumexp(forward):
    (x,) = normal((4, 3))
    expect(np.shape(forward(x)) == (4, 1), "Return shape (n, 1): use axis=1 and keepdims=True.")
    expect(close(forward(x), log_of_sum(x)), "Expected m + log(sum(exp(x - m))) for each row.")
    expect(close(forward(FAR_APART[:1]), log_of_sum(FAR_APART[:1])), "A score of 1000 overflows.")
    expect(
        close(forward(FAR_APART), log_of_sum(FAR_APART)), "Each row needs its own largest score."
    )
    return "It is a smooth maximum: a little above the largest score."


@exercise
def logsumexp_rule(rule):
    builds_on("logsumexp")
    expect_rule(
        log_of_sum, rule, normal((4, 3)), "The slope is exp(s_j) over the row's sum of exp."
    )
    expect(
        close(rule(np.ones((2, 1)), FAR_APART)[0], np.exp(FAR_APART - log_of_sum(FAR_APART))),
        "Right for small scores, but 1000 overflows. Write exp(a) / exp(b) as exp(a - b).",
    )
    return "The slope of logsumexp is softmax."


@exercise
def cross_entropy(cross_entropy):
    builds_on("logsumexp_rule")
    e = engine_of(cross_entropy)
    for x, labels in [(*normal((4, 3)), [2, 0, 0, 1]), (FAR_APART, [2, 0])]:
        scores, targets = e.Tensor(x), np.eye(3)[labels]
        loss = cross_entropy(scores, targets)
        expect(isinstance(loss, e.Tensor), "Return a Tensor: use your ops, and do not read .value.")
        expect(loss.shape == (), f"Return one number, of shape (), not shape {loss.shape}.")
        expect(np.isfinite(loss.value), "Scores of 1000 overflow. Use logsumexp, not exp and log.")
        total = log_of_sum(x).sum() - (x * targets).sum()
        expect(not close(loss.value, total), "That is the sum. Divide by the number of rows.")
        repeated = (log_of_sum(x) - x * targets).sum()
        expect(
            not any(close(loss.value, repeated / count) for count in (1, len(x), x.size)),
            "L has shape (n, 1), so broadcasting counted it once for each class. "
            "Sum L and the true scores separately.",
        )
        expect(close(loss.value, total / len(x)), "Count L once for each row, less its true score.")
        expect(
            close(e.gradients(loss).get(scores, 0), (np.exp(x - log_of_sum(x)) - targets) / len(x)),
            "The value is right, but not the gradient. What you take from .value is off the tape.",
        )
    return "Its gradient comes out as (softmax - targets) / n, and you never had to derive that."


# 11. where, convolution and pooling


@exercise
def where_rule(rule):
    condition, (a, b) = np.array([1.0, 0.0, 0.0, 1.0]), normal((4,), (4,))
    shares = rule(np.ones(4), condition, a, b)
    expect(isinstance(shares, (tuple, list)) and len(shares) == 3, "Return three shares.")
    expect(close(shares[0], np.zeros(4)), "The share of condition is np.zeros(condition.shape).")
    expect_rule(
        lambda a, b: np.where(condition, a, b),
        lambda grad, a, b: rule(grad, condition, a, b)[1:],
        (a, b),
        "a gets grad where the condition holds, and b gets it elsewhere.",
    )
    expect(
        not np.isnan(rule(np.full(4, np.inf), condition, a, b)).any(),
        "An infinite grad gave NaN, as 0 * inf does. Choose with where; do not multiply.",
    )
    return "relu now has a gradient too."


@exercise
def add_windows(add_windows):
    e = engine_of(add_windows)
    hints = {
        (2, 2): "Place k goes back to the k-th pair of slices that window_slices gives.",
        (3, 1): "Windows overlap here, so their shares must add up: use +=.",
        (3, 2): "Pass size and stride on to window_slices.",
    }
    (x,) = normal((2, 6, 5, 2))
    for (size, stride), hint in hints.items():
        forward = functools.partial(e.copy_windows, size=size, stride=stride)
        expect_array(add_windows(forward(x), x.shape, size, stride), x.shape, "The result")

        def rule(grad, x, size=size, stride=stride):
            return (add_windows(grad, x.shape, size, stride),)

        expect_rule(forward, rule, [x], hint)
    return "Each pixel collects from every window that it was in."


@exercise
def conv2d(conv2d):
    builds_on("add_windows")
    e = engine_of(conv2d)

    def reference(x, w):  # minigrad puts the channels before the height and width
        y = mg.conv2d(mg.transpose(x, (0, 3, 1, 2)), mg.transpose(w, (3, 2, 0, 1)))
        return mg.transpose(y, (0, 2, 3, 1))

    for shapes in ([(2, 6, 5, 2), (3, 3, 2, 7)], [(1, 4, 5, 3), (2, 2, 3, 1)]):
        x, w = map(e.Tensor, normal(*shapes))
        with mg.use_kernels("numpy"):
            expected = reference(x.value, w.value).numpy()
            dx, dw = mg.grad(lambda x, w: (reference(x, w) ** 2).sum(), (0, 1))(x.value, w.value)
        with (
            settings_by_name(e.windows, "windows(x, size=size, stride=1)"),
            settings_by_name(e.reshape, "reshape(x, shape=(2, 3))"),
        ):
            y = conv2d(x, w)
        expect(isinstance(y, e.Tensor), "Return a Tensor: use your ops, and do not read .value.")
        expect(
            y.shape == expected.shape,
            f"For {x.shape} and {w.shape}, expected shape {expected.shape}, got {y.shape}.",
        )
        expect(close(y.value, expected), "Make each window a row, and each filter a column.")
        hint = (
            "The value is right, but not the gradient. What you take from .value is off the tape."
        )
        grads = e.gradients((y**2).sum())
        expect(close(grads.get(x, 0), dx.numpy()) and close(grads.get(w, 0), dw.numpy()), hint)
        expect(is_array(conv2d(x.value, w.value)), "Given plain arrays, it should return one.")
    return "Both of its gradients come from rules that you already had."


@exercise
def find_winners(find_winners):
    (x,) = normal((2, 3, 4))
    for axis in (2, 0, 1):
        try:
            expect_array(find_winners(x, axis), x.shape, "The result")
        except ValueError as error:
            hint = "The shapes do not fit. Use keepdims=True in each max and sum along the axis."
            raise Wrong(hint) from error
        expect_rule(
            functools.partial(np.max, axis=axis, keepdims=True),
            lambda grad, x, axis=axis: (grad * find_winners(x, axis),),
            [x],
            "Compare x with its maximum along that axis, taken with keepdims=True.",
        )
    expect(
        close(find_winners(np.array([[5.0, 1, 5], [0, 0, 0]]), 1), [[0.5, 0, 0.5], [1 / 3] * 3]),
        "Elements that tie should split the 1 evenly. Divide by their number along the axis.",
    )
    return "The other elements learn nothing from this image."


# 12. Counting FLOPs


@exercise
def op_flops(op_flops):
    e = engine_of(op_flops)
    a, b, row, image = map(e.Tensor, normal((2, 3), (3, 5), (3,), (1, 4, 4, 1)))
    expect(op_flops(a) == 0, "A leaf costs nothing.")
    expect(op_flops(a @ b) != 30, "Each term of a matmul is two FLOPs: a product and an addition.")
    patches = e.windows(image, size=3, stride=1)
    cases = [(row + a, 6), (row * a, 6), (e.exp(a), 6), (e.relu(a), 6), (row > a, 6)]
    cases += [(a.T, 0), (a.reshape(6), 0), (patches, 0), (a @ b, 60), (b.T @ a.T, 60)]
    cases += [(a.sum(), 5), (e.sum_to(b, shape=(3, 1)), 12), (e.maximum(b, axis=0), 10)]
    cases += [(e.logsumexp(a), 24), (e.unwindows(patches, shape=image.shape, size=3, stride=1), 36)]
    for y, expected in cases:
        call = f"{y.op.name} from {' and '.join(str(x.shape) for x in y.inputs)} to {y.shape}"
        expect(op_flops(y) == expected, f"{call} takes {expected} FLOPs, not {op_flops(y)}.")
    return "Shapes were all that you needed."


@exercise
def count_flops(count_flops):
    builds_on("op_flops")
    x = engine_of(count_flops).Tensor(np.ones(10))
    expect(count_flops((x * 2 + 1).sum()) == 29, "Add up op_flops over the whole history of y.")
    a = x * 2
    expect(count_flops(a + a) == 20, "A value that is used twice is computed once. Use history.")
    return "The tape lists each op once, however many paths lead to it."


@exercise
def needs_gradient(needs_gradient):
    x, w, v, unused = map(engine_of(needs_gradient).Tensor, (1.0, 2.0, 3.0, 4.0))
    data = x * 2
    a = data * w
    b = a + v
    y = b**2
    got = needs_gradient(y, [w, unused])
    expect(isinstance(got, (set, frozenset)), "Return a set of Tensors.")
    expect(w in got, "A parameter needs a gradient itself.")
    chain = (w**2) ** 2  # each op has one input, so only the order of the walk matters
    expect(
        chain in needs_gradient(chain, [w]),
        "Go forwards: a Tensor's inputs must be decided before it is.",
    )
    expect({a, b, y} <= got, "One input that needs a gradient is enough.")
    expect(not got & {x, data, v}, "What was computed from no parameter needs no gradient.")
    expect(got == {w, a, b, y}, "Include only Tensors that are on the tape of y.")
    return "A sweep could skip all the others."


@exercise
def backward_matmul_flops(flops):
    builds_on("op_flops", "needs_gradient")
    e = engine_of(flops)
    x, w1, w2 = map(e.Tensor, normal((10, 100), (100, 50), (50, 20)))
    y, first, second = (e.relu(x @ w1) @ w2).sum(), 100_000, 20_000
    got = flops(y, [w1, w2])
    expect(got != 2 * (first + second), "Nearly. The data needs no gradient, so skip its share.")
    expect(got != first + second, "A matmul whose inputs both need a gradient costs two products.")
    expect(got == first + 2 * second, "Count matmuls only. Each share costs what a @ b did.")
    hint = "Count one product for each input that needs_gradient lists."
    expect(flops(y, [w2]) == second and flops(y, [x]) == first + second, hint)
    expect(flops((w1 @ w1.T).sum(), [w1]) == 2_000_000, hint)
    return "Each share costs just what the forward product did."


# 13. Forward mode and higher derivatives


@exercise
def product_tangent(product_tangent):
    e = engine_of(product_tangent)
    a, b, da, db = normal(*[(3, 3)] * 4)
    got = product_tangent(e.multiply, a, b, da, db)
    expect(close(got, da * b + a * db), "The product rule has two terms: one factor moves in each.")
    got = product_tangent(e.matmul, a, b, da, db)
    expect(close(got, da @ b + a @ db), "Multiply with op, and keep a and da on the left.")
    return "It holds for any op that is linear in each input alone."


@exercise
def jvp(jvp):
    builds_on("product_tangent")
    e = engine_of(jvp)
    x, w, direction = normal((2, 3), (3, 4), (2, 3))
    x, w = e.Tensor(x), e.Tensor(w)
    got = jvp(e.exp(x), x, direction)
    expect_array(got, x.shape, "The tangent of y")
    expect(close(got, np.exp(x.value) * direction), "The tangent of x is direction.")
    expect(close(jvp(x * 3, x, direction), 3 * direction), "Every other leaf has a tangent of 0.")
    try:
        y = e.logsumexp(e.relu(x @ w) + 1).sum() * (x**2).sum()
        got = jvp(y, x, direction)
    except (ValueError, IndexError) as error:
        raise Wrong("A leaf that stands still needs np.zeros of its own shape.") from error
    expected = (e.gradients(y)[x] * direction).sum()
    expect(close(got, expected), "Hand tangent_of the tangents of the Tensor's inputs, in order.")
    return "Forward and reverse mode agree."


@exercise
def create_graph(gradients):
    e = engine_of(gradients)
    x, w = map(e.Tensor, normal((2, 3), (3,)))
    y = ((x * w) ** 3).sum()
    cubes = (x.value**3).sum(axis=0)
    with settings_by_name(e.sum_to, "sum_to(share, shape=x.shape)"):
        plain = gradients(y)
        expect(
            not (isinstance(plain, dict) and isinstance(plain.get(w), e.Tensor)),
            "When create_graph is false, a gradient should be a plain number or array, "
            "not a Tensor: hand the rules values, as before.",
        )
        hint = "Without create_graph, the sweep should work as before."
        expect_gradients(plain, {w: 3 * w.value**2 * cubes}, hint)
        first = gradients(y, create_graph=True)[w]
    expect(isinstance(first, e.Tensor), "With create_graph, hand the rules Tensors, not values.")
    hint = "The gradient has lost some of its history. Do not read a share's .value, or rewrap it."
    expect(close(gradients(first.sum()).get(w, 0), 6 * w.value * cubes), hint)
    return "One set of rules now gives derivatives of every order."


@exercise
def derivative(derivative):
    builds_on("create_graph")
    e = engine_of(derivative)

    def value(f, x):
        expect(callable(f), "derivative(f) should return a function.")
        try:
            result = f(x)
        except KeyError as error:
            raise Wrong("If x is not on the tape, its gradient is zeros of its shape.") from error
        expect(
            isinstance(result, e.Tensor), "Return a Tensor: pass the gradient through as_tensor."
        )
        return result.value

    first = derivative(lambda x: x**3)
    expect(close(value(first, 2.0), 12), "The slope of x ** 3 at 2 should be 12.")
    hint = "The second derivative is wrong. Use create_graph=True, and keep the argument's history."
    expect(close(value(derivative(first), 3.0), 18), hint)
    expect(close(value(derivative(derivative(first)), 3.0), 6), hint)
    expect(close(value(derivative(lambda x: x + 1), 2.0), 1), "The slope of x + 1 should be 1.")
    hint = "If f does not depend on x, its gradient is zeros of the shape of x."
    expect(close(value(derivative(lambda x: e.Tensor(5.0)), np.ones(3)), np.zeros(3)), hint)
    expect(
        close(value(derivative(lambda a: derivative(lambda b: a * b)(a)), 3.0), 1),
        "The inner derivative also counted a use from outside. Give f a Tensor of its own.",
    )
    return "It can be applied to its own result, as often as you like."


# 14. Record and replay


@exercise
def trace(trace):
    e, made = engine_of(trace), []

    def f(x, w):
        expect(isinstance(x, e.Tensor), "Make a Tensor of each example, and call f on those.")
        a = x * w
        made.extend([x, w, a, e.exp(a), e.log(a), a**2])
        return [made[5], made[3]]

    graph = trace(f, [np.ones(2), np.ones(2)])
    expect(isinstance(graph, (tuple, list)) and len(graph) == 3, "Return inputs, tape, outputs.")
    expect(len(made) == 6, "Call f exactly once.")
    inputs, tape, outputs = map(list, graph)
    x, w, a, first, _, second = made
    expect(inputs == [x, w], "inputs should be the very leaves that f was given.")
    expect(outputs == [second, first], "outputs should be the list that f returned.")
    expect(set(tape) == {x, w, a, first, second}, "The tape needs the history of every output.")
    expect(len(tape) == 5, "What two outputs share should be on the tape once.")
    expect(tape == [x, w, a, first, second], "Sort the tape by .number.")
    return "What no output needs has been left out."


@exercise
def replay(replay):
    e = engine_of(replay)
    x, w = map(e.Tensor, normal((3,), (3,)))
    y = (e.relu(x * w) + 2) ** 2
    total = y.sum()
    graph = [x, w], e.history(total), [total, y]
    before, traced = next(e.counter), y.value.copy()
    for arrays in ([np.array([1.0, -2, 3]), np.ones(3)], [np.array([-1.0, 2, 0]), np.full(3, 2.0)]):
        got = replay(graph, arrays)
        expect(isinstance(got, (list, tuple)) and len(got) == 2, "Return a value for each output.")
        expect_array(got[1], (3,), "The value of an output")
        expect(close(y.value, traced), "Leave the Tensors as they are. Keep new values in a dict.")
        expect(not close(got[1], traced), "Those are the traced values. Inputs take the new ones.")
        expected = (np.maximum(arrays[0] * arrays[1], 0) + 2) ** 2
        hint = "Each op should get the new values of its inputs, and its settings."
        expect(close(got[1], expected) and close(got[0], expected.sum()), hint)
    expect(next(e.counter) == before + 1, "Make no Tensors: call each op on plain arrays.")
    return "The function's own Python is no longer needed."


@exercise
def jit(jit):
    builds_on("trace", "replay")
    calls = []

    def mean_product(x, w):
        calls.append(x.shape)
        return [(x * w).sum() / x.shape[0]]

    fast = jit(mean_product)
    expect(callable(fast), "jit(f) should return a function.")
    for w, n in itertools.product((2.0, 5.0), (3, 4)):
        got = fast(np.ones(n), w)
        expect(
            isinstance(got, (list, tuple)) and len(got) == 1, "Return the list that replay gives."
        )
        expect_array(got[0], (), "A result")
        expect(close(got[0], w), "New shapes need a new graph, and new values a new replay.")
    expect(len(calls) == 2, "f was traced again for shapes that it had met. Keep the graphs.")
    other = jit(lambda x, w: [x.sum() + w])(np.ones(3), 2.0)
    expect(close(other[0], 5), "Two functions share their graphs. Make the dict inside jit.")
    fast = jit(lambda *tensors: [sum(x.sum() / x.shape[-1] for x in tensors)])
    for shapes in itertools.product([(2, 3), (3, 2), (2, 4)], repeat=3):
        (got,) = fast(*map(np.ones, shapes))
        hint = "The key must hold the whole shape of every argument."
        expect(close(got, sum(rows for rows, _ in shapes)), hint)
    return "Trace once, and replay ever after."


@exercise
def cap(cap):
    builds_on("jit")
    e = engine_of(cap)
    use_where = "Use your op where, not np.where or another NumPy function, and do not read .value."
    try:
        outputs = cap(e.Tensor([0.5, 7.0]))
    except TypeError as error:
        if "<=" in str(error) or ">=" in str(error):
            raise Wrong("Your Tensors have > and <, but not <= or >=.") from error
        if "ufunc" in str(error):
            raise Wrong(use_where) from error
        raise
    expect(isinstance(outputs, (list, tuple)) and len(outputs) == 1, "Return a list: [result].")
    expect(isinstance(outputs[0], e.Tensor), use_where)
    fast = e.jit(cap)
    for x in (0.5, 7.0, -3.0, [0.5, 7.0], [7.0, -2.0]):
        (got,) = fast(np.array(x))
        hint = "Choose with where and >, on the Tensor itself and not on its .value."
        expect(close(got, np.minimum(x, 1)), f"Replayed on {x}, it gives {got}. {hint}")
    return "The choice is now an op, so it is made afresh at each replay."
