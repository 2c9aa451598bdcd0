"""Print the lines of code in each folder of the package, and fail if they pass the budget.

Blank lines, comments and docstrings do not count. The CUDA C in `.cuh` files does.
"""

import ast
import io
import sys
import tokenize
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "minigrad"
BUDGET = 28_000


def count_code_lines(source: str) -> int:
    code = set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type != tokenize.COMMENT and token.string.strip():
            code.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Expr(ast.Constant(str())):  # a docstring
                code.difference_update(range(node.lineno, node.end_lineno + 1))
    return len(code)


def main(package: Path = PACKAGE, budget: int = BUDGET) -> None:
    counts = Counter()
    for path in sorted(package.rglob("*.py")):
        folder = path.parent.relative_to(package.parent).as_posix()
        counts[folder] += count_code_lines(path.read_text(encoding="utf-8"))
    for path in package.rglob("*.cuh"):
        lines = map(str.strip, path.read_text(encoding="utf-8").splitlines())
        folder = path.parent.relative_to(package.parent).as_posix()
        counts[folder] += sum(bool(line) and not line.startswith("//") for line in lines)
    for folder, count in sorted(counts.items()):
        print(f"{count:7,}  {folder}/")
    print(f"{counts.total():7,}  lines of code, of a budget of {budget:,}")
    if counts.total() > budget:
        sys.exit(f"The package is {counts.total() - budget:,} lines over its budget.")


if __name__ == "__main__":
    main()
