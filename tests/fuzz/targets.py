"""Each parser that fastio has, as a function of bytes, with sound inputs to start from.

A target returns whether its input was read. Any exception that leaves it is a fault.
"""

import bz2
import contextlib
import gzip
import io
import json
import pickle
import random
import struct
import tarfile
import warnings
from unittest import mock

import numpy as np
import zstandard

import fastio
from fastio._codecs import examples, json_values, msgpack_values, pickles
from fastio._core import File, decode_object, encode_object, from_lzf, heap_values, usual_example
from fastio._formats import tfrecord
from fastio._formats.fio import writer
from tests.codecs import test_json_lists
from tests.codecs.support import assert_same, random_array, random_json
from tests.codecs.test_examples import random_example
from tests.formats import test_csv
from tests.formats.tables import random_table, written
from tests.formats.test_tar import SAMPLE, archive, with_links
from tests.formats.test_token_files import pair, shard
from tests.fuzz import fio_parts
from tests.fuzz.audio import audio, audio_seeds
from tests.fuzz.images import image, image_seeds
from tests.fuzz.indexes import index, index_seeds
from tests.fuzz.masks import mask_file, mask_file_seeds, mask_rows, mask_rows_seeds
from tests.samples import random_record, tokens

# Low, so that a fuzzer's own cap on memory is reached only by what no limit covers.
ENVIRONMENT = {"FASTIO_MAX_BATCH_BYTES": str(2**24), "FASTIO_MAX_UNPACKED_BYTES": str(2**22)}
ENVIRONMENT["FASTIO_MAX_IMAGE_PIXELS"] = str(2**20)
ENVIRONMENT["FASTIO_MAX_AUDIO_SAMPLES"] = str(2**20)

RULES = [
    None,
    fastio.Pad(dtype="float32", side="left", multiple_of=4),
    fastio.Pack(dtype="int64", shift=1, max_length=5, first=-100),
]
EXTRAS = [fastio.Pad(mask="m", lengths="n"), fastio.Pack(offsets="o", positions="p")]


def read_every_way(path, seed, **options):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ds = fastio.open(path, io=["mmap", "pread"][seed % 2], **options)
    except fastio.FastioError:
        return False
    numbers, sound = list(range(min(len(ds), 12))), []
    for number in numbers:
        with contextlib.suppress(fastio.FastioError):
            ds[number], ds.keys and ds.keys[number], ds.properties and ds.properties[number]
            sound.append(number)
    # Records that don't make a batch, and fields that have no length, are a plain ValueError.
    with contextlib.suppress(ValueError):
        for view in [ds, *map(ds.select, ds.fields[:3])]:
            rule = (RULES + EXTRAS)[(seed := seed + 1) % 5]
            for chosen in (numbers, numbers[-2:]):
                with contextlib.suppress(ValueError):
                    view.batch(chosen, rule)
            if len(ds) < 1000 and view is not ds:
                with contextlib.suppress(ValueError):
                    view.lengths(view.fields[0])
                    rows = view.packed(7, too_long="truncate", positions="at")
                    rows.read(range(min(len(rows), 4)))
                with contextlib.suppress(ValueError):
                    rows = view.windows(3, tail="pad")
                    rows.read(range(-min(len(rows), 4), 0))
    return sound == numbers


def as_file(folder, data, name="input"):
    with contextlib.suppress(FileNotFoundError):
        (folder / name).unlink()
    (folder / name).write_bytes(data)
    return folder / name


def decodes(decode, data, error=fastio.FastioError):
    try:
        decode(data)
    except error:
        return False
    return True


def values(rng, count=12):
    for _ in range(count):
        yield {"a": random_array(rng), "j": random_json(rng), "s": np.float32(1.5)}


def fio_seeds(folder):
    rng = np.random.default_rng(0)
    for k in range(24):
        records = [random_record(rng) for _ in range(3)] if k % 3 else tokens(4)
        if k % 4 == 0:
            shapes = [(2, 3), (40, 1), (0, 2)]
            records = [[np.zeros(s, ">i4"), b"x" * 70, [1, 2.5], [] * k] for s in shapes]
        options = {"compression": "zstd" if k % 8 < 3 else None, "metadata": {"k": [k]}}
        with (
            mock.patch.object(writer, "MAX_SCHEMAS", 1 if k % 5 == 1 else 99),
            fastio.Saver(folder / "seed.fio", "w", **options) as saver,
        ):
            for record in records:
                saver.save(record, key=k % 2 or None)
        yield fio_parts.take_apart(folder / "seed.fio", 2 if k % 6 == 3 else 63)


def fio(folder, data):
    path = as_file(folder, fio_parts.put_together(data))
    return read_every_way(path, len(data), verify=False)


def tfrecord_seeds(folder):
    for frames in (
        [b""],
        [b"abc", b"", b"x" * 40],
        [b"\n\x0c\n\n\n\x01a\x12\x05\x1a\x03\n\x01\x07"],
    ):
        yield b"".join(map(tfrecord.frame, frames))


def tfrecord_file(folder, data):
    """Mends the checksum of each length, or no other length would ever be tried."""
    data, at = bytearray(data), 0
    while at + 12 <= len(data):
        struct.pack_into("<I", data, at + 8, tfrecord.masked_crc(bytes(data[at : at + 8])))
        at += 16 + int.from_bytes(data[at : at + 8], "little")
    return read_every_way(as_file(folder, data), len(data), format="tfrecord", verify=False)


_MEMBER = gzip.compress(b'{"a": [1, 2]}', mtime=0)


def gzjson_seeds(folder):
    size = len(_MEMBER)
    text = f"a\t0\t{size}\t\nbé\t{size}\t{2 * size}\tx\ty\n\n\t0\t{size}"
    return [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]


def gzjson(folder, data):
    as_file(folder, data, "index.txt")
    as_file(folder, _MEMBER * 3, "data.bin")
    return read_every_way(folder, len(data), format="gzjson")


def datasaver_seeds(folder):
    rng = random.Random(0)
    for protocol in [0, 1, 2, 3, 4, 5] * 2:
        arrays = [random_array(rng, shape=(k, 2)) for k in range(3)]
        entries = [(array.shape, array.dtype, array.nbytes) for array in arrays]
        yield pickle.dumps(([8, 500], [entries, entries[1:]], "comment"), protocol)


def datasaver(folder, data):
    path = as_file(folder, struct.pack("<Q", 1008) + bytes(1000) + data)
    return read_every_way(path, len(data), format="datasaver")


def pickle_seeds(folder):
    others = [
        np.zeros(1, "i2,S2")[0],
        np.array([None, {1: b"x"}], object),
        {frozenset({1}), 2j},
        bytearray(b"ab"),
    ]
    for k, value in enumerate([*values(random.Random(0), 18), *others * 6]):
        yield pickle.dumps(value, (k + k // 6) % 6)


def npz_seeds(folder):
    rng = random.Random(0)
    for k in range(12):
        file, array = io.BytesIO(), random_array(rng, shape=(3, 2))
        if k % 2:
            np.save(file, array.T if k % 4 == 1 else array)
        elif k:
            (np.savez if k % 4 else np.savez_compressed)(file, a=array, b=np.arange(3))
        else:
            np.savez(file, buffer=np.array([{"a": array}], object))
        yield file.getvalue()


def lmdb_seeds(folder):
    import lmdb

    for count in (3, 150):
        path = folder / f"seed-{count}"
        with lmdb.open(str(path), subdir=False, sync=False) as env, env.begin(write=True) as txn:
            for k in range(count):
                txn.put(b"%08d" % k, b"v" * (5000 if k == 1 else 20))
        yield path.read_bytes()


def megatron(folder, data):
    as_file(folder, pair()["a.bin"], "pair.bin")
    return read_every_way(as_file(folder, data, "pair.idx"), len(data), format="megatron")


def example(folder, data):
    """What the extension reads by itself, protobuf must read alike."""
    found = usual_example(data)
    if found is not None:
        assert_same(found, examples._any_example(data, strict=True))
    return found is not None


def json_lists(folder, data):
    test_json_lists.check(data)
    return decodes(json_values.loads, data)


def in_format(name, **options):
    return lambda folder, data: read_every_way(
        as_file(folder, data), len(data), format=name, **options
    )


def table_seeds(*kinds):
    rng = random.Random(0)
    return [written(kind, random_table(rng, 9, 4, kind), 4) for kind in kinds for _ in range(3)]


def arrow_seeds(folder):
    return [*table_seeds("file", "stream", "lz4"), 2 * table_seeds("stream")[0]]


def appended_seeds(folder):
    for count in (1, 3):
        np.save(file := io.BytesIO(), np.arange(6).reshape(3, 2))
        yield count * file.getvalue()


def csv_seeds(folder):
    texts = [test_csv.AS_CLEAN[name] for name in ("tabs", "bom and quotes", "rows of spaces")]
    return [text.encode() for text in (*texts, 'a;b;c\r\n2020-01-02;"x\n""y";true\r\n;;false')]


def tar_seeds(folder):
    members = {f"{'é' * 30 * k}{k}.{name}": data for k in range(3) for name, data in SAMPLE.items()}
    links = {"0.a.gz": gzip.compress(b"x"), "1.a.gz": (tarfile.SYMTYPE, "0.a.gz")}
    links["0.b"] = tarfile.LNKTYPE, "1.a.gz"
    formats = tarfile.GNU_FORMAT, tarfile.PAX_FORMAT
    return [with_links(links), *(archive(members, format=format) for format in formats)]


def heap_seeds(folder):
    """The ids of two values, and then their heap."""
    ids = struct.pack("<IQIIQI", 3, 32, 1, 8, 32, 2)
    objects = struct.pack("<QQ8sQQ8sQQ", 1, 3, b"abc", 2, 8, b"12345678", 0, 16)
    return [ids + b"GCOL\1\0\0\0" + struct.pack("<Q", 16 + len(objects)) + objects]


def heap(folder, data):
    file = File(str(as_file(folder, data)))
    return decodes(lambda ids: heap_values(file, ids, 0, 1, True), data[:32])


TARGETS = {
    "hdf5-heap": (heap, heap_seeds),
    "hdf5-lzf": (
        lambda folder, data: decodes(lambda data: from_lzf(data, 300), data),
        lambda folder: [b"\2abc\xe0\xff\2\x1f" + bytes(32), b"\0a\x20\0\3wxyz\xc0\7" * 9],
    ),
    "arrow": (in_format("arrow"), arrow_seeds),
    "parquet": (in_format("parquet"), lambda folder: table_seeds("parquet")),
    "csv": (in_format("csv"), csv_seeds),
    "tar": (in_format("tar"), tar_seeds),
    "fio": (fio, fio_seeds),
    "fio-values": (
        lambda folder, data: decodes(decode_object, data, ValueError),
        lambda folder: map(encode_object, values(random.Random(0))),
    ),
    "index": (index, index_seeds),
    "tfrecord": (tfrecord_file, tfrecord_seeds),
    "image": (image, image_seeds),
    "audio": (audio, audio_seeds),
    "mask": (mask_file, mask_file_seeds),
    "mask-rows": (mask_rows, mask_rows_seeds),
    "gzjson": (gzjson, gzjson_seeds),
    "datasaver": (datasaver, datasaver_seeds),
    "pickle": (lambda folder, data: decodes(pickles.loads, data), pickle_seeds),
    "example": (example, lambda folder: [random_example(random.Random(k)) for k in range(12)]),
    "json-lists": (
        json_lists,
        lambda folder: [
            json.dumps({"a": random_json(random.Random(k)), "b": list(range(-9, 20))}).encode()
            for k in range(12)
        ],
    ),
    "msgpack": (
        lambda folder, data: decodes(msgpack_values.loads, data),
        lambda folder: map(msgpack_values.dumps, values(random.Random(0))),
    ),
    "npz": (in_format("npz"), npz_seeds),
    "npy-appended": (in_format("npz", record="row"), appended_seeds),
    "lmdb-groups": (in_format("lmdb", codec="raw", record="group"), lmdb_seeds),
    "lmdb": (in_format("lmdb", codec="raw"), lmdb_seeds),
    "megatron": (
        megatron,
        lambda folder: [pair(fairseq=fairseq)["a.idx"] for fairseq in (False, True)],
    ),
    "tokens": (
        in_format("tokens", dtype="uint16", ends_with=9),
        lambda folder: [shard(), shard()[1024:]],
    ),
    "json": (
        in_format("json"),
        lambda folder: [
            json.dumps([{"k": random_json(random.Random(k))} for k in range(6)], indent=1).encode()
        ],
    ),
    "jsonl": (
        in_format("jsonl"),
        lambda folder: [
            pack("\n".join(json.dumps(random_json(random.Random(k))) for k in range(6)).encode())
            for pack in (bytes, gzip.compress, bz2.compress, zstandard.compress)
        ],
    ),
}
