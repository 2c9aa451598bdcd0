"""L-BFGS beside PyTorch's, in float64: every point that it tries, and its state."""

import numpy as np
import pytest

import minigrad as mg
from tests.optim.test_lbfgs import closure_of

torch = pytest.importorskip("torch")

LOSSES = {
    "valley": lambda lib, x, y: ((1 - x) ** 2 + 100 * (y - x * x) ** 2).sum(),
    "ripples": lambda lib, x, y: (lib.sin(3 * x * y) + x * x).sum() + (y * y).sum(),
    "far": lambda lib, x, y: lib.sqrt(1 + (x - 300) ** 2).sum() + ((y + 90) ** 2).sum() / 1e3,
}
WOLFE = {"line_search_fn": "strong_wolfe"}
OPTIONS = [
    {"lr": 0.1, "max_iter": 4},
    {"lr": 0.2, "max_iter": 5, "max_eval": 3, "history_size": 2},
    {"lr": 0.2, "max_iter": 4, "tolerance_grad": 1.5, "tolerance_change": 0.01},
    {"max_iter": 1, **WOLFE},
    {"max_iter": 4, **WOLFE},
    {"max_iter": 3, "max_eval": 40, "lr": 20, **WOLFE},
    {"max_iter": 3, "max_eval": 40, "lr": 1e-3, "history_size": 1, **WOLFE},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_tries_the_same_points_and_takes_pytorchs_state(name, options):
    tried, runs = {mg: [], torch: []}, []
    for lib, make in (mg, mg.Tensor), (torch, torch.tensor):

        def loss(x, y, lib=lib):
            tried[lib].append(x.tolist() + y.tolist())
            return LOSSES[name](lib, x, y)

        params = [make(np.array(values), requires_grad=True) for values in ([-0.7, 0.4], [0.6])]
        optimizer = lib.optim.LBFGS(params, **options)
        runs.append((optimizer, closure_of(optimizer, loss)))
    for _ in range(3):
        for optimizer, closure in runs:
            optimizer.step(closure)
        ours, theirs = (optimizer.state_dict() for optimizer, _ in runs)
        assert ours["param_groups"] == theirs["param_groups"]
        assert ours["state"][0].keys() == theirs["state"][0].keys()
        for key in theirs["state"][0].keys() - {"al"}:
            np.testing.assert_allclose(
                ours["state"][0][key], np.array(theirs["state"][0][key]), 1e-6
            )
        # Long moves over ripples magnify rounding, so each step starts from PyTorch's last.
        runs[0][0].load_state_dict(theirs)
        for p, twin in zip(*(optimizer.param_groups[0]["params"] for optimizer, _ in runs)):
            p.data = twin.detach().numpy().copy()
    np.testing.assert_allclose(tried[mg], tried[torch], 1e-7, 1e-9)
