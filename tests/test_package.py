import pickle
import subprocess
import sys

import pytest

import minigrad as mg
from minigrad import _lazy


def test_importing_loads_nothing_heavy():
    heavy = "numba", "sympy", "matplotlib", "safetensors", "pygraphviz", "onnx", "torch", "jax"
    script = f"import sys, minigrad; print([name for name in {heavy} if name in sys.modules])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr


def test_every_public_name_is_documented():
    assert [name for name in mg.__all__ if not getattr(mg, name).__doc__] == []


@pytest.mark.parametrize("use", ["repr(mg.Tape())", "mg.Tape().cost()", "mg.ones(2)._repr_html_()"])
def test_methods_load_the_package_that_supplies_them(use):
    script = f"import minigrad as mg; assert {use} is not None"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_loads_late_is_what_the_packages_export():
    for package, names in _lazy.NAMES.items():
        assert set(names) <= set(getattr(mg, package).__all__) & set(mg.__all__)
    assert not hasattr(mg, "no_such_name")


def test_public_functions_are_pickled_by_name():
    for function in (getattr(mg, name) for name in mg.__all__):
        if getattr(function, "__module__", "").startswith("minigrad.ops.") or function is mg.conv1d:
            assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "max_pool3d", "avg_pool2d"])
def test_a_wrong_call_names_the_function_that_was_called(name):
    with pytest.raises(TypeError, match=f"^{name}.*unexpected keyword argument 'strides'"):
        getattr(mg, name)(mg.ones((1, 1, 4, 4)), 2, strides=1)
