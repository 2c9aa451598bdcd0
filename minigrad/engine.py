"""What the author of an op, a layer or a tool needs of the engine, which is in `autograd/`.

Each name may also be imported from its own module there, as the rarer ones must be.
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from minigrad.autograd.backward import gradients
from minigrad.autograd.call import OUTPUT, as_operand, call_of, record_call
from minigrad.autograd.context import context, override, upkeep
from minigrad.autograd.convert import ArrayLike, is_pandas, to_array
from minigrad.autograd.device import CPU, device_of, on_card, read_device, to_device, to_host
from minigrad.autograd.interpreter import Evaluator, Interpreter, OnArrays, active
from minigrad.autograd.op import AnyOp, Arguments, Array, F, Op, Price, Result, Rule
from minigrad.autograd.open_size import Expr, as_size, substitute, symbols_in
from minigrad.autograd.record import PREVIEW_SIZE, Record, history
from minigrad.autograd.rules import dense, read_only, sum_to
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import *
from minigrad.autograd.summation import RUN, accurate_sum
from minigrad.autograd.sweep import Passed, Seeds, Targets
from minigrad.autograd.tensor import *
