"""Sphinx's settings for `make site`, which builds the README, the manual and the lessons.

The pages are plain Markdown and notebooks that also read well on GitHub, so the navigation is
added here. The site loads nothing from another host.
"""

import re
import shutil
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

project = html_title = "minigrad"
extensions = ["myst_nb"]
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/**.md",
    "notebooks/README.md",
    "notebooks/*.ipynb",
    "minigrad/data/CREDIT.md",
]
exclude_patterns = [".*", "build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 6  # links to a heading are spelt as on GitHub, and are checked
nb_execution_mode = "off"  # the lessons hold their outputs
highlight_language = "text"

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def add_navigation(app, name, source):
    """The manual's pages go in the order of the README's table, and any others after them."""
    if name != root_doc:
        return
    listed = re.findall(r"\]\((docs/[\w-]+)\.md", source[0].rpartition("\n## Manual")[2])
    others = [f"docs/{page.stem}" for page in sorted(Path(app.srcdir).glob("docs/*.md"))]
    reference = sorted(page for page in app.env.found_docs if page.startswith("docs/reference/"))
    reference.sort(key=lambda page: not page.endswith("/index"))
    sections = {
        "Manual": dict.fromkeys([*listed, *others]),
        "Lessons": ["notebooks/README", "notebooks/[0-9]*"],
        "Reference": [*reference, "CHANGELOG", "The digits <minigrad/data/CREDIT>"],
    }
    for caption, pages in sections.items():
        options = [":hidden:", ":glob:", f":caption: {caption}"]
        source[0] += "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def fold_the_engine(app, name, source):
    """Lessons 9 to 14 start with all the code so far, which Jupyter too shows folded."""
    source[0] = source[0].replace('"engine-so-far"', '"hide-input"')


def unlink_folders(app, name, source):
    """GitHub shows a folder of the checkout as a page, but the site has no such page."""
    here = Path(app.srcdir, name).parent
    source[0] = re.sub(
        r"\[([^\[\]]*)\]\(([\w./]+)\)",
        lambda link: link[1 if Path(here, link[2]).is_dir() else 0],
        source[0],
    )


def write_mathml(translator, node):
    """Browsers show MathML by themselves, so formulas need no script or font from elsewhere."""
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def write_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("source-read", add_navigation)
    app.connect("source-read", fold_the_engine)
    app.connect("source-read", unlink_folders)
    app.connect("build-finished", write_index)
