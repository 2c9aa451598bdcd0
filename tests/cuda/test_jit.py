"""What docs/jit.md promises holds on the card."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.kernels.cuda import driver, program
from tests.cuda.test_devices import cuda, examples, model_on

pytestmark = pytest.mark.filterwarnings("error:jit")


def training(device, wrap=mg.jit):
    model = model_on(device)
    optimizer = optim.Adam(model.parameters(), 0.01, weight_decay=0.01)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step, model, optimizer


def state_of(model, optimizer):
    held = [x for each in optimizer.state_dict()["state"].values() for x in each.values()]
    return np.concatenate([*model.state_dict().values(), *held], None).tobytes()


def test_new_batches_kept_results_and_a_schedule_capture_nothing(counts):
    def run(device, convert, wrap):
        (step, model, optimizer), kept = training(device, wrap), []
        scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
        for k in range(6):
            x, y = examples()
            kept += [step(convert(x + k), convert(y)), model[4].weight.data[1]]
            scheduler.step()
            if k == 0:
                before = counts["captures"], counts["compiles"]
        assert (counts["captures"], counts["compiles"]) == before
        return np.concatenate(
            [x.numpy() if isinstance(x, mg.Tensor) else x.tolist() for x in kept], None
        )

    expected = run("cpu", np.asarray, lambda step: step)
    for convert in cuda, np.asarray:
        np.testing.assert_allclose(run("cuda", convert, mg.jit), expected, 1e-4, 1e-5)


def test_a_step_is_one_graph_and_its_code_is_kept_on_disk(counts):
    def run():
        step, model, optimizer = training("cuda")
        before = counts.copy()
        step(*map(cuda, examples()))
        assert counts["captures"] == before["captures"] + 1
        return counts["compiles"] - before["compiles"], state_of(model, optimizer)

    _, first = run()
    assert run() == (0, first)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_uniform_draws_are_made_on_the_card_and_are_the_cpus(checked, dtype):
    def draw(x):
        return x * mg.rand(4097, dtype, device=x.device), nn.functional.dropout(x)

    expected = [y.numpy() for _ in range(2) for y in draw(mg.ones(4097, dtype))]
    mg.manual_seed(0)
    jitted, x = mg.jit(draw), mg.ones(4097, dtype, device="cuda")
    np.testing.assert_array_equal([y.numpy() for _ in range(2) for y in jitted(x)], expected)
    assert "uniform" not in jitted.explain()


def test_a_bad_label_changes_nothing(checked):
    (step, model, optimizer), (x, y) = training("cuda"), map(cuda, examples())
    step(x, y)
    before = state_of(model, optimizer)
    with pytest.raises(ValueError, match="out of range"):
        step(x, y + 3)
    assert state_of(model, optimizer) == before
    after = step(x, y).item()
    step, *_ = training("cuda")
    assert [step(x, y).item() for _ in range(2)][1] == after


def test_ctrl_c_between_graphs_changes_nothing(monkeypatch):
    monkeypatch.setattr(program, "MOST_CYCLES", 4 * program.CYCLES_PER_LAUNCH)
    (step, model, optimizer), batch = training("cuda"), [*map(cuda, examples())]
    step(*batch)
    before, wait, waits = state_of(model, optimizer), driver.wait, []

    def interrupted():
        waits.append(None)
        if len(waits) == 4:
            raise KeyboardInterrupt
        wait()

    monkeypatch.setattr(driver, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(*batch)
    after = step(*batch).item()
    assert state_of(model, optimizer) != before
    step, *_ = training("cuda")
    assert [step(*batch).item() for _ in range(2)][1] == after


def test_a_move_of_the_model_or_the_arguments_stages_again():
    def run(*devices):
        step, model, _ = training("cpu")
        return [(model.to(device), step(*examples()))[1] for device in devices]

    devices = "cpu", "cuda", "cuda", "cpu", "cuda"
    found, double = run(*devices), mg.jit(lambda x: 2 * x)
    assert tuple(loss.device for loss in found) == devices
    np.testing.assert_allclose(
        [y.item() for y in found], [y.item() for y in run(*["cpu"] * 5)], 1e-4
    )
    assert tuple(double(mg.ones(1, device=device)).device for device in devices) == devices


def test_arguments_may_lie_in_any_way(checked):
    x, fn = np.arange(130 * 65, dtype="f").reshape(130, 65) % 7, mg.jit(lambda x: x @ x.T)
    for view in (
        (lambda x: x[:, 1:]),
        (lambda x: x.ravel()[1:8321].reshape(130, 64)),
        (lambda x: x[::-1, :64]),
    ):
        for f in fn, fn.__wrapped__:
            np.testing.assert_array_equal(f(view(cuda(x))), view(x) @ view(x).T)


def test_a_stored_tensor_and_an_accumulated_gradient():
    def run(device, wrap):
        w, memory = mg.ones(2, requires_grad=True, device=device), {"h": None}

        @wrap
        def step(x):
            h = w * x if memory["h"] is None else mg.tanh(w * x + memory["h"])
            h.sum().backward()
            memory["h"] = h.detach()

        for k in range(4):
            step(mg.full(2, k / 4, device=device))
        return w.grad.numpy(), memory["h"].numpy()

    np.testing.assert_allclose(run("cuda", mg.jit), run("cpu", lambda step: step), 1e-12)


def test_a_function_that_gives_up_goes_on_with_arrays_on_the_card():
    x, fn = cuda([1.0, 2.0], requires_grad=True), mg.jit(lambda x: x * mg.full_like(x, 3))
    with pytest.warns(match="runs plain"):
        fn(x).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cuda", [3, 3])


def test_threads_take_turns():
    fn = mg.jit(lambda x: (x * x).sum())
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda k: fn(np.full(3, k, "f") * cuda(1.0)).item(), range(12))
    assert [*found] == [3 * k * k for k in range(12)]
