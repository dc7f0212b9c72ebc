"""Progress bars, which only a terminal gets."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fastio._base.extras import imported

Advance = Callable[[int], Any]

shown_bars: list[Any] = []  # to clear before a line is printed


@contextlib.contextmanager
def progress(title: str, total: int, unit: str = " records", done: int = 0) -> Iterator[Advance]:
    """Gives a function to call with each amount done."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    # Without a monitor thread, since workers may be forked.
    tqdm = type("tqdm", (imported("tqdm").tqdm,), {"monitor_interval": 0})
    with tqdm(
        desc=title, total=total, initial=done, unit=unit, unit_scale=True, leave=False, miniters=1
    ) as bar:
        shown_bars.append(bar)
        try:
            yield bar.update
        finally:
            shown_bars.remove(bar)
