"""A Numba type for a short vector of numbers that lives in registers, and its operators.

`+ * / == != <= < |` work lane by lane, and a scalar operand stands for a vector full of it.
The vectors are LLVM's generic ones, which it maps to whatever the processor has.
"""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.width))


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Pick `lanes` from two LLVM vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """A scalar or a vector, repeated until it fills the vector type `wanted`."""
    if isinstance(given, Vector):
        return shuffle(builder, value, value, [i % given.width for i in range(wanted.width)])
    blank = context.get_value_type(wanted)(ir.Undefined)
    lane = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(blank, lane, INT32(0))
    return shuffle(builder, first, blank, [0] * wanted.width)


def _common_vector(*operands: Any) -> Any:
    """The longest vector type among the operands, if there is any and their dtypes agree."""
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    if len({vector.dtype for vector in vectors}) != 1:
        return None
    return max(vectors, key=lambda vector: vector.width)


def _define(functions: list[Any], instruction: str) -> None:
    """Teach Numba that each of the Python operators `functions` is this LLVM instruction."""
    is_comparison = not instruction[0].isalpha()

    def result_type(a: Any, b: Any) -> Any:
        vector = _common_vector(a, b)
        return Vector(types.boolean, vector.width) if vector and is_comparison else vector

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _common_vector(*signature.args)
        pairs = zip(arguments, signature.args)
        a, b = (as_vector(context, builder, *pair, vector) for pair in pairs)
        if not is_comparison:
            return getattr(builder, instruction)(a, b)
        if isinstance(vector.dtype, types.Float):  # NaN differs from everything, itself included.
            compare = builder.fcmp_unordered if instruction == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
        return compare(instruction, a, b)

    for function in functions:
        type_callable(function)(lambda _: result_type)
        for operands in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(function, *operands)(generate)


_define([operator.add, operator.iadd], "fadd")
_define([operator.mul, operator.imul], "fmul")
_define([operator.truediv, operator.itruediv], "fdiv")
_define([operator.or_], "or_")
_define([operator.eq], "==")
_define([operator.ne], "!=")
_define([operator.le], "<=")
_define([operator.lt], "<")
