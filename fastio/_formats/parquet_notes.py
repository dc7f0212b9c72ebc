"""What `ds.save` keeps in Parquet that Parquet has no place for: metadata, keys and properties."""

from __future__ import annotations

import base64
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from fastio._base.layouts import Hidden
from fastio._base.sequences import LazySequence
from fastio._core import catalog_of, decode_object, encode_object
from fastio._formats.base import Numbers, Options
from fastio._formats.tables.row_groups import RowGroups
from fastio._formats.tables.shard import TableShard
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

HIDDEN_COLUMNS = {Hidden.KEY: "__key__", Hidden.PROPERTIES: "__properties__"}

_METADATA = b"fastio.metadata"


def notes_of(metadata: Mapping[str, Any]) -> dict[bytes, bytes]:
    """For a schema's own metadata."""
    return {_METADATA: base64.b64encode(encode_object(metadata))}


def shard_with_notes(source: Source, groups: RowGroups, options: Options) -> TableShard:
    schema = groups.schema
    if (notes := (schema.metadata or {}).get(_METADATA)) is None:
        return TableShard(source, groups, options)
    hidden = {kind: name for kind, name in HIDDEN_COLUMNS.items() if name in schema.names}
    shown = options
    if hidden and options.fields is None:
        names = [*schema.names, *(name for name, _ in options.partitions)]
        fields = tuple(name for name in names if name not in hidden.values())
        shown = dataclasses.replace(options, fields=fields)
    shard = TableShard(source, groups, shown)
    try:
        shard.metadata = dict(decode_object(base64.b64decode(notes)))
    except (ValueError, TypeError) as error:
        raise CorruptDataError(f"its metadata can't be read: {error}") from None
    columns = {}
    for kind, name in hidden.items():
        alone = TableShard(source, groups, Options(options.io, options.verify, fields=(name,)))
        columns[kind] = LazySequence(shard.count, functools.partial(_values, alone, name))
    shard.keys, shard.properties = columns.get(Hidden.KEY), columns.get(Hidden.PROPERTIES)
    return shard


def _values(shard: TableShard, name: str, numbers: Numbers) -> list[Any]:
    values = [record[name] for record in catalog_of(shard.selected(())[0], False).read(numbers)]
    return [value.item() if hasattr(value, "item") else value for value in values]
