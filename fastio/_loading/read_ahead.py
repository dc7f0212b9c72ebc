"""How far a training loop has got, when a DataLoader draws from the sampler ahead of it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_TORCH = "torch.utils.data.dataloader"


def handed_by_dataloader(sampler: Any, start: int) -> Callable[[int], int | None] | None:
    """Called as a pass begins. Gives None, unless it is drawn for a DataLoader's workers.

    Else it gives a function from the position that was drawn to the one that the loop was handed,
    or None at the epoch's end. torch tells a sampler nothing of this, so it is read from the
    iterator that is asking.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_try_put_index":
        frame = frame.f_back
    if frame is None or frame.f_globals["__name__"] != _TORCH:
        return None
    iterator = frame.f_locals["self"]
    batches = iterator._index_sampler
    if batches is sampler:
        width, end = 1, len(sampler)
    elif type(batches) is sys.modules[_TORCH].BatchSampler and batches.sampler is sampler:
        width = batches.batch_size
        end = len(sampler) - (len(sampler) - start) % width * batches.drop_last
    else:  # Whatever wraps the sampler keeps its own count, as accelerate does.
        return None
    # The batches that were asked for and not handed over. This outlives the iterator at a `break`.
    pending = iterator._task_info

    def handed(drawn: int) -> int | None:
        asked = -((start - min(drawn, end)) // width)
        position = start + width * (asked - len(pending))
        return position if position < end else None

    return handed
