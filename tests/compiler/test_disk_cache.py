"""Machine code on disk and in memory, and what `mg.jit` has to import."""

import errno
import gc
import os
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytest.importorskip("llvmlite")

import minigrad as mg
from minigrad.kernels.cpu import disk_cache
from minigrad.kernels.cpu.codegen import machine

pytestmark = pytest.mark.filterwarnings("error:jit")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """`compiles()` runs a function as if in a new process, and tells whether LLVM was needed."""
    texts, compile_text = [], machine._compile
    monkeypatch.setattr(machine, "_compile", lambda text: texts.append(text) or compile_text(text))

    def run():
        texts.clear(), machine._engine.cache_clear()
        assert mg.jit(lambda x: (x * x + 1).sum())(mg.arange(4.0)).item() == 18
        return bool(texts)

    return run


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:150] + bytes(99) + x[249:]]
)
def test_a_damaged_file_is_compiled_again(compiles, folder, damage):
    assert [compiles(), compiles()] == [True, False]
    for file in files(folder):
        file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("name", ["_SOURCES", "llvmlite.__version__", "processor.NAME"])
def test_code_is_for_one_compiler_and_processor(compiles, monkeypatch, name):
    assert compiles()
    monkeypatch.setattr(f"{machine.__name__}.{name}", "generic")
    assert compiles()


def test_a_file_under_another_name_is_not_used(folder):
    disk_cache.write("abc", b"code")
    (file,) = files(folder)
    assert disk_cache.read("abc") == b"code"
    file.rename(file.with_name("abd"))
    assert disk_cache.read("abd") is None


@posix
def test_only_private_files_are_used(compiles, folder, monkeypatch):
    compiles()
    assert not any(path.stat().st_mode & 0o077 for path in folder.rglob("*"))
    for file in files(folder):
        file.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    (mine,), other = folder.iterdir(), disk_cache.USER + 1
    mine.rename(folder / f"machine-code-{other}")
    monkeypatch.setattr(disk_cache, "USER", other)  # to whom these files do not belong
    assert compiles()


def test_nowhere_to_write(compiles, folder):
    folder.touch()  # Not even root can write inside a file.
    assert [compiles(), compiles()] == [True, True]


def test_a_read_only_cache_is_still_read(compiles, monkeypatch):
    def refuse(*args, **kwargs):  # Permissions would not stop root.
        raise OSError(errno.EROFS, "Read-only file system")

    assert compiles()
    for name in ("open", "mkdir", "utime", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    assert not compiles()
    monkeypatch.setattr(machine, "_SOURCES", "other")
    assert [compiles(), compiles()] == [True, True]


def test_the_least_recently_used_make_room(folder):
    content = bytes(disk_cache.BYTES_PER_FOLDER // 4)
    for age, key in enumerate(["aa0", "aa1", "aa2"]):
        disk_cache.write(key, content)
        os.utime(next(folder.rglob(key)), (age, age))
    assert disk_cache.read("aa0") == content
    disk_cache.write("aa3", content)
    assert {file.name for file in files(folder)} == {"aa0", "aa2", "aa3"}


SCRIPT = """
import sys, minigrad as mg
x = mg.ones((300, 300))
assert mg.jit(lambda x: (x @ x + 1).sum(0))(x).tolist() == [90300] * 300
print("numba" in sys.modules)
"""


def python(code, **variables):
    command, root = [sys.executable, "-W", "always", "-c", code], Path(__file__).parents[2]
    environment = os.environ | variables
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def test_two_processes_fill_it_at_once_without_numba():
    no_llvm = "from minigrad.kernels.cpu.codegen import machine; del machine._compile"
    with ThreadPoolExecutor(2) as pool:
        runs = [*pool.map(python, [SCRIPT] * 2), python(no_llvm + SCRIPT, NUMBA_DISABLE_JIT="1")]
    assert [(run.stdout, run.stderr) for run in runs] == [("False\n", "")] * 3


@posix
def test_a_reader_never_meets_a_file_that_is_half_written():
    contents = [bytes([k]) * 200_000 for k in range(2)]
    disk_cache.write("abc", contents[0])

    def is_always_whole(content):
        found = [disk_cache.write("abc", content) or disk_cache.read("abc") for _ in range(100)]
        return all(each in contents for each in found)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(is_always_whole, contents))


@posix
def test_a_full_disk(folder):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    run = python(limit + SCRIPT, PYTHONDONTWRITEBYTECODE="1")
    assert (run.stdout, run.stderr) == ("False\n", "")
    assert any(folder.iterdir()) and not files(folder)  # It has tried, and has left no scraps.


@pytest.mark.parametrize(
    ("failure", "count"), [("OSError('no LLVM')", 1), ("ModuleNotFoundError(name='llvmlite')", 0)]
)
def test_jit_runs_plain_without_llvmlite_and_speaks_only_of_a_broken_one(tmp_path, failure, count):
    (tmp_path / "llvmlite.py").write_text(f"raise {failure}")
    run = python(SCRIPT * 2, PYTHONPATH=str(tmp_path))
    assert (run.returncode, run.stderr.count("without its compiler")) == (0, count)


def test_code_is_freed_once_its_engine_is_full_and_unused(monkeypatch):
    monkeypatch.setattr(machine, "FUNCTIONS_PER_ENGINE", 1)
    first = mg.jit(lambda x: x + 1)
    first(mg.ones(2)), mg.jit(lambda x: x + 2)(mg.ones(2))
    kept = mg.jit(lambda x: x + 3)
    kept(mg.ones(2))
    engine = weakref.ref(machine._engine()[0])
    mg.jit(lambda x: x + 4)(mg.ones(2)), gc.collect()
    assert kept(mg.ones(2)).tolist() == [4, 4]
    del kept
    gc.collect()
    assert engine() is None


@posix
def test_a_child_that_is_forked_during_a_compile_can_compile(monkeypatch):
    is_compiling, parse = threading.Event(), machine.binding.parse_assembly

    def slow_parse(*arguments):
        is_compiling.set(), threading.Event().wait(0.05)
        return parse(*arguments)

    monkeypatch.setattr(machine.binding, "parse_assembly", slow_parse)
    thread = threading.Thread(target=mg.jit(lambda x: x * 3.25), args=[mg.ones(77)])
    thread.start(), is_compiling.wait()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if not child:
        try:
            threading.Timer(30, os._exit, [1]).start()
            os._exit(int(mg.jit(lambda x: (x * 5).sum())(mg.ones(3)).item()))
        finally:
            os._exit(1)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 15
