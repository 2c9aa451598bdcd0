"""The claims of docs/porting.md and its reference page, each run in both libraries."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad.frontend.hints import METHODS
from tests.test_hints import PAIRS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


def run(library, source):
    """The value of the last of some statements, as plain Python; or "raises"."""
    make = torch.tensor if library is torch else mg.Tensor
    names = {"lib": library, "nn": library.nn, "F": library.nn.functional, "math": math}
    names["x"] = make(np.float32([[1, 3], [5, 5]]))
    names["v"] = make(np.float32([-1, 4]), requires_grad=True)
    names["i"], names["wide"] = make([[1], [0]]), make(np.ones((2, 2)))
    names |= {"mg": mg, "torch": torch, "np": np, "a": np.array([1, 2]), "index": names["i"]}
    names |= {"y": make(np.float32([[2, 3], [4, 8]])), "mask": names["x"] > 2}
    names["x"] = make(np.float32([[1, 3], [5, 4]])) if "top" in source else names["x"]  # no tie
    *statements, last = source.split("; ")
    try:
        exec("\n".join(statements), names)
        value = eval(last, names)
    except (RuntimeError, TypeError, ValueError):
        return "raises"
    return plain(value)


def plain(value):
    if isinstance(value, (tuple, list)):
        return [plain(part) for part in value]
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return plain(value)
    return float(f"{value:.5g}") if isinstance(value, float) else value


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *(pair for pair in PAIRS if not pair[1].endswith((".", "="))),
        ("x.sum(dim=1, keepdim=True)", "x.sum(axis=1, keepdims=True)"),
        ("v.repeat(2)", "mg.tile(v, 2)"),
        ("F.one_hot(i)", "F.one_hot(i)"),
    ],
)
def test_respellings(theirs, ours):
    assert run(mg, ours) == run(torch, theirs) != "raises"


def test_the_methods_that_are_functions_here_are_pytorchs():
    assert [name for name in METHODS.split() if not hasattr(torch.Tensor, name)] == []


@pytest.mark.parametrize(
    ("source", "theirs", "ours"),
    [
        ("str(lib.zeros(3).dtype)", "torch.float32", "float64"),
        ("str((x * i).dtype)", "torch.float32", "float64"),
        ("str((x * 0.5 * (x > 0)).dtype)", "torch.float32", "float32"),
        ("str(nn.Linear(2, 2)(wide).dtype)", "raises", "float64"),
        ("x[0].var()", 2, 1),
        ("_, second = x.max(1); second", [1, 0], 5),
        (
            "x.requires_grad = True; x[1].max(0, keepdims=True)[0].sum().backward(); x.grad[1]",
            [1, 0],
            [0.5, 0.5],
        ),
        ("lib.Tensor(8).shape", [8], []),
        ("x.max(1)[0]", [3, 5], 3),
        ("lib.ones((2, 3, 4))[0, :, [0, 1]].shape", [3, 2], [2, 3]),
        ("[len(part) for part in lib.split(lib.ones(6), [2, 4])]", [2, 4], [2, 2, 2]),
        ("nn.InstanceNorm2d(3)(x[None]).shape", [1, 2, 2], "raises"),
        (
            "m = nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 2, batch_first=True), 1); "
            "m.eval().requires_grad_(False); (m(x[None], None, mask[:1])[0, 1] == 0).all()",
            True,
            False,
        ),
        ("x.sort() is None", False, True),
        ("lib.sort(x)[1]", [[0, 1], [0, 1]], [5, 5]),
        ("lib.median(x)", 3, 4),
        ("lib.median(x, 1)[0]", [1, 5], 2),
        ("lib.meshgrid(lib.ones(2), lib.ones(3))[0].shape", [2, 3], [3, 2]),
        ("lib.cross(lib.eye(3), lib.eye(3)[[1, 2, 0]])[0]", [0, 0, -1], [0, 0, 1]),
        ("lib.equal(x[0], x[0])", True, [True, True]),
        ("hasattr(lib.linalg.lstsq(x, y), 'solution')", True, False),
        ("len(lib.linalg.lstsq(x, y)[3])", 0, 2),
        ("lib.linalg.lstsq(x[None], y[None])[0].shape", [1, 2, 2], "raises"),
        ("len(lib.split(lib.ones(6), 2))", 3, 2),
        ("v.repeat(2)", [-1, 4, -1, 4], [-1, -1, 4, 4]),
        ("getattr(lib, 'pad', F.pad)(x, (1, 2)).shape", [2, 5], [5, 5]),
        ("len(lib.where(x > 2))", 2, 3),
        ("y = x[0]; y += 1; x[0]", [2, 4], [1, 3]),
        ("x.numpy()[0] = 0; x[0]", [0, 0], [1, 3]),
        ("m = nn.LayerNorm(1); s = m.state_dict(); nn.init.ones_(m.bias); s['bias']", [1], [0]),
        ("lib.where(v > 0, lib.sqrt(v), 0).sum().backward(); lib.isnan(v.grad[0])", True, False),
        ("lib.isnan(nn.MultiheadAttention(2, 1)(x, x, x, x[0] > 0)[1]).any()", True, False),
        ("nn.MSELoss()(x[:, :1], x[:, 0])", 8, "raises"),
        ("m = nn.Module(); m.layers = [nn.Linear(1, 1)]; list(m.parameters())", [], "raises"),
        ("x[0][1] = 0; x[0]", [1, 0], "raises"),
        ("x.transpose(0, 1)[0]", [1, 5], "raises"),
        ("float(v[1])", 4, "raises"),
        ("math.sqrt(v[1])", 2, "raises"),
        ("y = (v + 1).sum(); y.backward(); y.backward(); v.grad", [2, 2], "raises"),
        ("nn.Softmax()(x[None])[0, 0]", [1, 1], "raises"),
        (
            "m = nn.BatchNorm1d(1); s = dict(m.state_dict()); del s['num_batches_tracked']; "
            "m.load_state_dict(s).missing_keys",
            [],
            [],
        ),
        ("y = v * 1; z = (y * y).sum(); y += 1; z.backward(); v.grad", "raises", [-2, 8]),
        ("nn.Conv1d(2, 1, 3, 2, 'same')(x).shape", "raises", [1, 1]),
        ("nn.MultiheadAttention(2, 1)(x, x, x, is_causal=True)[1][0]", "raises", [1, 0]),
    ],
)
def test_differences(source, theirs, ours):
    assert (run(torch, source), run(mg, source)) == (theirs, ours)
