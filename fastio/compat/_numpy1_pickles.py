"""Writing pickles that NumPy 1 loads too, since the classic readers mostly run on it."""

from __future__ import annotations

import pickle
import pickletools
from typing import Any

# NumPy 2 renamed this module. It still loads the old name, but NumPy before 1.26 lacks the new.
_NEW = b"cnumpy._core.multiarray\n"
_OLD = b"cnumpy.core.multiarray\n"


def dumps(value: Any, protocol: int = 3) -> bytes:
    """`protocol` is 2 or 3, which have no frames whose sizes a shorter name would upset."""
    try:
        data = pickle.dumps(value, protocol)
    except OverflowError:  # an array past 4 GiB
        return pickle.dumps(value, 4)
    left = data.count(_NEW)
    pieces, start = [], 0
    # By opcode, since the same bytes may lie inside a value.
    for _, _, position in pickletools.genops(data) if left else ():
        if position is not None and data.startswith(_NEW, position):
            pieces += [data[start:position], _OLD]
            start, left = position + len(_NEW), left - 1
            if not left:
                break
    return b"".join([*pieces, data[start:]])
