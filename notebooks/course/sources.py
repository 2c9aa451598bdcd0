"""Read the notebooks' code: their exercises, the worked answers, and the engine that they build."""

import ast
import re
from pathlib import Path

import nbformat

FOLDER = Path(__file__).resolve().parent.parent
NOTEBOOKS = sorted(FOLDER.glob("[0-9][0-9]_*.ipynb"))
EXERCISE = re.compile(r'^check\("(\w+)".*', re.MULTILINE)
HEADER = '''"""The engine of lessons 8 to 14, with the worked answers. run.py writes this file."""

import itertools

import numpy as np

'''


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def read(path):
    return nbformat.read(path, as_version=4)


def exercises(notebook):
    return [name for cell in code_cells(notebook) for name in EXERCISE.findall(cell.source)]


def solutions():
    """For each exercise, its cell with the worked answer."""
    text = (FOLDER / "solutions.md").read_text("utf8")
    blocks = re.findall(r"```python\n(.*?)\n```", text, re.DOTALL)
    return {EXERCISE.search(block)[1]: block for block in blocks}


def answered(cell, answers):
    asked = EXERCISE.search(cell.source)
    return answers[asked[1]] if asked else cell.source


def engine(paths):
    """The answered cells of these lessons that are tagged "engine", as one program."""
    answers, statements = solutions(), {}
    cells = [cell for path in paths for cell in code_cells(read(path))]
    for cell in (cell for cell in cells if "engine" in cell.metadata.get("tags", ())):
        source = EXERCISE.sub("", answered(cell, answers))
        for node in ast.parse(source).body:
            text = "\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno])
            if hasattr(node, "name"):  # a function that is written again takes the old one's place
                statements[node.name] = f"\n\n{text}\n\n"
            else:
                statements[text] = text
    return re.sub(r"\n{4,}", "\n\n\n", "\n".join(statements.values())).strip()


def with_engine_so_far(path):
    """The notebook, starting from the result of the lessons before it."""
    notebook = read(path)
    for cell in code_cells(notebook):
        if "engine-so-far" in cell.metadata.get("tags", ()):
            source = engine(earlier for earlier in NOTEBOOKS if earlier.name < path.name)
            cell.source = source.replace("class Tensor:", "@keep_operators\nclass Tensor:")
    return notebook


def finished_engine():
    return f"{HEADER}{engine(NOTEBOOKS)}\n"
