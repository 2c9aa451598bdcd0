"""Schedules that change an optimiser's learning rates. Call `step` after the optimiser's own."""

import typing as _typing

from minigrad.frontend import hints as _hints
from minigrad.optim.lr_scheduler.base import LRScheduler
from minigrad.optim.lr_scheduler.formulas import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    StepLR,
)
from minigrad.optim.lr_scheduler.one_cycle import OneCycleLR
from minigrad.optim.lr_scheduler.plateau import ReduceLROnPlateau
from minigrad.optim.lr_scheduler.sequential import SequentialLR

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.lacking(__name__, "lr_scheduler", "LambdaLR can follow any formula.")
