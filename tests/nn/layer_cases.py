"""One table of layer calls, written so that PyTorch can run each as it stands."""

from typing import NamedTuple

import numpy as np

import minigrad as mg
from minigrad import nn

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def chances(*shape):
    values = rng.uniform(0.1, 1, shape)
    return (values / values.sum(1, keepdims=True)).astype(np.float32)


def later(queries, keys):
    return np.arange(keys) > np.arange(queries)[:, None]


class Case(NamedTuple):
    layer: str
    args: tuple
    options: dict
    inputs: tuple
    call_options: dict

    def build(self, library=nn, convert=np.asarray, **more):
        options = {k: convert(v) if type(v) is np.ndarray else v for k, v in self.options.items()}
        if self.layer.islower():
            return as_layer(library, self.layer, self.args, options)
        args = [a.build(library, convert) if isinstance(a, Case) else a for a in self.args]
        return getattr(library, self.layer)(*args, **options, **more)

    def call(self, layer, inputs, convert=np.asarray):
        """The outputs, as a list."""
        if self.layer in ("LSTM", "LSTMCell") and len(inputs) == 3:
            inputs = inputs[0], tuple(inputs[1:])
        options = {
            k: convert(v) if type(v) is np.ndarray else v for k, v in self.call_options.items()
        }
        return flat(layer(*inputs, **options))


class Function(nn.Module):
    def __init__(self, name, args, options):
        super().__init__()
        self.name, self.args, self.options = name, args, options

    def forward(self, *inputs):
        return getattr(nn.functional, self.name)(*inputs, *self.args, **self.options)


def as_layer(library, name, args, options):
    """A function of `nn.functional`, as a Module of that library."""
    if library is nn:
        return Function(name, args, options)
    layer = library.Module()
    layer.forward = lambda *inputs: getattr(library.functional, name)(*inputs, *args, **options)
    return layer


def flat(out):
    if isinstance(out, tuple):
        return [leaf for part in out for leaf in flat(part)]
    return [] if out is None else [out]


def training(case):
    """A layer, and a whole training step of it that takes `case.inputs`. Twins start alike."""
    mg.manual_seed(0)
    layer = case.build()
    layer.gain = nn.Parameter(1.0)  # so that a gradient passes through a layer with no weights
    optimizer = mg.optim.SGD(layer.parameters(), lr=0.01, momentum=0.9)

    def step(first, *others):
        optimizer.zero_grad()
        first = layer.gain * first if first.dtype.kind == "f" else first
        loss = sum(mg.sin(out).mean() for out in case.call(layer, [first, *others]))
        loss.backward()
        optimizer.step()
        return loss

    return layer, step


def case(layer, *args, **options):
    return lambda *inputs, **call_options: Case(layer, args, options, inputs, call_options)


ROWS, SEQUENCES, IMAGES = floats(3, 4), floats(3, 2, 6), floats(3, 2, 5, 6)
VOLUMES = floats(2, 2, 3, 4, 3)
LABELS, CLASS_WEIGHTS = np.array([0, 3, 1]), np.float32([1, 2, 0.5, 3])
QUERIES, KEYS = floats(3, 2, 4), floats(5, 2, 4)
STEPS = floats(2, 3, 4)
PADDING = np.arange(5) >= np.array([[5], [3]])
TARGETS = floats(3, 2, 4)
SOURCE_MASKS = {"src_mask": later(5, 5), "src_key_padding_mask": PADDING}
MEMORY_MASKS = {"memory_mask": later(3, 5), "memory_key_padding_mask": PADDING}
TARGET_MASKS = {"tgt_mask": later(3, 3), "tgt_key_padding_mask": PADDING[:, 1:4], **MEMORY_MASKS}
ENCODER_LAYER = case("TransformerEncoderLayer", 4, 2, 6, 0.0)
DECODER_LAYER = case("TransformerDecoderLayer", 4, 2, 6, 0.0)

CASES = [
    case("Identity", 7, anything=True)(ROWS),
    case("Linear", 4, 2)(ROWS),
    case("Linear", 6, 2, bias=False, device="cpu")(SEQUENCES),
    case("Linear", 4, 2)(ROWS[0]),
    case("Flatten")(IMAGES),
    case("Flatten", 0, 1)(SEQUENCES),
    case("Unflatten", -1, (2, -1))(ROWS),
    case("Unflatten", 1, (1, 2, 1))(SEQUENCES),
    case("PixelShuffle", 2)(floats(3, 4, 5, 3)),
    case("PixelShuffle", 1)(IMAGES[0]),
    case("Upsample", scale_factor=2)(IMAGES),
    case("Upsample", (7, 4))(IMAGES),
    case("Upsample", scale_factor=(1, 0.7, 1.5))(VOLUMES),
    case("Upsample", scale_factor=1.7, mode="linear")(SEQUENCES),
    case("Upsample", None, 1.7, "linear", False, True)(SEQUENCES),
    case("Upsample", (8, 1), mode="bilinear", align_corners=True)(IMAGES),
    case("Upsample", scale_factor=(2, 0.5), mode="bilinear")(IMAGES),
    case("Upsample", 3, mode="trilinear")(VOLUMES),
    case("Conv1d", 2, 4, 3, 2, 1)(SEQUENCES),
    case("Conv1d", 2, 2, 3, padding=2, padding_mode="circular")(SEQUENCES),
    case("Conv2d", 2, 3, 3, padding_mode="zeros")(IMAGES),
    case("Conv2d", 2, 4, (2, 3), (2, 1), (1, 2), (1, 2), 2, False)(IMAGES),
    case("Conv2d", 2, 2, 3, padding="same", groups=2)(IMAGES[0]),
    case("Conv2d", 2, 1, (2, 3), padding="same", padding_mode="reflect")(IMAGES),
    case("Conv2d", 2, 1, 3, 2, (2, 1), padding_mode="replicate")(IMAGES[0]),
    case("Conv3d", 2, 1, 2, padding="valid")(VOLUMES),
    case("ConvTranspose1d", 2, 4, 3, 2, 1, 1, 2)(SEQUENCES),
    case("ConvTranspose1d", 2, 1, 2, dilation=2, bias=False)(SEQUENCES[0]),
    case("ConvTranspose1d", 2, 1, 3, 2)(SEQUENCES, output_size=(14,)),
    case("ConvTranspose2d", 2, 4, 3, 2, 1, 1, 2)(IMAGES[:1]),
    case("ConvTranspose2d", 2, 1, 2, dilation=2, bias=False)(IMAGES[0]),
    case("ConvTranspose2d", 2, 1, 3, 2)(IMAGES[:1], output_size=(12, 13)),
    case("MaxPool1d", 2)(SEQUENCES),
    case("MaxPool2d", 3, 2, 1, 1, False, True)(IMAGES),
    case("MaxPool2d", 2, dilation=2)(IMAGES[0]),
    case("MaxPool3d", 2, 1)(VOLUMES),
    case("AvgPool1d", 3, 2, 1)(SEQUENCES),
    case("AvgPool2d", 3, 2, 1, True, False, None)(IMAGES),
    case("AvgPool3d", (1, 2, 2))(VOLUMES),
    case("AdaptiveAvgPool2d", 1)(IMAGES),
    case("AdaptiveAvgPool2d", (3, 4))(IMAGES),
    case("AdaptiveAvgPool2d", (7, None))(IMAGES[0]),
    case("AdaptiveAvgPool1d", 1)(SEQUENCES),
    case("AdaptiveAvgPool1d", 4)(SEQUENCES[0]),
    case("AdaptiveMaxPool2d", 1)(IMAGES),
    case("AdaptiveMaxPool2d", (3, 4))(IMAGES),
    case("AdaptiveMaxPool2d", (7, None))(IMAGES[0]),
    case("BatchNorm1d", 4)(ROWS),
    case("BatchNorm1d", 2, 1e-3, None, False)(SEQUENCES),
    case("BatchNorm2d", 2, momentum=0.3)(IMAGES),
    case("BatchNorm2d", 2, track_running_stats=False)(IMAGES),
    case("BatchNorm3d", 2)(VOLUMES),
    case("BatchNorm3d", 2, 1e-3, None, bias=False)(VOLUMES),
    case("InstanceNorm2d", 2)(IMAGES),
    case("InstanceNorm2d", 2, 1e-3, 0.3, True, True)(IMAGES),
    case("InstanceNorm2d", 2, 1e-3, None, True, True, bias=False)(IMAGES[0]),
    case("GroupNorm", 2, 4)(floats(3, 4, 5)),
    case("GroupNorm", 1, 2, 1e-3, False)(IMAGES),
    case("GroupNorm", 1, 4, bias=False)(ROWS),
    case("RMSNorm", 4)(ROWS),
    case("RMSNorm", [2, 4], 1e-2, False)(QUERIES),
    case("LayerNorm", 4)(ROWS),
    case("LayerNorm", [2, 6], 1e-3, bias=False)(SEQUENCES),
    case("LayerNorm", 6, elementwise_affine=False)(SEQUENCES),
    case("Dropout", 0.0)(ROWS),
    case("Dropout", 1.0)(ROWS),
    case("Dropout2d", 0.0)(IMAGES),
    case("Dropout2d", 1.0)(IMAGES),
    case("Embedding", 5, 3)(np.array([[1, 1, 4], [0, 2, 1]])),
    case("LSTMCell", 4, 2)(ROWS),
    case("LSTMCell", 4, 2, False)(ROWS, floats(3, 2), floats(3, 2)),
    case("LSTMCell", 4, 2)(ROWS[0], floats(2), floats(2)),
    case("GRUCell", 4, 2)(ROWS, floats(3, 2)),
    case("GRUCell", 4, 2, bias=False)(ROWS[0]),
    case("RNNCell", 4, 2)(ROWS, floats(3, 2)),
    case("RNNCell", 4, 2, False, "relu")(ROWS[0]),
    case("RNN", 4, 2)(STEPS),
    case("RNN", 4, 2, 2, "relu", False, True, 0.0, True)(STEPS.swapaxes(0, 1), floats(4, 3, 2)),
    case("GRU", 4, 2, 2, dropout=1.0)(STEPS, floats(2, 3, 2)),
    case("GRU", 4, 2, 1, False, True, 0.0, True)(STEPS[:, 0], floats(2, 2)),
    case("LSTM", 4, 2, batch_first=True)(STEPS.swapaxes(0, 1)),
    case("LSTM", 4, 2, 2, False)(floats(4, 4), floats(2, 2), floats(2, 2)),
    case("LSTM", 4, 4, 2, bidirectional=True, proj_size=2)(STEPS, floats(4, 3, 2), floats(4, 3, 4)),
    case("MultiheadAttention", 4, 2)(QUERIES, KEYS, floats(5, 2, 4)),
    case("MultiheadAttention", 4, 2)(
        QUERIES, KEYS, KEYS, key_padding_mask=PADDING, attn_mask=later(3, 5)
    ),
    case("MultiheadAttention", 4, 2)(
        QUERIES, KEYS, KEYS, attn_mask=floats(4, 3, 5), average_attn_weights=False
    ),
    case("MultiheadAttention", 4, 2, bias=False, batch_first=True)(
        *[KEYS] * 3, attn_mask=later(2, 2), is_causal=True, need_weights=False
    ),
    case("MultiheadAttention", 4, 2, kdim=3, vdim=2)(
        ROWS, floats(5, 3), floats(5, 2), key_padding_mask=PADDING[1]
    ),
    ENCODER_LAYER(KEYS, **SOURCE_MASKS),
    ENCODER_LAYER(ROWS, src_mask=later(3, 3), is_causal=True),
    case("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", 1e-3, True, True, False)(KEYS),
    case("TransformerEncoderLayer", 4, 1, 6, 0.0, case("PReLU")())(KEYS),
    DECODER_LAYER(TARGETS, KEYS, **TARGET_MASKS),
    case("TransformerDecoderLayer", 4, 2, 6, 0.0, norm_first=True)(ROWS, KEYS[:, 0]),
    case("TransformerEncoder", ENCODER_LAYER(), 2, None, False)(
        KEYS, mask=later(5, 5), src_key_padding_mask=PADDING
    ),
    case("TransformerDecoder", DECODER_LAYER(), 1, case("RMSNorm", 4)())(TARGETS, KEYS),
    case("Transformer", 4, 2, 1, 1, 6, 0.0)(KEYS, TARGETS, **SOURCE_MASKS, **TARGET_MASKS),
    case("PReLU")(ROWS[0]),
    case("PReLU", 2, 0.1)(IMAGES),
    *(case(name)(4 * ROWS) for name in ("Hardswish", "Hardsigmoid")),
    *(case(name)(4 * ROWS) for name in ("ReLU", "ReLU6", "LeakyReLU", "ELU", "GELU", "SiLU")),
    *(case(name)(4 * ROWS) for name in ("Softplus", "Sigmoid", "Tanh")),
    case("LeakyReLU", 0.2)(ROWS),
    case("ELU", 0.5)(ROWS),
    case("GELU", "tanh")(ROWS),
    case("Softplus", 2, 1)(ROWS),
    case("Softmax", 1)(SEQUENCES),
    case("LogSoftmax", dim=0)(ROWS),
    case("MSELoss")(ROWS, floats(3, 4)),
    case("MSELoss", None, None, "none")(ROWS, floats(3, 4)),
    case("L1Loss", reduction="sum")(ROWS, floats(3, 4)),
    case("HuberLoss")(ROWS, floats(3, 4)),
    case("HuberLoss", "none", 0.5)(ROWS, floats(3, 4)),
    case("SmoothL1Loss", beta=2.0)(ROWS, floats(3, 4)),
    case("SmoothL1Loss", reduction="sum", beta=0)(ROWS, floats(3, 4)),
    case("KLDivLoss", reduction="batchmean")(ROWS, chances(3, 4)),
    case("KLDivLoss", reduction="none", log_target=True)(ROWS, floats(3, 4)),
    case("BCELoss")(chances(3, 4), chances(3, 4)),
    case("BCELoss", weight=CLASS_WEIGHTS, reduction="sum")(chances(3, 4), chances(3, 4)),
    case("BCEWithLogitsLoss")(ROWS, chances(3, 4)),
    case("BCEWithLogitsLoss", weight=chances(1, 4), pos_weight=CLASS_WEIGHTS)(ROWS, chances(3, 4)),
    case("NLLLoss", weight=CLASS_WEIGHTS, ignore_index=3)(ROWS, LABELS),
    case("CrossEntropyLoss")(ROWS, LABELS),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, ignore_index=0, label_smoothing=0.1)(
        ROWS, LABELS
    ),
    case("CrossEntropyLoss", reduction="none")(SEQUENCES, chances(3, 2, 6)),
]

# The functions that have no layer, and the options that only a function has.
CASES += [
    case("pad", (1, 2))(ROWS),
    case("pad", (2, -1, -1, 3), value=1.5)(IMAGES),
    *(case("pad", (1, 2, 4, 0), mode)(IMAGES) for mode in ("reflect", "replicate", "circular")),
    *(case("pad", (4, -2), mode)(SEQUENCES) for mode in ("reflect", "replicate", "circular")),
    case("normalize")(SEQUENCES),
    case("normalize", 1, -1, 4.0)(SEQUENCES),
    case("normalize", 3.0, (0, 2))(SEQUENCES),
    case("normalize", np.inf, 0)(ROWS),
    case("cosine_similarity")(ROWS, floats(3, 4)),
    case("cosine_similarity", -1)(ROWS[:, None], floats(5, 4)),
    case("cosine_similarity", 1, 1e-6)(ROWS, floats(3, 1)),
    case("huber_loss", delta=0.5, weight=chances(3, 4))(ROWS, floats(3, 4)),
    case("instance_norm")(SEQUENCES),
]

# These draw random numbers, so PyTorch gives other values.
RANDOM_CASES = [
    case("Dropout", 0.3)(ROWS),
    case("Dropout2d", 0.3)(IMAGES),
    case("LSTM", 4, 2, 2, dropout=0.3)(STEPS),
    case("TransformerDecoderLayer", 4, 2, 6, 0.3)(TARGETS, KEYS, tgt_is_causal=True),
]
