"""The losses, batch norm, optimisers and schedules against PyTorch's, in float64."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.nn.batch_norm import batch_norm
from minigrad.ops.nn.cross_entropy import cross_entropy, nll_loss

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def both(array, requires_grad=False):
    if array is None:
        return None, None
    return mg.Tensor(array, requires_grad), torch.tensor(array, requires_grad=requires_grad)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), 1e-9, 1e-12, strict=True)


def assert_same_with_gradients(outputs, *inputs):
    assert_same(*outputs)
    for out, grad in zip(outputs, both(np.random.default_rng(1).normal(size=outputs[0].shape))):
        out.backward(grad)
    for ours, theirs in inputs:
        assert_same(ours.grad, theirs.grad)


@pytest.mark.parametrize("shape", [(4,), (6, 4), (3, 4, 2, 5), (100, 4), (3, 100)])
@pytest.mark.parametrize("kind", ["labels", "probabilities", "nll"])
def test_losses(shape, kind):
    rng, classes = np.random.default_rng(0), shape[:2][-1]
    for reduction, weighted, smoothing, ignored in itertools.product(
        ["mean", "sum", "none"], [False, True], [0.0, 0.2], [-100, 0]
    ):
        x = both(rng.normal(size=shape), True)
        weight = both(rng.random(classes) if weighted else None)
        options = {"reduction": reduction, "label_smoothing": smoothing}
        if kind == "probabilities":
            target = both(rng.random(shape))
        else:
            labels = rng.integers(1, classes, (shape[0], *shape[2:]) if shape[1:] else ())
            np.reshape(labels, -1)[1::3] = options["ignore_index"] = ignored
            target = both(np.asarray(labels))
        losses = cross_entropy, functional.cross_entropy
        if kind == "nll":
            losses = nll_loss, functional.nll_loss
            del options["label_smoothing"]
        outputs = [loss(*inputs, **options) for loss, *inputs in zip(losses, x, target, weight)]
        assert_same_with_gradients(outputs, x)


@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 6), (2, 3, 4, 5), (1, 3, 2, 2, 2)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(shape, training):
    rng = np.random.default_rng(0)
    x, weight, bias = (both(rng.normal(1, 2, s), True) for s in (shape, 3, 3))
    mean, variance = both(rng.normal(size=3)), both(rng.random(3))
    calls = zip((batch_norm, functional.batch_norm), x, mean, variance, weight, bias)
    outputs = [norm(*inputs, training, 0.3, 1e-3) for norm, *inputs in calls]
    assert_same_with_gradients(outputs, x, weight, bias)
    assert_same(*mean)
    assert_same(*variance)


def converted(tree, kind, convert):
    if isinstance(tree, dict):
        return {key: converted(value, kind, convert) for key, value in tree.items()}
    return convert(tree) if isinstance(tree, kind) else tree


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"]),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("AdamW", {"betas": (0.5, 0.7), "amsgrad": True, "weight_decay": 0.3}),
        ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 2, "eps": 0.1}),
        ("Adagrad", {"weight_decay": 0.1, "maximize": True}),
        ("Adadelta", {"rho": 0.5, "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ],
)
def test_optimizers_follow_and_swap_their_states(name, options):
    rng = np.random.default_rng(0)
    pairs = [both(rng.normal(size=shape), True) for shape in [(3, 2), (4,), (2,), (5,)]]
    ours, theirs = (
        getattr(library.optim, name)([{"params": p[:3]}, {"params": p[3], "lr": 0.05}], **options)
        for library, p in zip((mg, torch), zip(*pairs))
    )
    for step in range(12):
        for index, (a, b) in enumerate(pairs):
            a.grad, b.grad = both(None if (step + index) % 5 == 0 else rng.normal(size=a.shape))
        ours.step()
        theirs.step()
        for pair in pairs:
            assert_same(*pair)
        if step == 6:
            from_torch = converted(theirs.state_dict(), torch.Tensor, torch.Tensor.numpy)
            to_torch = converted(ours.state_dict(), np.ndarray, torch.tensor)
            ours.load_state_dict(from_torch)
            theirs.load_state_dict(to_torch)


@pytest.mark.parametrize("last_epoch", [-1, 2])
def test_two_schedules_on_one_optimizer(last_epoch):
    seen = []
    for library, weight in zip((mg, torch), both(np.ones(1), True)):
        optimizer = library.optim.SGD([{"params": [weight], "initial_lr": 1.0}], lr=1.0)
        schedules = [
            library.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5, 0.01, last_epoch),
            library.optim.lr_scheduler.StepLR(optimizer, 2, 0.7, last_epoch),
        ]
        for _ in range(14):
            seen.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            for schedule in schedules:
                schedule.step()
    np.testing.assert_allclose(seen[:14], seen[14:])


@pytest.mark.parametrize("order", [1, 2, 3.5, np.inf])
def test_clip_grad_norm(order):
    rng = np.random.default_rng(0)
    pairs = [both(np.ones(shape), True) for shape in [(3, 2), (4,)]]
    for a, b in pairs:
        a.grad, b.grad = both(rng.normal(size=a.shape))
    sides = zip((mg, torch), zip(*pairs))
    assert_same(*(library.nn.utils.clip_grad_norm_(p, 0.5, order) for library, p in sides))
    for a, b in pairs:
        assert_same(a.grad, b.grad)
