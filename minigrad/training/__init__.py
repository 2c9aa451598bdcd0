"""The training loop, and the files that keep its results."""

from minigrad.training.evaluation import evaluate, predict
from minigrad.training.history import History as History
from minigrad.training.loop import fit
from minigrad.training.storage import load, save

__all__ = ["evaluate", "fit", "load", "predict", "save"]
