"""The two kinds of block in a transformer (Vaswani et al., 2017)."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from minigrad.engine import ArrayLike, DType, Tensor, as_tensor
from minigrad.frontend import require
from minigrad.nn.activation import gelu, relu
from minigrad.nn.attention import MultiheadAttention
from minigrad.nn.dropout import Dropout
from minigrad.nn.linear import Linear
from minigrad.nn.module import Module
from minigrad.nn.normalization import LayerNorm

__all__ = ["TransformerDecoderLayer", "TransformerEncoderLayer"]

Branch = Callable[[Tensor], Tensor]
Mask = ArrayLike | None

_ACTIVATIONS: dict[str, Branch] = {"relu": relu, "gelu": gelu}


class _Block(Module):
    """Attention, once or twice, and then a small network: each a branch that is added to `x`."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Branch = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        is_known = callable(activation) or activation in _ACTIVATIONS
        require(type(self).__name__, is_known, "activation", "relu, gelu or a function", activation)
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            heads = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            self.add_module(name, heads)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        branches = range(1, len(self._attentions) + 2)
        for number in branches:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **common))
        for number in branches:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]
        self.norm_first = norm_first

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _run(self, input: ArrayLike, *attentions: Branch) -> Tensor:
        x = as_tensor(input)
        for number, branch in enumerate((*attentions, self._feed_forward), 1):
            norm, drop = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + drop(branch(norm(x))) if self.norm_first else norm(x + drop(branch(x)))
        return x


def _attend(
    layer: Module, memory: ArrayLike | None, mask: Mask, padding: Mask, is_causal: bool, x: Tensor
) -> Any:
    """What `x` finds in `memory` or, without one, in itself."""
    keys = x if memory is None else memory
    masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
    return layer(x, keys, keys, need_weights=False, **masks)[0]


class TransformerEncoderLayer(_Block):
    """Self-attention and a two-layer network, each with a skip, dropout and layer norm.

    Shapes and masks are those of `MultiheadAttention`. `is_causal` needs no mask.

    >>> layer = mg.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    >>> layer(mg.ones((2, 5, 8), "float32"), is_causal=True).shape
    (2, 5, 8)
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: ArrayLike,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = src_mask, src_key_padding_mask, is_causal
        return self._run(src, partial(_attend, self.self_attn, None, *masks))


class TransformerDecoderLayer(_Block):
    """A `TransformerEncoderLayer` that also attends to `memory`, the encoder's output."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        tgt_masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        to_memory = partial(_attend, self.multihead_attn, as_tensor(memory), *memory_masks)
        return self._run(tgt, partial(_attend, self.self_attn, None, *tgt_masks), to_memory)
