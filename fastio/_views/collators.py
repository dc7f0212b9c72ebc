"""Refusing the collators of transformers that would let packed records attend to each other.

`Trainer` picks one by itself, and rows reach it as plain dicts, in which nothing can object. The
one place where a dataset can see its collator is the frame of the DataLoader's fetch.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

_STACKING = ("default_data_collator", "DefaultDataCollator")  # which add nothing to the rows


def flash_is_loaded() -> bool:
    module = sys.modules.get("transformers.modeling_flash_attention_utils")
    return getattr(module, "_loaded_implementation", None) is not None


def check_collator(under_flash: bool) -> None:
    """`under_flash` says that the process which started this worker had loaded flash attention."""
    transformers = sys.modules.get("transformers")
    if transformers is None:
        return
    collator, indices = _running_fetch()
    collator = getattr(collator, "data_collator", collator)  # inside the one that drops columns
    if not str(getattr(collator, "__module__", "")).startswith("transformers."):
        return
    name = getattr(collator, "__name__", type(collator).__name__)
    if name not in _STACKING:
        cause = "takes each row for one record"
    elif (under_flash or flash_is_loaded()) and len(indices) > 1:
        cause = "does not tell flash attention where records begin"
    elif transformers.__version__.startswith("4."):  # Later, Trainer turns it off.
        cause = "leaves the model's cache on"
    else:
        return
    raise ValueError(
        f"transformers' {name} {cause}, so the records of a packed row would attend to each other;"
        " give Trainer data_collator=fastio.torch.Collate(), or a DataLoader that as its collate_fn"
    )


def _running_fetch() -> tuple[Any, Any]:
    """The collate function and the batch's indices, or None and no indices."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "fetch" and frame.f_globals.get("__name__", "")[:6] == "torch.":
            names = frame.f_locals
            collator = getattr(names.get("self"), "collate_fn", None)
            return collator, names.get("possibly_batched_index", ())
        frame = frame.f_back
    return None, ()
