"""Shards in the formats that large datasets come in. perf/ uses them too."""

import gzip
import io
import json
import tarfile

import numpy as np


def write_shards(folder, kind, shards, records, nbytes):
    """Each has about so many records, of a number "n" and of `nbytes` that hardly compress."""
    folder.mkdir(parents=True)
    rng, first = np.random.default_rng(0), 0
    for shard in range(shards):
        numbers = range(first, first := first + records + shard % 7)
        path = folder / f"{shard:05}.{kind}"
        texts = [rng.integers(48, 91, nbytes, np.uint8).tobytes() for _ in numbers]
        if kind == "parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            table = pa.table({"n": numbers, "text": texts})
            pq.write_table(table, path, max(records // 4, 1), write_statistics=False)
        elif kind == "tar":
            _write_tar(path, zip(numbers, texts, strict=True))
        else:
            rows = ({"n": n, "text": text.decode()} for n, text in zip(numbers, texts, strict=True))
            path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode(), 1))
    return folder


def _write_tar(path, rows):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, text in rows:
            for suffix, data in (("cls", b"%d" % number), ("text", text)):
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
