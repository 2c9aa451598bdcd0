"""Each array function gives NumPy's values, shape and dtype, or fails where NumPy does."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import minigrad as mg
from minigrad.autograd.spec import is_open
from minigrad.autograd.tensor import wrap
from minigrad.transforms.staging import Stager

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)
thorough = settings(quick, max_examples=100)
DTYPES = ["float64", "float32", "int64", "int32", "uint8", "bool"]


def shapes(min_dims=0, max_dims=3, min_side=0):
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=4)


@st.composite
def arrays(draw, shape=None, dtypes=DTYPES, special=True):
    """Read-only arrays in C order, Fortran order or strided backwards, with ties and zeros."""
    shape = draw(shapes()) if shape is None else shape
    shape = shape if isinstance(shape, tuple) else draw(shape)
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    pool = [0, 1, 1, 2, 3] + ([-1, -2] if dtype.kind in "if" else [])
    if dtype.kind == "f":
        pool += [*rng.normal(size=8)] + (
            [np.nan, np.inf, -np.inf] if special and draw(st.booleans()) else []
        )
    array = np.asarray(rng.choice(pool, shape)).astype(dtype)
    layout = draw(st.sampled_from("CFS"))
    if layout == "F":
        array = np.array(array, order="F")
    if layout == "S" and shape:
        array = np.repeat(array, 2, -1)[..., ::-2]
    array.flags.writeable = False
    return array


def axis_of(a, many=True):
    single = st.integers(-a.ndim, a.ndim - 1) if a.ndim else st.nothing()
    return st.none() | single | (hnp.valid_tuple_axes(a.ndim) if many else st.nothing())


def agree(fn, *operands, ours=None):
    """`fn` on Tensors, `ours` on arrays, and the shape rules all agree with `fn` on arrays."""

    def lifted(lift):
        return [lift(x) if isinstance(x, np.ndarray) else x for x in operands]

    def listed(result):
        return list(result) if isinstance(result, (list, tuple)) else [result]

    ways = [lambda: fn(*lifted(wrap))] + ([lambda: ours(*operands)] if ours else [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = [np.asarray(x) for x in listed(fn(*operands))]
        except (ValueError, TypeError, IndexError, OverflowError):
            for way in ways:
                with pytest.raises((ValueError, TypeError, IndexError, OverflowError)):
                    way()
            return
        for way in ways:
            for got, want in zip(listed(way()), expected, strict=True):
                assert isinstance(got, mg.Tensor)
                tolerance = 100 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(got.numpy(), want, tolerance, tolerance, strict=True)
        with Stager() as stager:
            inferred = listed(fn(*lifted(lambda x: stager.stand_in(mg.Spec(x.shape, x.dtype)))))
    for got, want in zip(inferred, expected, strict=True):
        assert (got.ndim, got.dtype) == (want.ndim, want.dtype)
        assert all(is_open(n) or n == m for n, m in zip(got.shape, want.shape))


def agree_by_name(name, *args, **kwargs):
    """As `np.name`, as `mg.name` and, where arrays have it, as a method."""
    agree(
        lambda *a: getattr(np, name)(*a, **kwargs),
        *args,
        ours=lambda *a: getattr(mg, name)(*a, **kwargs),
    )
    if hasattr(np.ndarray, name) and name not in ("sort", "dot"):
        agree(lambda a, *rest: getattr(a, name)(*rest, **kwargs), *args)


UFUNCS = [name for name in mg.__all__ if isinstance(getattr(np, name, None), np.ufunc)]


@pytest.mark.parametrize(
    "name", [name for name in UFUNCS if getattr(np, name).nin == 1] + ["round"]
)
@quick
@given(a=arrays())
def test_unary(name, a):
    agree_by_name(name, a)


@st.composite
def broadcastable(draw, count):
    drawn = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, min_side=0, max_dims=3))
    first, *rest = drawn.input_shapes
    numbers = st.sampled_from([2, 0.5, True, np.float64(1.5)])
    return draw(arrays(first)), *(draw(arrays(shape) | numbers) for shape in rest)


@pytest.mark.parametrize(
    "name", [name for name in UFUNCS if getattr(np, name).nin == 2 and name != "matmul"]
)
@quick
@given(pair=broadcastable(2))
def test_binary(name, pair):
    agree_by_name(name, *pair)
    agree_by_name(name, *pair[::-1])


@thorough
@given(operands=broadcastable(3), dropped=st.sampled_from([None, 1, 2]))
def test_where_and_clip(operands, dropped):
    agree_by_name("where", *operands)
    agree_by_name("clip", *(None if i == dropped else x for i, x in enumerate(operands)))


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "max", "min", "any", "all", "var", "std", "argmax", "argmin"]
)
@quick
@given(data=st.data(), a=arrays(), keepdims=st.booleans())
def test_reductions(name, data, a, keepdims):
    axis = data.draw(axis_of(a, many="arg" not in name))
    extra = {"ddof": data.draw(st.integers(0, 1))} if name in ("var", "std") else {}
    agree_by_name(name, a, axis=axis, keepdims=keepdims, **extra)


@pytest.mark.parametrize("name", ["cumsum", "sort", "argsort"])
@quick
@given(data=st.data(), a=arrays())
def test_scans(name, data, a):
    extra = {} if name == "cumsum" else {"kind": "stable"}
    agree_by_name(name, a, axis=data.draw(axis_of(a, many=False)), **extra)


small = st.integers(-3, 3)
counts = st.integers(0, 3)


def axis(a, extra=0):
    return st.integers(-a.ndim - extra, a.ndim + extra - 1) if a.ndim + extra else st.just(5)


ARGUMENTS = {
    "reshape": lambda a: st.tuples(
        st.sampled_from([-1, (1, -1), (-1, 2), a.shape[::-1], (-1, -1)])
    ),
    "ravel": lambda a: st.just(()),
    "transpose": lambda a: st.tuples(st.none() | st.permutations(range(a.ndim))),
    "swapaxes": lambda a: st.tuples(axis(a), axis(a)),
    "moveaxis": lambda a: (
        st.tuples(axis(a), axis(a)) | st.tuples(*[hnp.valid_tuple_axes(a.ndim)] * 2)
    ),
    "squeeze": lambda a: st.tuples(axis_of(a)),
    "expand_dims": lambda a: st.tuples(axis(a, 1) | st.tuples(axis(a, 2), axis(a, 2))),
    "broadcast_to": lambda a: st.tuples(hnp.broadcastable_shapes(a.shape, min_side=0)),
    "split": lambda a: st.tuples(st.integers(1, 3) | st.lists(small, max_size=3), axis(a)),
    "flip": lambda a: st.tuples(axis_of(a)),
    "roll": lambda a: (
        st.tuples(small, st.none() | axis(a))
        | st.tuples(st.tuples(small, small), st.tuples(axis(a), axis(a)))
    ),
    "tile": lambda a: st.tuples(counts | st.lists(counts, max_size=4)),
    "repeat": lambda a: st.tuples(
        counts | st.lists(counts, min_size=1, max_size=4), axis_of(a, many=False)
    ),
    "take": lambda a: st.tuples(
        small | st.lists(small, min_size=1, max_size=3), axis_of(a, many=False)
    ),
    "tril": lambda a: st.tuples(small),
    "triu": lambda a: st.tuples(small),
    "diag": lambda a: st.tuples(small),
    "diagonal": lambda a: st.tuples(small, axis(a), axis(a)),
    "trace": lambda a: st.tuples(small, axis(a), axis(a)),
}


@pytest.mark.parametrize("name", ARGUMENTS)
@settings(quick, max_examples=30)
@given(data=st.data())
def test_rearranging(name, data):
    # With nothing to take, whether NumPy checks the indices depends on its version.
    a = data.draw(arrays(shapes(min_side=int(name == "take"))))
    agree_by_name(name, a, *data.draw(ARGUMENTS[name](a)))


@thorough
@given(
    data=st.data(),
    a=arrays(shapes(1)),
    mode=st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]),
)
def test_pad(data, a, mode):
    pair = st.tuples(counts, counts)
    pairs = counts | pair | st.tuples(*[pair] * a.ndim)
    extra = {"constant_values": data.draw(pairs)} if mode == "constant" else {}
    agree_by_name("pad", a, data.draw(pairs), mode, **extra)


@pytest.mark.parametrize("name", ["concatenate", "stack", "hstack", "vstack"])
@quick
@given(data=st.data(), a=arrays())
def test_joining(name, data, a):
    b = data.draw(arrays(a.shape) | arrays(shapes(a.ndim, a.ndim)))
    rest = () if name[0] in "hv" else (data.draw(axis(a, name == "stack")),)
    agree(lambda a, b: getattr(np, name)([a, b, a], *rest), a, b)


@st.composite
def indices(draw, shape):
    """Ints, slices, None, an ellipsis, index arrays and masks, mixed."""
    index, left = [], list(shape)
    while left and draw(st.integers(0, 4)):
        n, kind = left.pop(0), draw(st.sampled_from(["slice", "int", "array", "mask", "wide mask"]))
        if kind == "slice" or n == 0:
            index.append(draw(st.slices(n)))
        elif kind == "int":
            index.append(draw(st.integers(-n, n - 1)))
        elif kind == "array":
            picked = draw(st.sampled_from([(), (2,), (2, 1), (1, 2), (0, 1)]))
            index.append(draw(hnp.arrays(int, picked, elements=st.integers(-n, n - 1))))
        else:
            index.append(draw(hnp.arrays(bool, (n, left.pop(0)) if kind != "mask" and left else n)))
    for extra in draw(st.lists(st.sampled_from([None, ..., True]), max_size=2, unique=True)):
        index.insert(
            len(index) if extra is ... and left else draw(st.integers(0, len(index))), extra
        )
    return tuple(index)


@settings(quick, max_examples=250)
@given(data=st.data(), a=arrays(shapes(max_dims=4)))
def test_indexing_read_and_written(data, a):
    index = data.draw(indices(a.shape))
    agree(lambda a: a[index], a)
    agree(lambda a, *index: a[index], a, *index)
    try:
        selected = a[index].shape
    except IndexError:
        return

    def write(a, value):
        a = a.copy()
        a[index] = value
        return a

    agree(write, a, data.draw(arrays(selected[data.draw(counts) :], [a.dtype])).copy())


@quick
@given(data=st.data(), a=arrays(shapes(1, min_side=1)))
def test_take_along_axis(data, a):
    along = data.draw(axis(a))
    agree_by_name("take_along_axis", a, np.flip(a.argsort(along))[:1], along)


@thorough
@given(
    data=st.data(),
    drawn=hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3),
)
def test_products(data, drawn):
    a, b = (data.draw(arrays(shape, special=False)) for shape in drawn.input_shapes)
    for name in ("matmul", "dot", "outer"):
        agree_by_name(name, a, b)
    agree_by_name("tensordot", a, b, data.draw(st.sampled_from([0, 1, (-1, -2), ([0], [0])])))
    agree(lambda a, b: a.dot(b), a, b)


@settings(quick, max_examples=150)
@given(
    data=st.data(),
    terms=st.lists(st.text("ijkL", max_size=3), min_size=1, max_size=3),
    dots=st.booleans(),
)
def test_einsum(data, terms, dots):
    sizes = {label: data.draw(counts) for label in "ijkL"}
    operands = []
    for term in terms:
        own = {label: data.draw(st.sampled_from([n, n, n, 1])) for label, n in sizes.items()}
        batch = data.draw(st.sampled_from([(), (2,), (3, 1)])) if dots else ()
        operands.append(data.draw(arrays(batch + tuple(own[c] for c in term), special=False)))
    prefix = "..." if dots else ""
    subscripts = ",".join(prefix + term for term in terms)
    if data.draw(st.booleans()):
        labels = data.draw(st.permutations(sorted(set("".join(terms)))))
        subscripts += "->" + "".join(labels[: data.draw(counts)]) + prefix
    agree_by_name("einsum", subscripts, *operands)


@thorough
@given(data=st.data(), a=arrays(special=False), keepdims=st.booleans())
def test_norm(data, a, keepdims):
    assume(a.size or np.lib.NumpyVersion(np.__version__) >= "2.3.0")  # it used to refuse some
    along = data.draw(axis_of(a))
    is_matrix = np.size(along) == 2 or (along is None and a.ndim == 2)
    order = data.draw(
        st.sampled_from([None, "fro", 1, -1, np.inf, -np.inf, 0, 3] + [2] * (not is_matrix))
    )
    agree(lambda a: np.linalg.norm(a, order, along, keepdims), a)


@quick
@given(data=st.data(), stack=shapes(max_dims=1), n=counts)
def test_linalg(data, stack, n):
    a = data.draw(arrays((*stack, n, n), ["float64", "float32", "int64"], special=False))
    a = a + 20 * np.eye(n, dtype=a.dtype)
    b = data.draw(arrays(st.sampled_from([(n,), (n, 2), (*stack, n, 1)]), special=False))
    agree(np.linalg.solve, a, b, ours=mg.linalg.solve)
    for name in ("inv", "slogdet", "cholesky"):
        agree(getattr(np.linalg, name), a, ours=getattr(mg.linalg, name))
    agree(lambda a: np.linalg.cholesky(a, upper=True), a)
