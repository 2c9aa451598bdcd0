"""`mg.scan` and the recurrent layers as ONNX's Scan: one file for every length."""

import numpy as np
import onnx
import pytest

import minigrad as mg
from minigrad import nn
from tests.export.runtime import ERRORS, assert_agrees, exported, run

rng = np.random.default_rng(0)
STEPS = mg.Spec(("T", "N", 3))
WEIGHT = mg.Tensor(rng.standard_normal((3, 3), np.float32), requires_grad=True)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def kinds(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from kinds(attribute.g)


def recurrent(xs, reverse=False):
    shared = mg.tanh(xs.sum(0))

    def turn(h, x):
        h = mg.tanh(h @ WEIGHT + x + shared)
        return h, {"state": h, "sign": h > 0}

    return mg.scan(turn, mg.zeros(xs.shape[1:]), xs, reverse=reverse)


def nested(xs):
    def turn(total, x):
        last, sums = mg.scan(lambda c, row: (c + row, c * total), total, x, reverse=True)
        return mg.tanh(last), sums

    return mg.scan(turn, mg.ones(3), xs)


def small_dtypes(xs):
    def turn(carry, x):
        return (carry[0] + 100, carry[1] + x.sum().astype("float16") * 0, ~carry[2]), carry

    return mg.scan(turn, (np.int8(1), np.float16(2), np.True_), xs)


LOOPS = {
    "forwards": recurrent,
    "reverse": lambda xs: recurrent(xs, reverse=True),
    "the carry alone": lambda xs: recurrent(xs, reverse=True)[0],
    "no carry": lambda xs: mg.scan(lambda _, x: (None, x.sum(0)), None, xs)[1],
    "no xs": lambda xs: mg.scan(lambda c, _: (c / 2, c), xs.sum(0), length=2 * xs.shape[0]),
    "passed through": lambda xs: mg.scan(lambda c, x: (c, (x, c, WEIGHT, 1.0)), WEIGHT, xs),
    "nested": nested,
    "twice": lambda xs: (recurrent(xs), recurrent(mg.tanh(xs)), mg.tanh(xs.sum(0))),
    "small dtypes": small_dtypes,
    "batched": lambda xs: mg.vmap(recurrent)(mg.stack([xs, -xs])),
    "gradient": mg.grad(lambda xs: recurrent(xs)[1]["state"].sum()),
}


@pytest.mark.parametrize("fn", LOOPS.values(), ids=LOOPS)
def test_one_file_takes_any_length(fn, tmp_path):
    session = exported(tmp_path, fn, STEPS)
    for length, batch in (1, 1), (7, 2), (0, 2), (3, 0):
        assert_agrees(session, fn, floats(length, batch, 3))


@pytest.mark.parametrize("length", [0, 1, 50])
def test_a_fixed_length_is_not_unrolled(length, tmp_path):
    session = exported(tmp_path, recurrent, mg.Spec((length, "N", 3)))
    assert_agrees(session, recurrent, floats(length, 2, 3))
    assert [*kinds(onnx.load(tmp_path / "model.onnx").graph)].count("MatMul") == min(length, 1)


@pytest.mark.parametrize("layer", [nn.RNN, nn.LSTM, nn.GRU])
def test_recurrent_layers_take_any_length(layer, tmp_path):
    mg.manual_seed(0)
    model = layer(3, 5, 2, batch_first=True, bidirectional=True, dropout=0.5)
    session = exported(tmp_path, model, mg.Spec(("N", "T", 3)))
    assert [*kinds(onnx.load(tmp_path / "model.onnx").graph)].count("Scan") == 4
    for batch, length in (1, 1), (4, 6), (2, 40):
        assert_agrees(session, model.eval(), floats(batch, length, 3))


def test_values_are_checked_at_every_turn(tmp_path):
    table = nn.Embedding(4, 3)

    def total(codes):
        return mg.scan(lambda c, code: (c + table(code), None), mg.zeros(3), codes)[0]

    session = exported(tmp_path, total, mg.Spec(("T",), "int64"))
    assert_agrees(session, total, np.array([3, 0, 2]))
    with pytest.raises(ERRORS, match="needs values in range"):
        run(session, np.array([3, -1, 2]))


def test_sizes_that_the_body_takes_for_granted_are_checked(tmp_path):
    def total(xs, start):
        return mg.scan(lambda c, x: (c + (x + start).sum(), None), 0.0, xs)[0]

    session = exported(tmp_path, total, mg.Spec(("T", "N")), mg.Spec(("M",)))
    assert_agrees(session, total, floats(4, 2), floats(2))
    with pytest.raises(ERRORS, match="the model needs"):
        run(session, floats(4, 2), floats(1))


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        (lambda c, x: (c, x.cumprod(0)), r"'cumprod'.*test_scan\.py"),
        (lambda c, x: (c, x + mg.rand(3)), "random numbers"),
    ],
)
def test_a_body_that_cannot_be_written_is_named(turn, message, tmp_path):
    with pytest.raises(NotImplementedError, match=message):
        exported(tmp_path, lambda xs: mg.scan(turn, None, xs)[1], STEPS)


TURNS = 0


def counts_in_a_closure(xs):
    count = [0]

    def turn(total, x):
        count[0] += 1
        return total + x * count[0], None

    return mg.scan(turn, 0.0, xs)[0]


def counts_in_a_global(xs):
    def turn(total, x):
        global TURNS
        TURNS += 1
        return total + x * TURNS, None

    globals()["TURNS"] = 0
    return mg.scan(turn, 0.0, xs)[0]


def counts_in_a_class(xs):
    def turn(total, x):
        Turns.count += 1
        return total + x * Turns.count, None

    Turns.count = 0
    return mg.scan(turn, 0.0, xs)[0]


class Turns:
    count = 0


def next_turn():
    Turns.count += 1
    return Turns.count


def counts_in_a_comprehension(xs):
    Turns.count = 0
    return mg.scan(lambda total, x: (total + sum(x * next_turn() for _ in "x"), None), 0.0, xs)[0]


@pytest.mark.parametrize(
    "fn", [counts_in_a_closure, counts_in_a_global, counts_in_a_class, counts_in_a_comprehension]
)
def test_a_turn_that_changes_python_is_unrolled_or_refused(fn, tmp_path):
    assert run(exported(tmp_path, fn, mg.Spec((3,), "f8")), np.arange(3.0)) == [8]
    with pytest.raises(Exception, match="must change nothing outside itself"):
        exported(tmp_path, fn, mg.Spec(("T",), "f8"))
