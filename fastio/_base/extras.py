"""Optional packages, imported on first use."""

from __future__ import annotations

import importlib
from types import ModuleType


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import `module`, or say which package `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{purpose} needs the package {package}: pip install {package}", name=error.name
        ) from error
