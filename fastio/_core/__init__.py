"""The binding to the C core: lifetimes, and the work that is done for each record.

Import its classes and functions from here. Each module is loaded when one of its names is first
asked for. tools/declarations.py lists those names, and writes the stubs, as the binding is built.
"""

import importlib

try:
    importlib.import_module("fastio._core.libfastio")  # It sets the core up.
    from fastio._core.exports import MODULES
except ModuleNotFoundError as error:
    if error.name != "fastio._core.libfastio":
        raise
    raise ImportError(
        f"fastio was imported from {__path__[0]}, where its C extension is not built. "
        "Run Python outside the source folder, or build in place with: pip install -e ."
    ) from None


def __getattr__(name: str) -> object:
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{MODULES[name]}"), name)
