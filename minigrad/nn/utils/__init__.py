"""Gradient clipping, where PyTorch's users look for it."""

import typing as _typing

from minigrad.frontend import hints as _hints
from minigrad.optim.clip import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_"]

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.lacking(__name__, "nn.utils")
