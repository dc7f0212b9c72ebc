"""What the names of files, folders, keys and groups suggest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def template(name: str) -> str:
    """What names that differ only in their numbers have in common."""
    return re.sub(r"[0-9]+", "0", name)


def are_numbered(names: Iterable[str]) -> bool:
    templates = set(map(template, names))
    return len(templates) == 1 and "0" in templates.pop()


# What macOS, Windows, Jupyter and git leave in any folder.
is_litter = re.compile(
    r"(?is)\.DS_Store|\._.*|__MACOSX|\.AppleDouble|\.Spotlight-V100|\.Trash(es|-\d+)?|\.fseventsd"
    r"|\.TemporaryItems|\.localized|Icon\r|(eh)?Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN"
    r"|System Volume Information|.*[:\uf03a]Zone\.Identifier|\.ipynb_checkpoints"
    r"|\.virtual_documents|\.git(ignore|attributes|keep|modules)?"
).fullmatch

# The files that describe a dataset, whatever they hold.
is_paperwork = re.compile(
    r"(?i)_SUCCESS|(readme|licen[cs]e|notice|changelog|copying|citation|authors)"
    r"(\.(md|txt|rst|html?|pdf|cff|bib))?"
).fullmatch

# What people keep beside their shards. Such a file is data only where nothing else is.
NOTE_SUFFIXES = (".json", ".txt", ".md", ".csv", ".yaml", ".yml", ".log", ".idx", ".index")

LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_ADVICE = "it is a Git LFS pointer, not the data; git lfs pull fetches that"
