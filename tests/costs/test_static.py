"""Estimates and shapes without data."""

import collections
import dataclasses
import itertools
import math
import subprocess
import sys
import types

import numpy as np
import pytest
import sympy

import minigrad as mg
from minigrad import Spec
from tests.ops.samples import SAMPLES, variables


def same_conv(x, w):
    return mg.conv2d(x, w, padding="SAME", data_format="NHWC")


@pytest.mark.parametrize(
    ("left", "right", "flops"),
    [
        ((2, 7), (7, 4), 112),
        ((None, 7), (7, 4), 56),
        ((-1, 7), (7, 4), 56),
        ((2, None), (7, 4), 112),
        ((2, 7), (None, 4), 112),
        ((2, None), (None, 4), 16),
        (None, (7, 4), 56),
        ((2, 7), None, 28),
        (None, None, 2),
    ],
)
def test_matmul_with_unknowns_is_an_inaccurate_lower_bound(left, right, flops):
    cost = mg.estimate(mg.matmul, Spec(left), Spec(right))
    assert cost.flops == flops and type(cost.flops) is int
    assert cost.inaccurate == bool(cost.notes) == ((left, right) != ((2, 7), (7, 4)))


@pytest.mark.parametrize(("padding", "rows", "columns"), [("SAME", 19, 19), ("VALID", 15, 15)])
def test_conv_is_accurate_unless_its_height_is_unknown(padding, rows, columns):
    def fn(x, w):
        return mg.conv2d(x, w, padding=padding, data_format="NHWC")

    weight, per_row = Spec((5, 5, 48, 256)), 2 * 16 * columns * 5 * 5 * 48 * 256
    known = mg.estimate(fn, Spec((16, 19, 19, 48)), weight)
    unknown = mg.estimate(fn, Spec((16, None, 19, 48)), weight)
    assert (known.flops, known.inaccurate) == (rows * per_row, False)
    assert (unknown.flops, unknown.inaccurate) == (per_row, True)
    assert unknown.at(x0_1=19) == known


def test_an_open_size_gives_a_formula():
    cost = mg.estimate(mg.matmul, Spec(("B", 3)), Spec((3, 4)))
    assert cost.formula == 24 * sympy.Symbol("B") and cost.inaccurate
    assert cost.at(B=np.int32(2**30)).flops == 24 * 2**30
    assert cost.at(B=2).formula == 48 and not cost.at(B=2).inaccurate


def test_sizes_can_be_filled_in_one_at_a_time():
    cost = mg.estimate(same_conv, Spec((2, "H", "W", 4)), Spec((3, 3, 4, 8)))
    assert str(cost.formula) == "1152*H*W"
    half = cost.at(H=16)
    assert (half.flops, str(half.formula), half.inaccurate) == (18_432, "18432*W", True)
    assert [example.flops for example in half.at(W=16).per_example()] == [147_456] * 2
    assert cost.by_op["conv2d"].at(H=16, W=16) == half.at(W=16)


def halve(x):
    return mg.avg_pool1d(x, 2, padding="SAME")


@pytest.mark.parametrize(
    ("fn", "formula"),
    [
        (lambda x: -halve(halve(x)), "2*ceiling(n/2) + 3*ceiling(n/4)"),
        (lambda x: mg.max_pool1d(mg.max_pool1d(x, 2), 2), "floor(n/4) + floor(n/2)"),
        (lambda x: -x[..., :5], "Min(5, n)"),
        (lambda x: -x[..., -2:], "Min(2, n)"),
        (lambda x: -x[..., 1:], "n - 1"),
        (lambda x: -x[..., 2:], "Max(0, n - 2)"),
        (lambda x: -x @ mg.ones(7), "21"),
        (lambda x: x + -mg.ones(16)[: x.shape[2]], "2*n"),
    ],
)
def test_formulas_are_tidy(fn, formula):
    cost = mg.estimate(fn, Spec((1, 1, "n")))
    assert sorted(str(cost.formula).split(" + ")) == sorted(formula.split(" + "))


def classifier(stride, padding, features):
    def fn(x):
        x = mg.relu(mg.conv2d(x * 2, mg.zeros((2, 1, 3, 3)), stride=stride, padding=padding))
        return mg.max_pool2d(x, 2).flatten(1) @ mg.zeros((2 * features, 10))

    return fn


@pytest.mark.parametrize("fn", [classifier(1, 0, 6), classifier(2, "SAME", 4), classifier(1, 2, 5)])
def test_at_accepts_just_the_sizes_that_work_and_the_bound_is_the_least_of_them(fn):
    cost, possible = mg.estimate(fn, Spec(("N", 1, "H", "W"))), []
    for h, w in itertools.combinations_with_replacement(range(1, 17), 2):  # H and W are alike
        try:
            possible.append(mg.estimate(fn, Spec((1, 1, h, w))))
        except ValueError:
            with pytest.raises(ValueError, match=f"H={h}, W={w} cannot work"):
                cost.at(N=1, H=h, W=w)
        else:
            assert cost.at(N=1, H=h, W=w) == possible[-1]
    for figure in ("flops", "macs", "bytes"):
        assert getattr(cost, figure) == min(getattr(each, figure) for each in possible)
        assert getattr(cost, figure) == sum(getattr(part, figure) for part in cost.by_op.values())


@pytest.mark.parametrize(
    ("fn", "shapes", "least", "refused", "words"),
    [
        (lambda x: -x.reshape(-1, 6), [("a", 4)], 12, {"a": 4}, "== 4\\*a"),
        (lambda x: -x[9], [("a", 4)], 4, {"a": 9}, "a >= 10"),
        (lambda x, y: -x + y, [("a",), ("b",)], 2, {"a": 2, "b": 3}, "[ab] == [ab]"),
        (lambda x: -x @ mg.ones(300), [("a",)], 900, {"a": 1}, "a == 300"),
        (lambda x: -x.ravel() @ mg.ones(35), [("a", "b")], 105, {"a": 2}, "a\\*b == 35"),
    ],
)
def test_what_the_ops_assume_is_respected(fn, shapes, least, refused, words):
    cost = mg.estimate(fn, *map(Spec, shapes))
    assert cost.flops == least
    with pytest.raises(ValueError, match=words):
        cost.at(**refused)


@pytest.mark.parametrize(
    ("sizes", "error"),
    [
        ({"M": 2}, ValueError),
        ({"N": 0}, ValueError),
        ({"N": 2.5}, TypeError),
        ({"N": "a"}, TypeError),
    ],
)
def test_at_checks_its_arguments(sizes, error):
    with pytest.raises(error, match=r"at: .*N"):
        mg.estimate(mg.relu, Spec(("N",))).at(**sizes)


@pytest.mark.parametrize(
    ("fn", "shape", "words"),
    [
        (lambda x: mg.conv1d(x, mg.ones((1, 1, 3)), padding="VALID"), ("N", 1, 2), "kernel spans"),
        (lambda x: x @ mg.ones(3) + x @ mg.ones(4), ("K",), "K == 3 and K == 4"),
        (lambda x: x[1:] + mg.concatenate([x, x]), ("N",), "no sizes can work"),
        (lambda x: x @ mg.ones(3) + x @ mg.ones(4), None, "no rank"),
    ],
)
def test_what_cannot_run_cannot_be_estimated(fn, shape, words):
    with pytest.raises(ValueError, match=words):
        mg.estimate(fn, Spec(shape))


@pytest.mark.parametrize(
    ("fn", "error", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, RuntimeError, "branches on a tensor's value"),
        (lambda x: x * x.max().item(), RuntimeError, "branches on a tensor's value"),
        (lambda x: [-row for row in x], TypeError, "loops over an open size"),
        (lambda x: x if x.shape[0] > 3 else -x, TypeError, "open size, branches on it"),
        (lambda x: x / math.sqrt(x.shape[0]), TypeError, "needs it as a number"),
        (lambda x: x + np.zeros(x.shape), TypeError, "needs it as a number"),
        (lambda x: len(mg.where(mg.ones(3))), TypeError, "needs it as a number"),
    ],
)
def test_code_that_needs_more_than_shapes_is_pointed_to_the_tape(fn, error, words):
    with pytest.raises(error, match=words + r".*mg\.Tape"):
        mg.estimate(fn, Spec(("N", 3)))
    assert (mg.ones(2) + 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((mg.relu, (2, 3)), r"mg\.Spec\(\(2, 3\)\)"),
        ((mg.relu, [(None, 3)]), r"mg\.Spec\(\(None, 3\)\)"),
        ((mg.ones(2), Spec(2)), r"mg\.cost"),
        ((lambda x: (-x for _ in range(2)), Spec(2)), "work has run, got generator"),
    ],
)
def test_bad_calls(arguments, words):
    with pytest.raises(TypeError, match=words):
        mg.estimate(*arguments)


@pytest.mark.parametrize(
    ("fn", "specs", "result"),
    [
        (mg.where, [Spec((4, 5, 6), bool)], Spec((None, 3), "int64")),
        (mg.where, [Spec(("N", None), bool)], Spec((None, 2), "int64")),
        (mg.where, [Spec(None, bool)], Spec((None, None), "int64")),
        (lambda x: x[x[:, 0] > 0], [Spec((5, 3))], Spec((None, 3))),
        (mg.matmul, [Spec(("N", None)), np.ones((3, 4))], Spec(("N", 4), "float64")),
        (mg.add, [Spec((None, 3)), Spec(("N", 1))], Spec(("N", 3))),
        (mg.relu, [Spec(None)], Spec(None)),
        (mg.sum, [Spec(None, requires_grad=True)], Spec((), requires_grad=True)),
        (lambda w, i: w[i], [Spec((9, 4)), Spec(("N", 2), int)], Spec(("N", 2, 4))),
        (mg.ravel, [Spec(("N", 3))], Spec((3 * sympy.Symbol("N"),))),
        (mg.ravel, [Spec((None, 3))], Spec((None,))),
        (mg.sum, [Spec((2, 3)), 1], Spec((2,))),
        (lambda pair: pair[0].sum(pair[1]), [(Spec((2, 3)), 1)], Spec((2,))),
        (lambda x: x.shape, [Spec(("N", None, 3))], ("N", None, 3)),
    ],
)
def test_infer(fn, specs, result):
    assert mg.infer(fn, *specs) == result


def test_what_infer_gives_can_be_estimated():
    hidden = mg.infer(halve, Spec((1, 1, "n")))
    assert mg.estimate(mg.relu, hidden).at(n=9).flops == 5


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "scaled label")

    def fn(batch, state):
        return {"pair": Pair(batch["x"] * 2, "text"), "rest": [state[0] * state[0], state[1]]}

    specs = {"x": Spec((2, 3), requires_grad=True)}, (Spec((2,), requires_grad=True), None)
    result = mg.infer(fn, *specs)
    assert result == {"pair": (specs[0]["x"], "text"), "rest": [specs[1][0], None]}
    assert result["pair"].label == "text"
    assert [mg.estimate(fn, *specs, phase=p).flops for p in ("forward", "backward")] == [8, 12]


def test_arguments_and_results_may_be_dataclasses():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: object
        label: str

    def fn(batch):
        return Batch(batch.x.sum(1), batch.label)

    assert mg.infer(fn, Batch(Spec(("N", 3)), "text")) == Batch(Spec(("N",)), "text")


def test_a_backward_pass_is_neither_counted_twice_nor_lost():
    x = Spec((2, 3), requires_grad=True)

    def loss(x):
        return (x * x).sum()

    def step(x):
        (y := loss(x)).backward()
        return y

    for fn in step, lambda x: loss(x).backward():
        assert mg.estimate(fn, x, phase="both") == mg.estimate(loss, x, phase="both")
        with pytest.raises(ValueError, match="runs its own backward pass"):
            mg.estimate(fn, x, phase="backward")
    with pytest.raises(TypeError, match="got SimpleNamespace"):
        mg.estimate(lambda x: types.SimpleNamespace(loss=loss(x)), x, phase="both")


def test_a_size_that_depends_on_the_data_is_open():
    cost = mg.estimate(lambda x: x[x > 0].sum(), Spec((10,)))
    assert cost.flops == 10 and "depends on the data" in cost.notes[0]
    assert cost.at(count=4).flops == 13 and not cost.at(count=4).inaccurate


def test_an_estimate_leaves_no_trace():
    w, seen = mg.ones((3, 4), requires_grad=True), mg.zeros(())

    def step(x):
        seen[...] = seen + 1
        ((x + mg.rand(x.shape)) @ w).sum().backward()
        with mg.no_grad():
            w[...] = w - w.grad

    mg.manual_seed(1)
    with mg.Tape() as outer, mg.no_grad():
        cost = mg.estimate(step, Spec((10**9, 3), "float64"))
    drawn = mg.rand().item()
    mg.manual_seed(1)
    assert cost.macs == 2 * 12 * 10**9 and drawn == mg.rand().item()
    assert len(outer) == 0 and w.grad is None and seen.item() == 0 and (w.data == 1).all()


def test_known_sizes_need_no_sympy():
    code = (
        "import sys, minigrad as mg\n"
        "x = mg.Spec((2, 4, 8, 8), requires_grad=True)\n"
        "cost = mg.estimate(mg.conv2d, x, mg.Spec((4, 4, 3, 3)), phase='both')\n"
        "str(cost), cost.per_example(), cost.at(), mg.infer(mg.sort, x)\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_every_function_on_open_sizes_agrees_with_a_real_run(sample):
    arrays = sample.arrays()
    names = [
        [n if n == 1 else f"s{i}_{axis}" for axis, n in enumerate(array.shape)]
        for i, array in enumerate(arrays)
    ]
    sizes = {k: n for ks, a in zip(names, arrays) for k, n in zip(ks, a.shape) if k != 1}
    specs = [Spec(shape, a.dtype, a.dtype.kind == "f") for shape, a in zip(names, arrays)]
    with mg.Tape():
        y = sample.fn(*variables(arrays))
    for phase in ("forward", "backward"):
        real, bound = mg.cost(y, phase), mg.estimate(sample.fn, *specs, phase=phase)
        filled = bound.at(**sizes)
        assert bound.flops <= filled.flops <= real.flops
        if filled.inaccurate:
            assert all("depends on the data" in note for note in filled.notes)
        else:
            assert filled == real and bound.formula.subs(sizes) == real.flops


@pytest.mark.parametrize("step", [1, -3])
def test_a_tidy_formula_keeps_its_value(step):
    for start, stop in (None, 3), (2, None), (-3, None), (1, -2), (-2, 4):
        part = slice(start, stop, step)
        formula = mg.estimate(lambda x, part: -x[part], Spec(("n",)), part).formula
        assert [formula.subs("n", n) for n in (1, 2, 3, 5, 8)] == [
            len(range(n)[part]) for n in (1, 2, 3, 5, 8)
        ]


@pytest.mark.parametrize(
    "test",
    [
        lambda x: x.shape[0] == 3,
        lambda x: x.shape[0] != 3,
        lambda x: x.shape == (3, 2),
        lambda x: x[2:].shape[0] // 2 in (1, None),
        lambda x: np.int64(3) == x.size * 3 // 2,
        lambda x: np.array_equal(x.shape, (3, 2)),
        lambda x: x.shape[0] % 4,
        lambda x: not x.shape[0] - 1,
        lambda x: x.shape[0] in {4, 8},
        lambda x: {(4, 2): True}.get(x.shape),
        lambda x: collections.Counter(x.shape)[2] == 2,
        lambda x: x.squeeze().ndim == 1,
    ],
)
def test_a_branch_on_an_open_size_leaves_a_note(test):
    cost = mg.estimate(lambda x: x + x if test(x) else x * x, mg.Spec(("N", 2))).at(N=3)
    (note,) = cost.notes
    assert "was taken" in note and "test_static.py" in note


@pytest.mark.parametrize(
    "use",
    [int, float, round, range, np.sqrt, math.ceil, lambda n: max(n, 4), lambda n: [0] * n],
)
def test_what_needs_the_value_of_an_open_size_is_refused(use):
    with pytest.raises(TypeError, match="Give that size as an int"):
        mg.estimate(lambda x: use(x.shape[0]), Spec("N"))


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: 2 * (n % 3) % 5,
        lambda n: -n % 4 + 7 // n + 7 % n,
        lambda n: sum(divmod(n, 3)) + abs(3 - n) * 2**n,
        lambda n: np.prod((n, 3)) + np.int64(2) * n + True,
    ],
)
def test_arithmetic_on_an_open_size_is_pythons(formula):
    cost = mg.estimate(lambda x: -mg.ones(formula(x.shape[0])), Spec("n"))
    assert [cost.at(n=n).flops for n in range(1, 9)] == [formula(n) for n in range(1, 9)]


def test_rules_may_use_sympy_and_their_branches_are_noted():
    @mg.op
    def halved(x):
        return x[::2]

    halved.shape(lambda x: (sympy.ceiling(x.shape[0] / 2),))
    halved.cost(lambda out, x: 0 if x.size == 1 else sympy.Max(x.size, 4) * out.size)
    cost = mg.estimate(lambda x: -halved(x)[: sympy.Min(x.size, 9)], Spec("n")).at(n=3)
    (note,) = cost.notes
    assert cost.flops == 4 * 2 + 2 and "n == 1 was taken as False" in note


def test_an_open_index_keeps_the_sign_that_was_assumed():
    cost = mg.estimate(lambda x: -x[: x.shape[0] - 5], Spec("n"))
    assert cost.at(n=7).flops == 2
    with pytest.raises(ValueError, match="n - 5 >= 0"):
        cost.at(n=3)


def test_sympy_is_left_as_it_is():
    before = dict(vars(sympy.Expr))
    assert mg.infer(lambda x: dict(vars(sympy.Expr)) == before, Spec("N"))


def test_an_equality_that_holds_or_fails_at_every_size_leaves_no_note():
    def fn(x, y):
        assert x.shape == y.shape and x.shape[0] != 0 and x.shape[0] != "N"
        n = x.shape[0]
        assert n and n > 0 and (n + 1) * n == n * n + n and 4 * n % 2 == 0
        return x + y

    assert mg.estimate(fn, mg.Spec(("N", 2)), mg.Spec(("N", 2))).at(N=3).notes == []
