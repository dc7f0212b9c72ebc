"""The private names that pickles from earlier releases hold, and where each is now."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# By old module, the modules that now have its classes and functions.
_MOVED = {
    "_epochs": ["_loading.epochs"],
    "_orders": ["_loading.orders"],
    "_layout": ["_base.layouts"],
    "_readers": [f"_views.{name}" for name in ("reader", "concat", "items", "mapped", "subset")],
    "_stored": ["_views.stored", "_views.shard_set"],
    "_hdf5": [],
    "_hdf5.library": ["_formats.hdf5.library"],
    "formats": [],
    "formats.base": ["_formats.base", "_base.sequences"],
}
_RENAMED = {"_Selector": "Selector"}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):
            for new in _MOVED[self.__name__.removeprefix("fastio.")]:
                found = vars(importlib.import_module(f"fastio.{new}")).get(_RENAMED.get(name, name))
                if found is not None:
                    return found
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


sys.modules.update({f"fastio.{old}": _OldModule(f"fastio.{old}") for old in _MOVED})
