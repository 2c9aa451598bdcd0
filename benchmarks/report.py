"""The tables, as lines of Markdown. Each is yielded as soon as it has been measured."""

import importlib.metadata
import platform
import re
from pathlib import Path

import minigrad as mg
from benchmarks import cases, footprint

PEERS = {"jax": "JAX", "autograd": "autograd"}
NONE = "-"


def _line(*cells):
    return f"| {' | '.join(cells)} |"


def _header(*cells):
    return f"\n{_line(*cells)}\n|---|{'--:|' * (len(cells) - 1)}"


def _best(values, library):
    """The smaller value of PyTorch's two memory formats, or None."""
    return min(
        (values[name] for name in (library, f"{library}-nhwc") if name in values), default=None
    )


def _time(seconds):
    if seconds is None:
        return NONE
    return (
        f"{1e6 * seconds:.3g} µs"
        if seconds < 0.9995e-3
        else f"{float(f'{1e3 * seconds:.3g}'):g} ms"
    )


def _ratio(top, bottom, least=None, most=None):
    if top is None or not bottom:
        return NONE
    ratio = top / bottom
    missed = (least is not None and ratio < least) or (most is not None and ratio > most)
    return f"{ratio:.2f}" + " (missed)" * missed


def machine():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    versions = [f"Python {platform.python_version()}"]
    for package in ("numpy", "numba", "torch", "jax", "autograd"):
        for distribution in importlib.metadata.distributions(name=package):
            versions.append(f"{package} {distribution.version}")
    rates = mg.Hardware.measure()
    yield (
        f"{found[1] if found else platform.machine()}, {mg.get_num_threads()} threads, "
        f"{rates.flops_per_second / 1e9:.0f} GFLOP/s, {rates.bytes_per_second / 1e9:.0f} GB/s. "
        f"{', '.join(versions)}."
    )


def speed(title, rows, race):
    ratios = "Ratio", "Target", "Ratio, channels-last"
    yield _header(title, "minigrad", "PyTorch", *ratios, *PEERS.values(), "Roofline")
    for row in rows:
        seconds = race.seconds(row, skip=["minigrad-numpy"])
        ours, torch = seconds.get("minigrad"), _best(seconds, "torch")
        yield _line(
            row.title,
            _time(ours),
            _time(torch),
            _ratio(torch, ours, row.target),
            f"{row.target or NONE}",
            _ratio(torch, seconds.get("minigrad-nhwc")),
            *(_time(seconds.get(peer)) for peer in PEERS),
            f"{seconds['roofline'] / ours:.0%}" if ours else NONE,
        )


def where(rows, race):
    yield _header("`where` on", "minigrad", "PyTorch", "Ratio", "Target", "GB/s", "PyTorch's GB/s")
    for row in rows:
        seconds = race.seconds(row, skip=["minigrad-numpy"])
        ours, torch = seconds.get("minigrad"), seconds.get("torch")
        rates = (_ratio(row.work.bytes() / 1e9, time) for time in (ours, torch))
        ratio = _ratio(torch, ours, row.target)
        yield _line(row.title, _time(ours), _time(torch), ratio, f"{row.target}", *rates)


def limits(race, quick):
    """Speed without Numba, scaling, memory and start-up."""
    yield _header("CNN step", "Measured", "Against", "Ratio", "At most")
    batch = 2 if quick else 64
    small, large = (cases.Row("cnn", "", cases.cnn(size)) for size in (batch, 10 * batch))
    seconds = race.seconds(small, skip=PEERS)
    others = [name for name in race.processes if name != "minigrad"]
    tenfold = race.seconds(large, skip=others).get("minigrad")
    for title, ours, theirs, most in [
        (
            "time without Numba, against PyTorch",
            seconds.get("minigrad-numpy"),
            _best(seconds, "torch"),
            3,
        ),
        ("time at ten times the batch", tenfold, seconds.get("minigrad"), 12),
    ]:
        yield _line(title, _time(ours), _time(theirs), _ratio(ours, theirs, most=most), f"{most}")
    if footprint.STATUS.exists():
        yield from _memory(race, small.work, large.work)

    yield _header("Start-up", "Measured", "Against", "Ratio", "At most")
    ours, numpy = footprint.import_seconds(1 if quick else 15)
    title = "`import minigrad`, against `import numpy`"
    yield _line(title, _time(ours), _time(numpy), _ratio(ours, numpy, most=1.5), "1.5")
    if not quick:
        titles = "first CNN step, compiling", "first CNN step, from the cache"
        for title, time, most in zip(titles, footprint.first_step_seconds(), (20, 3)):
            yield _line(
                title, f"{time:.1f} s" + " (missed)" * (time > most), NONE, NONE, f"{most} s"
            )


def _memory(race, small, large):
    ours, tenfold = (footprint.peak_memory("minigrad", work) for work in (small, large))
    names = [name for name in race.processes if name.startswith("torch")]
    peaks = [footprint.peak_memory(name, small) for name in names]
    torch = [min(values) for values in zip(*peaks)] or [None, None]
    for title, top, bottom, most in [
        ("peak memory above the interpreter, against PyTorch", ours[0], torch[0], 1),
        ("peak memory above the loaded library, against PyTorch", ours[1], torch[1], 1),
        ("the latter at ten times the batch", tenfold[1], ours[1], 12),
    ]:
        sizes = (NONE if size is None else f"{size / 1e6:.1f} MB" for size in (top, bottom))
        yield _line(title, *sizes, _ratio(top, bottom, most=most), f"{most}")
