"""How a tape and a Tensor show themselves."""

from html import escape

from minigrad.autograd.registry import implements
from minigrad.autograd.tape import Tape
from minigrad.autograd.tensor import Tensor


@implements("Tape.text")
def tape_text(tape: Tape) -> str:
    lines = [f"{i}  {record}  {record.price().flops} FLOPs" for i, record in enumerate(tape)]
    return "\n".join([f"Tape of {len(tape)} ops", *lines])


@implements("Tape.html")
def tape_html(tape: Tape) -> str:
    return f"<pre>{escape(tape_text(tape))}</pre>"


@implements("Tensor.html")
def tensor_html(tensor: Tensor) -> str:
    return f"<pre>{escape(repr(tensor))}</pre>"
