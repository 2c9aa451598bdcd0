"""Gradient clipping, padding and flattening, where PyTorch's users look for them."""

import typing as _typing
from collections.abc import Iterable

from minigrad.engine import ArrayLike, Tensor, as_tensor, upkeep
from minigrad.frontend import hints as _hints
from minigrad.nn.utils import rnn as rnn
from minigrad.ops.arguments import check_shape
from minigrad.ops.functions import concatenate
from minigrad.optim.clip import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined. Gradients flow back to them.

    >>> mg.nn.utils.parameters_to_vector(mg.nn.Linear(3, 2).parameters()).shape
    (8,)
    """
    return concatenate(parameters, axis=None)


def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Tensor]) -> None:
    """Copy the pieces of `vec` into the parameters, off the tape. Each keeps its dtype."""
    vec, parameters, end = as_tensor(vec), list(parameters), 0
    check_shape("vector_to_parameters", "a vector", vec.shape, (sum(p.size for p in parameters),))
    with upkeep():
        for parameter in parameters:
            start, end = end, end + parameter.size
            parameter[...] = vec[start:end].reshape(parameter.shape)


if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.lacking(__name__, "nn.utils")
