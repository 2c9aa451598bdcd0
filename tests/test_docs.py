"""The code in the README and the docs runs, links lead somewhere, the reference is current."""

import re
import runpy
from pathlib import Path

import pytest

from tests.release import surface

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))], ids=name_of
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in CODE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_pages_that_teach_are_short():
    for_look_up = {"api.md", "kernels.md", "performance.md"}
    pages = [page for page in (ROOT / "docs").glob("*.md") if page.name not in for_look_up]
    words = sum(len(page.read_text("utf-8").split()) for page in [ROOT / "README.md", *pages])
    assert words < 12_000, "move corner cases to docs/reference/"


@pytest.mark.parametrize("page", ["api", "reference/porting"])
def test_what_is_made_from_the_source_is_current(page):
    render = runpy.run_path(str(ROOT / "docs" / f"make_{Path(page).name}.py"))["render"]
    assert (ROOT / "docs" / f"{page}.md").read_text("utf-8") == render(), "run `make docs`"


@pytest.mark.parametrize(
    "made",
    [*surface.RESULTS, "x", "nn.Sequential()", "nn.ModuleDict()"],
)
def test_the_reference_lists_the_members_of_what_users_are_handed(made):
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    listed = surface.RESULTS.get(made)
    members = listed.split() if listed else dir(surface.evaluate(made))
    assert [name for name in members if name[0] != "_" and name not in words] == []
