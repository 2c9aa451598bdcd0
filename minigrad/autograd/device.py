"""Where an array lies: on the host as NumPy's, or on an NVIDIA card as CuPy's."""

import functools
import importlib
import os
from typing import Any, TypeGuard

import numpy as np

CPU, CUDA = "cpu", "cuda"
# CuPy's array type, once the card is in use. Until then, one look at this set settles all matters.
CARD_ARRAYS: set[type] = set()


def cupy() -> Any:
    """CuPy, which is imported when a Tensor first goes to the card."""
    module, process = _start()
    if process != os.getpid():
        raise RuntimeError(
            "The card cannot be used in a forked child of a process that has used it. Start "
            "workers with multiprocessing.get_context('spawn'), or move Tensors .to('cpu') first."
        )
    return module


@functools.cache
def _start() -> tuple[Any, int]:
    try:
        module = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy, which could not be imported: {error}. Install minigrad's "
            "[cuda12] or [cuda13] extra, whichever version of CUDA `nvidia-smi` shows."
        ) from error
    try:
        module.cuda.runtime.getDeviceProperties(0)
    except module.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"device='cuda' found no NVIDIA card with a driver that suits CuPy: {error}. Check "
            "that `nvidia-smi` lists one (in a hosted notebook, choose a GPU), or use 'cpu'."
        ) from error
    CARD_ARRAYS.add(module.ndarray)
    return module, os.getpid()


def read_device(name: str, device: object) -> str:
    """A device as users name it. None is the CPU."""
    if device is None or str(device) == CPU:
        return CPU
    if str(device) not in (CUDA, "cuda:0"):
        raise ValueError(
            f"{name}: expected the device 'cpu' or 'cuda', got {device!r}. To change a dtype use "
            ".astype, and to choose among cards set CUDA_VISIBLE_DEVICES."
        )
    cupy()
    return CUDA


def on_card(array: object) -> bool:
    return type(array) in CARD_ARRAYS


def device_of(value: object) -> str:
    """Of an array, a Tensor or a Spec. All else is on the host."""
    is_cuda = CARD_ARRAYS and (on_card(value) or getattr(value, "device", CPU) == CUDA)
    return CUDA if is_cuda else CPU


def to_host(array: Any) -> Any:
    """A copy of an array that is on the card. Anything else stays as it is."""
    return cupy().asnumpy(array) if on_card(array) else array


def to_card(array: Any) -> Any:
    return cupy().asarray(array)


def to_device(array: Any, device: str) -> Any:
    """The array itself if it is there already, or else a copy."""
    return to_host(array) if device == CPU else to_card(array)


def is_array(value: object) -> TypeGuard[Any]:
    return isinstance(value, np.ndarray) or on_card(value)


def array_to_card(value: object) -> Any:
    """`to_card` of an array of numbers. Anything else stays as it is."""
    return to_card(value) if is_array(value) and value.dtype.kind in "biuf" else value
