"""A Tensor's attributes, and the checks on assigning to them."""

from typing import Any

from numpy.typing import NDArray

from minigrad import engine
from minigrad.engine import Spec, Tensor, array_of, context, device_of, is_off_tape, needs_grad


class TensorAttributes:
    @property
    def data(self: Any) -> NDArray[Any]:
        """The live array, which on the card is CuPy's. Writing to it goes round every check."""
        array: NDArray[Any] | Spec = array_of(self)
        return array.read() if isinstance(array, Spec) else array

    @data.setter
    def data(self: Any, value: Any) -> None:
        is_tensor = isinstance(value, Tensor)
        array = array_of(value) if is_tensor else engine.to_array("Tensor.data", value, copy=None)
        engine.check_dtype("Tensor.data", array.dtype, needs_grad(self))
        if not is_tensor and not engine.on_card(array):  # a NumPy array goes where the Tensor is
            array = engine.to_device(array, self.device)
        if (array.shape, array.dtype, device_of(array)) == (self.shape, self.dtype, self.device):
            engine.assign(self, array)
        elif self.is_leaf:  # the old record and gradient no longer describe it
            engine.make_leaf(self, array, needs_grad(self))
        else:
            raise ValueError(
                f"Tensor.data: expected {self.dtype} {self.shape}, got {array.dtype} "
                f"{array.shape}. Only a leaf can change its shape, dtype or device."
            )

    @property
    def grad(self: Any) -> Tensor | None:
        """The gradient that `backward` has accumulated here, or None."""
        return context.interpreter.read(self, engine.GRAD)  # type: ignore[no-any-return]

    @grad.setter
    def grad(self: Any, value: Any) -> None:
        if value is not None and value is not engine.held_grad(self):
            value = engine.as_tensor(value).to(self.device).astype(self.dtype)  # a copy of its own
            if value.shape != self.shape:
                raise ValueError(f"Tensor.grad: expected shape {self.shape}, got {value.shape}.")
        context.interpreter.write(self, **{engine.GRAD: value})

    @property
    def requires_grad(self: Any) -> bool:
        """Whether gradients flow back to this tensor. Assignable on a leaf."""
        return needs_grad(self)

    @requires_grad.setter
    def requires_grad(self: Any, value: bool) -> None:
        engine.check_dtype("Tensor.requires_grad", self.dtype, value)
        if bool(value) != needs_grad(self):
            if not self.is_leaf:
                raise RuntimeError("Only a leaf can stop requiring a gradient. Use .detach().")
            record = engine.record_of(self)
            is_computed = is_off_tape(self) or (record and record.op)  # if so, it starts afresh
            engine.assign_record(self, None if is_computed else record, bool(value))

    @property
    def is_leaf(self: Any) -> bool:
        """Whether gradients stop here."""
        return not (needs_grad(self) and (record := engine.record_of(self)) and record.needs)
