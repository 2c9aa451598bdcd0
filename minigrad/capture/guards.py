"""Guards: a program's Checks, made before each call."""

import operator
from collections.abc import Iterable, Iterator

from minigrad.capture import checks
from minigrad.capture.checks import ABSENT, MISSING, Check
from minigrad.kernels.cpu.lookups import ATTRIBUTE, CALL, ITEM, LENGTH, Lookup, Lookups


class Guards:
    """They have a quicker and stricter test of them all: that no object has been replaced."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.checks = list(checks)
        self.lookups = Lookups([*map(_lookup, self.checks)])

    def hold(self) -> bool:
        lookups = self.lookups  # It must outlive its native call.
        try:
            if lookups.are_unchanged():
                return True
        except ABSENT:
            pass
        if any(self.broken()):
            return False
        # Something was replaced by its equal, so expect that from now on.
        self.lookups = Lookups([*map(_lookup, self.checks)])
        return True

    def broken(self) -> Iterator[Check]:
        return (check for check in self.checks if not check.holds())


def _lookup(check: Check) -> Lookup:
    _, read, holder, key, value = check
    if read in (checks.new_names, checks.length):
        return LENGTH, holder, None, len(holder)
    if value is not MISSING and read is getattr:
        return ATTRIBUTE, holder, key, check.now()
    is_entry = read is checks.entry and type(holder) is dict and value is not MISSING
    if read is operator.getitem or is_entry or (read is checks.is_on and not value):
        return ITEM, holder, key, holder[key]
    if read in checks.BY_IDENTITY:
        return CALL, read, (holder, key), check.now()
    return CALL, check.holds, (), True
