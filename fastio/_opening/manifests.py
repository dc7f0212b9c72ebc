"""What says which shards a folder must have: `-of-N` in names, and datasets' state.json."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Collection, Iterable
from typing import Any

from fastio._base.failures import corrupt, some_of, unsupported
from fastio._base.job_files import STAGING, SWAP, marker_name, marker_of
from fastio._formats.base import Options
from fastio._formats.fio.chain import is_shard_name
from fastio._opening.series import by_series, series_of, split_suffix
from fastio._storage.patterns import Exclusion
from fastio._storage.source import Source

NAMES = ("dataset_dict.json", "state.json")

_counted = re.compile(r"(?s)(.*?)(\d+)([-_]of[-_](\d+))(\D.*|)").fullmatch
_table_log = re.compile(
    r"(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)"
    r"|(?P<Iceberg>v?\d+(?:-[\da-f-]{36})?(?:\.gz)?\.metadata\.json)"
).fullmatch
_PARTIAL = "partial=True reads what is there"


def refuse_table_log(folder: str, name: str) -> None:
    """Raises if a file or folder below `folder` has the name of a table's log."""
    if match := _table_log(name):
        raise unsupported(
            folder,
            f"it holds the log of a table ({match.lastgroup}), which says what rows were"
            " deleted; get the current files from its own library, and give them as a list",
        )


def is_marker(path: str, partial: bool) -> bool:
    """Whether it is a job's sign that its folder is unfinished. Raises then, unless `partial`."""
    if ".unfinished" not in path or not marker_of(os.path.basename(path)):
        return False
    if not partial:
        raise corrupt(
            os.path.dirname(path),
            "the job that saves it is running or did not finish; run that with resume=True, or"
            " give partial=True to read what it has committed",
        )
    return True


def replacement_of(folder: Source) -> Source | None:
    """The hidden folder that is read instead, while its shards take the place of the old ones."""
    is_swapping = STAGING in folder.subfolders() and any(
        folder.child(marker_name(SWAP, format)).is_file() for format in ("fio", "parquet")
    )
    return folder.child(STAGING) if is_swapping else None


def are_all_there(folder: Source, names: list[str], excluded: Exclusion) -> bool:
    """Whether a glob has matched every file that the folder has of a counted series."""
    keys, matched = set(map(series_of, filter(_counted, names))), set(map(split_suffix, names))
    return bool(keys) and all(
        split_suffix(child.name) in matched or excluded(child.path)
        for child in folder.children()
        if series_of(child.name) in keys
    )


def check_counts(folder: Source, names: Iterable[str], excluded: Exclusion) -> None:
    """Raises unless each series named `k-of-N` has every k, counted from 0 or from 1."""
    found: dict[tuple[str, int], dict[int, re.Match[str]]] = {}
    for match in filter(None, map(_counted, names)):
        if not is_shard_name(match[0]):  # Those have a chain.
            members = found.setdefault((match[1], int(match[4])), {})
            twin = members.setdefault(int(match[2]), match)
            if twin is not match and _has_id(twin) and _has_id(match):
                raise unsupported(
                    folder.child(match[0]).path,
                    f"it has the number of {twin[0]}, so they are of two exports; leave one out"
                    " with exclude=",
                )
    for (prefix, count), members in found.items():
        model = next(iter(members.values()))
        absent = (k for k in range(count + 1) if k not in members)
        paths = (
            (k, folder.child(f"{prefix}{k:0{len(model[2])}}{model[3]}{model[5]}").path)
            for k in absent
        )
        missing = dict(itertools.islice((pair for pair in paths if not excluded(pair[1])), 2))
        if len(missing) == 1 and missing.keys() <= {0, count}:  # as it is counted from 1, or 0
            continue
        if missing:
            inner = [path for k, path in missing.items() if k != 0 or count not in members]
            cause = f"this shard is missing, and only {len(members):,} of {count:,} are there"
            raise corrupt(inner[0], f"{cause}; {_PARTIAL}")


def _has_id(match: re.Match[str]) -> bool:
    return re.match(r"-[\da-f]{16}\.", match[5]) is not None  # as push_to_hub gave them


def apply(top: Source, sizes: dict[str, int], options: Options) -> list[str] | None:
    """The shards, if the folder lists its own. What a subfolder's list omits leaves `sizes`."""
    for path, paths in sorted(by_series(sizes, os.path.dirname).items()):
        names = set(map(os.path.basename, paths))
        listed = _listed_shards(
            top.child(path) if path else top, names, options.exclusion, options.partial
        )
        if listed is not None and not path:
            return listed
        for name in () if listed is None else names.difference(listed):
            del sizes[f"{path}/{name}"]
    return None


def _listed_shards(
    folder: Source, names: Collection[str], excluded: Exclusion, partial: bool
) -> list[str] | None:
    """The shards' names in order, if the folder is one of datasets' `save_to_disk`."""
    if "dataset_dict.json" in names and (
        splits := _object_in(folder.child("dataset_dict.json")).get("splits")
    ):
        left = [str(split) for split in splits if not excluded(folder.child(str(split)).path)]
        if len(left) > 1:
            raise unsupported(
                folder.path,
                f"it is a DatasetDict with the splits {some_of(left, 20)};"
                f" open one, such as {folder.child(left[0]).path}",
            )
    if "state.json" not in names:
        return None
    source = folder.child("state.json")
    state = _object_in(source)
    if not state.get("_data_files"):
        return None
    if state.get("_indices_data_files"):
        raise unsupported(
            source.path,
            "its order is in a file of indices; load it with datasets, and save it again",
        )
    try:
        listed = [os.fspath(entry["filename"]) for entry in state["_data_files"]]
    except (TypeError, KeyError):
        raise corrupt(source.path, "its _data_files are no list of file names") from None
    listed = [name for name in listed if not excluded(folder.child(name).path)]
    missing = [name for name in listed if name not in names]
    if missing and not partial:
        cause = f"this shard is missing, though {source.name} lists it; {_PARTIAL}"
        raise corrupt(folder.child(missing[0]).path, cause)
    return [name for name in listed if name in names]


def _object_in(source: Source) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    with contextlib.suppress(ValueError), source.stream() as stream:
        value = json.loads(stream.read(2**26))
        return value if isinstance(value, dict) else {}
    return {}
