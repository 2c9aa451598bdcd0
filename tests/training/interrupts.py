"""Press Ctrl-C at random moments of `fit`, and see that nothing is left behind.

    python -m tests.training.interrupts 2000 [OPTION=VALUE ...]

Each option, such as clip_norm=1.0, is passed to `fit`. It needs POSIX timers.
"""

import ast
import contextlib
import io
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad.autograd.context import Context, context
from tests.training.runs import everything, make_run


def modes(model):
    """All that `fit` switches, and must switch back."""
    return {
        "context": {name: getattr(context, name) for name in vars(Context) if name[0] != "_"},
        "NumPy's errors": np.geterr(),
        "training": [module.training for module in model.modules()],
        "arrays": [type(tensor.data) for tensor in (*model.parameters(), *model.buffers())],
        "Ctrl-C's handler": signal.getsignal(signal.SIGINT),
    }


def interrupted(work, delay):
    """The KeyboardInterrupt of a real SIGINT, or None if it came too late or Python dropped it."""
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt as error:
        return error
    return None


def press_repeatedly(count, path, **options):
    run = make_run(epochs=3, checkpoint=path, resume=True, **options)
    mg.fit(**{**run, "epochs": 1})
    first_epoch, times = path.read_bytes(), []
    for _ in range(3):
        path.write_bytes(first_epoch)
        start = time.perf_counter()
        history, expected = mg.fit(**run), everything(run)
        times.append(time.perf_counter() - start)

    rng, done = random.Random(0), 0
    while done < count:
        path.write_bytes(first_epoch)
        before = modes(run["model"].train(done % 2 == 0))
        # A notebook keeps the last error, and with it every frame that it passed through.
        error = interrupted(lambda: mg.fit(**run), rng.uniform(1e-5, min(times)))
        done += error is not None
        assert modes(run["model"]) == before, (done, before, modes(run["model"]))
        assert mg.fit(**run) == history
        np.testing.assert_equal(everything(run), expected)
        assert os.listdir(path.parent) == [path.name]


def main(count, *options):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    warnings.filterwarnings("ignore", ".*goes on with its own")  # the run's objects are used again
    given = {name: ast.literal_eval(value) for name, value in (o.split("=") for o in options)}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        press_repeatedly(int(count), Path(folder, "run.safetensors"), **given)
    print(f"{count} interrupts left nothing behind, and each run resumed to the same bits.")


if __name__ == "__main__":
    main(*sys.argv[1:])
