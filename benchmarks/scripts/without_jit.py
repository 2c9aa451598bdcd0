"""Run the module that is named next on the command line, with `mg.jit` and `fit`'s jit off."""

import importlib
import runpy
import sys

import minigrad as mg


def plain_fit(*args, **kwargs):
    # Imported here, so that a script with its own loop does not pay for it.
    return importlib.import_module("minigrad.training").fit(*args, **kwargs, jit=False)


if __name__ == "__main__":
    mg.jit, mg.fit = lambda fn: fn, plain_fit
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
