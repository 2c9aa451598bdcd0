"""Tensors, models and tools on the card, as docs/gpu.md has them."""

import copy
import os
import pickle
import re
import runpy
import subprocess
import sys
import timeit
from dataclasses import replace

import numpy as np
import pytest

import minigrad as mg
from benchmarks import gpu
from benchmarks.race import check_equal, first_results, make_jobs
from minigrad import demo, nn, optim
from minigrad.costs import hardware
from tests.cuda.test_agreement import MANUAL

both_ways = pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])


def cuda(data, **options):
    return mg.Tensor(data, device="cuda", **options)


def model_on(device):
    mg.manual_seed(0)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3)
    return nn.Sequential(*layers).to(device)


def examples(count=16):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, 4), "f"), rng.integers(3, size=count)


def test_the_manuals_example(tmp_path):
    page = (MANUAL.parents[1] / "gpu.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```py\n(.*?)```", page, re.S)[1])
    losses = runpy.run_path(tmp_path / "example.py")["losses"]
    assert losses[-1] < losses[0]


def test_a_tensor_is_made_moved_and_read():
    x = cuda([1.0, 2.0], dtype="f")
    assert (x.device, x.to("cpu").device, x.to("cuda") is x) == ("cuda", "cpu", True)
    assert type(x.data) is sys.modules["cupy"].ndarray and type(x.numpy()) is np.ndarray
    assert repr(x) == "Tensor([1., 2.], dtype=float32, device='cuda')"
    assert (x[1].item(), x.tolist(), bool(x[0]), [4, 5][cuda(1)]) == (2, [1, 2], True, 5)
    copies = mg.Tensor(x), mg.Tensor(x.data), copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    for y in *copies, nn.Parameter(x), x + x.data - x, mg.concatenate([x[:1], np.float32([2])]):
        assert (y.device, y.tolist()) == ("cuda", [1, 2])
    x.data = np.zeros(2, "f")
    assert (x.device, x.tolist(), copies[0].tolist()) == ("cuda", [0, 0], [1, 2])


def test_data_is_the_live_array():
    x, double = cuda([1.0, 2.0]), mg.jit(lambda x: 2 * x)
    before, view = double(x), x[:1]
    x.data -= 1
    assert (before.tolist(), double(x).tolist(), view.item()) == ([2, 4], [0, 2], 0)


@both_ways
def test_constructors_take_a_device_and_draw_alike(wrap):
    def make(x):
        at, like = {"device": x.device}, (mg.zeros_like, mg.ones_like, mg.rand_like, mg.randn_like)
        made = [f(3, **at) for f in (mg.zeros, mg.ones, mg.eye, mg.arange, mg.rand, mg.randn)]
        made += [mg.full(2, 7.0, **at), mg.linspace(0, 1, 3, **at), mg.randint(0, 9, 3, **at)]
        return [*made, *(f(x) for f in like), mg.full_like(x, 2), mg.Tensor([1.0], **at)]

    expected = make(mg.ones(2))
    mg.manual_seed(0)
    for y, want in zip(wrap(make)(cuda([1.0, 1.0])), expected):
        assert y.device == "cuda"
        np.testing.assert_array_equal(y.numpy(), want.numpy(), strict=True)


@both_ways
def test_gradients_cross_between_devices(wrap):
    def grads(x, y):
        loss = ((x.to("cuda") * y).to("cpu") ** 2).sum()
        return loss.detach(), *mg.autograd.grad(loss, [x, y])

    found = wrap(grads)(mg.Tensor([1.0, 2.0], True), cuda([3.0, 4.0], requires_grad=True))
    assert [(y.device, y.tolist()) for y in found] == [
        ("cpu", 73),
        ("cpu", [18, 64]),
        ("cuda", [6, 32]),
    ]


@both_ways
def test_two_devices_in_one_op_are_an_error(wrap):
    with pytest.raises(RuntimeError, match=r"add: .* \(2,\) on cuda, \(2,\) on cpu"):
        wrap(lambda x, y: x + y)(cuda([1.0, 2.0]), mg.ones(2))
    with pytest.raises(RuntimeError, match=r"linear: .* on cpu, .* on cuda"):
        wrap(model_on("cuda"))(mg.ones((2, 4), "f"))
    with pytest.raises(ValueError, match=r"'cpu' or 'cuda', got 'float32'.*astype"):
        mg.ones(2).to("float32")


@both_ways
@pytest.mark.parametrize(
    ("fn", "given", "error"),
    [
        (lambda x, i: x[i], ([1.0, 2.0], [2]), IndexError),
        (lambda x, i: x[0, i], ([[1.0, 2.0]], [-3]), IndexError),
        (lambda x, i: written(x, i), ([1.0], [0, 0, 1]), IndexError),
        (lambda i, x: nn.functional.embedding(i, x), ([-1], [[1.0]]), IndexError),
        (nn.functional.cross_entropy, ([[1.0, 2.0]], [2]), ValueError),
        (mg.linalg.inv, ([[1.0, 1.0], [1.0, 1.0]],), np.linalg.LinAlgError),
        (mg.linalg.cholesky, ([[-1.0]],), np.linalg.LinAlgError),
        (mg.power, ([2], [-1]), ValueError),
        (mg.matmul, ([[1.0, 2.0]], [[1.0]]), ValueError),
        (mg.add, ([1.0, 2.0], [1.0, 2.0, 3.0]), ValueError),
    ],
)
def test_what_cupy_lets_pass_is_the_cpus_error(wrap, fn, given, error):
    with pytest.raises(error) as expected:
        fn(*map(mg.Tensor, given))
    with pytest.raises(error, match=re.escape(str(expected.value))):
        wrap(fn)(*map(cuda, given))


def written(x, index):
    x = x.copy()
    x[index] = np.arange(3.0)
    return x


@both_ways
@pytest.mark.parametrize(
    ("fn", "given"),
    [
        (written, ([9.0, 9.0], [0, 0, 0])),
        (lambda x, y: mg.stack([x // y, x % y]), ([1.0, 1.0], [0.1, np.inf])),
        (mg.clip, ([1.0, 3.0], np.nan, 2.0)),
        (lambda x: mg.clip(x, np.nan, 2), ([1.0, 3.0],)),
        (lambda x: mg.softmax(x @ x.T) + x.sum(), (np.eye(2, dtype="e"),)),
        (lambda x: mg.stack([x**2, x**0.5]), ([3.0, 4.0],)),
        (lambda x: x @ x + x.max(), ([[1, 2], [3, 4]],)),
        (lambda x: (x.T @ x).sum(0) + mg.tanh(x).sum(), (np.ones((0, 2)),)),
    ],
)
def test_corners_give_numpys_answer(wrap, fn, given):
    found, expected = wrap(fn)(*map(cuda, given)), fn(*map(mg.Tensor, given))
    assert found.device == "cuda"
    np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)


@both_ways
@pytest.mark.parametrize("fused", [False, True])
def test_a_users_op(wrap, fused):
    @mg.op(elementwise=True, fused=fused)
    def cube(x):
        return x * x * x if fused else np.asarray(x) ** 3

    cube.backward("x")(lambda grad, out, x: 3 * x * x * grad)
    fn = wrap(mg.value_and_grad(lambda x: cube(x).sum()))
    value, grad = fn(cuda([1.0, 2.0]))
    assert (value.item(), grad.device, grad.tolist()) == (9, "cuda", [3, 12])
    if wrap is mg.jit:
        assert ("In Python: cube" in fn.explain()) != fused


@both_ways
def test_a_users_forward_sees_the_weight_that_the_step_has_updated(wrap):
    w = cuda([1.0, 2.0])
    scale = mg.op(lambda x: x * w.numpy())
    scale.shape(lambda x: x)

    @wrap
    def step(x):
        before = scale(x)
        w[...] = 2 * w
        return before + 100 * scale(x)

    assert [step(cuda([1.0, 1.0])).tolist() for _ in range(2)] == [[201, 402], [402, 804]]
    assert (w.device, w.tolist()) == ("cuda", [4, 8])


def test_a_users_rule_that_needs_numpys_arrays():
    double = mg.op(lambda x: 2 * x)
    double.backward("x")(lambda grad, out, x: 2 * np.frombuffer(grad.tobytes()))
    assert mg.grad(lambda x: (double(x) * x).sum())(cuda([1.0, 2.0])).tolist() == [4, 8]


@both_ways
@pytest.mark.parametrize(
    "transform",
    [
        mg.jacobian,
        lambda f: mg.hessian(lambda x: f(x).sum()),
        lambda f: mg.vmap(mg.grad(lambda x: f(x).sum())),
        lambda f: lambda x: mg.jvp(f, (x,), (x,))[1],
    ],
)
def test_transforms(wrap, transform):
    fn, x = transform(lambda x: mg.softmax(x)[np.array([0, 0, 1])] ** 2), np.eye(2) + 0.5
    found = wrap(fn)(cuda(x))
    assert found.device == "cuda"
    np.testing.assert_allclose(found, fn(x), atol=1e-14)


@both_ways
def test_distributions_and_other_draws(wrap):
    D = mg.distributions

    def draws(x):
        laws = D.Normal(x, 2), D.Gamma(x, 1), D.Beta(x, 2), D.Dirichlet(x), D.Poisson(x)
        laws += D.StudentT(3, x), D.Uniform(0, x), D.Bernoulli(logits=x), D.Categorical(logits=x)
        laws += (D.MultivariateNormal(x, np.eye(2)),)
        found = [law.log_prob(law.sample((2,))) for law in laws]
        return (
            *found,
            nn.functional.gumbel_softmax(x, hard=True),
            mg.permutation(x),
            mg.Tensor([x, x]),
        )

    expected = draws(mg.Tensor([1.0, 2.0]))
    mg.manual_seed(0)
    for y, want in zip(wrap(draws)(cuda([1.0, 2.0])), expected):
        assert y.device == "cuda"
        np.testing.assert_allclose(y, want, 1e-12)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS"])
def test_an_optimisers_state_follows_the_model(name):
    def run(*devices):
        model, (x, y) = model_on("cpu").eval(), examples()
        optimizer = getattr(optim, name)(model.parameters(), lr=0.01)

        def closure():
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(model(x), y)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            return loss

        for device in devices:
            model.to(device)
            optimizer.step(closure)
            optimizer.load_state_dict(optimizer.state_dict())
        return np.concatenate([*model.state_dict().values()], None)

    np.testing.assert_allclose(run("cpu", "cuda", "cuda", "cpu"), run(*["cpu"] * 4), atol=1e-4)


@pytest.mark.parametrize("jit", [False, True])
def test_fit_moves_batches_and_a_checkpoint_opens_on_either_device(tmp_path, jit):
    def fit(device, epochs, **options):
        model, loss_fn = model_on(device), nn.CrossEntropyLoss()
        loader = mg.data.DataLoader(examples(), 8, shuffle=True)
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        history = mg.fit(model, loader, loss_fn, optimizer, epochs, examples(), jit=jit, **options)
        scores = mg.evaluate(model, examples(), loss_fn)
        return (
            history.loss[-1],
            history.flops[-1],
            scores["loss"],
            *mg.predict(model, examples()[0]).ravel(),
        )

    expected = fit("cpu", 3)
    for devices in ("cuda", "cpu"), ("cpu", "cuda"):
        path = tmp_path / devices[0]
        fit(devices[0], 2, checkpoint=path)
        np.testing.assert_allclose(
            fit(devices[1], 3, checkpoint=path, resume=True), expected, 1e-4, 1e-5
        )


def test_gradcheck_finds_right_and_wrong():
    model, (x, y) = model_on("cuda"), examples(4)
    model[3].eval()
    loss = lambda: nn.functional.cross_entropy(model(x), y)  # noqa: E731
    assert mg.gradcheck(loss, (), params=model.parameters())
    assert mg.gradcheck(mg.softmax, cuda([1.0, 2.0], requires_grad=True), order=2)
    assert {(p.device, p.dtype.name) for p in model.parameters()} == {("cuda", "float32")}
    wrong = mg.op(elementwise=True)(lambda x: x * x)
    wrong.backward("x")(lambda grad, out, x: grad * x)
    with pytest.raises(mg.GradcheckError):
        mg.gradcheck(wrong, cuda([1.0, 2.0], requires_grad=True))


def test_a_nan_is_traced():
    x = cuda([-1.0, 1.0], requires_grad=True)
    with pytest.raises(FloatingPointError, match="made by log"), mg.detect_anomaly():
        mg.log(x).sum().backward()


def test_costs_are_the_cpus():
    def costs(device):
        model, x = model_on(device), mg.Tensor(examples()[0], device=device)
        with mg.Tape() as tape:
            (y := model(x).sum()).backward()
        estimate = mg.estimate(model, mg.Spec((16, 4)))
        return y.flops, str(tape.cost()), str(estimate), str(mg.summary(model, x))

    assert costs("cuda") == costs("cpu")


def test_the_card_is_measured(monkeypatch):
    monkeypatch.setattr(hardware, "_quickest", lambda run, *_: timeit.timeit(run, number=1))
    assert mg.estimate(mg.tanh, mg.Spec((9,))).seconds(mg.Hardware.measure("cuda")) > 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_use_the_card():
    x, double = cuda([1.0]), mg.jit(lambda x: 2 * x)
    double(x)
    if not (child := os.fork()):
        status = 1
        try:
            for use in x.numpy, x.sum, lambda: double(x), lambda: cuda([1.0]):
                with pytest.raises(RuntimeError, match=r"forked child.*spawn"):
                    use()
            status = int((mg.ones(1) + 1).item() != 2)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("sys.modules['cupy'] = None", "needs CuPy.*cuda12"),
        (
            "from tests.cuda import simulator as cupy; sys.modules['cupy'] = cupy\n"
            "def fail(number): raise cupy.cuda.CUDARuntimeError('cudaErrorNoDevice')\n"
            "cupy.cuda.runtime.getDeviceProperties = fail",
            "no NVIDIA card.*cudaErrorNoDevice.*nvidia-smi",
        ),
    ],
)
def test_what_is_missing_is_named_with_its_mend(setup, words):
    code = "import sys, minigrad as mg, minigrad.nn\nassert 'cupy' not in sys.modules\n"
    code += f"{setup}\nmg.zeros(1, device='cuda')"
    done = subprocess.run([sys.executable, "-c", code], cwd=MANUAL.parents[1], capture_output=True)
    assert re.search(words, done.stderr.decode().splitlines()[-1])


def test_the_demo(capsys, monkeypatch):
    train, test = mg.data.load_digits()
    few = [tuple(x[:count] for x in split) for split, count in ((train, 640), (test, 64))]
    monkeypatch.setattr(mg.data, "load_digits", lambda: few)
    demo.main(["--device", "cuda", "--epochs", "1"])
    out = capsys.readouterr().out
    assert "A step on cuda agrees" in out
    assert float(re.search(r"held-out accuracy +([\d.]+)%", out)[1]) > 50


@pytest.mark.parametrize("name", ["tiny-mlp", "max-pool", "avg-pool", "depthwise", "where-1000-1%"])
def test_the_benchmarks_jobs(name):
    work = (gpu.STEPS | gpu.OPS)[name]
    work = (
        replace(work, shape=(1, 64, 4, 4)) if hasattr(work, "arrays") and name in gpu.OPS else work
    )
    expected = first_results(make_jobs("plain", work)[0], work)
    for job in gpu.OnCard(work).jobs("plain") + gpu.OnCard(work).jobs("jit"):
        check_equal(name, first_results(job, work), expected)
    assert gpu.row(name, work, {"jit": 1e-6, "jax": 3e-6}, gpu.CONTENDERS).endswith("| 3.00 |")
