"""What users give, in the plain forms that the binding takes. Python does all the work in these."""

from __future__ import annotations

import functools
import json
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.dtypes import dtype_from_json, dtype_to_json, extended_dtype


@functools.lru_cache(maxsize=256)
def dtype_text(dtype: np.dtype[Any]) -> bytes:
    return json.dumps(dtype_to_json(dtype), separators=(",", ":")).encode()


@functools.lru_cache(maxsize=256)
def text_dtype(text: bytes) -> np.dtype[Any]:
    return dtype_from_json(json.loads(text))


def tensor_values(tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"a tensor must be dense and on the CPU; this one is on {tensor.device}")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name == "bfloat16" or name.startswith("float8"):
        raw = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
        return raw.numpy().view(extended_dtype(name))
    return tensor.numpy()
