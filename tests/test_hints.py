"""PyTorch's spellings raise errors that say what to write."""

import inspect
import pickle
import re

import pytest

import minigrad as mg
from minigrad import nn
from minigrad.frontend.hints import METHODS, spellings

PAIRS = [pair for pair in spellings() if not pair[0].startswith(("scipy.", "idiom."))]
X = mg.ones((2, 2))
NAMES = {"torch": mg, "nn": nn, "F": nn.functional, "x": X, "model": nn.Linear(1, 1)}
OTHERWISE = {  # these get as far as a call
    "torch.zeros(2, 3)": r"zeros\(\(2, 3\)\)",
    "x.transpose(0, 1)": r"\.T",
    "x.size(0)": "not callable",  # an int cannot say more
}


@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=[theirs for theirs, _ in PAIRS])
def test_each_spelling_in_the_table_raises_its_hint(theirs, ours):
    source = f"x.sum({theirs}0)" if theirs.endswith("=") else theirs
    expected = OTHERWISE.get(theirs, re.escape(ours))
    with pytest.raises((AttributeError, TypeError, ValueError), match=expected):
        eval(source, NAMES)


@pytest.mark.parametrize("name", METHODS.split())
def test_a_method_that_is_a_function_here(name):
    assert name in mg.__all__
    with pytest.raises(AttributeError, match=rf"write mg\.{name}\(x"):
        getattr(X, name)


def test_dim_on_every_function_and_method_that_has_an_axis():
    owners = [(mg, mg.__all__), (mg.linalg, mg.linalg.__all__)]
    tried = [X.sum, X.argmax, X.squeeze, X.cumsum, X.sort]
    for function in (getattr(owner, name) for owner, names in owners for name in names):
        if inspect.isfunction(function) and "axis" in inspect.signature(function).parameters:
            tried.append(function)
    assert len(tried) > 30
    for function in tried:
        with pytest.raises(TypeError, match="Write axis="):
            function(dim=0)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("torch.randn(2, 3, 4, 5)", r"randn\(\(2, 3, 4, 5\)\)"),
        ("torch.ones(2, 3, requires_grad=True)", r"ones\(\(2, 3\)\)"),
        ("torch.ones(3).cuda()", r'x\.to\("cuda"\)'),
        ("torch.clamp", r"x\.clip"),
        ("nn.Bilinear", "docs/reference/models.md"),
        ("torch.optim.NAdam", "docs/reference/models.md"),
        ("torch.optim.lr_scheduler.CyclicLR", "LambdaLR"),
        ("torch.nothing", r"no attribute 'nothing'\.$"),
    ],
)
def test_other_errors(source, words):
    with pytest.raises((AttributeError, TypeError), match=words):
        eval(source, NAMES)


def test_the_spellings_are_not_there():
    assert not any(hasattr(owner, "view") for owner in (X, mg.Tensor, mg))
    assert "view" not in dir(X) and "cuda" not in dir(nn.ReLU()) and "shape" in dir(X)


def test_a_module_may_still_use_their_names():
    class Portable:
        def cuda(self, place):
            return place

    class Net(nn.ModuleDict, Portable):
        pass

    net = Net({"half": nn.ReLU()})
    assert net.cuda("here") == "here" and net.half is net["half"] and "half" in dir(net)


def test_public_functions_can_be_pickled():
    for function in mg.mean, mg.linalg.norm:
        assert pickle.loads(pickle.dumps(function)) is function
