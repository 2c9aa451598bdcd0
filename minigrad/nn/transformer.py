"""Stacks of transformer blocks, and the whole encoder-decoder model."""

import copy
import math
from typing import Any

from minigrad.engine import ArrayLike, DType, Tensor
from minigrad.frontend import arguments_in, read_int
from minigrad.nn import init
from minigrad.nn import transformer_layers as blocks
from minigrad.nn.activation import relu
from minigrad.nn.containers import ModuleList
from minigrad.nn.module import Module
from minigrad.nn.normalization import LayerNorm
from minigrad.nn.transformer_layers import Branch, Mask
from minigrad.ops.functions import full, triu

__all__ = ["Transformer", "TransformerDecoder", "TransformerEncoder"]


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.num_layers = read_int(type(self).__name__, "num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _run(self, x: Any, *memory: ArrayLike, **masks: Mask) -> Any:
        for layer in self.layers:
            x = layer(x, *memory, **masks)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of `encoder_layer`, which start with its weights, and then `norm`.

    `enable_nested_tensor` and `mask_check` steer a shortcut of PyTorch's. Either value gives what
    PyTorch computes without the shortcut.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: ArrayLike,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Any:
        masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
        return self._run(src, **masks, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """Copies of `decoder_layer`, which start with its weights, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        tgt_is_causal = bool(tgt_is_causal)
        return self._run(tgt, memory, **arguments_in(locals(), "tgt", "memory"))


class Transformer(Module):
    """An encoder for the source, and a decoder for the target that attends to the encoder's output.

    >>> model = mg.nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    >>> src, tgt = mg.ones((2, 5, 8), "float32"), mg.ones((2, 3, 8), "float32")
    >>> model(src, tgt, tgt_is_causal=True).shape
    (2, 3, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Branch = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        options = dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype

        def build(stack: Any, block: Any, count: int) -> Any:
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return stack(block(d_model, nhead, dim_feedforward, *options), count, norm)

        encoder = TransformerEncoder, blocks.TransformerEncoderLayer, num_encoder_layers
        decoder = TransformerDecoder, blocks.TransformerDecoderLayer, num_decoder_layers
        self.encoder = build(*encoder) if custom_encoder is None else custom_encoder
        self.decoder = build(*decoder) if custom_decoder is None else custom_decoder
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: ArrayLike,
        tgt: ArrayLike,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        given = arguments_in(locals())
        src_masks = {"mask": src_mask, "src_key_padding_mask": src_key_padding_mask}
        memory = self.encoder(src, **src_masks, is_causal=src_is_causal)
        masks = {name: given[name] for name in given if name.startswith(("tgt_", "memory_"))}
        return self.decoder(tgt, memory, **masks)

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: str | None = None, dtype: DType = None
    ) -> Tensor:
        """The causal mask as floats to add: -inf above the diagonal, and 0 elsewhere."""
        return triu(full((sz, sz), -math.inf, dtype or "float32", device=device), 1)
