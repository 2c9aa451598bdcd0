"""Optimisers and learning-rate schedules, as in PyTorch."""

import typing as _typing

from minigrad.frontend import hints as _hints
from minigrad.optim import lr_scheduler
from minigrad.optim.adagrad import Adadelta, Adagrad
from minigrad.optim.adam import Adam, AdamW
from minigrad.optim.lbfgs import LBFGS
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.rmsprop import RMSprop
from minigrad.optim.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.lacking(__name__, "optim", "docs/models.md lists the optimisers.")
