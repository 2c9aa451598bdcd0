"""Following one frame, instruction by instruction, to tell which objects it uses and how.

Python does not show a frame's stack, so this keeps a copy of its top. Only loads, attributes, items
and a few built-in functions are understood. Any other instruction makes the whole copy escape,
which is always safe: a new version of Python can cost precision, but cannot hide a read.
"""

import dis
import functools
from collections.abc import Callable
from types import BuiltinMethodType, CodeType, FrameType
from typing import Any

import numpy as np

from minigrad.autograd.tensor import Tensor
from minigrad.capture.checks import summary
from minigrad.capture.places import UNKNOWN
from minigrad.capture.reach import Reach

Step = Callable[["Shadow", FrameType, dis.Instruction], None]
TypeTest = Callable[[Any, Any], None]  # is told of (object, classes) whenever a type is asked for
_ONLY_OF_ARRAYS = {*dir(np.ndarray)} - {*dir(Tensor)}


class Shadow:
    """The top of one frame's stack, with UNKNOWN for what has been computed."""

    def __init__(self, reach: Reach, code: CodeType, on_type_test: TypeTest) -> None:
        self.reach, self.steps, self.on_type_test = reach, _decode(code), on_type_test
        self.stack: list[Any] = []
        self.offset = self.following = -1
        self.indexed: Any = None  # what the running instruction takes an item from

    def step(self, frame: FrameType) -> None:
        """The frame is about to run its next instruction."""
        actions, instruction, following = self.steps[frame.f_lasti]
        if instruction.offset != self.offset:  # or else this was only a prefix of it
            if frame.f_lasti != self.following:  # a jump, or an exception
                self.give_up(frame, instruction)
            self.offset, self.following, self.indexed = instruction.offset, following, None
            for action in actions:
                action(self, frame, instruction)

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() if self.stack else UNKNOWN for _ in range(count)][::-1]

    def give_up(self, frame: FrameType, instruction: dis.Instruction) -> None:
        self.reach.escape(*self.pop(len(self.stack)))

    def discard(self, frame: FrameType, instruction: dis.Instruction) -> None:
        """It reads nothing of the value. One that goes into a variable is met again when loaded."""
        self.pop(1)

    def load_unknown(self, frame: FrameType, instruction: dis.Instruction) -> None:
        self.stack.append(UNKNOWN)

    def compute(self, frame: FrameType, instruction: dis.Instruction) -> None:
        """It makes one value of some others."""
        operands = self.pop(1 - dis.stack_effect(instruction.opcode, instruction.arg))
        is_tuple = instruction.opname == "BUILD_TUPLE" and not any(x is UNKNOWN for x in operands)
        self.stack.append(tuple(operands) if is_tuple else self.reach.escape(*operands))

    def load_constant(self, frame: FrameType, instruction: dis.Instruction) -> None:
        self.stack.append(instruction.argval)

    def load_local(self, frame: FrameType, instruction: dis.Instruction) -> None:
        names, variables = instruction.argval, frame.f_locals
        for name in names if type(names) is tuple else (names,):
            self.stack.append(variables.get(name, UNKNOWN))

    def store_and_load(self, frame: FrameType, instruction: dis.Instruction) -> None:
        (value,), (stored, loaded) = self.pop(1), instruction.argval
        self.stack.append(value if stored == loaded else frame.f_locals.get(loaded, UNKNOWN))

    def load_global(self, frame: FrameType, instruction: dis.Instruction) -> None:
        value = self.reach.global_name(frame.f_globals, frame.f_builtins, instruction.argval)
        if value is super and frame.f_code.co_argcount:  # which finds `self` without a load
            self.reach.escape(frame.f_locals.get(frame.f_code.co_varnames[0]))
        self.stack.append(value)

    def load_attribute(self, frame: FrameType, instruction: dis.Instruction) -> None:
        (owner,), name = self.pop(1), instruction.argval
        if name == "__class__" or (owner is not UNKNOWN and name in _ONLY_OF_ARRAYS):
            self.on_type_test(owner, Tensor)
        self.stack.append(self.reach.attribute(owner, name))

    def ask_all(self, frame: FrameType, instruction: dis.Instruction) -> None:
        """An attribute of `super()`, or of a module that is being imported from."""
        self.reach.attribute(UNKNOWN, instruction.argval)

    def match_class(self, frame: FrameType, instruction: dis.Instruction) -> None:
        kind, names = self.pop(2)
        self.on_type_test(UNKNOWN, kind)
        positional = getattr(kind, "__match_args__", ()) if isinstance(kind, type) else ()
        self.reach.ask_all([*positional, *(names if type(names) is tuple else ())])

    def import_module(self, frame: FrameType, instruction: dis.Instruction) -> None:
        level, _ = self.pop(2)
        self.reach.module(instruction.argval, frame.f_globals.get("__package__"), level)

    def load_item(self, frame: FrameType, instruction: dis.Instruction) -> None:
        self.indexed, key = self.pop(2)
        self.stack.append(self.reach.item(self.indexed, key))

    def contains(self, frame: FrameType, instruction: dis.Instruction) -> None:
        key, container = self.pop(2)
        look = self.reach.item if type(container) is dict else self.reach.escape
        look(container, key)

    def call(self, frame: FrameType, instruction: dis.Instruction) -> None:
        function, *arguments = self.pop(1 + instruction.argval)
        is_get = type(function) is BuiltinMethodType and function.__name__ == "get"
        is_stored = self.reach.is_old(function)  # so that its dict is yet to be met
        if is_get and type(function.__self__) is dict and arguments and not is_stored:
            self.reach.escape(self.reach.item(function.__self__, arguments[0]), *arguments[1:])
        elif function is len and len(arguments) == 1:
            self.reach.length(*arguments)
        elif function is isinstance and len(arguments) == 2:
            self.on_type_test(*arguments)
            self.reach.class_of(arguments[0])
        elif function is id and any(x is y for x in arguments for y in self.reach.arguments):
            self.reach.check("an argument's id", summary, arguments[0], id)
        elif function is type and len(arguments) == 1:
            self.on_type_test(arguments[0], Tensor)
            self.reach.escape(type(*arguments), *arguments)
        elif any(function is each for each in (getattr, hasattr, setattr, vars)) and arguments:
            self._by_name(*arguments)
        else:
            self.reach.escape(function, *arguments)

    def _by_name(self, owner: Any, name: Any = UNKNOWN, *rest: Any) -> None:
        """`getattr(owner, name)`, or one of its kin."""
        if type(name) is not str:
            self.reach.escape(self.reach.reflect(owner), name, *rest)
            return
        if hasattr(np.ndarray, name) != hasattr(Tensor, name):
            self.on_type_test(owner, Tensor)
        for each in (owner, *self.reach.arguments) if owner is UNKNOWN else (owner,):
            self.reach.escape(self.reach.attribute(each, name), *rest)


# By the start of an instruction's name. The first that fits counts.
_ACTIONS: dict[tuple[str, ...], list[Step]] = {
    ("NOP", "RESUME", "PUSH_NULL", "PRECALL", "NOT_TAKEN"): [],
    ("STORE_FAST_LOAD_FAST",): [Shadow.store_and_load],
    ("STORE_FAST_",): [Shadow.give_up],
    ("STORE_FAST", "POP_TOP"): [Shadow.discard],
    ("POP_JUMP_IF_NO", "POP_JUMP_FORWARD_IF_NO"): [Shadow.discard],  # NONE, or NOT_NONE
    ("LOAD_CONST", "LOAD_SMALL_INT"): [Shadow.load_constant],
    ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF"): [Shadow.load_local],
    ("LOAD_GLOBAL",): [Shadow.load_global],
    ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"): [Shadow.load_global, Shadow.give_up],
    ("STORE_GLOBAL", "DELETE_GLOBAL"): [Shadow.load_global, Shadow.give_up],
    ("LOAD_ATTR", "LOAD_METHOD"): [Shadow.load_attribute],
    ("STORE_ATTR", "DELETE_ATTR"): [Shadow.load_attribute, Shadow.discard, Shadow.give_up],
    ("LOAD_SUPER_ATTR", "IMPORT_FROM"): [Shadow.give_up, Shadow.ask_all],
    ("MATCH_CLASS",): [Shadow.match_class, Shadow.give_up],
    ("IMPORT_NAME",): [Shadow.import_module, Shadow.give_up],
    ("BINARY_SUBSCR", "BINARY_OP []"): [Shadow.load_item],
    ("STORE_SUBSCR",): [Shadow.load_item, Shadow.discard, Shadow.give_up],
    ("CONTAINS_OP",): [Shadow.contains, Shadow.load_unknown],
    ("IS_OP",): [Shadow.discard, Shadow.discard, Shadow.load_unknown],
    ("CALL ", "CALL_FUNCTION ", "CALL_METHOD "): [Shadow.call, Shadow.load_unknown],
    ("BINARY_", "UNARY_", "COMPARE_OP", "BUILD_", "FORMAT_", "CONVERT_VALUE"): [Shadow.compute],
}


@functools.lru_cache(4096)
def _decode(code: CodeType) -> dict[int, tuple[list[Step], dis.Instruction, int]]:
    """By offset: what to do, the instruction, and the offset of the next."""
    steps, following = dict[int, tuple[list[Step], dis.Instruction, int]](), -1
    for instruction in reversed([*dis.get_instructions(code)]):
        if instruction.opname == "EXTENDED_ARG":  # Some Pythons tell only of this prefix.
            steps[instruction.offset] = steps[following]
        else:
            name = f"{instruction.opname} {instruction.argrepr}"
            fitting = (each for starts, each in _ACTIONS.items() if name.startswith(starts))
            steps[instruction.offset] = next(fitting, [Shadow.give_up]), instruction, following
        following = instruction.offset
    return steps
