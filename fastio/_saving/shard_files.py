"""A file that is written from start to end, and counts only once it is whole."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any

from fastio._formats.fio import structs
from fastio._formats.fio.frames import Encoded
from fastio._formats.fio.writer import FileWriter, Settings
from fastio._formats.parquet_notes import notes_of
from fastio._saving import arrow
from fastio._storage.source import Source

_ROW_GROUP_NBYTES = 16 << 20  # before it is encoded
_STATE = b"fastio.job"


class FioFile:
    def __init__(self, path: str, settings: Settings, **shard: Any) -> None:
        self._writer = FileWriter.create(path, settings, replace=False, **shard)
        self.link = self._writer.preamble.file_id  # what the next shard needs of this one

    @property
    def nbytes(self) -> int:
        return self._writer.frames.position

    def write(self, data: Encoded) -> None:
        data.write_to(self._writer)

    def finish(self, state: Any, is_last: bool) -> None:
        self._writer.commit(state, structs.CLOSED | (0 if is_last else structs.CONTINUED))
        self.close()

    def close(self) -> None:
        self._writer.close()


class ParquetFile:
    """Its schema widens as it must, as when a column that began with nulls gets a value."""

    def __init__(
        self,
        path: str,
        compression: str | None,
        metadata: Mapping[str, Any],
        shard_size: int | None,
        schema: Any,
    ) -> None:
        self._path, self._compression, self._metadata = path, compression or "snappy", metadata
        self._group_nbytes = min(shard_size or _ROW_GROUP_NBYTES, _ROW_GROUP_NBYTES)
        self.link = schema or arrow.pyarrow().schema([])
        self._writer: Any = None
        self._pending: list[Any] = []
        self._pending_nbytes = self.nbytes = 0

    def write(self, table: Any) -> None:
        if not table.schema.equals(self.link):
            self.link = arrow.joined_schema([self.link, table.schema])
        if len(table):
            self._pending.append(arrow.widened(table, self.link))
            self._pending_nbytes += table.nbytes
        if self._pending_nbytes >= self._group_nbytes:
            self._flush()

    def _flush(self) -> None:
        pa, parquet = arrow.pyarrow(), arrow.pyarrow("parquet")
        try:
            if self._writer is None:
                self._begin()
            elif not self._writer.schema.equals(self.link):
                self._writer.close()
                os.rename(self._path, narrow := f"{self._path}-narrow")
                self._begin()
                with parquet.ParquetFile(narrow) as old:
                    for k in range(old.num_row_groups):
                        self._writer.write_table(arrow.widened(old.read_row_group(k), self.link))
                os.unlink(narrow)
            if self._pending:
                tables = [arrow.widened(table, self.link) for table in self._pending]
                self._writer.write_table(pa.concat_tables(tables))
        except pa.ArrowNotImplementedError as error:
            raise arrow.RecordsError(f"Parquet can't hold it, though .fio can: {error}") from None
        self._pending, self._pending_nbytes, self.nbytes = [], 0, os.path.getsize(self._path)

    def _begin(self) -> None:
        self._writer = arrow.pyarrow("parquet").ParquetWriter(
            self._path,
            self.link.with_metadata(notes_of(self._metadata)),
            compression=self._compression,
            write_page_checksum=True,
        )

    def finish(self, state: Any, is_last: bool) -> None:
        self._flush()
        notes = {_STATE: json.dumps({"state": state, "is_last": is_last}).encode()}
        self._writer.add_key_value_metadata(notes)
        self._writer.close()

    def close(self) -> None:
        if self._writer is not None:
            with contextlib.suppress(OSError):  # The file is of no use then.
                self._writer.close()


def parquet_state(source: Source) -> tuple[Any, bool, Any]:
    """What `finish` was given, and the schema. The state is None in a file of another origin."""
    with source.stream() as stream, contextlib.suppress(ValueError, LookupError, TypeError):
        file = arrow.pyarrow("parquet").ParquetFile(stream)
        notes = json.loads(file.metadata.metadata[_STATE])
        return notes["state"], notes["is_last"], file.schema_arrow.remove_metadata()
    return None, True, None
