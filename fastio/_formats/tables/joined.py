"""Files that were joined end to end, as by `cat`, though each is read from its footer."""

from __future__ import annotations

from fastio._core import File
from fastio.errors import FormatError

_MOST_INDEX_NBYTES = 2**20


def require_one_file(file: File, magic: bytes, data_stop: int, footer_start: int) -> None:
    """The last footer counts from its own file's start, and would lead into the first file.

    So the gap between its data and itself is as long as the files before it, plus its indexes.
    """
    gap = footer_start - data_stop
    if data_stop and gap >= data_stop:
        start = max(gap - _MOST_INDEX_NBYTES, data_stop)
        if 2 * magic in file.read(start, gap + len(magic) - start):
            raise FormatError(
                "it is several files joined end to end, of which only one could be read; open the"
                " files that it was made of"
            )
