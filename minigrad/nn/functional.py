"""The layers and losses as functions, for those who hold the weights themselves."""

import typing as _typing

from minigrad import _lazy
from minigrad.frontend import hints as _hints
from minigrad.nn.activation import elu as elu
from minigrad.nn.activation import gelu as gelu
from minigrad.nn.activation import gumbel_softmax as gumbel_softmax
from minigrad.nn.activation import hardsigmoid as hardsigmoid
from minigrad.nn.activation import hardswish as hardswish
from minigrad.nn.activation import leaky_relu as leaky_relu
from minigrad.nn.activation import log_softmax as log_softmax
from minigrad.nn.activation import prelu as prelu
from minigrad.nn.activation import relu as relu
from minigrad.nn.activation import relu6 as relu6
from minigrad.nn.activation import sigmoid as sigmoid
from minigrad.nn.activation import silu as silu
from minigrad.nn.activation import softmax as softmax
from minigrad.nn.activation import softplus as softplus
from minigrad.nn.activation import tanh as tanh
from minigrad.nn.adaptive import adaptive_avg_pool1d as adaptive_avg_pool1d
from minigrad.nn.adaptive import adaptive_avg_pool2d as adaptive_avg_pool2d
from minigrad.nn.adaptive import adaptive_max_pool2d as adaptive_max_pool2d
from minigrad.nn.attention import scaled_dot_product_attention as scaled_dot_product_attention
from minigrad.nn.conv import conv1d as conv1d
from minigrad.nn.conv import conv2d as conv2d
from minigrad.nn.conv import conv3d as conv3d
from minigrad.nn.conv import conv_transpose1d as conv_transpose1d
from minigrad.nn.conv import conv_transpose2d as conv_transpose2d
from minigrad.nn.directions import cosine_similarity as cosine_similarity
from minigrad.nn.directions import normalize as normalize
from minigrad.nn.dropout import dropout as dropout
from minigrad.nn.dropout import dropout2d as dropout2d
from minigrad.nn.embedding import embedding as embedding
from minigrad.nn.embedding import one_hot as one_hot
from minigrad.nn.group_norm import group_norm as group_norm
from minigrad.nn.group_norm import instance_norm as instance_norm
from minigrad.nn.loss import binary_cross_entropy as binary_cross_entropy
from minigrad.nn.loss import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from minigrad.nn.loss import huber_loss as huber_loss
from minigrad.nn.loss import kl_div as kl_div
from minigrad.nn.loss import l1_loss as l1_loss
from minigrad.nn.loss import mse_loss as mse_loss
from minigrad.nn.loss import smooth_l1_loss as smooth_l1_loss
from minigrad.nn.normalization import layer_norm as layer_norm
from minigrad.nn.normalization import rms_norm as rms_norm
from minigrad.nn.pooling import avg_pool1d as avg_pool1d
from minigrad.nn.pooling import avg_pool2d as avg_pool2d
from minigrad.nn.pooling import avg_pool3d as avg_pool3d
from minigrad.nn.pooling import max_pool1d as max_pool1d
from minigrad.nn.pooling import max_pool2d as max_pool2d
from minigrad.nn.pooling import max_pool3d as max_pool3d
from minigrad.nn.rearrange import pad as pad
from minigrad.nn.rearrange import pixel_shuffle as pixel_shuffle
from minigrad.nn.upsample import interpolate as interpolate
from minigrad.ops.nn.batch_norm import batch_norm as batch_norm
from minigrad.ops.nn.cross_entropy import cross_entropy as cross_entropy
from minigrad.ops.nn.cross_entropy import nll_loss as nll_loss
from minigrad.ops.nn.linear import linear as linear

if not _typing.TYPE_CHECKING:
    __all__ = _lazy.callables(globals())
    __getattr__ = _hints.lacking(__name__, "F", "docs/reference/models.md lists the functions.")
