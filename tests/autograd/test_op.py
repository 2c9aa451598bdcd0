import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad.transforms.staging import stage
from tests.helpers import variable


def with_rule(rule, **options):
    @mg.op(**options)
    def double(x):
        return 2 * x

    double.backward("x")(rule)
    return double


@mg.op
def scaled_dot(a, b, bias=None, *, scale=1.0):
    return scale * (a * b).sum(axis=-1) + (0 if bias is None else bias)


@scaled_dot.backward("a")
def scaled_dot_backward_a(grad, out, a, b, bias, *, scale):
    return scale * grad[..., None] * b


@scaled_dot.shape
def scaled_dot_shape(a, b, bias, *, scale):
    return a.shape[:-1]


@scaled_dot.cost
def scaled_dot_cost(out, a, b, bias, *, scale):
    return 2 * a.size + out.size, a.size


def test_defaults_are_filled_in_and_only_needed_rules_run():
    a = variable([1.0, 2.0])
    y = scaled_dot(a, [3.0, 4.0]) + scaled_dot(a, b=np.ones(2), scale=10)
    y.backward()
    assert (y.item(), y.flops, a.grad.tolist()) == (41, 11, [13, 14])


def test_a_missing_rule_raises_when_it_is_needed():
    a, b = variable([1.0]), variable([2.0])
    y = scaled_dot(a, b)
    assert mg.autograd.grad(y, a, retain_graph=True)[0].item() == 2
    with pytest.raises(NotImplementedError, match="scaled_dot has no backward rule for 'b'"):
        y.backward()


def test_a_users_contraction_off_the_tape_is_noticed():
    with pytest.raises(RuntimeError, match="scaled_dot"):
        _ = (scaled_dot([1.0], [2.0]) * variable(1.0)).flops


def test_a_missing_cost_rule_is_not_silent():
    with pytest.warns(UserWarning, match="double has no cost rule"):
        assert with_rule(lambda grad, out, x: 2 * grad)(variable(1.0)).flops == 0


def test_the_engine_undoes_broadcasting_and_casts():
    @mg.op(elementwise=True, flops=1)
    def product(x, y):
        return x * y

    product.backward("x")(lambda grad, out, x, y: grad * y)
    x = variable([[1.0], [2.0]], np.float32)
    y = product(x, np.ones((4, 1, 3)))
    y.sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, y.flops) == ([[12], [12]], np.float32, 24)


def test_rules_get_arrays_then_tensors():
    seen = []

    def rule(grad, out, x):
        seen.append({type(grad), type(out), type(x)})
        return 2 * grad

    for create_graph in (False, True):
        with_rule(rule)(variable(1.0)).backward(create_graph=create_graph)
    assert seen == [{np.ndarray}, {mg.Tensor}]


def test_the_gradient_is_read_only():
    def rule(grad, out, x):
        grad *= 2
        return grad

    with pytest.raises(ValueError, match="read-only"):
        (with_rule(rule)(variable(1.0)) * 3).backward()


def test_saves_and_keeps():
    @mg.op(saves=True, keeps=(), elementwise=True, flops=1)
    def ramp(x):
        return np.maximum(x, 0), x > 0

    @ramp.backward("x")
    def ramp_backward(grad, out, x, *, saved):
        assert x.shape == out.shape == (2,)
        return grad * saved

    x = np.array([-1.0, 3.0])
    assert mg.hessian(lambda x: (ramp(x) ** 2).sum())(x).tolist() == [[0, 0], [0, 2]]
    assert mg.estimate(ramp, mg.Spec(2, requires_grad=True), phase="backward").flops == 2


@pytest.mark.parametrize("read", [lambda x: x, lambda x: x != 0, lambda x: np.where(x, 1, 0)])
def test_reading_what_was_not_kept_is_explained(read):
    y = with_rule(lambda grad, out, x: grad * read(x), keeps=("out",))(variable(1.0))
    with pytest.raises(TypeError, match="keeps"):
        y.backward()


def test_a_rule_for_many_inputs_gets_an_index():
    @mg.op(elementwise=True)
    def weighted(first, *xs):
        return first + sum(k * x for k, x in enumerate(xs, 1) if x is not None)

    weighted.backward("xs")(lambda grad, out, first, *xs, index: (index + 1) * grad)
    a, b = variable(1.0), variable(1.0)
    weighted(0.0, a, None, b).backward()
    assert (a.grad.item(), b.grad.item()) == (1, 3)


def test_a_name_is_only_a_label():
    @mg.op
    def matmul(a, b):
        return a + b

    assert matmul(2.0, 3.0).item() == 5
    assert (mg.Tensor([2.0]) @ [3.0]).item() == 6


def through_a_slice(grad, out, x):
    share = np.zeros_like(x)
    view = share[...]
    view += 2 * grad
    return share


@pytest.mark.parametrize(
    "rule",
    [
        lambda grad, out, x: 2 * np.asarray(grad),
        lambda grad, out, x: 2 * np.cbrt(grad**3),
        lambda grad, out, x: 2 * grad.flat[0],
        lambda grad, out, x: 2 * grad.item(),
        through_a_slice,
    ],
)
def test_a_rule_outside_the_registered_functions_works_to_first_order(rule):
    double, x = with_rule(rule, flops=1), variable(3.0)
    with mg.Tape() as tape:
        (double(x) ** 2).backward()
    assert x.grad.item() == pytest.approx(24)
    assert "double" in tape.unpriced[0]
    with pytest.raises(RuntimeError, match=r"double: .*create_graph"):
        (double(x) ** 2).backward(create_graph=True)


@pytest.mark.parametrize("elementwise", [False, True])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            lambda grad, out, x: grad.T,
            r"returned shape \(3, 2\), but that input has shape \(2, 3\)",
        ),
        (lambda grad, out, x: grad[0], r"returned shape \(3,\)"),
        (lambda grad, out, x: None, "must return one array"),
    ],
)
def test_a_malformed_gradient_names_the_op(rule, message, elementwise):
    y = with_rule(rule, elementwise=elementwise)(variable(np.ones((2, 3))))
    with pytest.raises((ValueError, TypeError), match=f"double: .*'x' {message}"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scaled_dot.backward("scale"), "expected the name of an input"),
        (lambda: mg.op(keeps=("y",))(lambda x: x), "keeps must be some of"),
        (lambda: scaled_dot(1.0), "scaled_dot: missing .* 'b'"),
        (lambda: scaled_dot(1.0, 1.0, size=2), "scaled_dot: .*'size'"),
        (lambda: scaled_dot([1.0], [1.0], scale=variable(2.0)), "positional input"),
        (lambda: mg.op(lambda x: (x, x))(1.0), "saves=True"),
        (lambda: mg.op(saves=True)(lambda x: x)(1.0), r"\(out, saved\)"),
        (lambda: mg.op(lambda x: None)(1.0), "forward must return"),
    ],
)
def test_mistakes_in_writing_an_op(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_rule_may_fill_an_array_of_its_own():
    def rule(grad, out, x):
        share = np.zeros_like(x)
        share[...] += 2 * grad
        return share

    assert mg.grad(mg.grad(lambda x: with_rule(rule)(x) ** 2))(3.0).item() == 8


def test_a_rule_cannot_spoil_the_gradient_of_another_input():
    def rule(grad, out, x):
        grad *= 2
        return grad

    a, b = variable(1.0), variable(1.0)
    found = mg.autograd.grad(with_rule(rule)(a) + b, [a, b], create_graph=True)
    assert [g.item() for g in found] == [2, 1]


def test_an_op_cannot_write_to_the_tape():
    x = variable([-1.0])
    with pytest.raises(ValueError, match="read-only"):
        mg.op(lambda x: np.abs(x, out=x))(x)
    y = with_rule(lambda grad, out, x: np.multiply(out, grad, out=out))(x)
    with pytest.raises(ValueError, match=r"double: .*read-only"):
        y.backward([5.0])
    assert (x.item(), y.item()) == (-1, -2)


def test_a_tensor_cannot_slip_in_unrecorded():
    w = variable(2.0)
    with pytest.raises(TypeError, match="Make it an input"):
        mg.op(lambda x: x * w)(1.0)
    with pytest.raises(TypeError, match="positional input"):
        mg.op(lambda x, *, ws: x * ws[0])(1.0, ws=[w])


def test_arrays_inside_settings_are_copied():
    scale = mg.op(lambda x, *, by: x * by[0])
    scale.backward("x")(lambda grad, out, x, *, by: grad * by[0])
    x, c = variable([1.0]), np.array([3.0])
    y = scale(x, by=(c,))
    c[:] = 0
    y.backward()
    assert x.grad.item() == 3


def test_ops_inside_a_forward_are_not_counted_again():
    doubled_exp = mg.op(lambda x: mg.exp(x) * 2, elementwise=True, flops=2)
    with mg.Tape() as tape:
        doubled_exp(np.ones(10))
    assert tape.cost().flops == mg.estimate(doubled_exp, mg.Spec(10)).flops == 20


@pytest.mark.parametrize(
    ("fn", "flops"),
    [(lambda x: (x * x).argmax(), 5), (lambda x: x * x > 0, 6), (lambda x: (x > 0) * x, 6)],
)
def test_a_result_that_has_no_gradient_still_has_its_cost(fn, flops):
    assert fn(variable([1.0, -2.0, 3.0])).flops == flops


@pytest.mark.parametrize(
    "fn", [lambda x: x.sum(dtype=complex), lambda x: x[:0] + None, lambda x: mg.abs(10**30)]
)
def test_a_built_in_op_gives_only_bools_ints_or_floats(fn):
    with pytest.raises(TypeError, match="bools, ints or floats"):
        fn(variable([1.0, 2.0]))


def test_reading_what_was_not_kept_is_explained_in_a_second_derivative():
    square = mg.op(elementwise=True, keeps=())(lambda x: x * x)
    square.backward("x")(lambda grad, out, x: 2 * x * grad)
    with pytest.raises(RuntimeError, match="`keeps` leaves out"):
        mg.grad(mg.grad(square))(3.0)


def test_a_graph_never_runs_with_zeros_for_a_rule_that_could_not_be_staged():
    square = mg.op(elementwise=True)(lambda x: x * x)
    square.backward("x")(lambda grad, out, x: 2 * x * grad if grad.any() else grad)
    x = variable(3.0)
    graph = stage(lambda: square(x).backward())
    with pytest.raises(RuntimeError, match="its backward rule needs real values"):
        graph.run()
    assert x.grad is None


def test_threads_can_share_a_tape():
    shared, together, seen = mg.Tape(), threading.Barrier(2, timeout=10), {}

    def work(op):
        with mg.Tape() as own:
            with shared:
                together.wait()
                op(1.0)
                together.wait()
            op(1.0)
        seen[op.name] = [record.op.name for record in own]

    threads = [threading.Thread(target=work, args=(op,)) for op in (mg.sin, mg.cos)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {"sin": ["sin"] * 2, "cos": ["cos"] * 2}
    assert sorted(record.op.name for record in shared) == ["cos", "sin"]
