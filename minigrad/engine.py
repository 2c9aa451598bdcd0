"""What the author of an op, a layer or a kernel needs of the engine, which is in `autograd/`.

Each name may also be imported from its own module there, as the rarer ones must be.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from minigrad.autograd.context import context, override, upkeep
from minigrad.autograd.convert import ArrayLike, to_array
from minigrad.autograd.device import CPU, device_of, read_device, to_device, to_host
from minigrad.autograd.interpreter import Interpreter, active
from minigrad.autograd.op import AnyOp, Arguments, Array, F, Op, Price, Result, Rule
from minigrad.autograd.open_size import as_size
from minigrad.autograd.record import Record, history
from minigrad.autograd.rules import dense, read_only, sum_to
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import NUMBERS, Shape, Size, Spec, at_least, is_open, same, same_shape
from minigrad.autograd.summation import RUN, accurate_sum
from minigrad.autograd.tensor import (
    Tensor,
    array_of,
    as_constant,
    as_tensor,
    assign,
    record_of,
    wrap,
)
