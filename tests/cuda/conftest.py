import shutil
import sys

import numpy as np
import pytest

from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import current_build
from tests.cuda import card
from tests.cuda.simulator import cuda

if not (card.real_name() or (sys.platform == "linux" and shutil.which("g++"))):
    collect_ignore_glob = ["*"]  # The simulator cannot be built.


@pytest.fixture
def checked(monkeypatch):
    """On the simulator, each access is checked for bounds, alignment and races.

    Temporary arrays get memory of their own, so that a loop cannot stray from one to the next.
    """
    make = Schedule.__init__

    def with_arrays_apart(self, *args):
        make(self, *args)
        views = (view for step in self.steps for view in (*step.reads(), *step.writes()))
        for x in dict.fromkeys(view.buffer for view in views):
            if x.size and not x.slot and current_build().target.name == "cuda":
                self.outside.append(x)
                x.slot, x.offset = self.flag.slot + len(self.outside), 0
                x.array = np.full(x.size, np.nan if x.dtype.kind == "f" else 1, x.dtype)

    monkeypatch.setattr(Schedule, "__init__", with_arrays_apart)
    with card.checked_if(True):
        yield


@pytest.fixture
def counts():
    """Of the simulator's captures, compiles and launches."""
    if card.real_name():
        pytest.skip("only the simulator counts")
    return cuda.counts
