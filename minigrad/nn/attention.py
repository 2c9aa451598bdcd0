"""Attention. In the shapes, L counts the queries, S the keys, H the heads and E the features."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from minigrad.autograd.spec import Shape, same, same_shape
from minigrad.engine import ArrayLike, DType, Tensor, array_of, as_tensor, assign, upkeep
from minigrad.frontend import require
from minigrad.nn import init
from minigrad.nn.dropout import dropout, read_probability
from minigrad.nn.layer import Layer, check_supported, shape_error
from minigrad.nn.linear import Linear
from minigrad.ops.creation import tri
from minigrad.ops.functions import broadcast_to, isfinite, multiply, softmax, split, where
from minigrad.ops.nn.linear import linear
from minigrad.ops.shape import as_dtype, broadcasts_to
from minigrad.ops.softmax import mask_scores

__all__ = ["MultiheadAttention"]


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, where `scale` is `1 / sqrt(E)` by default.

    A bool mask is True where a query may look; a float mask is added to the scores. A query that
    may look nowhere gives zeros. A NaN key does not reach the queries that it is hidden from, and
    nor does a NaN value that is hidden from all.

    >>> q = mg.zeros((2, 1))
    >>> mg.nn.functional.scaled_dot_product_attention(q, q, [[2.0], [4.0]], is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    name = "scaled_dot_product_attention"
    check_supported(name, locals())
    q, k, v = as_tensor(query), as_tensor(key), as_tensor(value)
    are_matrices = min(q.ndim, k.ndim, v.ndim) >= 2
    fits = are_matrices and same(q.shape[-1], k.shape[-1]) and same(k.shape[-2], v.shape[-2])
    expected = "(..., L, E), (..., S, E) and (..., S, Ev)"
    require(name, fits, "query, key and value", expected, (q.shape, k.shape, v.shape))
    masks = [] if attn_mask is None else [as_tensor(attn_mask)]
    weights, seen = _attention_weights(q, k, masks, is_causal, scale)
    return dropout(weights, dropout_p) @ _zero_unseen(v, seen)


def _attention_weights(
    q: Tensor, k: Tensor, masks: Sequence[Tensor], is_causal: bool, scale: float | None = None
) -> tuple[Tensor, Tensor | None]:
    """The weights, (..., L, S), and whether any query sees each key, (..., S); None for all."""
    factor = q.shape[-1] ** -0.5 if scale is None else float(scale)
    if not masks and not is_causal:
        return softmax((q * factor) @ k.mT), None

    # A weight of 0 does not hide a NaN from a product. So a key that is not finite is replaced by
    # zeros, and gives NaN only to the queries that see it.
    with upkeep():
        is_finite = isfinite(k)
    scores = (q * factor) @ where(is_finite, k, 0).mT  # (..., L, S)
    biases = [_as_bias(mask, scores) for mask in masks]
    if is_causal:
        with upkeep():
            causal = _as_bias(tri(k=0, shape=scores.shape[-2:], dtype=np.dtype(bool)), scores)
        biases.append(causal.detach())
    bias = sum(biases[1:], biases[0])
    # The softmax of a row that is all -inf is NaN. Such a row is left unmasked, and then zeroed.
    sighted = (bias != -math.inf).any(-1, keepdims=True) if masks else None
    scores = scores + (bias if sighted is None else where(sighted, bias, 0))
    with upkeep():  # hidden cells get no weight and so no gradient: only their values need change
        visible, number = (bias if bias.ndim > 1 else bias[None]) != -math.inf, scores.dtype.type
        nan_marks = where(is_finite.all(-1)[..., None, :], 0, number(np.nan))
        masked = where(visible.any(-1, keepdims=True), number(-np.inf), 0)
        assign(scores, array_of(mask_scores(scores, bias, nan_marks, masked)))
        seen = visible.any(-2) if _may_hide_keys(masks, is_causal, scores.shape) else None
    return softmax(scores) if sighted is None else multiply(softmax(scores), sighted), seen


def _may_hide_keys(masks: Sequence[Tensor], is_causal: bool, scores: Shape) -> bool:
    """Whether some key may be hidden from every query."""
    return bool(masks) or (is_causal and scores[-2] != scores[-1])


def _visible(masks: Sequence[Tensor], is_causal: bool, scores: Shape) -> Tensor:
    """Where a query may look under all the masks together."""
    allowed = [mask if mask.dtype == bool else mask != -math.inf for mask in masks]
    if is_causal:
        allowed.append(tri(k=0, shape=scores[-2:], dtype=np.dtype(bool)))
    return functools.reduce(np.logical_and, allowed)


def _zero_unseen(x: Tensor, seen: Tensor | None) -> Tensor:
    """Keys or values, with zeros for those that no query sees."""
    if seen is None:
        return x
    with upkeep():
        seen = seen[..., None]
    return where(seen, x, 0)


def _as_bias(mask: Tensor, scores: Tensor) -> Tensor:
    """What to add to the scores: -inf where a bool mask is False."""
    if mask.ndim == 0 or not broadcasts_to(mask.shape, scores.shape):
        raise shape_error("attention", f"a mask to broadcast to the scores, {scores.shape}", mask)
    if mask.dtype.kind == "f":
        return as_dtype(mask, scores.dtype)
    if mask.dtype != bool:
        raise TypeError(
            f"attention: a mask holds bools that select, or floats that are added; {mask.dtype} "
            "could mean either. Use .astype(bool)."
        )
    return where(mask, 0, scores.dtype.type(-np.inf))


class MultiheadAttention(Layer):
    """Projects queries, keys and values, attends with each head, and mixes the heads' results.

    Inputs are (L, N, E), or (N, L, E) if `batch_first`, or (L, E). Unlike in
    `scaled_dot_product_attention`, a bool mask is True where a query may *not* look.

    >>> x = mg.ones((2, 5, 8), "float32")
    >>> out, weights = mg.nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x, is_causal=True)
    >>> out.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name = "MultiheadAttention"
        check_supported(name, locals())
        self.embed_dim = self._read_size("embed_dim", embed_dim)
        self.num_heads = self._read_divisor("num_heads", num_heads, embed_dim=embed_dim)
        self.head_dim = embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else self._read_size("kdim", kdim)
        self.vdim = embed_dim if vdim is None else self._read_size("vdim", vdim)
        self.dropout, self.batch_first = read_probability(name, dropout), batch_first

        def projection(rows: int, columns: int) -> Tensor:
            return init.xavier_uniform_(self._new_parameter((rows, columns), device, dtype))

        stacked = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = projection(3 * embed_dim, embed_dim) if stacked else None
        if not stacked:
            self.q_proj_weight = projection(embed_dim, embed_dim)
            self.k_proj_weight = projection(embed_dim, self.kdim)
            self.v_proj_weight = projection(embed_dim, self.vdim)
        self.in_proj_bias = self._new_parameter((3 * embed_dim,), device, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and, if `need_weights`, how much each query looked at each key.

        `key_padding_mask` is (N, S); `attn_mask` is (L, S) or (N * H, L, S).
        """
        q, k, v = (as_tensor(x) for x in (query, key, value))
        self._check_inputs(q, k, v)
        q, k, v = map(self._swap_batch, (q, k, v))
        scores = (*q.shape[:-2], self.num_heads, q.shape[-2], k.shape[-2])  # (N, H, L, S)
        masks = self._read_masks(scores, attn_mask, key_padding_mask)
        if _may_hide_keys(masks, is_causal, scores):  # a NaN would reach the weights' gradients
            with upkeep():
                used = _visible(masks, is_causal, scores).any(-2)
                used = broadcast_to(used, (*scores[:-2], scores[-1])).any(-2)  # by any head
            k, v = _zero_unseen(k, used), _zero_unseen(v, used)
        q, k, v = map(self._split_heads, self._project([q, k, v]))
        weights, seen = _attention_weights(q, k, masks, is_causal)
        weights = dropout(weights, self.dropout, self.training)
        heads = weights @ _zero_unseen(v, seen)
        out = self.out_proj(self._swap_batch(heads.swapaxes(-3, -2).flatten(-2)))
        if not need_weights:
            return out, None
        return out, weights.mean(-3) if average_attn_weights else weights

    def _check_inputs(self, q: Tensor, k: Tensor, v: Tensor) -> None:
        batch = 0 if self.batch_first else 1
        fits = q.ndim == k.ndim == v.ndim in (2, 3) and same(q.shape[-1], self.embed_dim)
        fits = fits and same(k.shape[-1], self.kdim)
        fits = fits and same_shape(v.shape, (*k.shape[:-1], self.vdim))
        if not (fits and (q.ndim == 2 or same(q.shape[batch], k.shape[batch]))):
            queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"MultiheadAttention: with batch_first={self.batch_first}, expected query "
                f"({queries}, {self.embed_dim}), key ({keys}, {self.kdim}) and value "
                f"({keys}, {self.vdim}); got {q.shape}, {k.shape} and {v.shape}."
            )

    def _swap_batch(self, x: Tensor) -> Tensor:
        """From the caller's layout to (N, L, E), or back."""
        return x.swapaxes(0, 1) if x.ndim == 3 and not self.batch_first else x

    def _project(self, inputs: list[Tensor]) -> list[Tensor]:
        stacked, bias = self.in_proj_weight, self.in_proj_bias
        if stacked is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = split(stacked, 3)
        biases = [None] * 3 if bias is None else split(bias, 3)
        return list(map(linear, inputs, weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """From (N, L, E) to (N, H, L, E / H)."""
        return x.reshape(*x.shape[:-1], self.num_heads, self.head_dim).swapaxes(-3, -2)

    def _read_masks(
        self, scores: Shape, attn_mask: ArrayLike | None, key_padding_mask: ArrayLike | None
    ) -> list[Tensor]:
        """The masks as `scaled_dot_product_attention` reads them, for scores (N, H, L, S)."""
        *batch, heads, queries, keys = scores
        masks = []
        if attn_mask is not None:
            each_head = (math.prod(batch) * heads, queries, keys)
            mask = _read_mask("attn_mask", attn_mask, [(queries, keys), each_head])
            masks.append(mask if mask.ndim == 2 else mask.reshape(scores))
        if key_padding_mask is not None:
            mask = _read_mask("key_padding_mask", key_padding_mask, [(*batch, keys)])
            masks.append(mask[..., None, None, :])
        return masks


def _read_mask(argument: str, value: ArrayLike, shapes: list[Shape]) -> Tensor:
    mask = as_tensor(value)
    if not any(same_shape(mask.shape, shape) for shape in shapes):
        expected = f"{argument} of shape {' or '.join(map(str, shapes))}"
        raise shape_error("MultiheadAttention", expected, mask)
    return ~mask if mask.dtype == bool else mask
