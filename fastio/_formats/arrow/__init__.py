"""Arrow's IPC files and streams, Feather 2, and the folders of Hugging Face's `datasets`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Collection
from typing import Any

from fastio._base.failures import corrupt, errors_in, some_of, unsupported
from fastio._formats.arrow.contents import MAGIC
from fastio._formats.arrow.shard import ArrowShard
from fastio._formats.base import Options, Probe, Shard
from fastio._formats.tables.messages import CONTINUATION, SCHEMA, Flat
from fastio._formats.tables.shard import TableFormat
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_SUFFIXES = (".arrow", ".arrows", ".stream", ".ipc")


def _note(source: Source) -> dict[str, Any]:
    """Empty unless it is a JSON object."""
    with contextlib.suppress(ValueError), source.stream() as stream:
        value = json.loads(stream.read(2**26))
        return value if isinstance(value, dict) else {}
    return {}


def _is_indices(shard: Any) -> bool:
    """`datasets` keeps the order of a shuffle or a filter in such a file."""
    return shard.names == ["indices"] and all(
        c.description == "uint64" for c in shard.columns.values()
    )


class Arrow(TableFormat):
    def sniff(self, probe: Probe) -> bool:
        head = probe.head
        if head.startswith(MAGIC):
            return True
        is_named = probe.source.name.lower().endswith(_SUFFIXES)
        if not (head.startswith(CONTINUATION) or is_named):
            return False
        with contextlib.suppress(CorruptDataError):
            return Flat(head[8 if head.startswith(CONTINUATION) else 4 :]).number(1, "B") == SCHEMA
        return is_named and head.startswith(CONTINUATION)

    def open(self, source: Source, options: Options) -> Shard:
        with errors_in(source.path):
            return ArrowShard(source, options)

    def listed_in(self, folder: Source, names: Collection[str]) -> list[Source] | None:
        if "dataset_dict.json" in names and (
            splits := _note(folder.child("dataset_dict.json")).get("splits")
        ):
            raise unsupported(
                folder.path,
                f"it is a DatasetDict with the splits {some_of(list(splits), 20)};"
                f" open one, such as {folder.child(str(next(iter(splits)))).path}",
            )
        if "state.json" not in names or not any(
            n == "dataset_info.json" or n.endswith(".arrow") for n in names
        ):
            return None
        source = folder.child("state.json")
        state = _note(source)
        if "_data_files" not in state:
            return None
        if state.get("_indices_data_files"):
            raise unsupported(
                source.path,
                "its order is in a file of indices; load it with datasets, and save it again",
            )
        try:
            listed = [folder.child(entry["filename"]) for entry in state["_data_files"]]
        except (TypeError, KeyError):
            raise corrupt(source.path, "its _data_files are no list of file names") from None
        for shard in listed:
            if shard.name not in names or shard.parent.path != folder.path:
                raise corrupt(shard.path, f"this shard is missing, though {source.name} lists it")
        return listed or None

    def arrange(
        self, shards: list[Any], options: Options, excluded: Callable[[str], bool]
    ) -> list[Any]:
        shards = [shard for shard in shards if not _is_indices(shard)] or shards
        derived = [shard for shard in shards if shard.source.name.startswith("cache-")]
        if derived and len(derived) < len(shards):
            shards[0].doubts.append(
                f"{derived[0].path} is read as a shard, but looks like what datasets' map has"
                " made of the others; leave it out with exclude='cache-*'"
            )
        return super().arrange(shards, options, excluded)

    def compare(self, shards: Any, options: Options) -> list[str]:
        for shard in shards:
            if _is_indices(shard) and shard.source.name.startswith(("cache-", "indices", "tmp")):
                raise unsupported(
                    shard.path,
                    "it holds the indices of a shuffle or a filter by datasets, and no data;"
                    " save_to_disk writes the records themselves",
                )
        return super().compare(shards, options)


FORMAT = Arrow()
