"""fastio behind `torch.utils.data.DataLoader`."""

from fastio.torch._collate import Collate

__all__ = ["Collate"]
