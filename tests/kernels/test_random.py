"""Random shapes, layouts and values: the fast kernels against the reference."""

import numpy as np
import pytest

from minigrad.kernels.window import slide, slide_transposed
from tests.kernels import fuzz

CASES = {"depthwise": 300, "conv": 100, "wide": 8, "many": 30, "masked": 100, "pool": 100}


@pytest.mark.parametrize("kind", CASES)
def test_random_cases(kind):
    sets = fuzz.fast_sets()
    for seed in range(CASES[kind]):
        fuzz.check(kind, seed, sets)


def test_the_comparison_catches_one_wrong_cell():
    expected = np.ones(1_000_000, np.float32)
    got = expected.copy()
    got[7] += 0.01
    with pytest.raises(AssertionError):
        fuzz.error(got, expected)


# Random cases are mostly small. These have many tasks or panels, or cells that go unread.
@pytest.mark.parametrize(
    "window, batch, groups, channels, filters",
    [
        (slide("depthwise", (29, 23), (3, 3), 1, 1), 5, 61, 1, 1),
        (slide("tall", (9, 4), (7, 2), 1, ((7, 2), (1, 0))), 2, 3, 1, 1),
        (slide("volume", (6, 3, 4), (3, 2, 3), (1, 2, 1), 1), 2, 18, 1, 1),
        (slide("long lines", (9000,), (3,), 2, 1), 1, 3, 1, 1),
        (slide("deep", (9, 9), (3, 3), 2, 1), 40, 1, 70, 37),
        (slide("large batch", (9, 8), (3, 3), 1, 1), 171, 1, 48, 50),
        (slide("padding alone", (2, 3), (2, 2), 1, 4), 2, 2, 3, 5),
        (slide("padding alone", (2, 3), (2, 2), 1, 4), 2, 17, 1, 1),
        (slide_transposed("unread", (4, 5), (2, 3), 3, 0, 2, 1), 2, 1, 5, 7),
        (slide_transposed("unread", (7, 5), (3, 2), 1, 1, (0, 1), (1, 2)), 2, 9, 1, 1),
        (slide_transposed("unread", (7, 5), (3, 2), 1, 1, (0, 1), (1, 2)), 30, 1, 90, 90),
    ],
)
def test_chosen_convolutions(window, batch, groups, channels, filters):
    rng = np.random.default_rng(0)
    calls = fuzz.conv_calls(rng, np.float32, window, batch, groups, channels, filters)
    fuzz.compare(calls, fuzz.fast_sets())
