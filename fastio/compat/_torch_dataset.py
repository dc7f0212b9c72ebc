"""The base of the classic torch datasets. Importing this module imports torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fastio._base.extras import require
from fastio._views.subclasses import respect_getitem

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "this part of fastio.compat")

__all__ = ["TorchDataset", "torch"]


class TorchDataset(torch.utils.data.Dataset[Any]):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        respect_getitem(cls)
