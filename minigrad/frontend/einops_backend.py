"""Lets einops take Tensors, if it is installed. It finds a back end among its subclasses."""

from contextlib import suppress

from minigrad.engine import Tensor

with suppress(ImportError):
    from einops._backends import NumpyBackend

    class TensorBackend(NumpyBackend):
        framework_name = "minigrad"

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def to_numpy(self, x: Tensor) -> object:
            return x.numpy()
