"""What several of the classic interfaces need."""

from __future__ import annotations

import os
import random

Path = str | os.PathLike[str]


def shuffle_key() -> int:
    """From `random`, so that orders follow `random.seed`, and differ between forked workers."""
    return random.getrandbits(64)
