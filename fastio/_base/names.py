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


# What macOS, Windows, Jupyter and git leave in any folder. Every file of a walk is tested, and a
# pattern would take a third of its time, so only names that start with a dot meet one.
_is_dotted_litter = _matcher(
    r"(?is)\.(DS_Store|_.*|AppleDouble|Spotlight-V100|Trash(es|-\d+)?|fseventsd|TemporaryItems"
    r"|localized|ipynb_checkpoints|virtual_documents|git(ignore|attributes|keep|modules)?)"
)
_LITTER = {
    "__macosx",
    "icon\r",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
}
_LITTER_ENDS = ":zone.identifier", "\uf03azone.identifier"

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


def is_litter(name: str) -> bool:
    if (lower := name.lower()) in _LITTER or lower.endswith(_LITTER_ENDS):
        return True
    return name[:1] == "." and _is_dotted_litter(name) is not None


def is_hidden(name: str) -> bool:
    """Whether wildcards and searches pass over a file or folder of this name."""
    return name[:1] == "." or name == "_temporary" or is_litter(name)


def is_never_data(name: str) -> bool:
    return is_hidden(name) or _is_never_data(name) is not None


def is_beside_shards(name: str) -> bool:
    """Whether a file of this name may be passed over in a folder of shards."""
    return is_never_data(name) or is_note(name) is not None


LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_ADVICE = "it is a Git LFS pointer, not the data; git lfs pull fetches that"
