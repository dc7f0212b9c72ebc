"""create_mmap: the writer of the gzjson format."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fastio._base.checks import checked_int
from fastio._base.extras import imported
from fastio._codecs.json_values import compress
from fastio._formats.gzjson import DATA_NAME, INDEX_NAME
from fastio._storage import disk
from fastio._storage.paths import absolute
from fastio._storage.remote.urls import refuse_url
from fastio.compat._common import Path

_UNFIT = re.compile("[\t\n\r\ud800-\udfff]").search


def create_mmap(
    iterator: Iterable[Sequence[Any]],
    out_dir: Path,
    total_len: int | None = None,
    commit_batch: int = 10000,
) -> None:
    """Write `(id, value, properties, entry_idx)` items to `data.bin` and `index.txt` in `out_dir`.

    An old set in `out_dir` stays until the new one is whole.

    Args:
        iterator: The items. `value` is anything that JSON holds, `properties` are saved as strings,
            and `entry_idx`, which may be left out, is how far the progress bar has come.
        out_dir: The folder, which is made if need be.
        total_len: Where the progress bar ends.
        commit_batch: Both files are put on disk every so many records, and after an exception.
    """
    commit_batch = checked_int("commit_batch", commit_batch, 1)
    items = iter(iterator)  # If that fails, nothing is made.
    refuse_url(out_dir)
    os.makedirs(out_dir, exist_ok=True)
    with (
        _places(absolute(os.fsdecode(out_dir))) as (data_path, index_path),
        open(data_path, "wb") as data,
        open(index_path, "wb") as index,
        imported("tqdm").tqdm(total=total_len) as bar,
    ):
        lines: list[bytes] = []  # held back, so that none is on disk before its data
        end = 0

        def commit() -> None:
            data.flush()
            os.fsync(data.fileno())
            text = b"".join(lines)
            lines.clear()
            index.write(text)
            index.flush()
            os.fsync(index.fileno())

        try:
            for saved, item in enumerate(items, 1):
                member, line = _encode(item, end)
                data.write(member)
                lines.append(line)
                end += len(member)
                done = saved if len(item) < 4 or item[3] is None else int(item[3])
                status = f"saved={saved}"
                if total_len and done > 0:
                    status += f", estimated size={bar.format_sizeof(end * total_len / done, 'B')}"
                bar.set_postfix_str(status, refresh=False)
                bar.update(done - bar.n)
                if len(lines) >= commit_batch:
                    commit()
        finally:
            commit()


@contextlib.contextmanager
def _places(folder: str) -> Iterator[tuple[str, str]]:
    """Where to write the data and the index. They replace old ones if the block ends well."""
    data, index = os.path.join(folder, DATA_NAME), os.path.join(folder, INDEX_NAME)
    if not (os.path.lexists(data) or os.path.lexists(index)):
        yield data, index
        return
    with disk.drafting(folder) as new_data, disk.drafting(folder) as new_index:
        yield new_data, new_index
        # In this order a crash leaves no index, rather than the old one beside the new data.
        disk.remove(index)
        for draft, path in ((new_data, data), (new_index, index)):
            disk.sync_folder(folder)
            disk.rename(draft, path)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _encode(item: Sequence[Any], start: int) -> tuple[bytes, bytes]:
    """A record's gzip member, and its line of the index."""
    if len(item) not in (3, 4):
        raise ValueError(f"an item is (id, value, properties, entry_idx), not {len(item)} values")
    name = str(item[0])
    if not isinstance(item[2], Iterable | None):
        raise TypeError(f"the properties of the id {name!r} must be a list, not {item[2]!r}")
    if isinstance(item[2], Mapping):  # Iterating would keep only its keys.
        properties = [json.dumps(dict(item[2]), default=_as_json)]
    else:
        properties = [] if item[2] is None else list(map(str, item[2]))
    if any(map(_UNFIT, (name, *properties))) or (not start and name.startswith("\ufeff")):
        raise ValueError(
            f"the index can't hold the id {name!r} with the properties {properties!r}: a tab, a"
            " line break, a lone surrogate or a leading byte-order mark would be read back wrong"
        )
    try:
        member = compress(item[1])
    except (TypeError, ValueError) as error:
        raise type(error)(f"the value of the id {name!r}: {error}") from None
    # A tab straight after the end means no properties, so a space marks a lone empty one.
    end = f"{start + len(member)}{' ' if properties == [''] else ''}"
    return member, "\t".join([name, str(start), end, "\t".join(properties)]).encode() + b"\n"
