"""No package uses the private names of another, and only the engine knows a Tensor's fields."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

import minigrad as mg

ROOT = Path(mg.__file__).parent
NOT_OURS = {"_getframe", "_at_fork_reinit", "_replace", "_asdict", "_fields", "_make"}  # Python's
NOT_OURS |= {"_cache", "_getvalue", "_reduce"}  # Numba's, for which it has no public name
TENSOR_FIELDS = {name for name in mg.Tensor.__annotations__ if name[0] == "_"} - {"_name"}


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def definitions(tree):
    """The names that a file gives to functions, classes, variables and attributes of `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def trespasses(package, tree, defined):
    """What a file uses of other packages' private names. `defined` has each package's names."""
    foreign = set().union(*defined.values()) - defined[package] - NOT_OURS
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module, aliases) if module.startswith("minigrad."):
                if module.split(".")[1] != package:
                    yield from (alias.name for alias in aliases if is_private(alias.name))
            case ast.Attribute(_, name) | ast.Constant(str(name)) | ast.keyword(str(name)):
                is_field = name in TENSOR_FIELDS and package != "autograd"
                if is_field or (is_private(name) and name in foreign):
                    yield name


@pytest.fixture(scope="module")
def sources():
    trees = {p.relative_to(ROOT): ast.parse(p.read_text("utf8")) for p in ROOT.rglob("*.py")}
    defined = defaultdict(set)
    for path, tree in trees.items():
        defined[path.parts[0]].update(definitions(tree))
    return trees, defined


def test_no_package_uses_the_private_names_of_another(sources):
    trees, defined = sources
    found = {
        f"{path}: {name}"
        for path, tree in trees.items()
        for name in trespasses(path.parts[0], tree, defined)
    }
    assert not found, "\n".join(sorted(found))


@pytest.mark.parametrize(
    "line",
    [
        "tensor._array",
        "self._record = None",
        'read(tensor, "_array")',
        "write(tensor, _grad=None)",
        "optimizer._rules(group)",
        "from minigrad.nn.module import _rewire",
    ],
)
def test_each_kind_of_use_is_found(sources, line):
    assert len(list(trespasses("capture", ast.parse(line), sources[1]))) == 1
