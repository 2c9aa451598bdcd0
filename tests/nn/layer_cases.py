"""One table of layer calls, written so that PyTorch can run each as it stands."""

from typing import NamedTuple

import numpy as np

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
        return getattr(library, self.layer)(*self.args, **options, **more)

    def call(self, layer, inputs, convert=np.asarray):
        """The outputs, as a list."""
        if self.layer in ("LSTM", "LSTMCell") and len(inputs) == 3:
            inputs = inputs[0], tuple(inputs[1:])
        options = {
            k: convert(v) if type(v) is np.ndarray else v for k, v in self.call_options.items()
        }
        return flat(layer(*inputs, **options))


def flat(out):
    if isinstance(out, tuple):
        return [leaf for part in out for leaf in flat(part)]
    return [] if out is None else [out]


def case(layer, *args, **options):
    return lambda *inputs, **call_options: Case(layer, args, options, inputs, call_options)


ROWS, SEQUENCES, IMAGES = floats(3, 4), floats(3, 2, 6), floats(3, 2, 5, 6)
VOLUMES = floats(2, 2, 3, 4, 3)
LABELS, CLASS_WEIGHTS = np.array([0, 3, 1]), np.float32([1, 2, 0.5, 3])
QUERIES, KEYS = floats(3, 2, 4), floats(5, 2, 4)
STEPS = floats(2, 3, 4)
PADDING = np.arange(5) >= np.array([[5], [3]])

CASES = [
    case("Identity", 7, anything=True)(ROWS),
    case("Linear", 4, 2)(ROWS),
    case("Linear", 6, 2, bias=False, device="cpu")(SEQUENCES),
    case("Linear", 4, 2)(ROWS[0]),
    case("Flatten")(IMAGES),
    case("Flatten", 0, 1)(SEQUENCES),
    case("Conv1d", 2, 4, 3, 2, 1)(SEQUENCES),
    case("Conv1d", 2, 2, 3, padding=2, padding_mode="circular")(SEQUENCES),
    case("Conv2d", 2, 3, 3, padding_mode="zeros")(IMAGES),
    case("Conv2d", 2, 4, (2, 3), (2, 1), (1, 2), (1, 2), 2, False)(IMAGES),
    case("Conv2d", 2, 2, 3, padding="same", groups=2)(IMAGES[0]),
    case("Conv2d", 2, 1, (2, 3), padding="same", padding_mode="reflect")(IMAGES),
    case("Conv2d", 2, 1, 3, 2, (2, 1), padding_mode="replicate")(IMAGES[0]),
    case("Conv3d", 2, 1, 2, padding="valid")(VOLUMES),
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
    case("BatchNorm1d", 4)(ROWS),
    case("BatchNorm1d", 2, 1e-3, None, False)(SEQUENCES),
    case("BatchNorm2d", 2, momentum=0.3)(IMAGES),
    case("BatchNorm2d", 2, track_running_stats=False)(IMAGES),
    case("LayerNorm", 4)(ROWS),
    case("LayerNorm", [2, 6], 1e-3, bias=False)(SEQUENCES),
    case("LayerNorm", 6, elementwise_affine=False)(SEQUENCES),
    case("Dropout", 0.0)(ROWS),
    case("Dropout", 1.0)(ROWS),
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
    case("BCEWithLogitsLoss")(ROWS, chances(3, 4)),
    case("BCEWithLogitsLoss", weight=chances(1, 4), pos_weight=CLASS_WEIGHTS)(ROWS, chances(3, 4)),
    case("NLLLoss", weight=CLASS_WEIGHTS, ignore_index=3)(ROWS, LABELS),
    case("CrossEntropyLoss")(ROWS, LABELS),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, ignore_index=0, label_smoothing=0.1)(
        ROWS, LABELS
    ),
    case("CrossEntropyLoss", reduction="none")(SEQUENCES, chances(3, 2, 6)),
]
