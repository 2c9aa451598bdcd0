"""Writing the runtime's own native functions, in which every value is a 64-bit word.

A routine is a Python function that is run once, to write its instructions:

    def total(f: Routine, array: Word, length: Word) -> Word:
        result = f.variable(0)
        with f.range(0, length) as k:
            result.set(result + array[k])
        return result
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from llvmlite import ir

from minigrad.kernels.cpu.codegen import machine

INT = ir.IntType(64)
Body = Callable[..., "Word | int"]  # of a Routine, and a Word for each argument

METH_FASTCALL = 0x80
# Of a PyMethodDef, an object that the function keeps alive, and a module.
_prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_function = _prototype(("PyCFunction_NewEx", ctypes.pythonapi))


def _operator(instruction: str) -> Callable[[Word, Word | int], Word]:
    def method(self: Word, other: Word | int) -> Word:
        builder, operands = self.builder, (self.value, _value(other))
        if instruction[0].isalpha():
            return Word(builder, getattr(builder, instruction)(*operands))
        return Word(builder, builder.zext(builder.icmp_signed(instruction, *operands), INT))

    return method


def _value(x: Word | int) -> ir.Value:
    return x.value if isinstance(x, Word) else INT(x)


class Word:
    """An integer, a truth value (0 or 1), or an address, which is indexed in words."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __floordiv__, __mod__ = _operator("sub"), _operator("sdiv"), _operator("srem")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lt__, __gt__ = _operator("<"), _operator(">")
    equals, differs = _operator("=="), _operator("!=")

    def select(self, x: Word | int, y: Word | int) -> Word:
        """`x if self else y`"""
        return Word(self.builder, self.builder.select(self.is_true(), _value(x), _value(y)))

    def at_most(self, limit: Word | int) -> Word:
        return (self < limit).select(self, limit)

    def is_true(self) -> ir.Value:
        return self.builder.icmp_signed("!=", self.value, INT(0))

    def _pointer(self, index: Word | int) -> ir.Value:
        return self.builder.inttoptr((self + 8 * index).value, INT.as_pointer())

    def __getitem__(self, index: Word | int) -> Word:
        return Word(self.builder, self.builder.load(self._pointer(index)))

    def __setitem__(self, index: Word | int, x: Word | int) -> None:
        self.builder.store(_value(x), self._pointer(index))

    def atomic_load(self, index: int) -> Word:
        """`self[index]`, as other threads have left it."""
        return Word(self.builder, self.builder.load_atomic(self._pointer(index), "acquire", 8))

    def fetch_add(self, index: Word | int, amount: Word | int) -> Word:
        """Add to `self[index]` atomically, and give what it held before."""
        old = self.builder.atomic_rmw("add", self._pointer(index), _value(amount), "acq_rel")
        return Word(self.builder, old)

    def compare_exchange(self, index: int, old: Word, new: Word) -> Word:
        """Set `self[index]` to `new` if it still holds `old`, and give whether it did."""
        pointer = self._pointer(index)
        pair = self.builder.cmpxchg(pointer, old.value, new.value, "acq_rel", "acquire")
        return Word(self.builder, self.builder.extract_value(pair, 0)).equals(old)


class Variable(Word):
    """A word on the stack, which is read anew at each use."""

    def __init__(self, address: Word) -> None:
        self.builder, self.address = address.builder, address

    @property
    def value(self) -> ir.Value:
        return self.address[0].value

    def set(self, x: Word | int) -> None:
        self.address[0] = x


class Routine:
    """The function that is being written."""

    def __init__(self, module: ir.Module, body: Body, name: str) -> None:
        self.function = ir.Function(module, _signature(body.__code__.co_argcount - 1), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.builder.ret(_value(body(self, *(Word(self.builder, x) for x in self.function.args))))

    def variable(self, first: Word | int) -> Variable:
        return Variable(self.array(first))

    def stack(self, length: Word | int) -> Word:
        """The address of so many words, which stay on the stack until the routine returns."""
        memory = self.builder.alloca(INT, _value(length))
        return Word(self.builder, self.builder.ptrtoint(memory, INT))

    def array(self, *words: Word | int) -> Word:
        """The address of these words, on the stack."""
        with self.builder.goto_entry_block():
            array = self.stack(len(words))
        for index, word in enumerate(words):
            array[index] = word
        return array

    def address(self, body: Body) -> Word:
        """Of another routine."""
        module, name = self.function.module, f"{body.__module__}.{body.__name__}"
        if name not in module.globals:
            Routine(module, body, name).function.linkage = "internal"
        return Word(self.builder, self.builder.ptrtoint(module.globals[name], INT))

    def call(self, callee: Body | Word | str, *arguments: Word | int) -> Word:
        """Call a routine, an address, or a function of C or of Python's C API by its name.

        Where that returns a C int, only the lower half of the result has a meaning.
        """
        module, signature = self.function.module, _signature(len(arguments))
        if isinstance(callee, str):
            target = module.globals.get(callee) or ir.Function(module, signature, callee)
        else:
            address = callee if isinstance(callee, Word) else self.address(callee)
            target = self.builder.inttoptr(address.value, signature.as_pointer())
        return Word(self.builder, self.builder.call(target, [*map(_value, arguments)]))

    def when(self, condition: Word) -> AbstractContextManager[object]:
        block: AbstractContextManager[object] = self.builder.if_then(condition.is_true())
        return block

    def leave(self, result: Word | int) -> None:
        """`return result`, at the end of a `when`."""
        self.builder.ret(_value(result))

    def return_if(self, condition: Word, result: Word | int) -> None:
        with self.when(condition):
            self.leave(result)

    @contextmanager
    def loop(self, goes_on: Callable[[], Word]) -> Iterator[None]:
        """`while goes_on():`"""
        self.builder.branch(head := self.builder.append_basic_block())
        self.builder.position_at_end(head)
        with self.when(goes_on()):
            yield
            self.builder.branch(head)

    @contextmanager
    def range(self, start: Word | int, stop: Word, step: Word | int = 1) -> Iterator[Word]:
        index = self.variable(start)
        with self.loop(lambda: index < stop):
            yield index
            index.set(index + step)


def _signature(arguments: int) -> ir.FunctionType:
    return ir.FunctionType(INT, [INT] * arguments)


@cache
def compiled(body: Body) -> machine.Code:
    """The routine as machine code, which is kept for good."""

    def write(_: str, name: str) -> tuple[str, int]:
        return str(Routine(ir.Module(), body, name).function.module), 1

    (code,) = machine.load([f"{body.__module__}.{body.__qualname__}"], write).values()
    return code


@cache
def native(body: Body) -> Callable[..., int]:
    """The routine as a built-in function of ints, which costs a tenth of a call through ctypes.

    It holds the GIL unless the routine lets it go, and raises any exception that the routine sets.
    """

    def entry(f: Routine, _: Word, arguments: Word, given: Word) -> Word:
        count = body.__code__.co_argcount - 1
        with f.when(given.differs(count)):
            f.call("PyErr_BadArgument")
            f.leave(0)
        result = f.call(body, *(f.call("PyLong_AsLongLong", arguments[k]) for k in range(count)))
        f.return_if(f.call("PyErr_Occurred"), 0)
        return f.call("PyLong_FromLongLong", result)

    entry.__qualname__ = f"entry of {body.__module__}.{body.__qualname__}"
    name, code = ctypes.create_string_buffer(body.__name__.encode()), compiled(entry)
    method = (ctypes.c_int64 * 4)(ctypes.addressof(name), code.address, METH_FASTCALL, 0)
    function: Callable[..., int] = _new_function(method, (method, name), None)
    return function
