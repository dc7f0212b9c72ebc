"""DecodeImage over each way that images are stored, and each way that batches are made."""

import cProfile
import gzip
import io
import pickle
import pstats
import tarfile
import threading

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfrecord
import torch
from torch.utils.data import DataLoader

import fastio
from fastio import CorruptDataError, DecodeImage
from fastio._batching.images import decoder
from tests.images.support import assert_like_pillow, encoded, jpeg, picture, write_folder

SOURCES = [jpeg(50 + 3 * k, 70 - k, k) for k in range(19)] + [encoded(picture(30, 20), "PNG")]


def saved(folder, records, **options):
    with fastio.Saver(folder / "data.fio", **options) as saver:
        for record in records:
            saver.save(record)
    return fastio.open(folder / "data.fio"), "image"


def in_lmdb(folder, sources):
    with lmdb.open(str(folder / "db")) as env, env.begin(write=True) as transaction:
        for number, data in enumerate(sources):
            transaction.put(b"%04d" % number, data)
    return fastio.open(folder / "db"), 0


def in_tfrecord(folder, sources):
    writer = tfrecord.TFRecordWriter(str(folder / "a.tfrecord"))
    for number, data in enumerate(sources):
        writer.write({"image/encoded": (data, "byte"), "label": (number, "int")})
    writer.close()
    return fastio.open(folder / "a.tfrecord"), "image/encoded"


def in_hdf5(folder, sources):
    with h5py.File(folder / "a.h5", "w") as file:
        column = file.create_dataset("image", (len(sources),), h5py.vlen_dtype(np.uint8))
        for number, data in enumerate(sources):
            column[number] = np.frombuffer(data, np.uint8)
    return fastio.open(folder / "a.h5"), "image"


def in_tar(folder, sources):
    with tarfile.open(folder / "a.tar", "w") as archive:
        for number, data in enumerate(sources):
            for suffix, content in (("jpg", data), ("cls", b"1")):
                member = tarfile.TarInfo(f"{number:04}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return fastio.open(folder / "a.tar"), "jpg"


def as_structs(sources):
    return [{"bytes": data, "path": "a.jpg"} for data in sources]


def in_parquet(folder, values):
    table = pa.table({"image": values, "label": range(len(values))})
    pq.write_table(table, folder / "a.parquet", row_group_size=7)
    return fastio.open(folder / "a.parquet"), "image"


def in_arrow(folder, values):
    table = pa.table({"image": values})
    with pa.ipc.new_stream(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, 7)
    return fastio.open(folder / "a.arrow"), "image"


STORES = {
    "tar": in_tar,
    "parquet": in_parquet,
    "parquet of structs": lambda folder, sources: in_parquet(folder, as_structs(sources)),
    "arrow": in_arrow,
    "arrow of structs": lambda folder, sources: in_arrow(folder, as_structs(sources)),
    "folder": lambda folder, sources: (write_folder(folder, sources), 0),
    "folder of gzip": lambda folder, s: (write_folder(folder, list(map(gzip.compress, s))), 0),
    "fio": lambda folder, sources: saved(folder, [{"image": data, "n": 1} for data in sources]),
    "fio of arrays, compressed": lambda folder, sources: saved(
        folder, [{"image": np.frombuffer(data, np.uint8)} for data in sources], compression="zstd"
    ),
    "fio of structs": lambda folder, sources: saved(
        folder, [{"image": {"bytes": data, "path": "a.jpg"}, "n": 1} for data in sources]
    ),
    "lmdb": in_lmdb,
    "tfrecord": in_tfrecord,
    "hdf5": in_hdf5,
    "map": lambda folder, sources: (write_folder(folder, sources).map(tuple), 0),
    "merge": lambda folder, sources: (
        fastio.merge([saved(folder, [{"image": d} for d in sources])[0], {"n": np.arange(20)}]),
        "image",
    ),
}


def rules(field, **options):
    return {field: DecodeImage((12, 20), "random", flip=True, layout="HWC", boxes="box", **options)}


def parts(batch, field):
    """The images, boxes and record numbers."""
    if isinstance(batch, dict):
        return batch[field], batch["box"], batch["i"]
    return batch[0], batch[-2], batch[-1]


@pytest.mark.parametrize("store", STORES)
def test_every_store_gives_the_same_batches(tmp_path, store):
    ds, field = STORES[store](tmp_path, SOURCES)
    ds = pickle.loads(pickle.dumps(ds))
    loaders = [
        fastio.Loader(data, 8, collate=rules(name), index="i", threads=threads)
        for data, name, threads in ((ds, field, 2), (SOURCES, 0, 0))
    ]
    for batch, plain in zip(*loaders, strict=True):
        images, boxes, numbers = parts(batch, field)
        assert_like_pillow(images, boxes, [SOURCES[k] for k in numbers])
        assert np.array_equal(images, plain[0])


@pytest.mark.parametrize("store", STORES)
def test_every_store_names_the_file_and_record_of_a_bad_image(tmp_path, store):
    ds, field = STORES[store](tmp_path, [*SOURCES[:13], SOURCES[13][:-99], *SOURCES[14:]])
    with pytest.raises(CorruptDataError, match="cut short") as caught:
        list(fastio.Loader(ds.subset(range(5, 20)), 4, collate=rules(field)))
    assert caught.value.path.startswith(str(tmp_path)) and caught.value.index == 13


def test_a_dataloader_with_workers(tmp_path):
    ds = write_folder(tmp_path, SOURCES)

    def epoch(seed):
        torch.manual_seed(seed)
        collate = fastio.torch.Collate(rules(0))
        batches = list(DataLoader(ds, 5, num_workers=2, collate_fn=collate))
        return [torch.cat(column).numpy() for column in zip(*batches, strict=True)]

    images, labels, boxes = epoch(0)
    assert_like_pillow(images, boxes, SOURCES)
    assert labels.tolist() == [0] * 10 + [1] * 10
    assert np.array_equal(epoch(0)[2], boxes) and not np.array_equal(epoch(1)[2], boxes)


def test_two_views_differ_and_their_source_is_left_out(save, route):
    ds = fastio.open(save([{"jpg": data, "label": 1} for data in SOURCES]))
    views = {
        name: DecodeImage(16, "random", layout="HWC", boxes=f"{name} box", source="jpg")
        for name in "ab"
    }
    (batch,) = fastio.Loader(ds, 20, shuffle=False, collate=views)
    assert list(batch) == ["label", "a", "b", "a box", "b box"]
    assert (batch["a box"] != batch["b box"]).any(1).all()
    for name in "ab":
        assert_like_pillow(batch[name], batch[f"{name} box"], SOURCES)


def test_the_order_of_a_tuple_batch(tmp_path):
    ds = write_folder(tmp_path, SOURCES)
    views = {0: DecodeImage(4, boxes="box", decoded="ok"), 2: DecodeImage(6, source=0)}
    batch = next(iter(fastio.Loader(ds, 2, collate=views, index="i")))
    assert [a.shape for a in batch] == [(2, 3, 4, 4), (2,), (2, 3, 6, 6), (2, 5), (2,), (2,)]
    assert batch[4].dtype == bool
    batch = ds.batch([0], {"a": DecodeImage(4, source=0), "b": DecodeImage(6, source=0)})
    assert [a.shape for a in batch] == [(1,), (1, 3, 4, 4), (1, 3, 6, 6)]


@pytest.mark.parametrize("mode", ["mmap", "pread"])
def test_the_bytes_can_be_kept_beside_the_image(save, mode):
    ds = fastio.open(save([{"jpg": data} for data in SOURCES]), io=mode)
    batch = ds.batch([19, 1], {"jpg": fastio.Pack(), "image": DecodeImage(4, source="jpg")})
    assert batch["jpg"].tobytes() == SOURCES[19] + SOURCES[1] and batch["image"].any()


@pytest.mark.parametrize(
    ("value", "rule", "message"),
    [
        ("a.jpg", DecodeImage(4), "can't tell which of 'x'"),
        ("a.jpg", {"x": DecodeImage(4)}, "record 0: field 'x' holds text or a path"),
        ({"bytes": None, "path": "a.jpg"}, DecodeImage(4), "with_files .* 'x.path' names"),
        (np.zeros((4, 4, 3), np.uint8), {"x": DecodeImage(4)}, r"array of shape \(4, 4, 3\)"),
        ([b"a", b"b"], {"x": DecodeImage(4)}, "holds a list of 2"),
        (3, {"x": DecodeImage(4)}, "needs the bytes of one encoded image"),
        (b"", {"y": DecodeImage(4)}, "there is no field 'y'"),
        (b"", {"x": DecodeImage(4, boxes="a", decoded="a")}, "'a' comes twice"),
    ],
)
def test_what_is_no_encoded_image_is_explained(value, rule, message):
    with pytest.raises(ValueError, match=message):
        fastio.merge({"x": [value]}).batch([0], rule)


def test_a_null_image_is_a_bad_one():
    values = [None, {"bytes": None, "path": None}, [], {"bytes": jpeg(), "path": None}]
    batch = fastio.merge({"x": values}).batch(range(4), DecodeImage(4, decoded="ok"))
    assert batch["ok"].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "values", [[None, jpeg()], [None, *as_structs([jpeg()])]], ids=["bytes", "struct"]
)
def test_a_null_in_a_table_is_a_bad_image(tmp_path, values):
    ds, field = in_parquet(tmp_path, values)
    assert ds.batch([1, 0], rules(field, decoded="ok"))["ok"].tolist() == [True, False]


@pytest.mark.parametrize(("pngs", "by_consumer"), [(1, True), (64, False)])
def test_the_consumer_decodes_a_rare_png_but_not_a_dataset_of_them(
    tmp_path, monkeypatch, pngs, by_consumer
):
    ds = write_folder(tmp_path, [SOURCES[-1]] * pngs + [SOURCES[0]] * (64 - pngs))
    threads, decoded = [], decoder.decoded
    monkeypatch.setattr(
        decoder,
        "decoded",
        lambda data: threads.append(threading.current_thread()) or decoded(data),
    )
    assert len(list(fastio.Loader(ds, 16, collate=DecodeImage(4), threads=2))) == 4
    assert [thread is threading.main_thread() for thread in threads] == [by_consumer] * pngs


def test_a_folder_takes_no_python_per_record(tmp_path):

    ds = write_folder(tmp_path, [SOURCES[0]] * 300)

    def calls(count):
        with cProfile.Profile() as profile:
            ds.batch(np.arange(count), DecodeImage(4))
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(300) == calls(3)


def test_without_pillow_the_error_names_it(program):
    script = """
        import sys
        sys.modules["PIL"] = None
        import fastio
        try:
            fastio.Loader([b""], collate=fastio.DecodeImage(4))
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "pip install pillow" in program(script)
