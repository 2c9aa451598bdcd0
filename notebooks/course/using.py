"""The checks of lessons 1 to 7. Students: the answers can be read off from here."""

import itertools

import numpy as np

import minigrad as mg

from .marking import Wrong, close, exercise, expect


def variable(values):
    return mg.Tensor(values, requires_grad=True)


# 1. The tape


@exercise
def by_hand(gradient):
    expect(not close(gradient, 5), "That is the share that comes through c alone. u is used twice.")
    expect(not close(gradient, 6), "That is the share that comes straight from f. u is used twice.")
    expect(close(gradient, 11), "f sends c to u, and u to c. Then c passes its gradient on to u.")
    return "u gets 6 straight from f, and 5 by way of c."


@exercise
def sweep_order(order):
    order = list(order)
    expect(sorted(order) == list("pqrst"), "List each of p, q, r, s and t once.")
    for user, used in ["qp", "rp", "sq", "sr", "ts", "tq"]:
        expect(
            order.index(user) < order.index(used),
            f"{used} has its turn before {user} has sent it its share.",
        )
    return "Any order works in which a record comes after all that used it."


@exercise
def descend(descend):
    def after(n):
        seen = [variable([1.0, 5.0])]

        def loss(w):
            seen.append(w)
            return ((w - 3) ** 2).sum()

        try:
            return descend(loss, seen[0], 0.25, n)
        except (TypeError, AttributeError, RuntimeError) as error:
            if seen[-1] is seen[0]:
                raise
            raise Wrong(
                "`w = w - ...` makes a new Tensor, and backward() fills in .grad only for the one "
                "that was made with requires_grad=True. Change that one: `w -= ...`, inside "
                "`with mg.no_grad():`."
            ) from error

    w = after(1)
    expect(not close(w, [0, 6]), "That went uphill. Step against the gradient.")
    expect(close(w, [2, 4]), "One step should take rate * w.grad off w.")
    w = after(3)
    expect(close(w, [2.75, 3.25]), "One step is right, three are not. backward() adds to w.grad.")
    return "That loop, with a better rule for the step, trains every model in this course."


# 2. Finite differences


@exercise
def best_step(h):
    expect(h > 0, "The step is a positive number.")
    expect(h >= 1e-3, "Rounding error, about eps / h, dominates there. For float32, eps is 1e-7.")
    expect(h <= 3e-2, "Truncation error, about h ** 2, dominates there.")
    return "The two errors meet near the cube root of eps, where about five digits are right."


@exercise
def richardson(slope):
    coarse, fine = (abs(slope(np.exp, 0.5, h) - np.exp(0.5)) for h in (0.2, 0.1))
    expect(fine < 0.01, "That is far from the slope. The two weights must add up to 1.")
    expect(
        fine < 1e-5 and coarse > 12 * fine,
        "An h ** 2 term is left. Halving h quarters it: which mix of the two cancels it?",
    )
    return "Halving the step now cuts the error sixteenfold."


@exercise
def mend_swish(rule):
    x, grad = np.linspace(-3, 3, 7), np.linspace(1, 2, 7)
    s = 1 / (1 + np.exp(-x))
    slope, got = s + x * s * (1 - s), rule(grad, x * s, x)
    expect(not close(got, slope), "That is the local slope. The chain rule multiplies it by grad.")
    expect(close(got, grad * slope), "x * s is a product: it needs two terms. And s' = s(1 - s).")
    return "The planted rule had lost the second term of the product rule."


# 3. Write your own op


@exercise
def diff_backward(rule):
    for n in (5, 2):
        x, grad = np.arange(n) ** 2.0, 10.0 ** np.arange(n - 1)
        expected, got = grad @ np.diff(np.eye(n), axis=0), rule(grad, np.diff(x), x)
        expect(np.shape(got) == (n,), f"x has shape ({n},), and so must its gradient.")
        expect(not close(got, -expected), "The sign is off: x[i] is subtracted in out[i].")
        expect(close(got, expected), "x[i] is added in out[i - 1] and subtracted in out[i].")
    return "The rule of a linear op is its transpose, and never needs the value of x."


@exercise
def diff_rules(shape_rule, cost_rule):
    for n in (5, 1000):
        x, out = mg.Spec((n,)), mg.Spec((n - 1,))
        shape = shape_rule(x)
        expect(isinstance(shape, (tuple, list)), "A shape is a tuple, even of one size: (n,).")
        expect(tuple(shape) == out.shape, f"{n} numbers have {n - 1} gaps between them.")
        expect(cost_rule(out, x) == n - 1, "Count one subtraction for each element of the output.")
    return "With those two, diff can be estimated without being run."


# 4. Convolution and pooling


@exercise
def output_size(output_size):
    hints = {
        (1, 1): "Count the places where a window fits. One fits even if size == kernel.",
        (
            2,
            1,
        ): "After the first window, each further one needs `stride` more elements. Round down.",
        (1, 2): "A dilated kernel spans dilation * (kernel - 1) + 1 elements.",
        (3, 2): "Divide what is left after the first window's whole span by the stride.",
    }
    for (stride, dilation), size, kernel in itertools.product(hints, (9, 10, 11), (2, 3)):
        x, w = np.ones((1, 1, size)), np.ones((1, 1, kernel))
        expected = mg.conv1d(x, w, stride=stride, dilation=dilation).shape[-1]
        got = output_size(size, kernel, stride, dilation)
        call = f"output_size({size}, {kernel}, {stride}, {dilation})"
        expect(got == expected, f"{call} gave {got}, not {expected}. {hints[stride, dilation]}")
    return "Pooling follows the same formula."


@exercise
def pool_gradient(gradient):
    expect(np.shape(gradient) == (6,), "Give one number for each of the six elements of x.")
    expect(close(np.sum(gradient), 4), "There are four windows, and each hands on exactly 1.")
    expected = mg.grad(lambda x: mg.max_pool1d(x, 3, 1).sum())(np.array([[[1.0, 7, 2, 5, 6, 3]]]))
    expect(
        close(gradient, expected.numpy().ravel()),
        "An element gets 1 from each window that it wins.",
    )
    return "Overlapping windows add up, so one element can win more than once."


@exercise
def dilations(dilations):
    expect(len(dilations) == 3, "Give three dilations, one for each layer.")
    seen = {np.dot(taps, dilations) for taps in itertools.product((-1, 0, 1), repeat=3)}
    span = max(seen) - min(seen) + 1
    expect(
        len(seen) == span, f"The field spans {span} elements, but sees only {len(seen)} of them."
    )
    expect(span == 27, f"That sees {span} elements. Let each layer step over all that came before.")
    return "The field grows exponentially with depth, at no extra cost per layer."


# 5. where, masks and the NaN trap


@exercise
def entropy(entropy):
    p = variable([0.25, 0.0, 0.75])
    h = entropy(p)
    expect(
        not np.isnan(h.item()), "0 * log(0) is NaN. Select those elements away; do not multiply."
    )
    expect(close(h, 0.5623351446188083), "Expected -sum(p * log(p)) over the elements with p > 0.")
    h.backward()
    expected = [-np.log(0.25) - 1, 0, -np.log(0.75) - 1]
    expect(
        close(p.grad, expected), "The value is right. The element with p = 0 should get exactly 0."
    )
    # An epsilon, however small, shows in the slope at a p that is as small.
    for tiny in (1e-6, 1e-30, 1e-300):
        p = variable([tiny, 1 - tiny])
        entropy(p).backward()
        expect(
            close(p.grad[0], -np.log(tiny) - 1, 1e-12),
            f"The slope at p = {tiny:g} is off. Leave out any epsilon or clipping: select p > 0.",
        )
    return "No epsilon was needed, so neither the value nor the gradient is biased."


@exercise
def missing_rows(loss):
    x = np.array([[1.0, 2.0], [np.nan, 1.0], [3.0, -1.0], [0.0, np.nan]])
    w = variable([1.0, 1.0])
    value = loss(w, x, np.array([1.0, 5.0, 1.0, 7.0]))
    expect(not np.isnan(value.item()), "The loss is NaN. Leave out the rows that have a NaN.")
    expect(close(value, 2.5), "Average the squared errors over the complete rows alone.")
    value.backward()
    expect(close(w.grad, [5, 3]), "The loss is right, but a NaN got into matmul. Select before it.")
    return "Clean the data before it meets a weight."


# 6. Counting FLOPs


@exercise
def conv_macs(conv_macs):
    hints = {
        1: "Each output element of each output channel takes one MAC per weight of its filter.",
        4: "With groups, a filter sees only channels_in / groups of the channels.",
    }
    for groups, (size, c_in, c_out, k) in itertools.product(hints, [(7, 8, 12, 3), (6, 4, 20, 5)]):
        x, w = mg.Spec((1, c_in, size, size)), mg.Spec((c_out, c_in // groups, k, k))
        expected = mg.estimate(lambda x, w, g=groups: mg.conv2d(x, w, None, 1, "SAME", 1, g), x, w)
        got = conv_macs(size, c_in, c_out, k, groups)
        expect(got != expected.flops, "Those are FLOPs. One multiply-add is one MAC.")
        expect(got == expected.macs, hints[groups])
    return "That is the number of weights times the number of positions."


@exercise
def backward_macs(macs):
    first, second = 10 * 100 * 50, 10 * 50 * 20
    expect(macs != 2 * (first + second), "Nearly. Does anyone need the gradient of the data?")
    expect(
        macs != first + second,
        "That covers the weights. The second layer must also send a gradient back to its input.",
    )
    expect(macs != 2 * first + second, "Which layer's input is the data, and needs no gradient?")
    expect(macs != 2 * (first + 2 * second), "Those are FLOPs. One multiply-add is one MAC.")
    expect(macs == first + 2 * second, "Each gradient of a matmul costs what its forward did.")
    return "Two weight gradients, and one gradient for the hidden layer."


@exercise
def ridge(batch):
    def intensity(n):
        cost = mg.estimate(mg.matmul, mg.Spec((int(n), 512)), mg.Spec((512, 512)))
        return cost.flops / cost.bytes

    expect(batch == int(batch) and batch > 0, "The batch size is a whole number from 1 up.")
    found = f"At {batch} it does {intensity(batch):.2f} FLOPs per byte"
    expect(intensity(batch) >= 10, f"{found}, and the ridge is at 10. Count 4 bytes a number.")
    expect(intensity(batch - 1) < 10, f"{found}. A smaller batch already reaches the ridge.")
    return "Below that, the layer spends its time waiting for its weights."


# 7. Train a CNN


@exercise
def confusion(confusion):
    logits = np.eye(10)[[3, 3, 8, 0, 8]] - 2
    expected = np.zeros((10, 10))
    expected[3, 3], expected[3, 8], expected[0, 0] = 2, 2, 1
    got = confusion(logits, np.array([3, 3, 3, 0, 3]))
    expect(np.shape(got) == (10, 10), "Expected shape (10, 10), even if some digits never occur.")
    expect(not close(got, expected.T), "Rows are the true digits, and columns the predicted ones.")
    expect(
        close(got, expected), "Each example adds 1 to one element; repeats must add up (np.add.at)."
    )
    return "Try it on the test set, and see which digits the network mixes up."


@exercise
def gated_macs(gated_macs):
    for mask in (np.eye(8, dtype=bool), np.zeros((8, 8), bool), np.tri(8, dtype=bool)):
        x, w = mg.ones((1, 8, 8, 8)), mg.ones((32, 8, 3, 3))
        with mg.Tape() as tape:
            mg.conv2d(x, w, padding=1, output_mask=mask[None])
        hint = "Each open position costs 32 filters of 8 * 3 * 3 weights; a shut one, nothing."
        expect(gated_macs(mask) == tape.cost().macs, hint)
    return "The cost of an image is now a fact about the image, not about the network alone."
