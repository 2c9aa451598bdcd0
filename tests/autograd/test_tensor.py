import collections
import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad.transforms.sandbox import sandbox
from tests.helpers import variable


def test_values_are_copied_in_and_out():
    source = np.array([1.0, 2.0])
    tensors = [mg.Tensor(source), mg.reshape(source, -1), mg.op(lambda x: x)(source)]
    source[:] = 0
    for x in tensors:
        x.numpy()[:] = 0
        np.asarray(x)[:] = 0
        np.array(x)[:] = 0
        assert not np.asarray(x, copy=False).flags.writeable
        assert x.tolist() == [1, 2]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensors[0], np.float32, copy=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.Tensor([1, 2], requires_grad=True), "only floats"),
        (lambda: mg.Tensor([1.0], np.float32), "dtype="),
        (lambda: mg.ones(2).sum(dim=0), "Write axis="),
        (lambda: mg.max(mg.ones(2), mg.ones(2)), "max: an axis is an int"),
        (lambda: mg.stack(mg.ones(2), mg.ones(2)), "stack: an axis is an int"),
        (lambda: mg.Tensor("text"), "bools, ints or floats"),
        (lambda: mg.Tensor([1j]), "bools, ints or floats"),
        (lambda: mg.ones(2) + None, "add: "),
        (lambda: mg.ones(2) * 1j, "multiply: "),
        (lambda: mg.zeros(2, 3), r"zeros\(\(2, 3\)\)"),
        (lambda: mg.randn(2, int), "randn: expected a float"),
        (lambda: mg.ones((2, 1.5)), "ones: a shape"),
        (lambda: mg.ones(-1), "ones: a shape cannot go below 0"),
        (lambda: mg.ones(2) + mg.ones(3), r"add: shapes \(2,\) and \(3,\) do not broadcast"),
        (lambda: mg.ones((2, 3)) @ mg.ones((4, 5)), "matmul: .* 3 columns .* 4 rows"),
        (lambda: mg.ones(6).reshape(4, -1), r"reshape: .*\(6,\).*\(4, -1\)"),
        (lambda: mg.ones(6).sum(axis=1), "sum: axis 1 is out of bounds"),
        (lambda: mg.ones(0).max(), "max: zero-size"),
        (lambda: mg.ones((2, 3)).transpose(0, 1), r"\.T"),
        (lambda: mg.ones((2, 3, 4)).transpose(1, 2), "swapaxes"),
        (lambda: mg.ones(2).item(), r"one element, got shape \(2,\)"),
        (lambda: sum(mg.ones(())), "0-d"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def assigned(array, index, value):
    array[index] = value


def added_in_place(array, value):
    array += value
    return array


LEAKS = {
    "asarray": np.asarray,
    "list": lambda t: np.array([t, t]),
    "Tensor": mg.Tensor,
    "assignment": lambda t: assigned(np.zeros(2), ..., t),
    "item assignment": lambda t: assigned(np.zeros(2), 0, t[0]),
    "dot method": lambda t: np.ones(2).dot(t),
    "math": lambda t: math.sin(t[0]),
    "no rule": np.ptp,
    "ufunc with no rule": np.cbrt,
    "option with no rule": lambda t: np.sum(t, initial=1),
    "mode with no rule": lambda t: np.pad(t, 1, "median"),
    "out": lambda t: np.exp(t, out=np.zeros(2)),
    "in place": lambda t: added_in_place(np.zeros(2), t),
    "where": lambda t: np.exp(t, np.zeros(2), where=[True, False]),
    "reduce": np.add.reduce,
    "at": lambda t: np.add.at(np.zeros(2), [0, 1], t),
    "copyto": lambda t: np.copyto(np.zeros(2), t),
    "other sequence": lambda t: np.dstack(collections.deque([t, t])),
    "method option": lambda t: t.max(initial=0),
    "into ints": lambda t: assigned(mg.zeros(2, int), ..., t),
}


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_a_gradient_is_never_dropped_silently(leak):
    x = variable([1.0, 2.0])
    with pytest.raises((TypeError, ValueError)) as caught:
        leak(x)
    assert "gradient" in f"{caught.value} {caught.value.__cause__}"
    expected = leak(x.numpy())
    assert_array_equal(leak(x.detach()), expected)
    with mg.no_grad():
        assert_array_equal(leak(x), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: np.add(1, [1, 2], out=t),
        lambda t: np.maximum.at(t, [0], 1),
        lambda t: np.copyto(t, 0),
        lambda t: np.cumsum([1, 2], out=t),
    ],
)
def test_numpy_cannot_write_into_a_tensor(write):
    x = mg.ones(2)
    with pytest.raises(TypeError, match="cannot write into a Tensor"):
        write(x)
    assert x.tolist() == [1, 1]


def test_questions_that_lose_no_gradient_are_answered():
    x = variable([1.0, 2.0])
    assert np.allclose(x, [1, 2]) and np.array_equal(x, x) and 2.0 in x and 3.0 not in x
    assert (np.shape(x), np.ndim(x), np.size(x), np.result_type(x, 1)) == ((2,), 1, 2, float)
    assert (f"{x[0]:.2f}", int(x[1]), bool(x[0]), len(x)) == ("1.00", 2, True, 2)
    assert [10, 20][mg.argmax(x)] == 20
    assert x != None and x in {x}  # noqa: E711


def test_an_array_on_the_left():
    x = variable([1.0, 1.0])
    results = np.array([2.0, 3.0]) * x, np.ones((3, 2)) @ x, np.float64(10) - x, np.sin(0 * x)
    assert all(isinstance(y, mg.Tensor) for y in results)
    sum(y.sum() for y in results).backward()
    assert x.grad.tolist() == [4, 5]


def test_numbers_do_not_widen_float32():
    x = variable([1.0, 2.0], np.float32)
    for y in (x * 2.5, 1 / x, x**2, 2**x, x.mean(), x.std(), mg.where(x > 1, x, 0.5), x.clip(0, 1)):
        assert y.dtype == np.float32
    (x * np.ones(2)).sum().backward()
    assert x.grad.dtype == np.float32


def test_writing_in_place_is_differentiated():
    x = variable([1.0, 2.0, 3.0], np.float32)
    y = alias = mg.zeros(3, np.float32)
    y += x
    y[1:] *= x[:2]
    y[0] = 7
    y /= np.array([2.0])
    y.sum().backward()
    assert y is alias and y.dtype == np.float32
    assert (y.tolist(), x.grad.tolist()) == ([3.5, 1, 3], [1, 2, 1])


def test_writing_in_place_keeps_shape_and_kind():
    x = mg.arange(2)
    with pytest.raises(ValueError, match=r"shape \(3, 2\) does not fit"):
        x += np.ones((3, 2), int)
    with pytest.raises(TypeError, match="float64 does not fit int64"):
        x += 0.5
    assert x.tolist() == [0, 1]


def test_a_leaf_is_written_only_under_no_grad():
    p = variable([1.0, 2.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= 1
    with pytest.raises(RuntimeError, match="no_grad"):
        p[0] = 1
    (p * p).sum().backward()
    with mg.no_grad():
        p -= 0.25 * p.grad
        p[0] = 5
    p.data -= 0.25 * p.grad
    assert p.is_leaf and p.requires_grad and p.tolist() == [4.5, 0]
    p.sum().backward()
    assert p.grad.tolist() == [3, 5]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0],
        lambda x: x[:][0],
        lambda x: x.T,
        lambda x: x.reshape(4),
        lambda x: x.detach(),
    ],
)
def test_assignment_that_would_miss_its_target_raises(view):
    x = mg.zeros((2, 2))
    part = view(x)
    with pytest.raises(RuntimeError, match=r"x\[0, 1\]"):
        part[1] = 1
    part.copy()[1] = 1
    x[...] = 5
    assert not part.any()
    del x
    part[1] = 1
    assert part.any()


@pytest.mark.parametrize(
    "fresh",
    [
        mg.tril,
        mg.sort,
        lambda x: mg.tile(x, 1),
        lambda x: mg.pad(x, 1, "edge"),
        lambda x: x.repeat(1, 0),
    ],
)
def test_new_arrays_may_be_written(fresh):
    x = mg.zeros((2, 2))
    y = fresh(x)
    y[0, 0] = 1
    assert y.sum() == 1 and x.sum() == 0


def test_grad_is_assignable():
    a, b = variable([1.0, 2.0], np.float32), variable([1.0, 2.0])
    a.grad = np.array([3, 4])
    b.grad = a.grad
    a.grad *= 2
    a.grad[0] = 0
    assert (a.grad.tolist(), a.grad.dtype, b.grad.tolist()) == ([0, 8], np.float32, [3, 4])
    with pytest.raises(ValueError, match=r"expected shape \(2,\)"):
        a.grad = np.ones(3)


def test_a_leaf_can_take_other_data():
    x = variable([1.0], np.float32)
    (x * x).backward()
    x.data = np.array([2.0, 3.0])
    (x * x).sum().backward()
    assert_array_equal(x.grad.numpy(), [4.0, 6.0], strict=True)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_are_separate_leaves(clone):
    x = mg.Tensor(2.0, requires_grad=True, name="x")
    (x * x).backward()
    twin = clone(x)
    (twin * twin).backward()
    assert (x.grad.item(), twin.grad.item(), twin.name) == (4, 8, "x")


def test_a_sandbox_takes_back_writes_and_draws():
    x, total = variable(2.0), mg.zeros(())
    with sandbox():
        inside = mg.rand().item()
        total += x
        total.backward()
    assert (total.item(), total.requires_grad, x.grad) == (0, False, None)
    assert mg.rand().item() == inside


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("zeros", (3,)),
        ("ones", ((2, 0), "int8")),
        ("full", ((2, 1), 7)),
        ("arange", (1, 2, 0.25)),
        ("arange", (5, 0, -2)),
        ("linspace", (0, 1, 5)),
        ("eye", (2, 3, 1)),
        ("zeros_like", ([1, 2],)),
        ("ones_like", (np.float32([1]),)),
        ("full_like", ([1.0], 3)),
    ],
)
def test_constructors_follow_numpy(name, args):
    expected = getattr(np, name)(*args)
    assert_array_equal(getattr(mg, name)(*args).numpy(), expected, strict=True)
    assert mg.infer(lambda: getattr(mg, name)(*args)) == mg.Spec(expected.shape, expected.dtype)
    assert getattr(mg, name)(
        args[0],
        *args[1:2] * (name in ("full", "full_like", "linspace")),
        dtype=float,
        requires_grad=True,
    ).requires_grad


def test_repr():
    x = mg.Tensor([1.0], True, np.float32, "x")
    assert repr(x) == "Tensor([1.], dtype=float32, requires_grad=True, name='x')"


def test_numpys_defaults_may_be_spelled_out():
    x = variable([[1.0, 2.0], [3.0, 4.0]])
    assert np.sum(x, axis=0, out=None).requires_grad and x.copy("C").requires_grad
    assert x.ravel("F").tolist() == np.reshape(x.T, 4, order="C").tolist() == [1, 3, 2, 4]
    assert x.transpose(np.array([1, 0])).tolist() == x.T.tolist()
    assert x[0, 0].sum(axis=0) == x[0, 0].cumsum(-1) == 1


def test_equality_defers_to_other_kinds_of_object():
    assert mg.Tensor([1.0, 2.0]) == pytest.approx([1.0, 2.0])
    assert mg.Tensor(1.0) in [object(), 1.0]


def test_a_fill_value_gets_its_gradient():
    x = variable(2.0)
    mg.full((2, 3), x).sum().backward()
    assert x.grad.item() == 6


def test_assignment_misses_no_source():
    x = mg.zeros((2, 2))
    with pytest.raises(RuntimeError, match="would not reach"):
        np.einsum("ii->i", x)[...] = 1
    middle = x.reshape(1, 4)
    row = middle[0]
    del x
    with pytest.raises(RuntimeError, match="would not reach"):
        row[0] = 1
