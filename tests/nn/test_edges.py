"""Values at the edges, and the errors for bad input."""

import inspect

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F
from tests.helpers import value_and_gradient, variable
from tests.nn.layer_cases import CLASS_WEIGHTS, IMAGES, KEYS, LABELS, QUERIES, ROWS, later

pytestmark = pytest.mark.filterwarnings("error")
attend = F.scaled_dot_product_attention


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("logit", "target", "loss", "slope"),
    [
        *[(800, 1, 0, 0), (800, 0, 800, 1), (-800, 1, 800, -1), (-800, 0, 0, 0)],
        *[(0, 1, np.log(2), -0.5), (0, 0, np.log(2), 0.5), (0, 0.25, np.log(2), 0.25)],
        *[(np.inf, 1, 0, 0), (-np.inf, 0, 0, 0), (np.inf, 0, np.inf, 1)],
        (30, 1, np.exp(-30), -np.exp(-30)),
    ],
)
def test_bce_with_logits(logit, target, loss, slope, dtype):
    found = value_and_gradient(lambda x: nn.BCEWithLogitsLoss()(x, target), logit, dtype)
    np.testing.assert_allclose(found, (loss, slope), rtol=1e-6)


def test_bce_with_logits_curves_at_zero():
    assert mg.grad(mg.grad(lambda x: nn.BCEWithLogitsLoss()(x, 1)))(0.0).item() == 0.25


def test_cross_entropy_of_an_impossible_class():
    loss, grad = value_and_gradient(
        lambda x: nn.CrossEntropyLoss()(x, [[0.25, 0.75, 0]]), [[0, 0, -np.inf]]
    )
    np.testing.assert_allclose([loss, *grad[0]], [np.log(2), 0.25, -0.25, 0])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.mse_loss(x, np.ones((3, 4))),
        lambda x: F.l1_loss(x, np.ones((3, 4), int)),
        lambda x: nn.BCEWithLogitsLoss(np.ones(4), pos_weight=[1, 2, 3, 4])(x, ROWS > 0),
        lambda x: nn.CrossEntropyLoss(np.float64(CLASS_WEIGHTS))(x, LABELS),
        lambda x: F.cross_entropy(x, np.full((3, 4), 0.25), label_smoothing=np.float64(0.1)),
        lambda x: F.nll_loss(x, LABELS, [1, 2, 3, 4]),
        lambda x: attend(x, x, x, np.zeros((3, 3)), np.float64(0.5), scale=np.sqrt(2)),
        lambda x: nn.MultiheadAttention(4, 2)(x, x, x, np.zeros(3), attn_mask=np.eye(3))[0],
        lambda x: nn.Dropout(np.float64(0.3))(x),
        lambda x: nn.LayerNorm(4, eps=np.float64(1e-3))(x),
        lambda x: nn.BatchNorm1d(4, np.float64(1e-3), np.float64(0.5))(x),
        lambda x: nn.Softplus(np.float64(2))(x),
        lambda x: x * nn.Parameter(mg.ones(4)),
    ],
)
def test_targets_masks_and_settings_do_not_widen_float32(call):
    assert call(mg.Tensor(ROWS)).dtype == np.float32


@pytest.mark.parametrize("as_floats", [False, True])
def test_a_query_that_may_look_nowhere_gives_zeros(as_floats):
    allowed = np.array([[True, False, True], [False] * 3, [True] * 3])
    x = variable(ROWS)
    out = attend(x, x, x, np.where(allowed, 0, -np.inf) if as_floats else allowed)
    out.sum().backward()
    assert not out[1].any()
    twin = variable(ROWS)
    attend(twin[::2], twin, twin, allowed[::2]).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), twin.grad.numpy())


def test_two_masks_that_together_hide_every_key():
    layer, x = nn.MultiheadAttention(4, 2), variable(ROWS, np.float32)
    out, weights = layer(x, x, x, key_padding_mask=[True, False, False], is_causal=True)
    out.sum().backward()
    np.testing.assert_allclose(weights.numpy().sum(1), [0, 1, 1], rtol=1e-6)
    assert all(mg.isfinite(t.grad).all() for t in [x, *layer.parameters()])


def test_is_causal_needs_no_mask():
    layer = nn.MultiheadAttention(4, 2)
    with_mask = layer(QUERIES, KEYS, KEYS, attn_mask=later(3, 5))[0]
    assert np.array_equal(layer(QUERIES, KEYS, KEYS, is_causal=True)[0], with_mask)


def test_attention_runs_on_sequences_of_open_length():
    layer = nn.MultiheadAttention(4, 2, dropout=0.1, batch_first=True)
    specs = mg.Spec(("N", "T", 4)), mg.Spec(("N", "T"), bool), mg.Spec(("T", "T"))
    out = mg.infer(lambda x, pad, bias: layer(x, x, x, pad, True, bias, is_causal=True)[0], *specs)
    assert out.shape == ("N", "T", 4)


def test_output_size_may_follow_an_open_size():
    up = nn.ConvTranspose2d(3, 4, 3, 2, 1)
    cost = mg.estimate(lambda x: up(x, (2 * x.shape[2], 10)), mg.Spec((2, 3, "H", 5)))
    assert cost.at(H=7).flops == up(mg.ones((2, 3, 7, 5)), (14, 10)).flops


@pytest.mark.parametrize("value", [0.0, 0.1, 1234567.9, 3e38])
def test_layer_norm_of_equal_values(value):
    out, grad = value_and_gradient(nn.LayerNorm(7), np.full((2, 7), value), np.float32)
    assert not out.any()
    np.testing.assert_allclose(grad, 0, atol=1e-4)


def test_layer_norm_of_float16_does_not_overflow():
    assert F.layer_norm(np.float16([300, -300]), 2).tolist() == [1, -1]


def test_adaptive_windows_overlap_and_keep_nan_to_themselves():
    out, grad = value_and_gradient(nn.AdaptiveAvgPool2d((1, 3)), [[[1, 3, 5, 7, np.nan]]])
    np.testing.assert_equal(out, [[[2, 5, np.nan]]])
    np.testing.assert_allclose(grad, [[[1 / 2, 5 / 6, 1 / 3, 5 / 6, 1 / 2]]])


def test_the_padding_row_starts_at_zero_and_gets_no_gradient():
    layer = nn.Embedding(3, 1, padding_idx=-1)
    layer([0, 2, 0, 2]).sum().backward()
    assert layer.weight[2].item() == 0
    assert layer.weight.grad.tolist() == [[2], [0], [0]]


def test_dropout_keeps_the_mean_and_follows_the_seed():
    layer = nn.Dropout(0.3)
    out, grad = value_and_gradient(layer, np.ones(100_000))
    assert (out == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert out.mean() == pytest.approx(1, abs=0.01)
    assert np.array_equal(out, grad)
    mg.manual_seed(0)
    assert np.array_equal(layer(np.ones(100_000)), out)
    assert np.array_equal(layer.eval()(ROWS), ROWS)


def test_inplace_changes_the_input_and_keeps_gradients_right():
    x = variable([-1.0, 2.0])
    h = 3 * x
    before = h * h
    assert nn.ReLU(inplace=True)(h) is h
    (h + before).sum().backward()
    assert (h.tolist(), x.grad.tolist()) == ([0, 6], [-18, 39])


@pytest.mark.parametrize("index", [0, slice(None)])
def test_a_conv_layer_takes_an_output_mask(index):
    layer, mask = nn.Conv2d(2, 3, 3, padding=1), IMAGES[:, 0] > 0
    expected = (layer(IMAGES).numpy() * mask[:, None])[index]
    np.testing.assert_allclose(layer(IMAGES[index], mask[index]).numpy(), expected, atol=1e-6)


def test_a_failed_call_leaves_batch_norm_as_it_was():
    layer = nn.BatchNorm1d(4)
    before = layer.state_dict()
    with pytest.raises(ValueError, match="batch_norm"):
        layer(ROWS[:1])
    np.testing.assert_equal(layer.state_dict(), before)


def test_an_initialiser_does_not_silently_fill_a_copy():
    layer = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="would not reach"):
        nn.init.zeros_(layer.weight[0])
    nn.init.ones_(layer.weight.data)
    assert layer.weight.tolist() == [[1, 1], [1, 1]]


attention = nn.MultiheadAttention(4, 2)
ERRORS = [
    (ValueError, r"\(2, 1\).*\(2,\)", lambda: nn.MSELoss()(np.ones((2, 1)), np.ones(2))),
    (ValueError, r"\(2,\).*\(2, 1\)", lambda: nn.L1Loss()(np.ones(2), np.ones((2, 1)))),
    (ValueError, r"\(3, 4\).*\(1, 4\)", lambda: nn.BCEWithLogitsLoss()(ROWS, ROWS[:1])),
    (ValueError, "pos_weight", lambda: nn.BCEWithLogitsLoss(pos_weight=ROWS)(ROWS[0], ROWS[0])),
    (ValueError, "10", lambda: nn.CrossEntropyLoss()(np.ones((1, 10)), [10])),
    (ValueError, "-1", lambda: nn.NLLLoss()(np.ones((1, 10)), [-1])),
    (ValueError, "'average'", lambda: nn.MSELoss(reduction="average")),
    (NotImplementedError, "reduction=", lambda: nn.MSELoss(size_average=False)),
    (IndexError, "0 to 4, got 5", lambda: nn.Embedding(5, 2)([0, 5])),
    (IndexError, "got -1", lambda: nn.Embedding(5, 2)([-1])),
    (TypeError, "integers, got float64", lambda: nn.Embedding(5, 2)([1.0])),
    (TypeError, "integers, got bool", lambda: nn.Embedding(2, 2)([True, False])),
    (ValueError, "padding_idx=5", lambda: nn.Embedding(5, 2, 5)),
    (NotImplementedError, "max_norm", lambda: nn.Embedding(5, 2, max_norm=1.0)),
    (ValueError, "got 3", lambda: F.one_hot([3], 3)),
    (ValueError, "got -1", lambda: F.one_hot([-1, 2])),
    (ValueError, "'mps'", lambda: nn.Linear(2, 2, device="mps")),
    (TypeError, "in_features.*2.0", lambda: nn.Linear(4 / 2, 2)),
    (ValueError, "groups=2", lambda: nn.Conv2d(3, 4, 1, groups=2)),
    (ValueError, "padding must be", lambda: nn.Conv2d(3, 4, 1, padding="full")),
    (ValueError, "padding_mode", lambda: nn.Conv2d(3, 4, 1, padding_mode="edge")),
    (ValueError, "data_format", lambda: nn.Conv1d(3, 4, 1, data_format="NHWC")),
    (ValueError, 'data_format="NHWC"', lambda: nn.Conv2d(6, 4, 1)(IMAGES)),
    (ValueError, "channel axis", lambda: nn.Conv2d(1, 4, 1)(IMAGES[:, 0])),
    (ValueError, "output_size", lambda: nn.ConvTranspose2d(2, 1, 1)(IMAGES, (9, 9))),
    (NotImplementedError, "return_indices", lambda: nn.MaxPool2d(2, return_indices=True)),
    (NotImplementedError, "return_indices", lambda: F.max_pool2d(IMAGES, 2, return_indices=True)),
    (NotImplementedError, "divisor_override", lambda: nn.AvgPool2d(2, divisor_override=1)),
    (ValueError, "output_size", lambda: nn.AdaptiveAvgPool2d(0)(IMAGES)),
    (ValueError, "non-empty", lambda: nn.AdaptiveAvgPool2d(2)(IMAGES[..., :0])),
    (ValueError, "4 axes", lambda: nn.BatchNorm2d(4)(ROWS)),
    (ValueError, "3 channels", lambda: nn.BatchNorm1d(3, affine=False)(ROWS)),
    (ValueError, r"ends in \(3,\)", lambda: nn.LayerNorm(3)(ROWS)),
    (TypeError, "floats, got uint8", lambda: F.layer_norm(np.uint8([5, 1]), 2)),
    (ValueError, "weight of shape", lambda: F.layer_norm(ROWS, 4, ROWS)),
    (ValueError, "1.5", lambda: nn.Dropout(1.5)),
    (ValueError, "dim=-1", lambda: nn.Softmax()(IMAGES)),
    (RuntimeError, "leaf", lambda: F.relu(variable(ROWS), inplace=True)),
    (ValueError, "one step", lambda: nn.GRUCell(4, 2)(QUERIES)),
    (ValueError, "state of shape", lambda: nn.GRUCell(4, 4)(ROWS, ROWS[:1])),
    (TypeError, r"pair \(h, c\)", lambda: nn.LSTMCell(4, 4)(ROWS[:2], ROWS[:2])),
    (ValueError, r"\(N, L, 6\)", lambda: nn.GRU(6, 2, batch_first=True)(QUERIES)),
    (ValueError, "at least one step", lambda: nn.RNN(4, 2)(QUERIES[:0])),
    (ValueError, r"state of shape \(1, 2, 4\)", lambda: nn.GRU(4, 4)(QUERIES, QUERIES[0])),
    (TypeError, r"pair \(h, c\)", lambda: nn.LSTM(4, 4)(QUERIES, QUERIES[:2])),
    (ValueError, "proj_size", lambda: nn.LSTM(4, 4, proj_size=4)),
    (ValueError, "'gelu'", lambda: nn.RNN(4, 4, nonlinearity="gelu")),
    (ValueError, "num_heads=3", lambda: nn.MultiheadAttention(4, 3)),
    (NotImplementedError, "add_bias_kv", lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True)),
    (ValueError, "batch_first=False", lambda: attention(QUERIES, KEYS[:, :1], KEYS[:, :1])),
    (ValueError, r"\(2, 5\)", lambda: attention(QUERIES, KEYS, KEYS, later(5, 2))),
    (TypeError, "could mean either", lambda: attend(ROWS, ROWS, ROWS, np.ones((3, 3), int))),
    (ValueError, "mask to broadcast", lambda: attend(ROWS, ROWS, ROWS, np.ones((2, 3, 3)))),
    (ValueError, "BCEWithLogitsLoss", lambda: nn.BCELoss()([0.5, 1.5], [0, 1])),
    (ValueError, "target must be from 0 to 1", lambda: nn.BCELoss()([0.5, 0.5], [-1, 1])),
    (ValueError, "delta", lambda: nn.HuberLoss(delta=0)(ROWS, ROWS)),
    (ValueError, "beta", lambda: nn.SmoothL1Loss(beta=-1)(ROWS, ROWS)),
    (ValueError, "got 'batchmean'", lambda: nn.HuberLoss("batchmean")),
    (ValueError, "must divide", lambda: nn.GroupNorm(3, 4)),
    (ValueError, "group_norm: the input has 2", lambda: nn.GroupNorm(2, 4)(IMAGES)),
    (ValueError, "more than one value", lambda: nn.InstanceNorm2d(2)(IMAGES[..., :1, :1])),
    (ValueError, "rms_norm: expected a shape", lambda: nn.RMSNorm(3)(ROWS)),
    (ValueError, "one slope", lambda: nn.PReLU(3)(ROWS)),
    (ValueError, "For features", lambda: nn.Dropout2d()(ROWS)),
    (NotImplementedError, "'bicubic'", lambda: nn.Upsample(4, mode="bicubic")(IMAGES)),
    (NotImplementedError, "antialias", lambda: F.interpolate(IMAGES, 4, antialias=True)),
    (ValueError, "either size or", lambda: nn.Upsample(4, 2)(IMAGES)),
    (ValueError, "align_corners", lambda: nn.Upsample(4, align_corners=False)(IMAGES)),
    (ValueError, "'bilinear' takes", lambda: F.interpolate(QUERIES, 4, mode="bilinear")),
    (ValueError, "one for each axis", lambda: F.interpolate(IMAGES, (4, 4, 4))),
    (ValueError, "new size", lambda: F.interpolate(IMAGES, scale_factor=0.1)),
    (ValueError, "does not split", lambda: nn.Unflatten(1, (3, -1))(ROWS)),
    (ValueError, r"C \* 4", lambda: nn.PixelShuffle(2)(IMAGES)),
    (ValueError, "two amounts", lambda: F.pad(ROWS, (1, 2, 3))),
    (ValueError, "too much", lambda: F.pad(ROWS, (4, 0), "reflect")),
    (ValueError, "too much", lambda: F.pad(ROWS, (-3, -2))),
    (ValueError, "takes no value", lambda: F.pad(ROWS, (1, 0), "circular", 1)),
    (ValueError, "conv_transpose1d", lambda: nn.ConvTranspose1d(3, 1, 1)(QUERIES)),
    (NotImplementedError, "return_indices", lambda: nn.AdaptiveMaxPool2d(2, True)),
    # These are refused before any call, and in the layer's name.
    (ValueError, "Upsample: give either size or", lambda: nn.Upsample()),
    (NotImplementedError, "Upsample: mode", lambda: nn.Upsample(4, mode="bicubic")),
    (ValueError, "Upsample: align_corners", lambda: nn.Upsample(4, align_corners=False)),
    (ValueError, "Upsample: recompute", lambda: nn.Upsample(4, recompute_scale_factor=True)),
    (ValueError, "PixelShuffle: .* upscale_factor", lambda: nn.PixelShuffle(0)),
    (TypeError, "PixelShuffle: .* upscale_factor", lambda: nn.PixelShuffle(1.5)),
    (ValueError, "AdaptiveAvgPool1d: output_size", lambda: nn.AdaptiveAvgPool1d((1, 2))),
    (TypeError, "AdaptiveMaxPool2d: output_size", lambda: nn.AdaptiveMaxPool2d(1.5)),
    (ValueError, "AvgPool2d: data_format", lambda: nn.AdaptiveAvgPool2d(1, data_format="NCW")),
    (ValueError, "'swish'", lambda: nn.TransformerEncoderLayer(4, 2, activation="swish")),
    (ValueError, "two or more axes", lambda: nn.init.orthogonal_(mg.zeros(3))),
    (ValueError, "For a bias", lambda: nn.init.xavier_normal_(mg.zeros(3))),
    (ValueError, "fan_avg", lambda: nn.init.kaiming_normal_(mg.zeros((3, 3)), mode="fan_avg")),
]


@pytest.mark.parametrize(("kind", "words", "call"), ERRORS, ids=[row[1] for row in ERRORS])
def test_bad_input_gets_a_clear_error(kind, words, call):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize(
    "name",  # but for those whose first argument has another name in PyTorch
    sorted(
        {*F.__all__}
        - {"one_hot", "scaled_dot_product_attention", "cosine_similarity", "gumbel_softmax"}
    ),
)
def test_the_first_argument_is_called_input(name):
    function = getattr(F, name)
    assert next(iter(inspect.signature(function).parameters)) == "input"


def test_resetting_batch_norm_leaves_other_buffers():
    layer = nn.BatchNorm1d(1)
    layer.register_buffer("gain", [5.0])
    layer(np.float32([[1], [4]]))
    layer.reset_parameters()
    assert [buffer.item() for buffer in layer.buffers()] == [0, 1, 0, 5]


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal(shape):
    weight = nn.init.orthogonal_(nn.Parameter(np.zeros(shape)), gain=2)
    stretches = np.linalg.svd(weight.numpy().reshape(shape[0], -1), compute_uv=False)
    np.testing.assert_allclose(stretches, 2, rtol=1e-6)
    assert weight.dtype == np.float32 and weight.is_leaf


def test_dropout2d_drops_whole_channels():
    out = nn.Dropout2d(0.75)(mg.ones((40, 50, 2, 3))).numpy()
    assert (out == out[..., :1, :1]).all() and set(out.flat) == {0, 4}
    assert out.mean() == pytest.approx(1, abs=0.15) and (out[0] != out[1]).any()


def test_the_causal_flag_does_what_the_causal_mask_does():
    model = nn.Transformer(4, 2, 1, 2, 8).eval()
    mask = model.generate_square_subsequent_mask(3)
    assert mask.dtype == np.float32 and mask.tolist() == np.where(later(3, 3), -np.inf, 0).tolist()
    flagged = model(KEYS, QUERIES, tgt_is_causal=True).numpy()
    np.testing.assert_allclose(flagged, model(KEYS, QUERIES, tgt_mask=mask).numpy(), atol=1e-6)


@pytest.mark.parametrize("log_target", [False, True])
def test_a_class_that_both_sides_rule_out_adds_no_divergence(log_target):
    x, target = variable([0.0, -np.inf]), [0.0, -np.inf] if log_target else [1.0, 0.0]
    loss = F.kl_div(x, target, reduction="sum", log_target=log_target)
    loss.backward()
    assert loss.item() == 0 and x.grad.tolist() == [-1, 0]


def test_huber_keeps_its_slope_at_any_distance():
    x = variable([-np.inf, 1e300])
    F.huber_loss(x, [0, 0], "sum").backward()
    assert x.grad.tolist() == [-1, 1]


def test_a_gru_sends_no_gradient_to_rows_that_are_left_out():
    x = mg.Tensor([[1.0, 2.0], [np.nan, 0.0]], dtype="f4", requires_grad=True)
    mg.nn.GRUCell(2, 3)(x)[0].sum().backward()
    assert x.grad[0].numpy().all() and x.grad[1].tolist() == [0, 0]


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell, nn.GRU])
@pytest.mark.parametrize("name", ["weight_ih", "weight_hh", "bias_ih", "bias_hh"])
def test_a_parameter_of_the_wrong_shape_is_refused_before_a_kernel_reads_it(kind, name):
    layer, name = kind(128, 128), name + "_l0" * (kind is nn.GRU)
    setattr(layer, name, nn.Parameter(getattr(layer, name).detach()[..., :100]))
    with pytest.raises(ValueError, match=r"linear: .*100"):
        layer(mg.ones((64, 128), "float32"))
