"""Other libraries' forms of an argument work, and no argument is accepted only to be ignored."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn import functional as F

x = mg.Tensor([3.0, 1.0, 2.0])
images, filters = np.random.default_rng(0).normal(size=(2, 3, 3, 3, 3))


@pytest.mark.parametrize(
    "call",
    [
        "x.argsort(0, True)",
        "mg.argsort(x, kind='descending')",
        "np.sort(x, kind='descending')",
        "mg.sort(x, stable='descending')",
        "x.copy('descending')",
        "mg.pad(x, 1, 'edge', constant_values=5)",
        "mg.einsum('i->', x, optimize='fastest')",
        "F.max_pool2d(images, 2, 2, 0, 1, False, True)",
        "F.avg_pool2d(images, 2, 2, 0, False, True, 3)",
    ],
)
def test_what_would_be_ignored_is_refused(call):
    with pytest.raises((ValueError, NotImplementedError)):
        eval(call)


def test_every_kind_of_sort_that_numpy_has_works():
    for kind in ("quicksort", "mergesort", "heapsort", "stable"):
        assert x.argsort(kind=kind).tolist() == [1, 2, 0]


def test_pytorchs_defaults_by_position():
    assert (F.max_pool2d(images, 2, 2, 0, 1, False, False) == F.max_pool2d(images, 2)).all()
    assert (F.avg_pool2d(images, 2, 2, 0, False, True, None) == F.avg_pool2d(images, 2)).all()


@pytest.mark.parametrize("conv", [mg.conv2d, mg.depthwise_conv2d, mg.conv_transpose2d])
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_tensorflows_forms_for_every_axis(conv, data_format):
    def all_axes(spatial, other):
        return [other, *spatial, other] if data_format == "NHWC" else [other, other, *spatial]

    weight = filters[:, :1] if (conv, data_format) == (mg.depthwise_conv2d, "NCHW") else filters
    short = {"stride": (2, 1), "padding": ([1, 0], [2, 1]), "dilation": (1, 2)}
    full = {key: all_axes(v, [0, 0] if key == "padding" else 1) for key, v in short.items()}
    expected = conv(images, weight, **short, data_format=data_format)
    assert conv(images, weight, **full, data_format=data_format).tolist() == expected.tolist()


def test_pools_take_four_pairs_of_padding():
    full, short = [[0, 0], [1, 0], [0, 1], [0, 0]], [[1, 0], [0, 1]]
    a, b = (mg.max_pool2d(images, 2, padding=p, data_format="NHWC") for p in (full, short))
    assert a.tolist() == b.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stride": [1, 2, 2, 1]}, "must be 1 for N and C.*data_format"),
        ({"padding": [[0, 0], [1, 1], [1, 1], [0, 0]]}, r"must be \(0, 0\) for N and C"),
        ({"padding": [0, 0, 1, 1]}, "padding must be 'SAME'"),
    ],
)
def test_a_conv_cannot_stride_or_pad_across_channels(arguments, message):
    with pytest.raises(ValueError, match=message):
        mg.conv2d(images, filters, **arguments)


def test_a_result_beyond_the_machines_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"adaptive_avg_pool2d.*GiB"):
        F.adaptive_avg_pool2d(np.ones((64, 64, 2, 2)), 10**5)
    huge = mg.infer(lambda x: F.adaptive_avg_pool2d(x, 10**5), mg.Spec((64, 64, 2, 2)))
    assert huge.shape == (64, 64, 10**5, 10**5)
