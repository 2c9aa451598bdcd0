"""Mark a folder of handed-in notebooks, and write a CSV with a row for each.

Every notebook is run afresh, in a process of its own. That runs the students' code with your
rights, so use an account or a container that holds nothing of value.
"""

import argparse
import contextlib
import csv
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from course import sources

COLUMNS = ("notebook", "lesson", "score", "out_of", "right", "wrong", "unanswered", "notes")
RANKS = ("unanswered", "wrong", "right")
CHECK = re.compile(r"""^[^#\n]*?\bcheck\s*\(\s*['"](\w+)""", re.MULTILINE)
BINDING = re.compile(r"^(?:def )?(\w+) *[=(]", re.MULTILINE)
DEBRIS = re.compile(r"(^|/)(__MACOSX/|__pycache__/|\.ipynb_checkpoints/|\.git/|\._|\.DS_Store$)")
HANDED_OUT = re.compile(r"course\.zip|minigrad-.*\.whl")  # what hand_out.py puts beside the lessons
MAY_HOLD_A_NOTEBOOK = re.compile(r"\.ipynb|\.(zip|7z|rar|tar|tgz|gz|bz2|xz)$", re.IGNORECASE)
START_SECONDS, GRACE_SECONDS = 120, 2  # for Python to start; for a cell to heed an interrupt


def read_cells(path):
    """The kind and text of each cell. Nothing else in the file matters, so it may be missing."""
    notebook = json.loads(path.read_bytes() or "{}")
    if not notebook:
        raise ValueError("the file is empty")
    if "worksheets" in notebook:  # format 3
        notebook = nbformat.reads(json.dumps(notebook), as_version=4)
    return [(cell["cell_type"], "".join(cell.get("source", ""))) for cell in notebook["cells"]]


def lines_of(cells):
    return {line.strip() for _, source in cells for line in source.splitlines()} - {""}


def read_lesson(path):
    """Its lines, and for each exercise the variables that hold the answer."""
    cells = read_cells(path)
    calls = [call for _, source in cells for call in sources.EXERCISE.finditer(source)]
    return lines_of(cells), {call[1]: re.findall(r", (\w+)", call[0]) for call in calls}


LESSONS = {path.stem: read_lesson(path) for path in sources.NOTEBOOKS}


def find_lesson(cells):
    """Students rename their files and delete their checks, so all the text has a say."""
    code = "\n".join(source for kind, source in cells if kind == "code")
    asked, bound, lines = set(CHECK.findall(code)), set(BINDING.findall(code)), lines_of(cells)

    def likeness(lesson):
        known, checks = LESSONS[lesson]
        answered = sum(map(bound.issuperset, checks.values()))
        return len(asked & checks.keys()), answered and len(lines & known) + answered

    lesson = max(LESSONS, key=likeness)
    return lesson if any(likeness(lesson)) else None


def mark(path, seconds):
    """The row of one notebook. A cell that hangs or ends Python costs only its own marks."""
    try:
        cells = read_cells(path)
    except Exception as error:  # any part may be missing, or of another type
        return {"notes": f"not a notebook ({type(error).__name__}: {str(error)[:100]})"}
    if (lesson := find_lesson(cells)) is None:
        return {"notes": "no exercise of this course"}

    code, checks = [source for kind, source in cells if kind == "code"], LESSONS[lesson][1]
    marks, notes = dict.fromkeys(checks, "unanswered"), {}
    asked = CHECK.findall("\n".join(code))
    deleted = {name: variables for name, variables in checks.items() if name not in asked}
    while True:
        progress, stops = run(code, deleted, seconds)
        for name in marks.keys() & progress["marks"].keys():
            marks[name] = max(marks[name], progress["marks"][name], key=RANKS.index)
        notes |= {int(n): f"code cell {n}: {kind}" for n, kind in progress["errors"].items()}
        notes |= stops
        last = progress["cell"]
        if not 0 < last < len(code) or not code[last - 1]:
            break
        code[last - 1] = ""  # and start again without it
    row = {kind: " ".join(name for name in marks if marks[name] == kind) for kind in RANKS}
    row |= {"lesson": lesson, "score": len(row["right"].split()), "out_of": len(marks)}
    return row | {"notes": "; ".join(notes[number] for number in sorted(notes))}


def run(code, checks, seconds):
    """How far a process in an empty folder got, and by cell a note on why it was stopped."""
    paths = os.pathsep.join(map(str, [sources.FOLDER, sources.FOLDER.parent]))
    settings = {"PYTHONPATH": paths, "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job, results, work = (Path(folder, name) for name in ("job", "results", "work"))
        job.write_text(json.dumps([code, checks]))
        results.write_text(json.dumps({"cell": 0, "marks": {}, "errors": {}}))
        work.mkdir()
        process = subprocess.Popen(
            [sys.executable, "-m", "course.runner", job, results],
            cwd=work,
            env={**os.environ, **settings, "IPYTHONDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            late = watch(process, results, seconds)
            status = process.poll()
        finally:
            # Also end what the notebook started, where there are process groups.
            with contextlib.suppress(AttributeError, OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        progress = json.loads(results.read_text())
    stops = {n: f"code cell {n}: stopped after {seconds:g} s" for n in late if 0 < n <= len(code)}
    if progress["cell"] <= len(code):
        stops.setdefault(progress["cell"], f"Python stopped with exit code {status}")
    return progress, stops


def watch(process, results, seconds):
    """Interrupt each cell that is late, and list them. Return at once if one does not stop."""
    cell, late, deadline = 0, [], time.monotonic() + START_SECONDS
    while process.poll() is None:
        time.sleep(0.05)
        if (now := json.loads(results.read_text())["cell"]) != cell:
            cell, deadline = now, time.monotonic() + seconds
        elif time.monotonic() > deadline:
            if cell in late:
                break
            late.append(cell)
            deadline += GRACE_SECONDS
            with contextlib.suppress(ValueError):  # Windows cannot send it
                process.send_signal(signal.SIGINT)
    return late


def as_text(value):
    """A spreadsheet reads "=1+1" as a formula, also after a ";" or a tab if it splits there."""
    text = re.sub(r"""([;\t\r\n])(?=[\s"]*[=+\-@])""", r"\1'", str(value))
    return f"./{text}" if re.match(r"""[\s"]*[=+\-@]""", text) else text


def say(text):
    encoding = sys.stdout.encoding or "utf8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for notebooks, with its subfolders")
    parser.add_argument("--output", type=Path, default="marks.csv", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=120, help="a cell; default: %(default)s")
    options = parser.parse_args(arguments)
    if not options.seconds > 0:
        parser.error(f"--seconds must be more than 0, got {options.seconds:g}")
    files = {}
    for path in sorted(options.folder.rglob("*")):
        name = path.relative_to(options.folder).as_posix()
        is_file = path.is_symlink() or not path.is_dir()  # a link to a folder is not followed
        is_ignored = DEBRIS.search(name) or HANDED_OUT.fullmatch(path.name)
        if is_file and not is_ignored and path.resolve() != options.output.resolve():
            files[path] = os.fsencode(name).decode("utf8", "backslashreplace")
    if not any(map(MAY_HOLD_A_NOTEBOOK.search, files.values())):
        parser.error(f"expected a folder with .ipynb files, found none in {options.folder}")

    with options.output.open("w", newline="", encoding="utf8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for path, name in files.items():
            if name.lower().endswith(".ipynb"):
                row = mark(path, options.seconds)
            elif MAY_HOLD_A_NOTEBOOK.search(path.name):
                row = {"notes": "skipped: unpack it, or rename it to end in .ipynb"}
            else:
                say(f"{name}: skipped, not a notebook")
                continue
            writer.writerow({key: as_text(x) for key, x in {"notebook": name, **row}.items()})
            file.flush()
            say(f"{name}: {row.get('score', 0)} of {row.get('out_of', '?')} {row['notes']}")


if __name__ == "__main__":
    main()
