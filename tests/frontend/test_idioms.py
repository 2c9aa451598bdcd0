"""What users of NumPy, PyTorch and einops write without thinking."""

import inspect
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.transforms.sandbox import sandbox
from tests.ops.samples import variables


def outcome(fn, arrays, as_lists):
    xs = variables(arrays)
    out = fn(*(list(x) if as_lists else x for x in xs))
    outs = [y for y in (out if isinstance(out, (tuple, list)) else [out]) if y.requires_grad]
    sum((y.sum() for y in outs), 0 * xs[0].sum()).backward()
    return [y.numpy() for y in outs], [x.grad.numpy() for x in xs if x.grad is not None]


@pytest.mark.filterwarnings("ignore")
def test_every_function_takes_a_list_of_tensors():
    tried, failed = 0, []
    functions = [getattr(owner, name) for owner in (mg, mg.linalg) for name in owner.__all__]
    for fn in (f for f in functions if callable(f) and ".ops." in inspect.unwrap(f).__module__):
        for count, shape in (1, (2, 2)), (2, (2, 2)), (1, (3,)), (2, (3,)), (3, (3,)):
            if "dtype" in [*inspect.signature(fn).parameters][:count]:
                continue  # NumPy takes a Tensor for its dtype
            arrays = [np.sort(mg.rand(shape).numpy()) / 2 + 0.1 for _ in range(count)]
            try:
                mg.manual_seed(0)
                expected = outcome(fn, arrays, as_lists=False)
            except Exception:  # not a call that it takes
                continue
            tried += 1
            try:
                mg.manual_seed(0)
                np.testing.assert_equal(outcome(fn, arrays, as_lists=True), expected)
            except Exception as error:
                failed.append(f"{fn.__name__}: {error}"[:150])
    assert tried > 250 and not failed, "\n".join(failed)


def test_a_list_of_tensors_is_differentiated_batched_and_compiled():
    def fn(a, b):
        return mg.sum([a, b]) * mg.Tensor([[a, 1], [2.0, b]]) + mg.exp([a, b]) + a * (b, 3)

    a, b = np.array([0.5, 2.0]), np.array([-1.0, 0.25])
    assert mg.gradcheck(fn, (a[0], b[0]), order=2)
    assert_allclose(mg.vmap(fn)(a, b)[1], expected := fn(*map(mg.Tensor, (a[1], b[1]))))
    assert_allclose(mg.jit(fn)(mg.Tensor(a[1]), mg.Tensor(b[1])), expected)
    x = mg.ones((), "float32", requires_grad=True)
    assert mg.Tensor([x, 1]).dtype == "float32" and mg.Tensor([x], dtype=float).requires_grad
    with pytest.raises(TypeError, match="would drop the gradient"):
        mg.Tensor([x, x], requires_grad=True)  # a new leaf


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("np.array([t, t])", r"mg\.Tensor\(\[a, b\]\)"),
        ("np.r_[t, t]", r"mg\.hstack"),
        ("np.zeros(2)[:] = t", r"make the target with mg\.zeros"),
        ("np.zeros(2)[0] = t[0]", r"make the target with mg\.zeros"),
        ("np.ma.ones(2) * t", "filled"),
        ("mg.zeros(2, int)[:] = [t[0], t[1]]", "Make it a float"),
        ("float(t[0])", r"\.item"),
        ("mg.max(t, t)", r"mg\.maximum"),
        ("mg.min(t[0], t[1])", r"mg\.minimum"),
    ],
)
def test_each_mistake_has_its_own_mend(source, words):
    with pytest.raises((TypeError, ValueError)) as raised:
        exec(source, {"np": np, "mg": mg, "t": mg.ones(2, requires_grad=True)})
    with pytest.raises(TypeError, match=words):
        raise raised.value.__cause__ or raised.value  # NumPy wraps the error of one cell
    assert "pandas" not in str(raised.value) and len(str(raised.value)) < 200


@pytest.mark.parametrize(
    "source",
    [
        "cumprod(1)",
        "real",
        "imag",
        "conj()",
        "conjugate()",
        "nonzero()",
        "itemsize",
        "nbytes",
        "argpartition(1)",
        "ravel().searchsorted(2.5)",
    ],
)
def test_the_methods_of_arrays(source):
    x = np.float32([[0, 1], [2, 3]])
    assert_array_equal(eval(f"x.{source}", {"x": mg.Tensor(x)}), eval(f"x.{source}"))


def test_real_and_conj_pass_gradients_and_fill_writes():
    assert mg.grad(lambda x: np.real(x.conj() * x.real) + x.imag)(3.0).item() == 6
    (x := mg.zeros(2)).fill(7)
    assert x.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        *((source, 1) for source in ("q.max(1)[0]", "q.min(-1)[1]", "2 * (q + 1).max(1)[0].sum()")),
        *(
            (source, 0)
            for source in ("q.max(1)", "q.max(axis=1)[0]", "q.max(1)[i]", "q.max(1)[-1]")
        ),
        *((source, 0) for source in ("q.max(1) + 0", "q.max(1)[:1]", "q[q.max(1) > 0][0]")),
    ],
)
def test_pytorchs_spelling_of_a_maximum_warns_once(source, count):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(compile(f"for i in 0, 1:\n {source}", "agent.py", "exec"), {"q": mg.ones((2, 2))})
    assert [(w.filename, w.lineno) for w in caught] == [("agent.py", 2)] * count


def test_einops():
    einops = pytest.importorskip("einops")

    def fn(x):
        y = einops.repeat(einops.rearrange(x, "a (b c) -> c a b", c=2), "c a b -> (c 2) a b")
        return einops.einsum(einops.reduce(y, "c a b -> c a", "mean"), x, "c a, a d -> c d")

    x = mg.randn((2, 6)).numpy()
    assert_allclose(fn(mg.Tensor(x)), fn(x))
    assert type(einops.asnumpy(mg.Tensor(x))) is np.ndarray
    assert_allclose(mg.vmap(fn)(x[None])[0], fn(x))
    assert mg.gradcheck(fn, x, order=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as one that says that it runs uncompiled
        assert_allclose(mg.jit(fn)(x), fn(x))


def test_a_row_of_a_buffer_is_written_without_a_copy():
    buffer, row = mg.zeros((100_000, 4)), mg.ones(4)
    buffer[[0, 1]].sum()
    tracemalloc.start()
    buffer[3], buffer[mg.Tensor([5, 6]), 0] = row, 2
    buffer[3] += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < buffer.nbytes / 10 and buffer.sum().item() == 12 and type(buffer) is mg.Tensor


@pytest.mark.parametrize(
    "source",
    [
        "x[0]",
        "x.T",
        "x.reshape(-1)",
        "x.detach()",
        "x.data",
        "x.data[0]",
        "x.numpy()",
        "np.asarray(x,copy=False)",
        "x.real",
        "mg.Tensor([x])",
    ],
)
def test_what_was_taken_from_a_buffer_keeps_its_values(source):
    x = mg.zeros((5000, 2))
    earlier = eval(source)
    x[0] = 1
    assert not earlier.any() and x.sum().item() == 2


def test_a_write_reaches_no_record_no_lender_and_no_rollback():
    x, w = mg.ones((5000, 2)), mg.ones(2, requires_grad=True)
    loss = (x * w).sum()
    x[0] = 9
    loss.backward()
    assert w.grad.tolist() == [5000, 5000]
    with sandbox():
        x[1] = 9
    assert x[1].tolist() == [1, 1]
    lender = np.zeros((5001, 2))
    x.data = lender[1:]
    x[0] = 9
    assert not lender.any()
    x[1] = 3 * w
    assert mg.autograd.grad(x.sum(), [w])[0].tolist() == [3, 3]


def test_a_buffer_may_be_its_own_value_and_a_bad_write_changes_nothing():
    x = mg.arange(5000)
    x[mg.flip(x)] = x
    with pytest.raises(IndexError, match="out of bounds"):
        x[[0, 5000]] = 0
    assert_array_equal(x, np.arange(5000)[::-1])


def test_threads_see_whole_rows_and_lose_no_write():
    x, torn, interval = mg.zeros((2, 20_000)), [], sys.getswitchinterval()

    def work(row):
        for i in range(1, 400):
            x[row] = i
            seen = x[1 - row]
            first = seen[0].item()
            if seen.min().item() != first or seen.max().item() != first or x[row, -1] != i:
                torn.append(i)
            del seen

    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=work, args=(row,)) for row in (0, 1)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert torn == [] and (x == 399).all()


def test_a_row_that_is_read_during_a_write_does_not_change_afterwards():
    x, seen = mg.zeros((5000, 2)), []
    reader = threading.Thread(target=lambda: seen.extend([row := x[0], row.tolist()]))

    class SlowRow:
        def __array__(self, dtype=None, copy=None):  # this runs in the middle of the write
            reader.start()
            reader.join(0.05)
            return np.ones(2)

    x[0] = SlowRow()
    reader.join()
    assert seen[0].tolist() == seen[1]
