"""What the names of files, folders, keys and groups suggest."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any


def _matcher(pattern: str) -> Callable[[str], Any]:
    """It is compiled at its first use."""
    return functools.partial(re.fullmatch, pattern)


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def template(name: str) -> str:
    """What names that differ only in their numbers have in common."""
    return re.sub(r"[0-9]+", "0", name)


# What macOS, Windows, Jupyter and git leave in any folder.
is_litter = re.compile(
    r"(?is)\.DS_Store|\._.*|__MACOSX|\.AppleDouble|\.Spotlight-V100|\.Trash(es|-\d+)?|\.fseventsd"
    r"|\.TemporaryItems|\.localized|Icon\r|(eh)?Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN"
    r"|System Volume Information|.*[:\uf03a]Zone\.Identifier|\.ipynb_checkpoints"
    r"|\.virtual_documents|\.git(ignore|attributes|keep|modules)?"
).fullmatch

# Paperwork, code, checksums, locks, and what Spark, datasets and tokenizers write beside shards.
_is_never_data = _matcher(
    r"""(?isx)
    (readme|licen[cs]e|notice|changelog|copying|citation|authors|version|requirements)(\.txt)?
    | .*\.(md|rst|html?|pdf|tex|cff|bib|pyc?|ipynb|sh|bat|ya?ml|toml|cfg|ini|dvc)
    | makefile | dockerfile | __pycache__
    | .*\.(crc|md5|sha\d*(sum)?|sig|lock|done) | (md5|sha\d*)sums?(\.txt)? | .*-lock | lock\.mdb
    | _SUCCESS | _temporary | _(common_)?metadata | _(started|committed)_.* | .*_\$folder\$
    | (dataset_(infos?|dict)|state|features|index|config|vocab|tokenizer(_config)?)\.json
    | special_tokens_map\.json | merges\.txt | meta\.pkl
    """
)

# What may be the data, or else notes and pictures beside it.
is_note = _matcher(r"(?is).*\.(json|txt|[ct]sv|xml|log|out|err|idx|index)")
is_picture = _matcher(r"(?is).*\.(png|jpe?g|gif|svg|webp)")

_SPLIT = r"(?i)(seg_)?({})([-_ ]?(set|data|images|\d+))?"
is_train = _matcher(_SPLIT.format("train(ing)?"))
is_split = _matcher(
    _SPLIT.format("train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?|holdout")
)


def is_hidden(name: str) -> bool:
    """Whether wildcards and searches pass over a file or folder of this name."""
    return name.startswith(".") or name == "_temporary" or is_litter(name) is not None


def is_never_data(name: str) -> bool:
    return is_hidden(name) or _is_never_data(name) is not None


def is_beside_shards(name: str) -> bool:
    """Whether a file of this name may be passed over in a folder of shards."""
    return is_never_data(name) or is_note(name) is not None


LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_ADVICE = "it is a Git LFS pointer, not the data; git lfs pull fetches that"
