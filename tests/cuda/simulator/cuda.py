"""`cupy.cuda` on the CPU. g++ builds the kernels, which run late, as on a card: at a wait."""

import collections
import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HERE = Path(__file__).parent
BUILT = Path(os.environ.get("MINIGRAD_CACHE_DIR") or tempfile.mkdtemp(), "simulator")
ENTRY = re.compile(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\((.*?)\)")
FLAGS = "-std=c++17 -shared -fPIC -w -pipe -fno-strict-aliasing -ffp-contract=off"
FLAGS += " -fno-use-linker-plugin -fno-asynchronous-unwind-tables -fcf-protection=none"  # quicker
OPTIMISED = "-O1", "-march=native"
CHECKED = (*OPTIMISED, "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")

is_checked = False  # whether the next modules are built to check each access
pending = collections.deque()  # the work that the card has been given, and has yet to do
capturing = {}  # each such Stream, with its thread
running = threading.RLock()
counts = collections.Counter()  # of captures, compiles, launches and checked bytes read


class CUDARuntimeError(RuntimeError):
    pass


class NVRTCError(RuntimeError):
    pass


def wait():
    if threading.get_ident() in capturing.values():
        raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")
    with running:
        while pending:
            pending.popleft()()


def allocated(owner, array):
    """Open `array` to kernels until `owner` has gone, and the work given by then is done."""
    place = ctypes.c_void_p(array.ctypes.data), ctypes.c_long(array.nbytes)
    if array.nbytes:
        _runtime().allow(*place)
        weakref.finalize(owner, pending.append, lambda: (_runtime().forbid(*place), array))


def alloc_pinned_memory(size):
    """Unlike the card's memory, it is gone at once when it is dropped."""
    array = np.full(size, 255, np.uint8)
    place = ctypes.c_void_p(array.ctypes.data), ctypes.c_long(size)
    _runtime().allow(*place)
    weakref.finalize(array, _runtime().forbid, *place)
    return array


def _build(source, options, libraries=()):
    key = hashlib.sha256(repr((source, FLAGS, options, libraries)).encode()).hexdigest()
    if not (path := BUILT / key[:32]).exists():
        BUILT.mkdir(0o700, parents=True, exist_ok=True)
        part = f"{path}.{os.getpid()}"
        command = ["g++", *FLAGS.split(), *options, "-xc++", "-", "-xnone", *libraries, "-o", part]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise NVRTCError(done.stderr[:4000])
        os.replace(part, path)
    return path


@functools.cache
def _runtime():
    library = ctypes.PyDLL(_build((HERE / "runtime.cpp").read_text(), ("-O2",)))
    library.launch.restype = ctypes.c_char_p
    return library


def _compile(program, given):
    """A "cubin" is the source itself. It is built when it is loaded, checked or not."""
    if "-arch=sm_75" not in given:
        raise NVRTCError("no kernel image is available for execution on the device")
    counts["compiles"] += 1


class Module:
    def load(self, cubin):
        source = cubin.decode()
        self.parameters = {name: given.split(",") for name, given in ENTRY.findall(source)}
        for name, parameters in self.parameters.items():
            given = ", ".join(f"({x.rsplit(None, 1)[0]})a[{k}]" for k, x in enumerate(parameters))
            source += '\nextern "C" __attribute__((no_sanitize_thread)) '
            source += f"void call_{name}(Word* a) {{ {name}({given}); }}"
        source += '\nextern "C" { char* own[] = {__start_shared, __stop_shared}; }'
        # Only products in tiles run long enough to repay the optimiser.
        options = CHECKED if is_checked else OPTIMISED if "auto finish" in source else ("-O0",)
        libraries = "-nostdlib", _runtime()._name, "-lm"
        source = (HERE / "cuda.h").read_text() + source
        self.code = ctypes.CDLL(_build(source, (*options, "-fno-exceptions"), libraries))

    def get_function(self, name):
        module, code, count = weakref.ref(self), self.code, len(self.parameters[name])

        def run(blocks, threads, args):
            counts["launches"] += 1
            words = (ctypes.c_uint64 * count)(*args)
            if error := _runtime().launch(
                code[f"call_{name}"], blocks, threads, words, code["own"]
            ):
                pending.clear()
                raise CUDARuntimeError(f"{name}: {error.decode()}")
            counts["reads"] = ctypes.c_long.in_dll(_runtime(), "reads").value

        def launch(grid, block, args, stream=None):
            if type(args) is not tuple or not all(type(x) is int and 0 <= x < 2**63 for x in args):
                raise TypeError("Only a tuple of ints, as pointers, is known to work on a card.")
            fits = 0 < grid[0] < 2**31 and 0 < block[0] <= 1024 and len(args) == count <= 512
            if not fits or module() is None:
                raise CUDARuntimeError("CUDA_ERROR_INVALID_VALUE")
            queue = stream.steps if stream in capturing else pending
            queue.append(functools.partial(run, *grid, *block, args))

        return launch


class Stream:
    def __init__(self, non_blocking):
        self.synchronize = wait

    def begin_capture(self):
        counts["captures"] += 1
        self.steps = []
        capturing[self] = threading.get_ident()

    def end_capture(self):
        """A graph holds addresses, and keeps nothing alive."""
        del capturing[self]
        return SimpleNamespace(launch=functools.partial(pending.extend, self.steps))


Stream.null = Stream(False)
Device = functools.partial(SimpleNamespace, compute_capability="75")
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError, getDeviceProperties=lambda number: {"name": b"simulator"}
)
nvrtc = SimpleNamespace(
    NVRTCError=NVRTCError,
    createProgram=lambda source, name, headers, names: source,
    compileProgram=_compile,
    getVersion=lambda: (0, 0),
    getCUBIN=str.encode,
    destroyProgram=lambda program: None,
)
