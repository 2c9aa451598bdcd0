import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.transforms.staging import stage
from tests.helpers import variable

each_search = pytest.mark.parametrize("search", [None, "strong_wolfe"])


def closure_of(optimizer, loss_of):
    def closure():
        optimizer.zero_grad()
        loss = loss_of(*optimizer.param_groups[0]["params"])
        loss.backward()
        return loss

    return closure


def valley(x, y, unused):
    return ((1 - x) ** 2 + 10 * (y - x * x) ** 2).sum()


def start(dtype=np.float64, **options):
    params = [variable(values, dtype) for values in ([[-0.5, 0.2]], 0.3, [7])]
    optimizer = optim.LBFGS(params, **options)
    return params, optimizer, closure_of(optimizer, valley)


@each_search
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_finds_the_minimum_and_keeps_the_dtype(search, dtype):
    params, optimizer, closure = start(dtype, line_search_fn=search, max_iter=100)
    before = closure().item()
    with mg.no_grad():
        assert optimizer.step(closure).item() == before
    for p, best in zip(params, [1, 1, 7]):
        np.testing.assert_allclose(p.numpy(), np.full(p.shape, best, dtype), 1e-3, strict=True)


@each_search
def test_resumes_from_a_file_bit_for_bit(search, tmp_path):
    runs = [start(np.float32, line_search_fn=search, max_iter=4, history_size=2) for _ in range(2)]
    (params, first, closure), (twins, second, _) = runs
    first.step(closure)
    mg.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(mg.load(tmp_path / "state"))
    for twin, p in zip(twins, params):
        twin.data = p.numpy()
    for _, optimizer, closure in runs:
        optimizer.step(closure)
    np.testing.assert_equal(second.state_dict(), first.state_dict())
    assert [p.tolist() for p in twins] == [p.tolist() for p in params]


def test_the_line_search_backs_away_from_nan():
    optimizer = optim.LBFGS([w := variable(0.5)], lr=8, line_search_fn="strong_wolfe")
    with np.errstate(all="ignore"):
        optimizer.step(closure_of(optimizer, lambda w: 10 * w - mg.log(w)))
    assert w.item() == pytest.approx(0.1, abs=1e-4)


def test_a_step_that_fails_changes_nothing():
    params, optimizer, closure = start(max_iter=3)
    optimizer.step(closure)
    before, calls = ([p.numpy() for p in params], optimizer.state_dict()), iter([closure] * 2)
    with pytest.raises(StopIteration):
        optimizer.step(lambda: next(calls)())
    with pytest.raises(TypeError, match="cannot be staged"):
        stage(lambda: optimizer.step(closure))
    np.testing.assert_equal(([p.numpy() for p in params], optimizer.state_dict()), before)


def test_bad_arguments():
    params, optimizer, closure = start()
    optimizer.step(closure)
    with pytest.raises(ValueError, match="only one group"):
        optim.LBFGS([{"params": p} for p in params])
    with pytest.raises(ValueError, match="'wolfe'"):
        optim.LBFGS(params, line_search_fn="wolfe")
    with pytest.raises(ValueError, match="history_size"):
        optim.LBFGS(params, history_size=0)
    with pytest.raises(TypeError, match="return the loss"):
        optimizer.step(lambda: None)
    with pytest.raises(ValueError, match=r"of shape \(3,\), got \(4,\)"):
        optim.LBFGS([variable(0) for _ in params]).load_state_dict(optimizer.state_dict())
