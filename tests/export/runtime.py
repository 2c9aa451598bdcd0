"""Exporting a function, and comparing what ONNX Runtime makes of the file with our results."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

import minigrad as mg
from minigrad.frontend.tree import leaves, map_leaves

ERRORS = state.Fail, state.InvalidArgument, state.RuntimeException  # of a run


def load(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run(session, *inputs):
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, leaves(inputs), strict=True)))


def assert_agrees(session, fn, *inputs, tolerance=1e-4):
    with mg.no_grad(), mg.use_kernels("numpy"), np.errstate(all="ignore"):
        expected = leaves(fn(*map_leaves(mg.Tensor, inputs)))
    for theirs, ours in zip(run(session, *inputs), expected, strict=True):
        ours = ours.numpy()
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(theirs, ours, strict=True)


def exported(folder, fn, *specs):
    mg.export_onnx(fn, folder / "model.onnx", *specs)
    return load(folder / "model.onnx")


def assert_exports(folder, fn, *inputs, **options):
    assert_agrees(exported(folder, fn, *inputs), fn, *inputs, **options)
