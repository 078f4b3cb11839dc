"""Telling the user of work that has proved long."""

import sys
import time
from typing import Any, Self

QUIET_SECONDS = 5


class Progress:
    """A count of fits on stderr or, for one fit, its time so far and the `stage` it has reached."""

    def __init__(self, total: int | None = None, shown: bool = False) -> None:
        self.total, self.shown, self.done, self.stage = total, shown, 0, ""
        self._start, self._bar = time.time(), None

    def update(self, n_more: int = 0) -> None:
        self.done += n_more
        if self.shown and sys.stderr is not None and time.time() - self._start >= QUIET_SECONDS:
            self._bar = bar = self._new_bar() if self._bar is None else self._bar
            bar.set_postfix_str(self.stage if self.total == 1 else "", refresh=False)
            bar.update(self.done - bar.n)

    def _new_bar(self) -> Any:
        from tqdm import tqdm

        text = "fitting for {elapsed}{postfix}" if self.total == 1 else None
        style: dict[str, Any] = {"bar_format": text}
        if not sys.stderr.isatty():
            text = text or "{n_fmt}/{total_fmt} fits after {elapsed}"
            style = {"mininterval": QUIET_SECONDS, "bar_format": text + "\n"}
        bar = tqdm(total=self.total, unit=" fits", leave=False, miniters=0, delay=1e-3, **style)
        bar.start_t = bar.last_print_t = self._start
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
