import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "count_lines.py"))
SOURCE = '''"""A docstring."""

# A comment.
def f():
    """A docstring
    of two lines."""
    return """a string
    of two lines"""  # with a comment
'''


def test_only_code_counts():
    assert TOOL["count_code_lines"](SOURCE) == 3


def test_it_fails_only_above_the_budget(tmp_path, capsys):
    (tmp_path / "ops").mkdir()
    for name in ("a.py", "ops/b.py", "ops/c.py"):
        (tmp_path / name).write_text(SOURCE)
    (tmp_path / "ops/d.cuh").write_text("// A comment\n\nint x;  // and another\n")
    TOOL["main"](tmp_path, budget=10)
    assert f"7  {tmp_path.name}/ops/" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="over its budget"):
        TOOL["main"](tmp_path, budget=9)
