"""What several of the classic interfaces need."""

from __future__ import annotations

import contextlib
import os
import random
import secrets
from collections.abc import Iterator

Path = str | os.PathLike[str]


def shuffle_key() -> int:
    """From `random`, so that orders follow `random.seed`, and differ between forked workers."""
    return random.getrandbits(64)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[str]:
    """A name to write under, which replaces `path` at the end. Its readers keep the old file."""
    target = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f".fastio-{secrets.token_hex(8)}.partial")
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_EXCL, 0o666))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        os.replace(partial, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
