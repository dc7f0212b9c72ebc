"""Series: files whose paths differ only in numbers and ids. A folder's shards are one series."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence

from fastio import _formats
from fastio._base.failures import some_of, unsupported
from fastio._base.names import is_split
from fastio._codecs.compressions import without_suffix
from fastio.errors import FormatError

Series = dict[str, list[str]]  # relative paths, by what they have in common

BLANK = "\0"
_MOST_SHOWN = 8

_VERSION = r"v(?:er|ersion)?[-_=]?\d+(?:\.\d\d?(?!\d))*"
_UNIT = r"[kmgt]?(?:b|bt|hz|t)|[kmgpsx]|ms|px|bit|fps|pct|percent|shot"
_PARTS = re.compile(
    rf"""(?ix)
    (?P<hive>(?<![^/])[^/=]+=)(?P<value>[^/]*)(?=/)
    | (?<![a-z\d])(?:[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}|[\da-f]{{8,}})(?![a-z\d])
    | (?<=\.)(?:snappy|gz|gzip|zstd|lz4|br)(?=\.parquet$)
    | (?P<kept>
        (?<![a-z]){_VERSION}
        | \d+(?:\.\d+)?(?:{_UNIT})(?![a-z\d])
        | (?<=\d)[-_]of[-_]\d+(?!\d|-\d+\.fio$)  # .fio's own chain tells its runs apart.
        | \.[a-z]+\d$
    )
    | \d+
    """
)


def _blanked(match: re.Match[str]) -> str:
    if (key := match["hive"]) is None:
        return match["kept"] or BLANK
    value = match["value"]
    is_kept = key.lower() in ("split=", "version=") or is_split(value)
    return match[0] if is_kept or re.fullmatch(_VERSION, value) else key + BLANK


def split_suffix(path: str) -> tuple[str, str]:
    """The stem, and the suffix before any of a compression, in lower case."""
    stem, suffix = os.path.splitext(without_suffix(path))
    return stem, ".tar" if suffix.lower() == ".tgz" else suffix.lower()


def series_of(path: str) -> str:
    """A relative path with its numbers, ids and Hive values blanked, and no compression."""
    return _PARTS.sub(_blanked, "".join(split_suffix(path)))


def by_series(paths: Iterable[str], key: Callable[[str], str] = series_of) -> Series:
    found: Series = {}
    for path in paths:
        found.setdefault(key(path), []).append(path)
    return found


def by_suffix(paths: Iterable[str]) -> Series:
    return by_series(paths, lambda path: split_suffix(path)[1])


def several_series(folder: str, series: Sequence[list[str]], format: str | None) -> FormatError:
    """The error for a folder that holds more than one, with the way to open each.

    `format` is that of them all, if they have one.
    """
    lines = []
    for own in series[:_MOST_SHOWN]:
        others = [path for paths in series if paths is not own for path in paths]
        more = f" and {len(own) - 1:,} more" if len(own) > 1 else ""
        lines.append(f"  {own[0]}{more}: {_call_for(folder, own, others)}")
    if len(series) > _MOST_SHOWN:
        lines.append(f"  and {len(series) - _MOST_SHOWN:,} more series")
    if format is not None:
        paths = [path for own in series for path in own]
        deep = "**/" if any("/" in path for path in paths) else ""
        pattern = f"{glob.escape(folder)}/{deep}" + f"*{_common_suffix(paths)}".replace("**", "*")
        lines.append(f"  all as one dataset: fastio.open({pattern!r})")
        if "file" in _formats.load(format).records:
            lines.append("  a record for each file: record='file'; side by side: fastio.merge")
    cause = "its files are more than one series; open one, or leave the others out with exclude="
    return unsupported(folder, "\n".join([cause, *lines]))


def _common_suffix(paths: list[str]) -> str:
    """With a wildcard after it, where some are compressed and others not, or not alike."""
    plain = list(map(without_suffix, paths))
    suffixes = {os.path.splitext(path)[1] for path in plain}
    endings = {path[len(stem) :] for path, stem in zip(paths, plain, strict=True)}
    if len(suffixes) > 1:
        return ""
    return glob.escape(suffixes.pop()) + (endings.pop() if len(endings) == 1 else "*")


def _call_for(folder: str, own: list[str], others: list[str]) -> str:
    if len(own) == 1:
        return f"fastio.open({f'{folder}/{own[0]}'!r})"
    ending = _common_suffix(own)
    stem = series_of(own[0]).removesuffix(split_suffix(own[0])[1])
    blanked = re.sub(f"{BLANK}+", BLANK, glob.escape(stem)) + (ending or "*")
    patterns = [blanked.replace(BLANK, wild) for wild in ("*", "[0-9]*", "*[0-9]")]
    patterns = [re.sub(r"\*+", "*", pattern) for pattern in patterns]
    fitting = [p for p in patterns if len(fnmatch.filter(own, p)) == len(own)] or patterns
    best = min(fitting, key=lambda pattern: len(fnmatch.filter(others, pattern)))
    strays = list(map(repr, fnmatch.filter(others, best)))
    exclude = f", exclude=[{some_of(strays, _MOST_SHOWN)}]" if strays else ""
    return f"fastio.open({f'{glob.escape(folder)}/{best}'!r}{exclude})"
