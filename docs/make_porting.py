"""Write the table of PyTorch's spellings in reference/porting.md, from the errors' own table."""

import re
from pathlib import Path

from minigrad.frontend.hints import TABLE

PAGE = Path(__file__).parent / "reference" / "porting.md"


def render() -> str:
    text = TABLE.read_text("utf-8")
    table = text[text.index("| PyTorch |") : text.index("\n## SciPy")]
    between_comments = re.compile(r"(?<=-->\n).*?(?=<!--)", re.DOTALL)
    return between_comments.sub(f"\n{table}\n", PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
