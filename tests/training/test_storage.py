import errno
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import minigrad as mg
from minigrad.training import atomic, container

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
STATE = {"weight": GRID}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def by_hand(header, body=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def entry(dtype, count, size):
    return {"dtype": dtype, "shape": [count], "data_offsets": [0, size]}


ARRAYS = {
    "transposed": GRID.T,
    "sliced": GRID[::2, ::-1],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "0-d": np.array(7),
    "scalar": np.float32(1.5),
    "empty": np.zeros((0, 3)),
    "big-endian": GRID.astype(">f4"),
    "not finite": np.array([np.nan, -np.inf]),
    "Tensor/ü": mg.Tensor(GRID).T,
    **{code: GRID.astype(code) for code in "?bhiqBHIQed"},
}


@pytest.mark.parametrize("read", [mg.load, safetensors.numpy.load_file])
def test_any_array_comes_back_as_it_was(path, read):
    mg.save(ARRAYS, str(path))
    loaded = read(path)
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        native = np.asarray(array, array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(loaded[name], native, strict=True, err_msg=name)


def test_order_path_and_version_are_kept(path):
    mg.save(ARRAYS, path)
    loaded = mg.load(path)
    assert (list(loaded), loaded.path) == (list(ARRAYS), path)
    assert loaded["sliced"].flags.writeable
    with safe_open(path, "np") as file:
        assert file.metadata()["minigrad.format_version"] == "2"


@pytest.mark.parametrize(
    "state",
    [
        {},
        {"z": 1, "a": {0: {"m": GRID, "step": 2**100}, "1": None}, "array": {"array": "x"}},
        {"betas": (0.9, 0.1 + 0.2), "all": [True, "é", [np.float32(3)], float("inf"), (), {}]},
    ],
)
def test_nested_state_keeps_its_types(path, state):
    mg.save(state, path)
    assert repr(mg.load(path)) == repr(state)


def test_foreign_files_load_and_bfloat16_widens(path):
    safetensors.numpy.save_file(STATE, path, {"format": "pt"})
    assert np.array_equal(mg.load(path)["weight"], GRID)
    path.write_bytes(by_hand({"w": entry("BF16", 3, 6)}, bytes.fromhex("803f 20c0 807f")))
    np.testing.assert_array_equal(mg.load(path)["w"], np.float32([1, -2.5, np.inf]), strict=True)


@pytest.mark.parametrize("header_length", [0x80, 0x3C, 0x4B50, 0x8B1F])
def test_a_header_length_is_not_taken_for_another_format(path, header_length):
    path.write_bytes(header_length.to_bytes(8, "little") + b"{}".ljust(header_length))
    assert mg.load(path) == {}


def test_arrays_edited_by_another_program_load_as_they_are(path):
    mg.save({"a": GRID, "b": GRID}, path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    safetensors.numpy.save_file({"b": GRID, "c": GRID}, path, metadata)
    assert list(mg.load(path)) == ["b", "c"]


def write_torch_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(STATE))


BAD_FILES = {
    "is empty": b"",
    "a pickle": pickle.dumps(STATE),
    "torch.save": write_torch_zip,
    ".npz archive": lambda file: np.savez(file, **STATE),
    ".npy file": lambda file: np.save(file, GRID),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
    "web page": b"<html>Not found</html>",
    "not a safetensors file": b"\xff" * 100,
    "header cannot be read": (4).to_bytes(8, "little") + b"{{{{",
    "is damaged": by_hand({"w": entry("F32", 3, 4)}, bytes(4)),
    "is truncated": by_hand({"w": entry("F32", 2**40, 2**42)}),
    "F8_E4M3": by_hand({"w": entry("F8_E4M3", 1, 1)}, b"\0"),
    "version 99.*newer minigrad": by_hand({"__metadata__": {"minigrad.format_version": "99"}}),
    "does not describe": by_hand({"__metadata__": {"minigrad.state": '{"array": "gone"}'}}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(path, cause):
    content = BAD_FILES[cause]
    with path.open("wb") as file:
        content(file) if callable(content) else file.write(content)
    with pytest.raises(ValueError, match=f"state.safetensors .*{cause}"):
        mg.load(path)


def test_a_file_cut_anywhere_is_called_truncated(path):
    mg.save(STATE, path)
    content = path.read_bytes()
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"state.safetensors is truncated"):
            mg.load(path)


@pytest.mark.parametrize(
    ("state", "error", "words"),
    [
        (GRID, TypeError, "state_dict"),
        ({"a": {"b": {1, 2}}}, TypeError, "'a/b' is of type set"),
        ({"a": np.array(["x"])}, TypeError, "'a' is <U1"),
        ({("a",): GRID}, TypeError, "keys"),
        ({"a/b": GRID, "a": {"b": GRID}}, ValueError, "'a/b' is taken"),
        ({"__metadata__": GRID}, ValueError, "is taken"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, state, error, words):
    mg.save(STATE, path)
    with pytest.raises(error, match=words):
        mg.save(state, path)
    assert list(mg.load(path)) == ["weight"]


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch, step):
    def full(*_):
        raise OSError(28, "No space left on device")

    mg.save(STATE, path)
    monkeypatch.setattr(os, step, full)
    with pytest.raises(OSError, match=r"No space.*state\.safetensors"):
        mg.save({}, path)
    assert (list(mg.load(path)), os.listdir(path.parent)) == (["weight"], [path.name])


@posix_only
def test_links_the_umask_and_permissions_are_respected(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    umask = os.umask(0o027)
    try:
        mg.save({}, link)
    finally:
        os.umask(umask)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o600)
    mg.save(STATE, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert list(mg.load(path)) == ["weight"]


@posix_only
def test_only_regular_files_are_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        mg.save(STATE, path)
    assert path.is_fifo()


@pytest.mark.parametrize("save", [mg.save, safetensors.numpy.save_file])
def test_a_tied_weight_may_be_stored_once(path, save):
    model = mg.nn.Sequential(mg.nn.Embedding(4, 6), mg.nn.Linear(6, 4, bias=False))
    model[1].weight = model[0].weight
    for factor, key in enumerate(model.state_dict(), 1):
        save({key: factor * GRID}, path)
        assert model.load_state_dict(mg.load(path)) == ([], [])
        np.testing.assert_array_equal(model[1].weight.data, factor * GRID)
    assert model.load_state_dict({}, strict=False).missing_keys == ["0.weight", "1.weight"]


def test_a_changed_value_is_refused(path):
    mg.save({"w": np.float32([0.5]), "epoch": 2}, path)
    content = path.read_bytes()
    for damaged in content[:-1] + b"\x7f", content.replace(b", 2]", b", 3]"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"state\.safetensors is damaged: its checksum"):
            mg.load(path)


def test_a_header_that_could_not_be_read_again_is_not_written(path, monkeypatch):
    monkeypatch.setattr(container, "LARGEST_HEADER", 1000)
    with pytest.raises(ValueError, match="lists of numbers into arrays"):
        mg.save({"losses": list(range(1000))}, path)


SHORT_OF_MEMORY = """
import resource, sys, numpy as np, minigrad as mg
mg.save({}, sys.argv[1]); mg.load(sys.argv[1])
state = {"w": np.ones(40 << 20, np.uint8)}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), resource.RLIM_INFINITY))
mg.save(state, sys.argv[1])
del state
try:
    mg.load(sys.argv[1])
except MemoryError:
    print("MemoryError")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_saving_needs_no_copy_and_loading_raises_if_memory_is_short(path):
    run = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, path], capture_output=True)
    assert (run.stdout, run.stderr) == (b"MemoryError\n", b"")
    assert mg.load(path)["w"].sum() == 40 << 20


KILLED = """
import os, sys, minigrad as mg
os.fsync = lambda _: os._exit(1)
mg.save({}, sys.argv[1])
"""


@pytest.mark.parametrize(
    ("name", "is_old", "left"), [("state", 0, 0), ("new", 0, 1), ("new", 1, 0)]
)
def test_a_later_save_clears_what_a_killed_one_left(path, name, is_old, left):
    subprocess.run([sys.executable, "-c", KILLED, path])
    (partial,) = path.parent.iterdir()
    if is_old:
        os.utime(partial, (0, 0))
    mg.save(STATE, path.with_stem(name))
    assert len(os.listdir(path.parent)) == 1 + left


def test_a_save_leaves_one_that_is_under_way_alone(path, monkeypatch):
    def save_meanwhile(_):
        monkeypatch.undo()
        mg.save({}, path)

    monkeypatch.setattr(os, "fsync", save_meanwhile)
    mg.save(STATE, path)
    assert (list(mg.load(path)), os.listdir(path.parent)) == (["weight"], [path.name])


def test_a_rename_that_is_blocked_is_tried_again_but_not_for_ever(path, monkeypatch):
    def replace(*paths):
        if refusals:
            raise refusals.pop()
        os.rename(*paths)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(atomic.time, "sleep", lambda _: None)
    refusals = 2 * [PermissionError(13, "Access is denied")]
    mg.save(STATE, path)
    refusals = 99 * [PermissionError(13, "Access is denied")]
    with pytest.raises(PermissionError, match=r"state\.safetensors"):
        mg.save({}, path)
    assert (list(mg.load(path)), os.listdir(path.parent)) == (["weight"], [path.name])


@posix_only
@pytest.mark.parametrize(
    ("call", "number"), [("chmod", errno.EPERM), ("chmod", errno.ENOTSUP), ("fsync", errno.EINVAL)]
)
def test_a_drive_that_refuses_a_nicety_takes_the_file(path, monkeypatch, call, number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    mg.save({}, path)
    path.chmod(0o600)
    monkeypatch.setattr(type(path) if call == "chmod" else os, call, refuse)
    mg.save(STATE, path)
    assert list(mg.load(path)) == ["weight"] and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("counter", "count"), [(np.array([7]), 7), (np.float16(7), 7), (np.array([7.0]), 7), (None, 0)]
)
def test_batch_norms_counter_loads_as_in_pytorch(counter, count):
    model = mg.nn.BatchNorm1d(2)
    state = {**model.state_dict(), "num_batches_tracked": counter}
    model.load_state_dict({key: value for key, value in state.items() if value is not None})
    np.testing.assert_array_equal(model.num_batches_tracked.numpy(), np.int64(count), strict=True)
    for wrong in np.array([7, 7]), np.array(7.5), np.array(1e30):
        with pytest.raises(ValueError, match="num_batches_tracked"):
            model.load_state_dict({**state, "num_batches_tracked": wrong})
