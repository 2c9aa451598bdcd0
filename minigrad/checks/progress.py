"""A progress bar that only a slow check shows."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY = 3.0  # seconds


class Progress:
    def __init__(self) -> None:
        self.started, self.stage, self.done, self.total = time.monotonic(), "", 0, 0
        self.bar: tqdm[NoReturn] | None = None

    def begin(self, stage: str, total: int) -> None:
        self.close()
        self.stage, self.done, self.total = stage, 0, total

    def advance(self, count: int = 0) -> None:
        self.done += count
        if self.bar is not None:
            self.bar.update(count)
        elif self.total and time.monotonic() - self.started >= DELAY:
            from tqdm import tqdm

            title = f"gradcheck: {self.stage}"
            self.bar = tqdm(
                desc=title, total=self.total, initial=self.done, leave=False, miniters=0, unit=""
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
