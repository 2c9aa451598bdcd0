"""Putting the thread's modes right after Ctrl-C, which can keep a `with` block from ending."""

import functools
from contextvars import copy_context
from itertools import takewhile
from typing import Any, cast

import numpy as np

from minigrad.engine import F, Interpreter, active, context

__tracebackhide__ = True  # pytest leaves this file's frames out of its reports


def recovering(function: F) -> F:
    """If `function` raises, leave the context and NumPy's error modes as they were before it."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        before, innermost, variables = vars(context).copy(), context.interpreter, copy_context()
        try:
            return function(*args, **kwargs)
        except BaseException:
            for left_open in list(takewhile(lambda i: i is not innermost, active(Interpreter))):
                left_open.__exit__(None, None, None)
            vars(context).clear()
            vars(context).update(before)
            np.seterr(**variables.run(np.geterr))  # NumPy keeps them in a context variable
            raise

    return cast("F", run)
