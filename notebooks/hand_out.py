"""Write lessons to a folder that works on Colab or in any Jupyter, without the solutions.

Beside the lessons go their checker, course.zip, and a wheel of minigrad. More lessons can be added
to the same folder later.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LESSONS = {int(path.name[:2]): path for path in sorted(HERE.glob("[0-9][0-9]_*.ipynb"))}
FIRST_TO_BUILD = 8  # each lesson after this one starts from the answers so far
LECTURERS_ONLY = ("runner.py", "sources.py")
LINK = re.compile(r"\[([^\[\]]*)\]\(([\w./]+)(?:#[\w-]*)?\)")
FIRST_CELL = """\
# Run this cell first. It finds the exercises' checker, and installs minigrad if that is missing.
import importlib.util
import site
import subprocess
import sys
from pathlib import Path

checker, wheel = Path("course.zip").resolve(), Path("{wheel}").resolve()
upload = f"Put {{checker.name}} and {{wheel.name}} in {{Path.cwd()}}, and run this cell again."
upload += " On Colab, drag them into the Files panel at the left."

if checker.exists():
    sys.path.insert(0, str(checker))
importlib.invalidate_caches()
if not importlib.util.find_spec("course"):
    raise FileNotFoundError(upload)

if not all(map(importlib.util.find_spec, ["minigrad", "matplotlib", "pygraphviz"])):
    if not wheel.exists():
        raise FileNotFoundError(upload)
    print("Installing minigrad. This may take a minute.")
    command = [sys.executable, "-m", "pip", "install", f"{{wheel}}[viz]"]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if pip.returncode:
        raise RuntimeError(f"pip could not install {{wheel.name}}:\\n{{pip.stderr[-2000:]}}")
    if site.ENABLE_USER_SITE:  # on a shared server, pip may just have made this folder
        site.addsitedir(site.getusersitepackages())
    importlib.invalidate_caches()
print("Ready.")"""


def build_wheel(scratch):
    """Build from a copy, so that nothing is left in the checkout or taken from an old build."""
    root, source = HERE.parent, scratch / "source"
    shutil.copytree(
        root / "minigrad", source / "minigrad", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, source]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if pip.returncode:
        sys.exit(f"pip could not build the wheel, so nothing was written:\n{pip.stderr}")
    return next(scratch.glob("*.whl"))


def write_checker(path):
    """One file, because Colab cannot upload a folder. Python imports from it as it is."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for module in sorted((HERE / "course").glob("*.py")):
            if module.name not in LECTURERS_ONLY:
                archive.write(module, f"course/{module.name}")


def for_students(lesson, wheel_name, neighbours):
    """The lesson's text with its first cell, and with links only to these `neighbours`."""
    notebook = json.loads(lesson.read_bytes())
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            text = "".join(cell["source"])
            cell["source"] = LINK.sub(lambda link: link[0 if link[2] in neighbours else 1], text)
    first_cell = {
        "cell_type": "code",
        "id": "install",
        "metadata": {"jupyter": {"source_hidden": True}},
        "source": FIRST_CELL.format(wheel=wheel_name),
        "execution_count": None,
        "outputs": [],
    }
    notebook["cells"].insert(1, first_cell)  # under the title
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def lesson_numbers(text):
    """The numbers that "3" or "1-7" stands for."""
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not (first in LESSONS and last in LESSONS and first <= last):
        raise argparse.ArgumentTypeError(
            f"expected a number from 1 to {max(LESSONS)}, or a range such as 1-7, got {text!r}"
        )
    return range(first, last + 1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="made if it does not exist")
    parser.add_argument(
        "lessons", nargs="*", type=lesson_numbers, help="such as 1-3 8; default: all"
    )
    options = parser.parse_args(arguments)
    folder, chosen = options.folder, sorted(set().union(*options.lessons) or LESSONS)
    if folder.exists() and not folder.is_dir():
        parser.error(f"expected a folder, but {folder} is a file")
    if (folder / "solutions.md").exists():
        parser.error(f"{folder} holds solutions.md. Choose a folder for the students alone")

    names = {path.name for path in [*map(LESSONS.get, chosen), *folder.glob("*.ipynb")]}
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, folder)
    write_checker(folder / "course.zip")
    print(f"Wrote {wheel.name} and course.zip to {folder}")
    for lesson in map(LESSONS.get, chosen):
        if (path := folder / lesson.name).exists():  # someone may have worked in it
            print(f"Kept {lesson.name}, which was there already. Delete it to get a new one.")
        else:
            path.write_text(for_students(lesson, wheel.name, names), "utf8")
            print(f"Wrote {lesson.name}")
    if (last := chosen[-1]) > FIRST_TO_BUILD:
        print(
            f"Note: lesson {last} starts from the answers to its series, up to lesson {last - 1}."
        )


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"Could not write the lessons: {error}")
