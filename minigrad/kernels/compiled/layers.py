"""The kernels of the fused layers. `reference_layers.py` says what each one means."""

from minigrad.kernels.vectorised_layers import (
    adam_update,
    clamp,
    clamp_grad,
    column_sums,
    moments,
    normalise,
    normalise_grad,
    normalise_sums,
)

__all__ = [
    "adam_update",
    "clamp",
    "clamp_grad",
    "column_sums",
    "moments",
    "normalise",
    "normalise_grad",
    "normalise_sums",
]
