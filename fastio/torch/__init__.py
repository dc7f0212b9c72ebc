"""fastio behind `torch.utils.data.DataLoader`."""

from fastio._base.extras import require

require("torch", "fastio.torch")

from fastio.torch._collate import Collate  # noqa: E402

__all__ = ["Collate"]
