"""Mark a folder of handed-in notebooks, and write a CSV with a row for each.

Every notebook is run afresh, in a process of its own. That runs the students' code with your
rights, so use an account or a container that holds nothing of value.
"""

import argparse
import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from course import sources

COLUMNS = ("notebook", "lesson", "score", "out_of", "right", "wrong", "unanswered", "notes")
LESSONS = {path.stem: sources.exercises(sources.read(path)) for path in sources.NOTEBOOKS}


def mark(path, seconds):
    """The row of one notebook. Marks that were earned before the time ran out are kept."""
    try:
        notebook = sources.read(path)
        asked = set(sources.exercises(notebook))
    except Exception as error:  # nbformat raises many kinds
        return {"notes": f"not a notebook ({type(error).__name__})"}
    # Students rename their files, so the exercises say which lesson this is.
    lesson = max(LESSONS, key=lambda lesson: len(asked.intersection(LESSONS[lesson])))
    if asked.isdisjoint(LESSONS[lesson]):
        return {"notes": "no exercise of this course"}

    marks, notes = run([cell.source for cell in sources.code_cells(notebook)], seconds)
    names = {"right": [], "wrong": [], "unanswered": []}
    for name in LESSONS[lesson]:
        names[marks.get(name, "unanswered")].append(name)
    row = {"lesson": lesson, "score": len(names["right"]), "out_of": len(LESSONS[lesson])}
    return row | {kind: " ".join(names[kind]) for kind in names} | {"notes": "; ".join(notes)}


def run(cells, seconds):
    """Each exercise's mark, and notes on what went wrong, from a process in an empty folder."""
    paths = os.pathsep.join(map(str, [sources.FOLDER, sources.FOLDER.parent]))
    settings = {"PYTHONPATH": paths, "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        code, results = Path(folder, "cells.json"), Path(folder, "results.json")
        code.write_text(json.dumps(cells))
        results.write_text("[{}, []]")
        process = subprocess.Popen(
            [sys.executable, "-m", "course.runner", code, results],
            cwd=folder,
            env={**os.environ, **settings, "IPYTHONDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
            ending = [f"Python stopped with exit code {status}"] if status else []
        except subprocess.TimeoutExpired:
            ending = [f"stopped after {seconds:g} s"]
        finally:
            # Also end what the notebook started, where there are process groups.
            with contextlib.suppress(AttributeError, OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        marks, notes = json.loads(results.read_text())
    return marks, notes + ending


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for notebooks, with its subfolders")
    parser.add_argument("--output", type=Path, default="marks.csv", help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=120, help="for each; default: %(default)s")
    options = parser.parse_args(arguments)
    paths = sorted(options.folder.rglob("*.ipynb"))
    paths = [path for path in paths if path.parent.name != ".ipynb_checkpoints"]
    if not paths:
        parser.error(f"expected a folder with .ipynb files, found none in {options.folder}")
    if not options.seconds > 0:
        parser.error(f"--seconds must be more than 0, got {options.seconds:g}")

    with options.output.open("w", newline="", encoding="utf8") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for path in paths:
            name, row = path.relative_to(options.folder).as_posix(), mark(path, options.seconds)
            # A spreadsheet would read a name that starts like "=1+1" as a formula.
            writer.writerow({"notebook": f"./{name}" if name[0] in "=+-@" else name, **row})
            print(f"{name}: {row.get('score', 0)} of {row.get('out_of', '?')}", row["notes"])


if __name__ == "__main__":
    main()
