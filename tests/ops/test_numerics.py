"""Each function agrees with NumPy or SciPy, passes gradcheck at order 2, and has a price."""

import contextlib
import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import minigrad as mg
from minigrad.transforms.staging import stage
from tests.ops.numerical_samples import SPECIAL, TRIANGLE, special
from tests.ops.sample import Sample
from tests.ops.samples import variables

KNOTS, RISING = np.array([-1.5, -0.1, 0.1, 1.2]), np.array([0.0, 0.3, 1.0])
ODD = np.array([1.5, np.nan, np.inf, -np.inf])
NUMPY = []  # each is called with `np`, and with `mg`


def case(name, *inputs, pack=False, **options):
    def fn(library, *arrays):
        function = functools.reduce(getattr, name.split("."), library)
        return function(*[arrays] if pack else arrays, **options)

    shapes = [x if isinstance(x, tuple) else np.shape(x) for x in inputs]
    NUMPY.append(pytest.param(Sample(fn, *inputs), id=f"{name}{shapes}{options or ''}"))


for name in ("exp2", "sinc", "deg2rad", "rad2deg", "fliplr", "flipud", "nan_to_num", "diff"):
    case(name, (2, 3))
for name in ("cumprod", "average", "median", "trapezoid", "atleast_1d", "linalg.pinv"):
    case(name, (2, 3))
case("sinc", np.array([0.0, 1e-9, 0.159, 0.16]))
case("column_stack", (2,), (2, 2), pack=True)
case("append", (2, 2), ())
case("append", (2, 2), (2, 1), axis=1)
case("array_split", (2, 5), indices_or_sections=3, axis=-1)
case("array_split", (3,), indices_or_sections=[1, 5])
case("atleast_1d", ())
case("atleast_2d", (), (2,))
case("meshgrid", (2,), (3,), (1,))
case("meshgrid", (2,), (3,), indexing="ij", sparse=True)
case("meshgrid", (2,))
case("diff", (4, 2), n=2, axis=0, prepend=np.float32(1), append=np.ones((1, 2), "float32"))
case("cumprod", np.array([[2.0, 0.0, 3.0, 0.0, 1.5], [1.0, 2.0, 0.0, 4.0, -1.0]]), axis=1)
case("cumprod", (3, 2), axis=0)
case("average", (2, 3), axis=0, returned=True, keepdims=True)
case("median", (3, 2, 2), axis=(2, 0), keepdims=True)
case("median", (2, 3), axis=1)
case("trapezoid", (3, 2), (3,), axis=0)
case("trapezoid", (2, 3), (2, 3))
case("trapezoid", (3,), dx=0.5)
case("interp", (2, 3), KNOTS, (4,))
case("interp", (6,), KNOTS, (4,), left=-3.0, right=4)
case("interp", (4,), KNOTS, (4,), period=-2)
case("interp", (), (1,), (1,))
case("polyval", (3,), (2, 2))
for mode in ("full", "same", "valid"):
    case("convolve", (2,), (5,), mode=mode)
case("convolve", (4,), (3,), mode="same")
case("kron", (2, 2), (3,))
case("inner", (2, 3), (2, 3))
case("inner", (), (2,))
case("cross", (2, 3), (3,))
case("cross", (3, 2), (3, 1), axis=0)
case("cross", (2,), (3,))
case("cross", (2,), (2,))
case("linspace", (), (), num=4)
case("linspace", (), (), num=3, endpoint=False)
case("linspace", (), (), num=1)
if hasattr(np, "unstack"):
    case("unstack", (2, 3), axis=1)

case("linalg.det", (2, 3, 3))
case("linalg.det", (1, 1))
for uplo in "LU":
    case("linalg.eigh", (3, 3), UPLO=uplo)
    case("linalg.eigvalsh", (3, 3), UPLO=uplo)
for shape in [(3, 3), (4, 2), (2, 4)]:
    case("linalg.svd", shape, full_matrices=False)
    case("linalg.qr", shape)
    case("linalg.lstsq", shape, shape[:1])
case("linalg.svd", (2, 2, 3))
case("linalg.svd", (3, 3), hermitian=True)
case("linalg.svd", (3, 2), compute_uv=False)
case("linalg.svdvals", (2, 3, 2))
case("linalg.qr", (3, 2), mode="complete")
case("linalg.qr", (2, 3, 2), mode="r")
case("linalg.pinv", (2, 3, 2), rtol=1e-6)
case("linalg.pinv", (3, 3), hermitian=True)
case("linalg.pinv", np.stack([TRIANGLE * [1, 0.6, 0.1], TRIANGLE]), rcond=0.2)
case("linalg.lstsq", (3, 2), (3, 2), rcond=-1)
case("linalg.lstsq", TRIANGLE * [1, 0.6, 0.1], (3,), rcond=0.2)
for n in (-2, 0, 1, 5):
    case("linalg.matrix_power", (2, 2, 2), n=n)
for order in (2, -2, "nuc"):
    case("linalg.norm", (3, 2), ord=order)
case("linalg.norm", (2, 2, 3), ord="nuc", axis=(2, 0), keepdims=True)


def pair(id, ours, theirs, *inputs):
    def fn(library, *arrays):
        return (ours if library is mg else theirs)(*arrays)

    return pytest.param(Sample(fn, *inputs), id=id)


def scipy_case(ours, theirs, *inputs, **options):
    ours, theirs = (functools.partial(f, **options) for f in (ours, theirs))
    return pair(f"{theirs.func.__name__}{options}", ours, theirs, *inputs)


def spelled_once(id, fn, *inputs):
    return pair(id, fn, fn, *inputs)


SOLVERS = mg.linalg.solve_triangular, scipy.linalg.solve_triangular
LOGSUMEXP = [
    lambda x, b, f=f, **options: f(x, b=b, **options)
    for f in (mg.logsumexp, scipy.special.logsumexp)
]
OTHERS = [
    scipy_case(*SOLVERS, TRIANGLE, (3,)),
    scipy_case(*SOLVERS, TRIANGLE, (3, 2), lower=True, trans="T"),
    scipy_case(*SOLVERS, TRIANGLE, (3, 2), lower=True, unit_diagonal=True),
    scipy_case(*LOGSUMEXP, (2, 3), RISING, axis=1, keepdims=True),
    scipy_case(*LOGSUMEXP, (3,), np.array([[9.0, -0.1, 7.0], [0.0, 1.0, 2.0]])),
    pair("hstack", lambda *xs: mg.hstack(xs), lambda *xs: np.hstack(xs), (2, 1), (2, 2)),
    pair("vstack", lambda *xs: mg.vstack(xs), lambda *xs: np.vstack(xs), (2,), (2, 2)),
]
# NumPy's and SciPy's own spellings.
THEIR_SPELLING = [
    *(spelled_once(n, getattr(scipy.special, n), *special(n).arrays()) for n in SPECIAL.split()),
    spelled_once("xlogy of a number", lambda y: scipy.special.xlogy(2.0, y), RISING + 1),
    spelled_once("gammaln below 0", scipy.special.gammaln, np.array([-2.3, -0.6])),
    spelled_once("weights", lambda a, w: np.average(a, (2, 0), w, True), (2, 2, 3), (3, 2)),
    spelled_once("all weights", lambda a, w: np.average(a, weights=w), (3,), RISING),
    spelled_once("linspace", lambda a: np.linspace(a, 2, 3, retstep=True, axis=1), (2,)),
    spelled_once("lists", lambda a, b: np.einsum(a, [30, 1], b, [1, 2]), (2, 3), (3, 2)),
    spelled_once("lists and output", lambda a: np.einsum(a, [..., 0], [0, ...]), (2, 3)),
    spelled_once("exp", lambda a: np.exp(a, dtype=None, where=True, casting="same_kind"), (2,)),
    spelled_once("stack", lambda a: np.stack([a, a], axis=0, dtype=None, out=None), (2,)),
    spelled_once("concatenate", lambda a: np.concatenate([a], dtype=None), (2,)),
    spelled_once("sum", lambda a: a.sum(axis=0, where=True), (2,)),
    spelled_once("trace", lambda a: np.trace(a, dtype=None), (2, 2)),
    spelled_once("einsum", lambda a: np.einsum("i->", a, dtype=None, order="K"), (2,)),
    spelled_once("median", lambda a: np.median(a, out=None, overwrite_input=False), (3,)),
]
each_case = pytest.mark.parametrize("sample", NUMPY + OTHERS + THEIR_SPELLING)
pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors"),
]


def parts(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assert_agree(ours, theirs):
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    for x, y in zip(parts(ours), parts(theirs), strict=True):
        y = np.asarray(y)
        assert isinstance(x, mg.Tensor) and (x.shape, x.dtype) == (y.shape, y.dtype)
        tolerance = 100 * np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0
        np.testing.assert_allclose(x.numpy(), y, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@each_case
def test_value_shape_and_dtype(sample, dtype):
    arrays = sample.arrays(dtype)
    assert_agree(sample.fn(mg, *variables(arrays)), sample.fn(np, *arrays))


@pytest.mark.parametrize("sample", NUMPY)
def test_numpys_spelling_on_floats_and_ints(sample):
    arrays = sample.arrays()
    assert_agree(sample.fn(np, *variables(arrays)), sample.fn(np, *arrays))
    ints = [(10 * a).astype(np.int64) for a in arrays]
    assert_agree(sample.fn(np, *variables(ints)), sample.fn(np, *ints))


@each_case
def test_gradcheck_at_order_2(sample):
    def fn(*inputs):
        return mg.concatenate(parts(sample.fn(mg, *inputs)), axis=None)

    # With an `atol`, the ops are not checked again one by one: the registry's tests do that.
    assert mg.gradcheck(fn, tuple(sample.arrays()), order=2, atol=1e-13).ok


@each_case
def test_it_has_a_price_and_stages_on_shapes_alone(sample):
    def step(*inputs):
        results = parts(sample.fn(mg, *inputs))
        loss = sum((y * y).sum() for y in results) + sum(0 * x.sum() for x in inputs)
        return [*results, *mg.autograd.grad(loss, inputs)]

    arrays = sample.arrays()
    with mg.Tape() as tape:
        expected = step(*variables(arrays))
    specs = [mg.Spec(a.shape, a.dtype, requires_grad=True) for a in arrays]
    assert tape.cost().notes == []
    assert_agree(stage(step, *specs).run(*arrays), [y.numpy() for y in expected])


@each_case
def test_vmap_is_a_loop(sample):
    examples = [[(1 - 0.05 * k) * a for a in sample.arrays()] for k in range(2)]
    expected = [parts(sample.fn(np, *arrays)) for arrays in examples]
    mapped = mg.vmap(lambda *inputs: parts(sample.fn(mg, *inputs)))
    assert_agree(mapped(*map(np.stack, zip(*examples))), list(map(np.stack, zip(*expected))))


@pytest.mark.parametrize("sample", NUMPY + THEIR_SPELLING)
def test_with_no_gradient_to_keep_the_result_is_still_a_tensor(sample):
    arrays = sample.arrays()
    expected = sample.fn(np, *arrays)
    for mode, inputs in [
        (contextlib.nullcontext(), map(mg.Tensor, arrays)),
        (mg.no_grad(), variables(arrays)),
    ]:
        with mode:
            assert_agree(sample.fn(np, *inputs), expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("nan_to_num", [ODD]),
        ("nan_to_num", [ODD.astype("float32"), True, 1, 2, 3]),
        ("median", [ODD]),
        ("median", [np.array([1.0, 2.0, np.inf])]),
        ("median", [np.array([True, False])]),
        ("diff", [np.array([True, False, False])]),
        ("exp2", [np.array([1, 3], "int8")]),
        ("cumprod", [np.array([100, 100], "int8")]),
        ("cumprod", [np.array([1e-200, 1e200, 1e200])]),
        ("cumprod", [np.zeros((0, 2)), 0]),
        ("convolve", [np.array([2**60 + 1, 1]), np.array([1, 1])]),
        ("convolve", [np.array([True, False]), np.array([True, True])]),
        ("interp", [ODD, KNOTS, KNOTS]),
        ("interp", [np.arange(-2, 7) / 2, [0, 0, 1, 1, 2, 2], [1, 2, 3, 4, 5, 6]]),
        ("interp", [np.arange(7) / 2, [0, 1, 2, 3], [-np.inf, 0, 1, np.inf]]),
        ("linspace", [np.array(-3.0), 3.0, 5, True]),
        ("linspace", [np.array(0.0), 1.0, 0]),
        ("polyval", [np.zeros(0), KNOTS]),
    ],
)
def test_edges(name, arguments):
    ours = getattr(mg, name)(mg.Tensor(arguments[0]), *arguments[1:])
    assert_agree(ours, getattr(np, name)(*arguments))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "number of parts", lambda: mg.array_split(KNOTS, 0)),
        (ValueError, "indexing", lambda: mg.meshgrid(KNOTS, indexing="yx")),
        (ValueError, "fliplr", lambda: mg.fliplr(KNOTS)),
        (ValueError, "at least 0", lambda: mg.diff(KNOTS, -1)),
        (ValueError, "weights of shape", lambda: mg.average(TRIANGLE, 0, KNOTS)),
        (ValueError, "fp of shape", lambda: mg.interp(0.0, KNOTS, RISING)),
        (ValueError, "period", lambda: mg.interp(0.0, KNOTS, KNOTS, period=0)),
        (ValueError, "two vectors", lambda: mg.convolve(TRIANGLE, KNOTS)),
        (ValueError, "mode", lambda: mg.convolve(KNOTS, KNOTS, "SAME")),
        (ValueError, "2 or 3 components", lambda: mg.cross(KNOTS, KNOTS)),
        (ValueError, "0 to 51", lambda: mg.einsum(KNOTS, [52])),
        (ValueError, "equal shapes", lambda: mg.stack([[mg.ones(()), 0], [1]])),
        (TypeError, "with dtype=", lambda: np.exp(variables([KNOTS])[0], dtype="float32")),
        (TypeError, "with where=", lambda: np.sum(variables([KNOTS])[0], where=KNOTS > 0)),
    ],
)
def test_bad_arguments(error, words, call):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("stack", [mg.stack, np.vstack])
def test_a_rotation_matrix_is_one_call(stack):
    def rotation(t):
        c, s = mg.cos(t), mg.sin(t)
        return mg.stack([[c, -s, 0], (s, c, 0.0), [0, 0, 1]])

    assert rotation(mg.Tensor(0.5, dtype="float32")).dtype == np.float32
    np.testing.assert_array_equal(mg.jacobian(rotation)(0.0), [[0, -1, 0], [1, 0, 0], [0, 0, 0]])
    assert mg.gradcheck(lambda t: stack([t * KNOTS[:2], [t * t, 1]]), np.array(0.3), order=2).ok


def test_what_is_replaced_or_out_of_range_gets_no_gradient():
    assert mg.grad(lambda x: mg.nan_to_num(x, True, 0, 0, 0).sum())(ODD).tolist() == [1, 0, 0, 0]
    slopes = mg.grad(lambda x: mg.interp(x, [0, 1, 1], [0, 2, 5]).sum())
    assert slopes(np.array([-np.inf, 0.0, 0.5, 2.0, np.inf])).tolist() == [0, 2, 2, 0, 0]


def test_an_entry_with_no_weight_has_no_say_in_logsumexp():
    x, b = variables([np.array([1.0, 900.0, np.inf, np.nan]), np.array([2.0, 0.0, 0.0, 0.0])])
    y = mg.logsumexp(x, b=b)
    y.backward()
    assert y.item() == pytest.approx(1 + np.log(2)) and x.grad.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [bool, int, "float16", "float32", None])
def test_linspace_of_numbers_is_numpys(dtype):
    found, expected = (xp.linspace(-1, 2, 9, dtype=dtype) for xp in (mg, np))
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)
