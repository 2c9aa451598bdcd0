"""The checkpoint of `fit`: all that the next epoch depends on, in one file."""

import zlib
from collections.abc import Sized
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from minigrad.data.datasets import Columns
from minigrad.frontend import leaves, warn_user
from minigrad.nn import Module
from minigrad.ops.random import generator
from minigrad.optim import Optimizer
from minigrad.optim.lr_scheduler import LRScheduler
from minigrad.training.atomic import check_writable, hidden_sibling
from minigrad.training.history import History
from minigrad.training.locks import LockedFile
from minigrad.training.stopping import EarlyStopping
from minigrad.training.storage import read_state, write_state
from minigrad.training.tree import encode


@dataclass(eq=False)
class Checkpoint:
    """A run, and the file that it is kept in. docs/reference/training.md has the format."""

    path: Path
    model: Module
    optimizer: Optimizer
    scheduler: LRScheduler | None
    interval: str | None
    data: dict[str, int]

    def __post_init__(self) -> None:
        self.counts: dict[str, dict[str, int]] = {}  # see compiling.py
        self.lock = LockedFile(hidden_sibling(self.path, ".lock"))
        self.setup = {
            "optimizer": type(self.optimizer).__name__,
            "scheduler": None if self.scheduler is None else type(self.scheduler).__name__,
            "parameters": _names_by_group(self.model, self.optimizer),
        }
        self.first_settings = _settings(self._state())
        encode(self._state(), {})  # what cannot be saved should not cost an epoch to find

    def begin(self, resume: bool, epochs: int) -> tuple[History, EarlyStopping]:
        """The run so far, restored to its end. Raises if saving would fail."""
        try:
            self.lock.acquire()
        except BlockingIOError:
            raise BlockingIOError(
                f"fit: another run is using the checkpoint {self.path}. Stop it, or choose "
                "another path."
            ) from None
        except OSError:
            pass  # `check_writable` says why, and a finished run needs no writing
        if self.path.is_file() and not resume:
            raise FileExistsError(
                f"fit: the checkpoint {self.path} exists. Pass resume=True to continue that run, "
                "or remove the file or choose another path to start a new one."
            )
        if not self.path.is_file():
            check_writable(self.path)
            return History(), EarlyStopping()
        return self._restore(epochs)

    def save(self, history: History, stopping: EarlyStopping, interval: str) -> None:
        training = {
            "epoch": len(history),
            "setup": {**self.setup, "scheduler_interval": interval},
            "data": self.data,
            "plain_steps": self.counts,
            "first_settings": self.first_settings,
            "history": asdict(history),
            "stopping": vars(stopping),
            **self._state(),
        }
        write_state(self.path, self.model.state_dict(), training)

    def _state(self) -> dict[str, Any]:
        scheduler = None if self.scheduler is None else self.scheduler.state_dict()
        random = generator().bit_generator.state
        return {"optimizer": self.optimizer.state_dict(), "scheduler": scheduler, "random": random}

    def _set_state(self, weights: dict[str, Any], state: dict[str, Any]) -> None:
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        generator().bit_generator.state = state["random"]

    def _restore(self, epochs: int) -> tuple[History, EarlyStopping]:
        """Take all of a saved run, or change nothing."""
        weights, training = read_state(self.path)
        old_weights, old_state = self.model.state_dict(), self._state()
        try:
            if training is None:
                raise ValueError(
                    "it holds no training state, so fit did not write it. To start from its "
                    "weights, call model.load_state_dict(mg.load(path)) and give fit another path"
                )
            # Format 1 has no metrics, stopping or scheduler_interval.
            history = History(**training["history"])
            stopping = EarlyStopping(**training.get("stopping", {}))
            setup = {"scheduler_interval": "epoch", **training["setup"]}
            if len(history) < epochs and not stopping.stopped:
                check_writable(self.path)
            self.model.load_state_dict(weights)  # first, for it words a wrong model best
            self.model.load_state_dict(stopping.best_weights or weights)  # they must fit at the end
            self.interval = self.interval or setup["scheduler_interval"]
            for key, given in {**self.setup, "scheduler_interval": self.interval}.items():
                if setup[key] != given:
                    role = "list of parameter groups" if key == "parameters" else key
                    raise ValueError(f"its {role} is {setup[key]}, but fit was given {given}")
            self._set_state(weights, training)
            first_settings, last_settings = training["first_settings"], _settings(training)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            self._set_state(old_weights, old_state)
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"fit: cannot resume from {self.path}: {cause.rstrip('.')}.") from None
        if self.first_settings not in (first_settings, last_settings):
            warn_user(
                f"fit: the run in {self.path} goes on with its own optimiser and scheduler "
                f"settings, which began as {first_settings}, and not with {self.first_settings}. "
                "To change them, start a new run from model.load_state_dict(mg.load(path))."
            )
        for key, old in training.get("data", {}).items():
            if (new := self.data.get(key, old)) != old:
                warn_user(f"fit: {self.path} ran on other data: its {key} is {old}, not {new}.")
                break
        self.first_settings, self.counts = first_settings, training.get("plain_steps", {})
        return history, stopping


def describe_data(loader: object, validation: object) -> dict[str, int]:
    """What can be told of the data without reading a data set, which may draw random numbers."""
    facts = {}
    for name, batches in ("examples", loader), ("validation examples", validation):
        if isinstance(dataset := getattr(batches, "dataset", None), Sized):
            facts[f"number of {name}"] = len(dataset)
        if isinstance(dataset, Columns):  # about 64 rows, so that mapped arrays stay on disk
            rows = leaves(Columns.__getitem__(dataset, slice(0, None, len(dataset) // 64 + 1)))
            facts[f"checksum of {name}"] = zlib.crc32(b"".join(x.numpy().tobytes() for x in rows))
    return facts | ({"number of batches": len(loader)} if isinstance(loader, Sized) else {})


def _names_by_group(model: Module, optimizer: Optimizer) -> list[list[str]]:
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    groups = [group["params"] for group in optimizer.param_groups]
    if any(id(parameter) not in names for group in groups for parameter in group):
        raise ValueError(
            "fit: the optimiser trains a tensor that is not among the model's parameters, so the "
            "checkpoint would lack it. Make it an nn.Parameter attribute of the model."
        )
    return [[names[id(parameter)] for parameter in group] for group in groups]


def _settings(state: dict[str, Any]) -> list[dict[str, Any]]:
    """The plain values, such as `lr`, of each parameter group and of the scheduler."""
    return [
        {name: value for name, value in part.items() if isinstance(value, (int, float, tuple))}
        for part in (*state["optimizer"]["param_groups"], state["scheduler"] or {})
    ]
