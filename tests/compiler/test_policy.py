"""Which calls are worth a compile."""

from minigrad.capture.policy import Policy


def calls_until_compiled(plain_seconds, compile_seconds, earlier=1):
    policy = Policy()
    policy.layouts.update(range(earlier))
    policy.plain_seconds, policy.compile_seconds = plain_seconds, compile_seconds
    return next(n for n in range(1, 1000) if policy.allows("layout", "key", n))


def test_an_early_shape_compiles_at_once_if_that_is_cheap_or_soon_repaid():
    assert calls_until_compiled(1e-4, 0.1) == calls_until_compiled(0.5, 2.0) == 1


def test_a_long_program_waits_until_its_shape_has_come_often():
    assert calls_until_compiled(1 / 64, 2.5) == 16


def test_the_early_shapes_share_one_allowance():
    assert calls_until_compiled(1 / 256, 0.25) == 1
    assert calls_until_compiled(1 / 256, 0.25, earlier=2) == 7


def test_a_long_program_has_no_early_shapes_if_there_are_many():
    policy = Policy()
    policy.layouts, policy.plain_seconds, policy.compile_seconds = {"first"}, 0.01, 0.6
    assert not any(policy.allows(n % 20, n % 20, n) for n in range(1, 200))
