"""Vectors as directions: scaling them to length 1, and the cosine of the angle between two."""

from collections.abc import Sequence

from minigrad.engine import ArrayLike, Tensor, array_of, as_tensor, assign, broadcast, upkeep
from minigrad.ops.functions import broadcast_to, maximum
from minigrad.ops.linalg import norm
from minigrad.ops.shape import read_axes


def normalize(
    input: ArrayLike, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> Tensor:
    """Divide each vector along `dim` by its `p`-norm, or by `eps` if that is larger.

    >>> mg.nn.functional.normalize([[3.0, 4.0]])
    Tensor([[0.6, 0.8]])
    """
    x = lengths = as_tensor(input)
    if x.dtype == "float16":  # in which `eps` is zero
        return normalize(x.astype("float32"), p, dim, eps).astype(x.dtype)
    for done, axis in enumerate(read_axes("normalize", dim, x.ndim)):  # a norm of norms
        lengths = norm(lengths, 1 if p == 0 and done else p, axis, keepdims=True)
    return x / maximum(lengths, float(eps))


def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The dot product along `dim`, over both lengths. The two inputs broadcast.

    >>> mg.nn.functional.cosine_similarity([[3.0, 4.0]], [[0.0, 2.0]])
    Tensor([0.8])
    """
    pair = as_tensor(x1), as_tensor(x2)
    shape = broadcast(*(x.shape for x in pair))
    a, b = (normalize(broadcast_to(x, shape), 2, dim, eps) for x in pair)
    cosine = (a * b).sum(dim)
    with upkeep():  # this only removes rounding, so it has no gradient and no price
        assign(cosine, array_of(cosine.clip(-1, 1)))
    return cosine
