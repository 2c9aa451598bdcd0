"""Optimisers and learning-rate schedules, as in PyTorch."""

import typing as _typing

from minigrad import _lazy
from minigrad.frontend import hints as _hints
from minigrad.optim import lr_scheduler as lr_scheduler
from minigrad.optim.adagrad import Adadelta as Adadelta
from minigrad.optim.adagrad import Adagrad as Adagrad
from minigrad.optim.adam import Adam as Adam
from minigrad.optim.adam import AdamW as AdamW
from minigrad.optim.lbfgs import LBFGS as LBFGS
from minigrad.optim.optimizer import Optimizer as Optimizer
from minigrad.optim.rmsprop import RMSprop as RMSprop
from minigrad.optim.sgd import SGD as SGD

if not _typing.TYPE_CHECKING:
    __all__ = [*_lazy.callables(globals()), "lr_scheduler"]
    __getattr__ = _hints.lacking(__name__, "optim", "docs/reference/models.md lists them all.")
