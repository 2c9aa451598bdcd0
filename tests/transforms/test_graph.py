"""A staged function's Graph holds all that the function does."""

from dataclasses import dataclass

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.autograd.interpreter import Interpreter
from minigrad.autograd.spec import is_open
from minigrad.ops.finite import first_gradient, stop_at_nan
from minigrad.ops.registry import OPS
from minigrad.optim.sgd import sgd
from minigrad.optim.update import Rule, update
from minigrad.transforms.staging import stage
from tests.helpers import variable
from tests.ops.samples import SAMPLES, variables

IMAGES, LABELS = mg.Spec((6, 2, 5, 5)), mg.Spec((6,), "int64")
OPTIMISERS = {
    "Adam": lambda params: optim.Adam(params, lr=0.05),
    "AdamW": lambda params: optim.AdamW(params, lr=0.05, amsgrad=True),
    "SGD": lambda params: optim.SGD(params, lr=0.05, momentum=0.9, weight_decay=0.1),
    "RMSprop": lambda params: optim.RMSprop(params, momentum=0.5, centered=True),
    "Adagrad": lambda params: optim.Adagrad(params, 0.05, 0.1, initial_accumulator_value=0.5),
    "Adadelta": lambda params: optim.Adadelta(params, weight_decay=0.1),
}


class Training:
    def __init__(self, make_optimiser):
        mg.manual_seed(1)
        self.features = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout(0.25))
        self.head = nn.Linear(27, 4)
        self.model = nn.ModuleList([self.features, self.head])
        self.optimiser = make_optimiser(self.model.parameters())
        self.schedule = optim.lr_scheduler.CosineAnnealingLR(self.optimiser, T_max=20)

    def step(self, images, labels):
        self.optimiser.zero_grad()
        x = self.features(images)
        x = mg.where(x > 0, mg.sqrt(x), 0) - x.detach().mean()
        loss = nn.functional.cross_entropy(self.head(x.flatten(1)), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimiser.step()
        return loss

    def run(self, step):
        rng, losses = np.random.default_rng(0), []
        for _ in range(20):
            batch = rng.normal(size=IMAGES.shape).astype("float32"), rng.integers(4, size=6)
            with np.errstate(invalid="ignore"):
                losses.append(step(*batch).item())
            self.schedule.step()
        grads = [p.grad.numpy() for p in self.model.parameters()]
        return losses, grads, self.state()

    def state(self):
        return self.model.state_dict(), self.optimiser.state_dict(), mg.rand(3).numpy()


@pytest.mark.parametrize("make_optimiser", OPTIMISERS.values(), ids=OPTIMISERS)
def test_a_whole_step_is_staged_and_its_graph_trains_to_the_same_bits(make_optimiser):
    plain = Training(make_optimiser)
    expected = plain.run(plain.step)
    assert np.isfinite(expected[0]).all()
    staged = Training(make_optimiser)
    np.testing.assert_equal(staged.run(stage(staged.step, IMAGES, LABELS).run), expected)


def test_staging_changes_nothing():
    expected = Training(optim.Adam).state()
    training = Training(optim.Adam)
    stage(training.step, IMAGES, LABELS)
    np.testing.assert_equal(training.state(), expected)
    assert not training.optimiser.state
    assert all(p.grad is None for p in training.model.parameters())


def test_upkeep_shows_in_the_graph_but_not_on_a_tape():
    training = Training(optim.Adam)
    graph = stage(training.step, IMAGES, LABELS)
    with mg.Tape() as tape, np.errstate(invalid="ignore"):
        training.step(mg.randn(IMAGES.shape, "float32"), mg.zeros(6, int))
    upkeep = {"uniform", "stop_gradient", "joint_norm", "update"}
    assert upkeep <= {node.op.name for node in graph.nodes}
    assert [node.op.name for node in graph.counted()] == [record.op.name for record in tape]
    assert not upkeep & {record.op.name for record in tape}


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_the_graph_of_each_sample_gives_its_values_and_gradients(sample):
    def value_and_gradients(*inputs):
        out, needed = sample.fn(*inputs), [x for x in inputs if x.requires_grad]
        grads = mg.autograd.grad(out.sum(), needed, allow_unused=True) if out.requires_grad else ()
        return [y for y in (out, *grads) if y is not None]

    inputs = variables(sample.arrays())
    graph = stage(
        value_and_gradients, *(mg.Spec(x.shape, x.dtype, x.requires_grad) for x in inputs)
    )
    if any(is_open(n) for node in graph.nodes for y in node.op.each(node.out) for n in y.shape):
        pytest.skip("a size depends on the data")
    for got, expected in zip(graph.run(*inputs), value_and_gradients(*inputs), strict=True):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-12, 1e-14, strict=True)


def test_every_uncounted_op_has_a_shape_rule_that_agrees_with_it():
    met = set()

    class Compare(Interpreter):
        def apply(self, op, inputs, settings):
            result = super().apply(op, inputs, settings)
            given = [x.data if isinstance(x, mg.Tensor) else x for x in inputs]
            for spec, y in zip(op.each(op.infer(given, settings)[0]), op.each(result), strict=True):
                assert (spec.shape, spec.dtype) == (y.shape, y.dtype), op
            met.add(op.forward)
            return result

    with Compare(), np.errstate(invalid="ignore"):
        Training(optim.Adam).step(mg.randn(IMAGES.shape, "float32"), mg.zeros(6, int))
        update([0.1], mg.ones(2), mg.ones(2), rule=Rule(sgd, ("lr",), frozenset(), ()))
        x = variable(np.ones((1, 1, 2)))
        mg.conv1d(x, x).backward(create_graph=True)
        rows = nn.functional.embedding(nn.functional.one_hot(mg.arange(2))[0], mg.tril(mg.eye(2)))
        nn.functional.cross_entropy(rows, [0, 1], label_smoothing=0.1)
        nn.functional.scaled_dot_product_attention(rows, rows, rows, is_causal=True)
        mg.pad(mg.linspace(0, 1, 3), 1, "edge")
        mg.categorical(mg.permutation(mg.randint(3, shape=2)))
        mg.distributions.Gamma(nn.init.trunc_normal_(mg.ones(2), a=1), 1).sample()
        mg.distributions.Poisson(2.0).sample()
        mg.vmap(mg.jacobian(lambda x: x * mg.ones(2)))(mg.ones(1))
        stop_at_nan([mg.ones(1)])
        first_gradient(mg.ones(()))
    assert [op.name for op in OPS if not op.counted and op.forward not in met] == []


def test_state_is_read_when_the_graph_runs_and_what_the_function_makes_is_not_state():
    w, total = variable([1.0, 2.0]), mg.zeros(2)

    def step(x):
        fresh = mg.Tensor([10.0, 10.0])
        fresh += x
        total.data = total + mg.grad(lambda w: (w * w).sum())(w).detach()
        (w * x).sum().backward()
        return fresh

    w.grad = [0, 0]
    graph = stage(step, mg.Spec(2, "float64"))
    for scale in (1, 2):
        w.data = w.data * scale
        assert graph.run(np.ones(2)).tolist() == [11, 11]
    assert (total.tolist(), w.grad.tolist()) == ([6, 12], [2, 2])


def test_a_bad_label_stops_the_graph_before_it_writes():
    training = Training(optim.Adam)
    graph, before = stage(training.step, IMAGES, LABELS), training.model.state_dict()
    with pytest.raises(ValueError, match="label 4 is out of range"), np.errstate(invalid="ignore"):
        graph.run(mg.randn(IMAGES.shape, "float32"), np.full(6, 4))
    np.testing.assert_equal(training.model.state_dict(), before)


def test_every_function_of_functions_takes_a_dataclass():
    @dataclass(frozen=True)
    class Line:
        slope: object
        offset: object

    def at_three(line):
        return 3 * line.slope + line.offset

    grads = mg.grad(at_three)(Line(1.0, 2.0))
    assert (grads.slope.item(), grads.offset.item()) == (3, 1)
    assert mg.estimate(at_three, Line(mg.Spec(()), mg.Spec(()))).flops == 2
    assert mg.gradcheck(at_three, (Line(np.ones(2), np.ones(2)),))
