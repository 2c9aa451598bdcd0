"""Layers and losses, with PyTorch's names, arguments, initialisation and state dict keys.

Each module lists its layers in its own `__all__`.
"""

import typing as _typing

from minigrad import _lazy
from minigrad.frontend import hints as _hints
from minigrad.nn import functional as functional
from minigrad.nn import init as init
from minigrad.nn import utils as utils
from minigrad.nn.activation import *
from minigrad.nn.adaptive import *
from minigrad.nn.attention import *
from minigrad.nn.cells import *
from minigrad.nn.containers import *
from minigrad.nn.conv import *
from minigrad.nn.dropout import *
from minigrad.nn.embedding import *
from minigrad.nn.group_norm import *
from minigrad.nn.linear import *
from minigrad.nn.loss import *
from minigrad.nn.module import *
from minigrad.nn.normalization import *
from minigrad.nn.parameter import *
from minigrad.nn.pooling import *
from minigrad.nn.rearrange import *
from minigrad.nn.recurrent import *
from minigrad.nn.transformer import *
from minigrad.nn.transformer_layers import *
from minigrad.nn.upsample import *

if not _typing.TYPE_CHECKING:
    __all__ = [*_lazy.callables(globals()), "functional", "init", "utils"]
    __getattr__ = _hints.lacking(
        __name__, "nn", "docs/reference/models.md lists the layers. Write another as an nn.Module."
    )
