"""From integers to vectors: looking up rows of a table, and one-hot codes."""

from minigrad.engine import ArrayLike, DType, Tensor, as_constant, as_tensor, context
from minigrad.frontend import Cut, no_grad, require
from minigrad.nn import init
from minigrad.nn.layer import Layer, check_supported
from minigrad.ops.creation import read_shape
from minigrad.ops.functions import arange, equal, take, where
from minigrad.ops.index import embedding_indices, one_hot_indices

__all__ = ["Embedding"]


def _read_indices(name: str, indices: ArrayLike) -> Tensor:
    tensor = as_tensor(indices)
    if tensor.dtype.kind not in "iu":
        raise TypeError(f"{name}: expected integers, got {tensor.dtype}. Use .astype(int).")
    return tensor


def one_hot(tensor: ArrayLike, num_classes: int = -1) -> Tensor:
    """For each label an int64 row with 1 in its place; by default as long as the largest needs.

    >>> mg.nn.functional.one_hot([0, 2])
    Tensor([[1, 0, 0],
            [0, 0, 1]])
    """
    labels = _read_indices("one_hot", tensor)
    if num_classes == -1:
        require("one_hot", labels.size != 0, "num_classes", "given if there are no labels", -1)
        num_classes = max(int(labels.numpy().max()), 0) + 1
    column = one_hot_indices(labels, count=num_classes, error=ValueError)[..., None]
    (count,) = read_shape("one_hot", num_classes, least=1)
    return equal(column, as_constant(arange(count))).astype("int64")


def _read_padding_idx(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"{name}: padding_idx={padding_idx} is not among the {rows} rows.")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    >>> mg.nn.functional.embedding([1, 1], [[1.0, 2.0], [3.0, 4.0]]).tolist()
    [[3.0, 4.0], [3.0, 4.0]]
    """
    check_supported("embedding", locals())
    table, indices = as_tensor(weight), _read_indices("embedding", input)
    require("embedding", table.ndim == 2, "the weight", "of shape (rows, size)", table.shape)
    indices = embedding_indices(indices, count=table.shape[0], error=IndexError)
    padding_idx = _read_padding_idx("embedding", padding_idx, table.shape[0])
    rows = take(table, indices, axis=0)
    if padding_idx is None:
        return rows
    context.interpreter.note(Cut("An embedding gives its padding_idx row no gradient"))
    return where(equal(indices, padding_idx)[..., None], rows.detach(), rows)


class Embedding(Layer):
    """A table of vectors to train, one for each integer below `num_embeddings`.

    >>> mg.nn.Embedding(10, 4)([[1, 2, 3]]).shape
    (1, 3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        check_supported("Embedding", locals())
        self.num_embeddings = self._read_size("num_embeddings", num_embeddings)
        self.embedding_dim = self._read_size("embedding_dim", embedding_dim)
        self.padding_idx = _read_padding_idx("Embedding", padding_idx, num_embeddings)
        self.weight = self._new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with no_grad():
                self.weight[self.padding_idx] = 0

    def forward(self, input: ArrayLike) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)
