"""Schedules that change an optimiser's learning rates. Call `step` after the optimiser's own."""

import typing as _typing

from minigrad import _lazy
from minigrad.frontend import hints as _hints
from minigrad.optim.lr_scheduler.base import *
from minigrad.optim.lr_scheduler.formulas import *
from minigrad.optim.lr_scheduler.one_cycle import *
from minigrad.optim.lr_scheduler.plateau import *
from minigrad.optim.lr_scheduler.sequential import *

if not _typing.TYPE_CHECKING:
    __all__ = _lazy.callables(globals())
    __getattr__ = _hints.lacking(__name__, "lr_scheduler", "LambdaLR can follow any formula.")
