"""`mg.jit`: when a program may stand in for a Python function, and how it leaves the same state.

Read it in the order in which a first call goes:

1. Watch. `watch` follows the Python that really runs, `bytecode` tells what each instruction does
   to which object, and `reach` makes `checks` of the `places` that are read or written, and of the
   `contents` of objects. `native` says what is known of code in C, which cannot be watched.
2. Stage. `stage` turns the ops into a Graph, and `first_call` decides whether that tells it all.
3. Check. `guards` tests those places again at each call.
4. Replay. `replay` runs the program, and `commit` hands its outputs over.

A user's op is staged by `user_ops`, and `user_forwards` runs its forward inside the program. Unless
that is `closed`, `scene` shows it the step's writes. If it makes `changes` of its own, the call is
made again, and `results` spares it a second run.

`cache` holds a function's Replays, `policy` says when another is worth making, and `jitted` is
what users get.
"""

from minigrad.capture.jitted import jit

__all__ = ["jit"]
