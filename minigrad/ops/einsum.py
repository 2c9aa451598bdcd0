"""einsum, taken apart into diagonals, sums and matrix products, which bring their own rules."""

import re
import string
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minigrad.engine import ArrayLike, Size, Tensor, as_tensor, same
from minigrad.ops.arguments import require
from minigrad.ops.matmul import contract, matmul
from minigrad.ops.registry import implements, renamed
from minigrad.ops.shape import in_common_dtype, transpose_op
from minigrad.ops.views import as_view

__all__ = ["einsum"]

_product = renamed(matmul, "einsum")
_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class Term(NamedTuple):
    x: Tensor
    labels: str  # one per axis

    def arranged(self, labels: str) -> Tensor:
        return transpose_op(self.x, axes=tuple(map(self.labels.index, labels)))


@implements(np.einsum)
def einsum(subscripts: str | ArrayLike, *operands: ArrayLike, optimize: object = False) -> Tensor:
    """Einstein summation, as in NumPy. It always contracts pair by pair, whatever `optimize` says.

    >>> mg.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34])
    >>> mg.einsum([[1, 2], [3, 4]], [0, 1], [10, 1], [1], [0])
    Tensor([12, 34])
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists(subscripts, *operands)
    if isinstance(optimize, str) and optimize not in ("greedy", "optimal"):
        raise ValueError(f"einsum: optimize is a bool, 'greedy' or 'optimal', got {optimize!r}.")
    tensors = [*in_common_dtype(*map(as_tensor, operands))]
    inputs, output = _parse(subscripts, tensors)
    terms = [_take_diagonals(Term(*pair)) for pair in zip(tensors, inputs)]
    terms = _drop_broadcast_axes(terms)

    def wanted_without(*skipped: int) -> set[str]:
        return set(output).union(*(t.labels for k, t in enumerate(terms) if k not in skipped))

    def rank_of_product(pair: tuple[int, ...]) -> int:
        return len(wanted_without(*pair) & set("".join(terms[k].labels for k in pair)))

    terms = [_sum_out(term, wanted_without(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:  # the order looks at labels only, so it is the same at every size
        i, j = min(combinations(range(len(terms)), 2), key=rank_of_product)
        terms[i] = _multiply(terms[i], terms[j], wanted_without(i, j))
        del terms[j]
    out = terms[0].arranged(output)
    only_moved = len(tensors) == 1 and set(inputs[0]) == set(output)  # NumPy then gives a view
    return as_view(out, tensors[0]) if only_moved else out


def _from_lists(*arguments: Any) -> tuple[str, tuple[ArrayLike, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    letters: dict[Any, str] = {...: "...", **dict(enumerate(sorted(string.ascii_letters)))}
    end = len(arguments) // 2 * 2
    try:
        parts = arguments[1:end:2], arguments[end:]
        inputs, output = (["".join(map(letters.__getitem__, x)) for x in lists] for lists in parts)
    except (KeyError, TypeError):
        raise ValueError(
            "einsum: expected subscripts such as 'ij,jk->ik', or after each operand a list of "
            "its labels, which are ints from 0 to 51, or `...`."
        ) from None
    return "->".join([",".join(inputs), *output]), arguments[:end:2]


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[str], str]:
    """Each operand's labels and the output's, with `...` spelled out in Greek letters."""
    text = subscripts.replace(" ", "")
    left, arrow, output = text.partition("->")
    inputs = left.split(",")
    is_valid = re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text) is not None
    require("einsum", is_valid, "the subscripts", "like 'ij,jk->ik'", subscripts)
    require("einsum", len(inputs) == len(tensors), "the terms", "one for each operand", inputs)
    hidden = [x.ndim - len(labels.replace("...", "")) for labels, x in zip(inputs, tensors)]
    for labels, x, n in zip(inputs, tensors, hidden):
        if n < 0 or (n > 0 and "..." not in labels):
            raise ValueError(f"einsum: {labels!r} does not label the axes of shape {x.shape}.")
    greek = "".join(chr(0x3B1 + i) for i in range(max(hidden)))
    if not arrow:
        output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    named = output.replace("...", "")
    is_known = len(set(named)) == len(named) and set(named) <= set(left)
    require("einsum", is_known, "the output", "labels of the inputs, each once", subscripts)
    require("einsum", not greek or named != output, "the output", "given a '...' too", subscripts)
    inputs = [labels.replace("...", greek[len(greek) - n :]) for labels, n in zip(inputs, hidden)]
    return inputs, output.replace("...", greek)


def _take_diagonals(term: Term) -> Term:
    x, labels = term
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            i, j = labels.index(label), labels.rindex(label)
            require("einsum", same(x.shape[i], x.shape[j]), f"the axes {label!r}", "equal", x.shape)
            x = x.diagonal(0, i, j)
            labels = labels[:i] + labels[i + 1 : j] + labels[j + 1 :] + label
    return Term(x, labels)


def _drop_broadcast_axes(terms: list[Term]) -> list[Term]:
    """An axis of size 1 whose label is longer elsewhere is the same as no axis."""
    sizes: dict[str, Size] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape):
            fits = n == 1 or same(sizes.setdefault(label, n), n)
            require("einsum", fits, f"the size of {label!r}", f"{sizes.get(label)}", n)
    dropped = []
    for x, labels in terms:
        axes = [i for i, label in enumerate(labels) if x.shape[i] == 1 and label in sizes]
        kept = "".join(label for i, label in enumerate(labels) if i not in axes)
        dropped.append(Term(x.squeeze(axes) if axes else x, kept))
    return dropped


def _sum_out(term: Term, wanted: set[str]) -> Term:
    axes = [i for i, label in enumerate(term.labels) if label not in wanted]
    kept = "".join(label for label in term.labels if label in wanted)
    return Term(term.x.sum(axes, term.x.dtype), kept) if axes else term


def _multiply(a: Term, b: Term, wanted: set[str]) -> Term:
    """The product of two terms, summed over the shared labels that nothing else wants."""
    stacked = "".join(c for c in a.labels if c in b.labels and c in wanted)
    summed = "".join(c for c in a.labels if c in b.labels and c not in wanted)
    only_a = "".join(c for c in a.labels if c not in b.labels)
    only_b = "".join(c for c in b.labels if c not in a.labels)
    left, right = a.arranged(stacked + summed + only_a), b.arranged(stacked + summed + only_b)
    start = len(stacked)
    if summed:
        inner = range(start, start + len(summed))
        product = contract(_product, left, right, (inner, inner), start)
    else:
        left = left.reshape(left.shape + (1,) * len(only_b))
        right = right.reshape(right.shape[:start] + (1,) * len(only_a) + right.shape[start:])
        product = left * right
    return Term(product, stacked + only_a + only_b)
