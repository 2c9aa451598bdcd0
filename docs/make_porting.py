"""Write the table of PyTorch's spellings in porting.md, from the one that words the errors."""

import re
from pathlib import Path

from minigrad.frontend.hints import SPELLINGS, alternatives

PAGE = Path(__file__).with_name("porting.md")


def render() -> str:
    rows = ["| PyTorch | minigrad |", "|---|---|"]
    for title, section in SPELLINGS.items():
        rows.append(f"| **{title}** | |")
        for key, ours in section.items():
            theirs = ", ".join(f"`{code}`" for code in alternatives(key))
            rows.append(f"| {theirs} | {ours if ours.endswith('.') else f'`{ours}`'} |")
    between_comments = re.compile(r"(?<=-->\n).*?(?=<!--)", re.DOTALL)
    return between_comments.sub("\n" + "\n".join(rows) + "\n\n", PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
