"""The registry's tests cover gradients, prices, `vmap`, `jit` and ONNX; here are the edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from tests.export.runtime import assert_agrees, exported

both = pytest.mark.parametrize("reduce", [mg.segment_sum, mg.segment_max])


def test_ties_share_the_gradient_and_losers_get_exactly_none():
    x = mg.Tensor([4.0, 4.0, 0.0, 9.0], requires_grad=True)
    out = mg.segment_max(mg.sqrt(x), [0, 0, 0, 2], 3)
    assert out.tolist() == [2, -np.inf, 3]
    out.backward(np.ones(3))
    assert_allclose(x.grad, [1 / 8, 1 / 8, 0, 1 / 6])


def test_nan_ints_bools_and_no_rows():
    assert_array_equal(mg.segment_max([1, np.nan, 2], [0, 0, 1], 2), [np.nan, 2])
    assert mg.segment_max(np.int8([-3]), np.uint8([1]), 2).tolist() == [-128, -3]
    assert mg.segment_sum([True, True], [0, 0], 1).tolist() == [2]
    assert mg.segment_sum(np.zeros((0, 1)), [], 2).tolist() == [[0], [0]]


@both
@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("bad", [-1, 2])
def test_an_id_out_of_range_is_an_error(reduce, wrap, bad):
    with pytest.raises(IndexError, match=f"from 0 to 1, got {bad}"):
        wrap(lambda x, ids: reduce(x, ids, 2))(mg.ones(2), mg.Tensor([0, bad]))


@both
def test_bad_ids(reduce):
    with pytest.raises(TypeError, match="integer ids"):
        reduce([1.0], [0.0], 1)
    with pytest.raises(ValueError, match="an id for each row"):
        reduce([1.0, 2.0], [0], 1)


@both
def test_one_exported_file_serves_any_number_of_rows(reduce, tmp_path):
    def fn(x, ids):
        return reduce(x, ids, 4)

    session = exported(tmp_path, fn, mg.Spec(("N", 2)), mg.Spec(("N",), "int64"))
    for rows in 2, 9:
        assert_agrees(
            session, fn, mg.randn((rows, 2), "f4").numpy(), mg.randint(4, None, rows).data
        )


def test_the_sum_is_compiled_with_the_same_bits_on_any_number_of_threads():
    pytest.importorskip("llvmlite")
    x, ids, before = mg.randn((50_000, 16), "f4"), mg.randint(0, 100, 50_000), mg.get_num_threads()
    found = []
    try:
        for threads in 1, 2, 4:
            mg.set_num_threads(threads)
            compiled = mg.jit(lambda x, ids: mg.segment_sum(x, ids, 100))
            found.append(compiled(x, ids).numpy())
    finally:
        mg.set_num_threads(before)
    assert "In Python: nothing" in compiled.explain()
    assert all(np.array_equal(each, mg.segment_sum(x, ids, 100)) for each in found)


@pytest.mark.parametrize("x", [[3, 0, 3], [True, False, True], np.zeros(0, int)])
@pytest.mark.parametrize("minlength", [0, 6])
def test_bincount_follows_numpy(x, minlength):
    for weights in None, np.arange(len(x)):
        ours = np.bincount(mg.Tensor(x), weights, minlength)
        assert ours.tolist() == np.bincount(x, weights, minlength).tolist()


def test_bincount_of_stand_ins_takes_its_length_from_minlength():
    ids = np.array([[0, 2], [1, 1]])
    assert mg.vmap(lambda x: mg.bincount(x, minlength=3))(ids).tolist() == [[1, 0, 1], [0, 2, 0]]
    assert mg.jit(lambda x: mg.bincount(x, minlength=3))(ids[0]).tolist() == [1, 0, 1]
    with pytest.raises(TypeError, match="reads the value"):
        mg.vmap(mg.bincount)(ids)


@pytest.mark.parametrize("index", [[0, 0, 1], np.s_[[1, 1], [2, 2]], np.s_[:, [0, 0]], 1])
def test_add_at_counts_every_repeat(index):
    def added(x, value):
        x = x.copy()
        np.add.at(x, index, value)
        return x

    x = np.arange(6.0).reshape(2, 3)
    value = mg.randn(x[index].shape[-1:]).numpy()
    assert_allclose(added(mg.Tensor(x), value), expected := added(x, value))
    assert_allclose(mg.jit(added)(x, value), expected)
    assert_allclose(mg.vmap(added, (0, None))(x[None], value)[0], expected)
    assert added(mg.Tensor(x, dtype="f4"), 1.5).dtype == np.float32
    assert mg.gradcheck(lambda x, value: added(x, value) ** 2, (x, value), order=2)


def test_add_at_loses_nothing():
    with pytest.raises(RuntimeError, match="would not reach"):
        np.add.at((x := mg.zeros((2, 2)))[0], [0], 1)
    with pytest.raises(TypeError, match="does not fit int64"):
        np.add.at(x.astype(int), [0], 0.5)
    with pytest.raises(TypeError, match=r"make the target with mg\.zeros"):
        np.add.at(np.zeros(2), [0], mg.ones(1, requires_grad=True))
