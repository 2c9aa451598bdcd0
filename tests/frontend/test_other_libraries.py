"""Masked arrays, pandas, DLPack, and arrays with hooks of their own."""

import operator

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def w():
    return mg.Tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize(
    "use",
    [
        *(f"ma {sign} w" for sign in ("+", "-", "*", "/", "//", "%", "**", "@")),
        *(f"w {sign} ma" for sign in ("+", "-", "*", "/", "@", "<", "==")),
        "ma.__iadd__(w)",
        "np.add(ma, w)",
        "np.concatenate([w, ma])",
        "mg.Tensor(ma)",
        "mg.Tensor([[ma], [ma]])",
        "mg.Tensor([1.0, np.ma.masked])",
        "mg.exp(ma)",
        "mg.sum(ma)",
        "mg.where(ma > 0, w, 0)",
        "mg.full(2, ma, float)",
        "mg.linspace(ma, 3)",
        "mg.pad(w, 1, constant_values=ma)",
        "w[ma > 0]",
        "w.copy().__setitem__(..., ma)",
        "setattr(w, 'data', ma)",
        "setattr(w, 'grad', ma)",
        "(2 * w).backward(ma)",
        "mg.grad(mg.sum)(ma)",
        "mg.gradcheck(np.sin, ma, backward=lambda grad, x: grad * np.cos(x))",
        "mg.op(lambda x: x * ma)(w)",
        "mg.op(lambda x, *, by: x * by)(w, by=ma)",
        "nn.Parameter(ma)",
        "nn.functional.mse_loss(w, ma)",
        "mg.data.DataLoader((ma, ma))",
        "mg.save({'ma': ma}, path)",
    ],
)
def test_a_mask_is_never_dropped(use, w, tmp_path):
    names = {"ma": np.ma.array([3.0, 4.0], mask=[False, True]), "w": w, "path": tmp_path / "file"}
    with pytest.raises(TypeError, match="masked array"):
        eval(use, {"np": np, "mg": mg, "nn": nn, **names})


def test_with_no_gradient_to_lose_a_masked_array_keeps_its_mask(w):
    assert (np.ma.array([3.0, 4.0], mask=[False, True]) - w.detach()).tolist() == [2, None]


def test_a_masked_array_is_no_weight():
    with pytest.raises((RuntimeError, ValueError, TypeError), match="masked array"):
        nn.Linear(1, 1, bias=False).load_state_dict({"weight": np.ma.masked_all((1, 1))})


@pytest.mark.parametrize("combine", [operator.sub, operator.mul, operator.pow, np.subtract])
def test_pandas_on_either_side_keeps_the_gradient(combine, pd, w):
    for table in pd.Series([3.0, 4.0]), pd.DataFrame([[3.0, 4.0], [5.0, 6.0]]):
        for order in (1, -1):
            ours, plain = (combine(*(x, w)[::order]) for x in (table, table.to_numpy()))
            assert isinstance(ours, mg.Tensor) and ours.tolist() == plain.tolist()
            assert mg.autograd.grad(ours.sum(), w)[0].tolist() == (
                mg.autograd.grad(plain.sum(), w)[0].tolist()
            )


def test_comparing_with_a_series(pd, w):
    series = pd.Series([1.0, 3.0])
    assert (series == w).tolist() == (w == series).tolist() == [True, False]
    assert (series > w).tolist() == [False, True]


def test_products_with_a_frame(pd, w):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [True, False]})
    assert mg.matmul(frame, w).tolist() == np.dot(frame, w).tolist() == [3, 2]
    assert (w @ frame).requires_grad and mg.matmul(frame, w).requires_grad
    with pytest.raises(TypeError, match=r"mg.matmul\(frame, w\)"):  # pandas' @ asks nobody
        frame @ w


def test_a_jitted_function_sees_a_frame_change(pd):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [True, False]})
    product = mg.jit(lambda w: mg.matmul(frame[["a", "b"]], w))
    assert [product(np.ones(2)).tolist() for _ in range(8)] == [[2, 2]] * 8
    frame.loc[0, "a"] = 5
    assert product(np.ones(2)).tolist() == [6, 2]
    frame.columns = ["b", "a"]
    assert product(np.arange(2.0)).tolist() == [5, 2]


def test_mixed_and_nullable_columns(pd):
    columns = {"x": [0.5, 1.5], "flag": [True, False], "count": [1, 2]}
    for frame in (plain := pd.DataFrame(columns)), plain.convert_dtypes(), plain.astype(object):
        x = mg.Tensor(frame)
        assert x.dtype == np.float64 and x.tolist() == [[0.5, 1, 1], [1.5, 0, 2]]
    assert mg.Tensor(pd.Series([1, 2], dtype="Int64")).dtype == np.int64
    assert mg.Tensor(plain, dtype="float32").dtype == np.float32


def test_a_column_that_cannot_be_numbers_is_named(pd):
    with pytest.raises(TypeError, match=r"column 'city'.*Oslo"):
        mg.Tensor(pd.DataFrame({"x": [1.0], "city": ["Oslo"]}))
    for dtype in "Int64", "Float64", object:
        with pytest.raises(ValueError, match="column 'age' has a missing value at position 1"):
            mg.exp(pd.DataFrame({"x": [1.0, 2.0], "age": pd.Series([1, None], dtype=dtype)}))


class Closed:
    __array_ufunc__ = None
    __radd__ = __rmatmul__ = __gt__ = __eq__ = lambda self, other: "theirs"


class Hooked:
    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return "theirs"

    def __array_function__(self, function, types, args, kwargs):
        return "theirs"


@pytest.mark.parametrize("other", [Closed(), Hooked()], ids=["closed", "hooked"])
def test_operators_defer(other, w):
    assert [w + other, w @ other, w < other, w == other] == ["theirs"] * 4
    with pytest.raises(TypeError, match="in place"):
        operator.iadd(w.copy(), other)


def test_numpys_functions_defer(w):
    other = Hooked()
    assert np.add(w, other) == np.concatenate([w, other]) == other * w == "theirs"


def test_dlpack_gives_a_copy_where_no_gradient_is_lost(w):
    x = mg.arange(6.0).reshape(2, 3).T
    array = np.from_dlpack(x)
    assert array.tolist() == x.tolist() and not np.shares_memory(array, x.data)
    with pytest.raises(TypeError, match="DLPack would drop the gradient"):
        np.from_dlpack(w)
    with mg.no_grad():
        assert np.from_dlpack(w).tolist() == [1, 2]


def test_pytorchs_name_for_the_first_gradient(w):
    (w * w).backward(gradient=[1.0, 10.0])
    assert w.grad.tolist() == [2, 40]
    with pytest.raises(TypeError, match="once"):
        (w * w).backward([1.0, 1.0], gradient=[1.0, 1.0])


def bowl(x):
    return ((x - 1) ** 2).sum()


@pytest.mark.parametrize(
    "method", ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", "Newton-CG", "trust-exact", "trust-constr"]
)
def test_scipy_minimises_with_tensors_as_derivatives(method):
    optimize = pytest.importorskip("scipy.optimize")
    hessian = {"hess": mg.hessian(bowl)} if method.startswith(("Newton", "trust")) else {}
    result = optimize.minimize(
        mg.value_and_grad(bowl), np.zeros(2), method=method, jac=True, **hessian
    )
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


@pytest.mark.parametrize("solver", ["least_squares", "root"])
def test_scipy_solves_with_tensors_as_residuals(solver):
    solve = getattr(pytest.importorskip("scipy.optimize"), solver)

    def residuals(x):
        return mg.exp(x) - 2

    result = solve(residuals, np.zeros(2), jac=mg.jacobian(residuals))
    np.testing.assert_allclose(result.x, np.log(2), atol=1e-6)
