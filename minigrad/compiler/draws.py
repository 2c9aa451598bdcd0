"""NumPy's uniform draws as a formula, in which each cell jumps to its own place in the stream.

A step of PCG64 takes a state `s` of 128 bits to `M * s + increment`, and gives a word of 64 bits.
If the first step adds `d`, then `n` steps add `d * (1 + M + ... + M ** (n - 1))`, and the next one
adds `d * M ** n`. So a short table of such sums leads to the start of each row of words, and
another along it. A float32 takes half a word, and the generator keeps the other half for the next.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler import views
from minigrad.compiler.expr import DType, Expr, Ints, constant, elementwise, where

M, MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 1 << 128
WORD, HALF = np.dtype(np.uint64), 0xFFFFFFFF
START = 4, 2  # the shape of what `reserve` gives
WIDTH = 256  # words in a row


def _as_words(numbers: list[int]) -> NDArray[np.uint64]:
    """(n, 2), with the low word first."""
    data = b"".join((n % MODULUS).to_bytes(16, "little") for n in numbers)
    return np.frombuffer(data, "<u8").reshape(-1, 2).astype(WORD)


@functools.lru_cache(1024)
def _sum_of_powers(n: int) -> int:
    return (pow(M, n, (M - 1) * MODULUS) - 1) // (M - 1)


@functools.lru_cache(16)
def _table(length: int, steps: int) -> NDArray[np.uint64]:
    """`_sum_of_powers` of 0, `steps`, `2 * steps` and so on: the low words, then the high."""
    sums, first, factor = [0], _sum_of_powers(steps), pow(M, steps, MODULUS)
    while len(sums) < length:
        sums.append((sums[-1] * factor + first) % MODULUS)
    return _as_words(sums).T


def reserve(source: np.random.BitGenerator, count: int, dtype: DType) -> NDArray[np.uint64]:
    """Move a generator on as `count` draws would, and give the start from which to make them."""
    with source.lock:
        now: Any = source.state
        state, has_half = now["state"]["state"], now["has_uint32"] * (dtype == np.float32)
        step, steps = (M - 1) * state + now["state"]["inc"], count
        start = _as_words([state, step, (M - 1) * step, has_half + (now["uinteger"] << 64)])
        if dtype == np.float32:
            steps, now["has_uint32"] = (count - has_half + 1) // 2, (count - has_half) % 2
        now["state"]["state"] = state = (state + _sum_of_powers(steps) * step) % MODULUS
        if dtype == np.float32 and steps:
            word = (state >> 64) ^ (state % (1 << 64))
            now["uinteger"] = ((word << 64 | word) >> (state >> 122) >> 32) & HALF
        source.state = now
    return start


def _right(x: Expr, bits: Any) -> Expr:
    return elementwise("shift_right", x, constant(bits, x.dtype))


def _multiply_add(shape: Ints, *numbers: Any) -> Any:
    """`a * b + c`, each a low word and a high one. The low words go by halves, for the carries."""
    a, b, c = ([views.broadcast(constant(word), shape) for word in x] for x in numbers)
    (a0, a1), (b0, b1), (c0, c1) = ((x[0] & HALF, _right(x[0], 32)) for x in (a, b, c))
    first = a0 * b0 + c0
    second = a1 * b0 + c1 + _right(first, 32)
    third = a0 * b1 + (second & HALF)
    high = a1 * b1 + _right(second, 32) + _right(third, 32) + a[0] * b[1] + a[1] * b[0] + c[1]
    return third * (HALF + 1) | first & HALF, high


def _words(start: Expr, count: int) -> Expr:
    """The generator's next words, in whole rows."""
    rows = math.ceil(count / WIDTH)
    to_row = _table(rows, WIDTH)[..., None]
    s, d, growth = ((start[k, 0], start[k, 1]) for k in range(3))
    state, step = (_multiply_add((rows, 1), to_row, *pair) for pair in ((d, s), (growth, d)))
    low, high = _multiply_add((rows, WIDTH), _table(WIDTH + 1, 1)[:, 1:], step, state)
    word, turn = low ^ high, _right(high, 58)
    return views.reshape(_right(word, turn) | elementwise("shift_left", word, -turn & 63), -1)


def _fraction(bits: Expr, dtype: DType) -> Any:
    digits = np.finfo(dtype).nmant + 1
    whole = _right(bits, 8 * dtype.itemsize - digits).astype(f"i{dtype.itemsize}")
    return whole.astype(dtype) * 2.0**-digits


def uniform(start: Expr, shape: Ints, dtype: DType) -> Any:
    """`Generator.random(shape, dtype)`, given what `reserve` gave."""
    count = math.prod(shape)
    if dtype == np.float64:
        return _fraction(_words(start, count)[:count], dtype).reshape(shape)
    words = _words(start, pairs := math.ceil(count / 2))
    # The low halves, then the one that may be left over from an earlier draw, then the high halves.
    halves: Any = np.concatenate([x.astype("u4") for x in (words, start[3, 1:], _right(words, 32))])
    n = words.size
    even, odd = (views.view(halves, (pairs, 2), (1, gap), at) for gap, at in ((n + 1, 0), (-n, n)))
    bits = where(start[3, 0], views.laid_out(odd), views.laid_out(even))
    return _fraction(bits, dtype).reshape(-1)[:count].reshape(shape)
