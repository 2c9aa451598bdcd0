"""`mg.scan` is the Python loop, under every transform: in value, in random draws and in cost."""

import re
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.frontend.tree import leaves, map_leaves, with_leaves
from minigrad.transforms.staging import Stager
from tests.helpers import needs_numba

pytestmark = pytest.mark.filterwarnings("error:jit")
F = nn.functional
rng = np.random.default_rng(0)
W, XS = rng.normal(size=(3, 3)) / 2, rng.normal(size=(9, 3))


def loop(fn, init, xs=None, length=None, reverse=False):
    rows = [list(x) for x in leaves(xs)]
    ys = [None] * (length or len(rows[0]))
    for t in range(len(ys))[:: -1 if reverse else 1]:
        init, ys[t] = fn(init, with_leaves(xs, [row[t] for row in rows]))
    return init, map_leaves(lambda *y: mg.stack(y), *ys)


def recurrent(scan, w, xs):
    h, ys = scan(lambda h, x: (y := mg.tanh(h @ w + x), y), mg.zeros(3), xs)
    return h.sum() + (ys * ys).sum()


def backwards(scan, w, xs):
    return scan(lambda h, x: (mg.sin(w.T @ h) * x, h.sum()), w[0], xs, reverse=True)[1].prod()


def nested_carries(scan, w, xs):
    def turn(carry, x):  # The gradient takes two turns to reach "c", and never reaches "n".
        new = {"a": carry["a"] * x["x"] + w[1], "b": carry["a"], "c": mg.cos(carry["b"])}
        return {"n": carry["n"] + 1, **new}, None

    init = {"a": mg.ones(3), "b": mg.ones(3), "c": mg.ones(3), "n": mg.Tensor(0)}
    last = scan(turn, init, {"x": xs, "none": None})[0]
    return (last["c"] * last["n"]).sum()


def detached(scan, w, xs):
    def turn(h, x):
        with mg.no_grad():
            scale = mg.exp(w).mean()
        return F.layer_norm(h * h.detach() * scale + x @ mg.exp(w), (3,)), None

    return scan(turn, mg.ones(3), xs)[0][0]


def noisy(scan, w, xs):
    def turn(h, x):
        return F.dropout(mg.tanh(h @ w), 0.3) + x * mg.randn(3), mg.rand(()) * h[0]

    return (scan(turn, mg.ones(3), xs, reverse=True)[1] ** 2).sum() * mg.rand(())


def nested(scan, w, xs):
    def turn(h, x):
        inner = lambda h, _: (mg.tanh(h @ w) + x * mg.rand(()), None)  # noqa: E731
        return scan(inner, h, length=3)[0], None

    return scan(turn, mg.ones(3), xs)[0].prod()


def derivative_inside(scan, w, xs):
    force = mg.grad(lambda q: mg.sin(q @ w).sum())
    return scan(lambda q, x: (q - 0.1 * force(q) + x, None), w[0], xs)[0].prod()


def in_python(scan, w, xs):
    def turn(h, x):
        return mg.linalg.eigh(w @ w.T + mg.diag(h * h))[0] / 4 + x, None

    return scan(turn, mg.ones(3), xs)[0].sum()


CASES = [
    recurrent,
    backwards,
    nested_carries,
    detached,
    noisy,
    nested,
    derivative_inside,
    in_python,
]
TRANSFORMS = {
    "grad": lambda f: mg.value_and_grad(f, (0, 1)),
    "second": lambda f: mg.grad(lambda w, xs: (mg.grad(f)(w, xs) ** 2).sum()),
    "jvp": lambda f: lambda w, xs: mg.jvp(f, (w, xs), (w, xs)),
    "vmap": lambda f: lambda w, xs: mg.vmap(mg.grad(f), (None, 0))(w, mg.stack([xs, -xs])),
    "grad of vmap": lambda f: mg.grad(
        lambda w, xs: mg.vmap(f, (0, None))(mg.stack([w, -w]), xs).sum()
    ),
}


def assert_same(found, expected):
    map_leaves(
        lambda a, b: np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-9, 1e-12), found, expected
    )


def seeded(fn, *arrays):
    mg.manual_seed(0)
    return fn(*map(mg.Tensor, arrays)), mg.rand(2)


def both(case, transform):
    return (TRANSFORMS[transform](lambda *a, s=s: case(s, *a)) for s in (loop, mg.scan))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("case", CASES)
def test_plain_or_as_one_op_it_agrees_with_the_loop(case, transform):
    by_loop, by_scan = both(case, transform)
    expected = seeded(by_loop, W, XS)
    assert_same(seeded(by_scan, W, XS), expected)
    assert_same(seeded(one_op(by_scan).run, W, XS), expected)


@needs_numba
@pytest.mark.parametrize(
    ("case", "transform"),
    [*((x, "grad") for x in CASES), (recurrent, "second"), (backwards, "vmap")],
)
def test_compiled_it_agrees_with_the_loop(case, transform):
    by_loop, by_scan = both(case, transform)
    assert_same(seeded(jitted := mg.jit(by_scan), W, XS), seeded(by_loop, W, XS))
    (in_python_line,) = re.findall("In Python:.*", jitted.explain())
    assert ("scan" in in_python_line) == (case is in_python)


def one_op(fn, xs=XS):
    with Stager() as stager:
        stager.keeps_loops = True
        graph = stager.finish(fn(*(stager.stand_in(mg.Spec(x.shape, x.dtype)) for x in (W, xs))))
    assert "scan" in [node.op.name for node in graph.nodes]
    return graph


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("phase", ["forward", "both"])
def test_it_costs_what_the_loop_costs_as_a_formula_in_the_length(case, phase):
    def flops(scan, length):
        specs = mg.Spec((3, 3), "f8", requires_grad=True), mg.Spec((length, 3), "f8")
        return mg.estimate(lambda *a: case(scan, *a), *specs, phase=phase)

    formula = flops(mg.scan, "T")
    for length in (12, 15):
        assert formula.at(T=length).flops == flops(loop, length).flops
    assert flops(mg.scan, 2).flops == flops(loop, 2).flops


@needs_numba
def test_the_program_does_not_grow_with_the_length_and_its_memory_does_so_linearly():
    def program(length):
        fn = mg.jit(mg.grad(lambda w, xs: recurrent(mg.scan, w, xs)))
        fn(mg.Tensor(W), mg.zeros((length, 3)))
        figures = re.search(r"(\d+) ops, .* in ([\d,]+) bytes", fn.explain()).groups()
        return [int(x.replace(",", "")) for x in figures]

    (few, _), (many, memory) = program(50), program(50_000)
    assert few == many and memory < 8 * 50_000 * XS[0].nbytes


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
class TestInBothModes:
    @pytest.mark.parametrize(
        ("new", "words"),
        [
            (lambda h: {"h": h[:1]}, r"carry\['h'\].*\(2,\) became float64 \(1,\)"),
            (lambda h: {"h": h.astype("float32")}, r"carry\['h'\].*became float32"),
            (lambda h: (h,), "carry must be alike"),
        ],
    )
    def test_a_carry_that_changes_is_named(self, wrap, new, words):
        with pytest.raises(TypeError, match=words):
            wrap(lambda h: mg.scan(lambda c, _: (new(c["h"]), None), {"h": h}, length=3))(
                mg.ones(2)
            )

    def test_no_turns(self, wrap):
        last, ys = wrap(lambda xs: mg.scan(lambda c, x: (c + x, x > c), mg.ones(2), xs))(
            mg.ones((0, 2))
        )
        assert (last.tolist(), ys.shape, ys.dtype) == ([1, 1], (0, 2), bool)

    def test_a_python_float_takes_the_dtype_of_the_arrays(self, wrap):
        total, _ = wrap(lambda xs: mg.scan(lambda c, x: (c + x, None), 0.0, xs))(mg.ones(3, "f4"))
        assert (total.item(), total.dtype) == (3, "float32")

    def test_writing_to_the_carry_changes_no_earlier_one(self, wrap):
        def turn(total, x):
            total += x
            return total, total

        start = mg.zeros(())
        assert wrap(lambda xs: mg.scan(turn, start, xs))(mg.ones(3))[1].tolist() == [1, 2, 3]
        assert start.item() == 0

    def test_a_bad_index_at_a_late_turn_raises(self, wrap):
        fn = wrap(lambda table, ks: mg.scan(lambda c, k: (c + table[k], None), 0.0, ks)[0])
        assert fn(mg.ones(2), mg.Tensor([0, 1, 1])).item() == 3
        with pytest.raises(IndexError):
            fn(mg.ones(2), mg.Tensor([0, 1, 2]))

    def test_python_in_a_turn_has_its_effects_at_every_turn(self, wrap):
        def fn(xs):
            count, seen, source, steps = 0, [], np.random.default_rng(0), iter(range(9))

            def counting(c, x):
                nonlocal count
                count += 1
                return c + x * count, None

            turns = [
                counting,
                lambda c, x: (c + x, seen.append(c * 2)),
                lambda c, x: (c + int(source.integers(100)), None),
                lambda c, x: (c + next(steps), None),
            ]
            return [mg.scan(turn, 0.0, xs)[0] for turn in turns], sum(seen)

        totals, doubled = wrap(fn)(mg.ones(3))
        drawn = np.random.default_rng(0).integers(100, size=3).sum()
        assert ([x.item() for x in totals], doubled.item()) == ([6, 3, drawn, 3], 6)

    def test_a_turn_may_set_an_attribute_of_what_the_call_has_made(self, wrap):
        def fn(xs, holder):
            holder = holder()
            holder.n = 0

            def turn(c, x):
                holder.n += 1
                return c + x * holder.n, None

            return mg.scan(turn, 0.0, xs)[0]

        for holder in (nn.Identity, lambda: lambda: None):
            assert wrap(fn)(mg.ones(3), holder).item() == 6

    def test_it_may_give_nothing(self, wrap):
        assert wrap(lambda xs: mg.scan(lambda c, x: (c, c), None, xs))(mg.ones(3)) == (None, None)

    def test_a_turn_may_write_to_state(self, wrap):
        norm = nn.BatchNorm1d(2).requires_grad_(False)
        wrap(lambda xs: mg.scan(lambda c, x: (None, norm(x)), None, xs))(mg.ones((4, 3, 2), "f4"))
        np.testing.assert_allclose(norm.running_mean, 1 - 0.9**4, 1e-6)


def skips_gaps(scan, w, xs):
    turn = lambda h, x: (mg.where(mg.isnan(x), h, h * 0.5 + x), None)  # noqa: E731
    return scan(turn, mg.ones(3), xs * w[0])[0].sum()


def leaves_out_late_turns(scan, w, xs):
    return scan(lambda h, x: (y := h * w[0] + x, y), mg.ones(3), xs)[1][:4].sum()


@needs_numba
@pytest.mark.parametrize("case", [skips_gaps, leaves_out_late_turns])
@pytest.mark.parametrize("transform", ["grad", "vmap"])
def test_a_nan_that_is_not_selected_stays_out_of_the_gradient(case, transform):
    by_loop, by_scan = both(case, transform)
    jitted, with_gap = mg.jit(by_scan), np.where(np.arange(9)[:, None] == 6, np.nan, XS)
    for xs in (XS, with_gap):
        found = seeded(jitted, W, xs)
        assert all(np.isfinite(x.numpy()).all() for x in leaves(found))
        assert_same(found, seeded(by_loop, W, xs))


@needs_numba
def test_a_staged_scan_is_differentiated_after_jit_has_given_up():
    grads = []
    for fn in (recurrent, mg.jit(recurrent)):
        w = mg.Tensor(W, requires_grad=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "jit.*still needs a gradient")
            fn(mg.scan, w, mg.Tensor(XS)).backward()
        grads.append(w.grad)
    assert_same(*grads)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "one length"),
        ({"xs": (XS, W)}, r"one length.*\[9, 3\]"),
        ({"xs": XS, "length": 2}, "one length"),
        ({"length": -1}, "at least 0"),
        ({"xs": [1.0, 2.0]}, "as an array"),
    ],
)
def test_a_bad_length_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        mg.scan(lambda c, x: (c, None), 0.0, **options)


@pytest.mark.parametrize(
    "make",
    [nn.RNN, nn.GRU, lambda *sizes: nn.LSTM(*sizes, 2, bidirectional=True, proj_size=2)],
    ids=["RNN", "GRU", "LSTM"],
)
def test_a_recurrent_layer_may_have_an_open_length(make):
    layer = make(3, 4)
    formula = mg.estimate(lambda x: layer(x)[0], mg.Spec(("T", "N", 3)), phase="both")
    expected = mg.cost(layer(mg.ones((11, 5, 3), "f4"))[0], phase="both")
    assert formula.at(T=11, N=5).flops == expected.flops
