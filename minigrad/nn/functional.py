"""The layers and losses as functions, for those who hold the weights themselves."""

import typing as _typing

from minigrad.frontend import hints as _hints
from minigrad.nn.activation import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
    relu6,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from minigrad.nn.adaptive import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool2d
from minigrad.nn.attention import scaled_dot_product_attention
from minigrad.nn.conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from minigrad.nn.directions import cosine_similarity, normalize
from minigrad.nn.dropout import dropout, dropout2d
from minigrad.nn.embedding import embedding, one_hot
from minigrad.nn.group_norm import group_norm, instance_norm
from minigrad.nn.linear import linear
from minigrad.nn.loss import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from minigrad.nn.normalization import batch_norm, layer_norm, rms_norm
from minigrad.nn.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from minigrad.nn.rearrange import pad, pixel_shuffle
from minigrad.nn.upsample import interpolate

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "pixel_shuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.lacking(__name__, "F", "docs/models.md lists the functions.")
