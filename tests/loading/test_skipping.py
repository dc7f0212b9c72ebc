"""Loader(skip_bad=)."""

import gc
import gzip
import io
import itertools
import json
import os
import weakref

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import fastio
from fastio import CorruptDataError, DecodeImage, Loader
from tests.formats import test_tar

COUNT, BAD = 90, {0, 7, 8, 9, 41, 89}
RULES = {"jpg": DecodeImage(16, "random", flip=True, boxes="crop"), "ids": fastio.Pad(mask="mask")}


def encoded(number, kind="JPEG"):
    pixels = np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)
    Image.fromarray(pixels).save(out := io.BytesIO(), kind)
    return out.getvalue()


def spoilt(number):
    return [b"", b"<html>", encoded(number)[:300]][number % 3]


def record(number, bad=BAD):
    """The bad ones are the longest, so that their batches get another width."""
    image = spoilt(number) if number in bad else encoded(number, "JPEG" if number % 30 else "PNG")
    return {"jpg": image, "ids": np.full(20 if number in bad else 1 + number % 9, number)}


@pytest.fixture
def photos(save):
    return fastio.open(save(map(record, range(COUNT))))


def rows_of(loader):
    return [
        (
            int(b["i"][k]),
            bool(b["ok"][k]),
            *(np.asarray(b[n][k]).tobytes() for n in ("jpg", "crop")),
        )
        for b in loader
        for k in range(len(b["i"]))
    ]


def skipping(ds, size=16, **options):
    return Loader(
        ds, size, **{"collate": RULES, "index": "i", "valid": "ok", "skip_bad": 6, **options}
    )


def test_a_bad_record_gives_its_row_to_another_and_is_listed(photos, save):
    loader = skipping(photos)
    sound = fastio.open(save((record(n, ()) for n in range(COUNT)), "sound.fio"))
    unbroken = rows_of(skipping(sound, skip_bad=0))
    for _ in range(2):
        loader.set_epoch(0)
        found = rows_of(loader)
        assert [error.index for error in loader.skipped] == [r[0] for r in unbroken if r[0] in BAD]
    for row, expected in zip(found, unbroken, strict=True):
        assert row == expected if expected[0] not in BAD else not row[1] and row[0] not in BAD
    assert all(type(e) is CorruptDataError and e.path.endswith("data.fio") for e in loader.skipped)


def test_by_default_a_bad_record_raises_and_names_the_option(photos):
    with pytest.raises(CorruptDataError, match=r"record 0: .*; Loader\(skip_bad=n\) skips"):
        list(Loader(photos, shuffle=False, collate=RULES))


def test_a_mended_batch_is_that_of_its_records(photos):
    rules = {**RULES, "jpg": DecodeImage(16, dtype="float32", mean=0.5, std=0.2)}
    for batch in skipping(photos, collate=rules):
        expected = photos.batch(batch["i"], rules)
        assert all(np.array_equal(batch[name], expected[name]) for name in expected)


def mix(ds, shuffle):
    parts = [ds.subset(range(60)), ds.subset(range(60, COUNT))]
    lanes = {"lanes": 4} if shuffle == "shards" else {}
    return {"sampler": fastio.MixSampler(parts, [1, 2], shuffle=shuffle, **lanes)}


@pytest.mark.parametrize(
    "order",
    [
        lambda ds: {},
        lambda ds: {"shuffle": False},
        lambda ds: {"shuffle": "blocks"},
        lambda ds: {"shuffle": "shards", "lanes": 5},
        lambda ds: mix(ds, True),
        lambda ds: mix(ds, "shards"),
    ],
)
def test_threads_batch_size_ranks_and_a_resume_change_nothing(photos, order):
    def loader(size=16, **options):
        return skipping(photos, size, even=False, **order(photos), **options)

    expected = sorted(rows_of(loader(threads=0)))
    assert not all(row[1] for row in expected)
    for options in (
        {"threads": 2},
        {"threads": 2, "transform": dict},
        {"size": 1},
        {"size": COUNT},
    ):
        assert sorted(rows_of(loader(**options))) == expected
    shares = [loader(7, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(itertools.chain(*map(rows_of, shares))) == expected
    first, resumed = loader(), loader(5)
    begun = rows_of(itertools.islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    assert sorted(begun + rows_of(resumed)) == expected


def test_tensors_and_given_memory_get_the_same_rows(photos):
    """A device's batch is built in pinned memory, which the rows are copied out of."""
    expected, loader = rows_of(skipping(photos)), skipping(photos)

    def allocate(nbytes):
        memory = np.full(nbytes + 64, 77, np.uint8)
        return memory[-memory.ctypes.data % 64 :]

    loader._stages = lambda: (lambda batch_of: batch_of(allocate), None)
    assert rows_of(loader) == expected == rows_of(skipping(photos, output="torch"))


def test_sound_images_are_not_decoded_again(photos, monkeypatch):
    calls = []
    rule = DecodeImage(16, augment=[lambda image, generator: calls.append(1) or image])
    list(skipping(photos.select("jpg"), 45, collate=rule, threads=0))
    assert COUNT <= len(calls) <= COUNT + 3 * len(BAD)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "sampler",
    [
        lambda size: {"sampler": range(12)},
        lambda size: {"batch_sampler": np.arange(12).reshape(-1, size)},
        lambda size: {"sampler": fastio.WeightedSampler(np.arange(COUNT) < 12, 24)},
    ],
)
def test_a_stand_in_is_never_a_record_that_the_sampler_holds_out(photos, sampler, size):
    found = rows_of(skipping(photos, size, **sampler(size)))
    assert {row[0] for row in found} <= set(range(12)) - BAD and not all(row[1] for row in found)


def test_a_users_sampler_gets_the_same_stand_ins_in_any_batches(photos):
    def indices(size, rank=0, world_size=1):
        options = {"sampler": range(COUNT), "rank": rank, "world_size": world_size, "even": False}
        return [row[0] for row in rows_of(skipping(photos, size, **options))]

    assert indices(1) == indices(32)
    assert sorted(indices(4, 0, 2) + indices(4, 1, 2)) == sorted(indices(1))


def test_a_bucket_keeps_to_its_budget(save):
    lengths = 1 + np.arange(COUNT) % 9
    ds = fastio.open(save({**record(n), "ids": np.zeros(lengths[n])} for n in range(COUNT)))
    loader = skipping(ds, batch_sampler=fastio.BucketSampler(lengths, max_tokens=40))
    assert all(batch["ids"].size <= 40 for batch in loader) and len(loader.skipped) == 6


@pytest.mark.parametrize("threads", [0, 2])
def test_one_more_than_allowed_raises_at_its_turn(photos, threads):
    loader, seen = skipping(photos, 4, shuffle=False, skip_bad=4, threads=threads), 0
    with pytest.raises(CorruptDataError, match=r"data\.fio, record 41: .* skip_bad=4") as caught:
        for _ in loader:
            seen += 4
    assert (seen, caught.value.index, loader.position) == (40, 41, 40)
    assert [error.index for error in loader.skipped] == [0, 7, 8, 9]


def test_a_wrong_name_raises_soon_whatever_is_allowed(photos):
    with pytest.raises(ValueError, match=r"no field 'jpeg'.* no sound record"):
        next(iter(Loader(photos, collate={"jpeg": DecodeImage(16)}, skip_bad=10**9)))
    with pytest.raises(ValueError, match="skip_bad must be at least 0"):
        Loader(photos, skip_bad=-1)


def write_tar(path):
    members = {}
    for n in range(40):
        own = {"jpg": encoded(n), "txt": b"a cat", "json": b"{}", "cls": b"%d" % n}
        own |= {3: {"txt": b"\xff"}, 9: {"json": b"{"}, 20: {"cls": b"cat"}}.get(n, {})
        for name in {0: ["txt"], 21: ["txt"], 22: ["txt"], 30: ["jpg"]}.get(n, ()):
            del own[name]
        members |= {f"{n:02}.{name}": data for name, data in own.items()}
    test_tar.write(path / "a.tar", members)
    return path / "a.tar", {"jpg": DecodeImage(8)}, [0, 3, 9, 20, 21, 22, 30]


def write_lines(path):
    lines = [json.dumps({"ids": [n], "meta": {"n": n}}).encode() for n in range(40)]
    lines[2], lines[5], lines[6], lines[39] = b'{"ids": [2', b'{"ids": [5]}', b'{"\xff": 1}', b"17"
    (path / "a.jsonl").write_bytes(b"\n".join(lines))
    return path / "a.jsonl", None, [2, 5, 6, 39]


def write_frames(path):
    with fastio.Saver(path / "a.fio") as saver:
        for n in range(40):
            saver.save({"a": n} if n in (4, 5) else {"a": n, "b": {"c": n} if n != 9 else {}})
    return path / "a.fio", {"c": fastio.Pad(source="b.c")}, [4, 5, 9]


def write_text(path):
    texts = pa.array([b"\xff" if n == 11 else b"sound" for n in range(40)]).view(pa.string())
    with pa.ipc.new_file(path / "a.arrow", pa.schema({"text": pa.string()})) as writer:
        writer.write(pa.table({"text": texts}))
    return path / "a.arrow", None, [11]


@pytest.mark.parametrize("write", [write_tar, write_lines, write_frames, write_text])
@pytest.mark.parametrize("view", ["stored", "selected", "mapped"])
def test_each_kind_of_bad_record_is_skipped_in_any_batch(tmp_path, write, view):
    path, rules, bad = write(tmp_path)
    ds = fastio.open(path)
    if view != "stored":
        ds = ds.map(lambda record: record) if view == "mapped" else ds.select(ds.fields)
    found = []
    for size, threads in ((1, 0), (2, 2), (40, 2)):
        options = {"shuffle": False, "collate": rules, "threads": threads}
        loader = Loader(ds, size, index="i", skip_bad=len(bad), **options)
        found.append(np.concatenate([batch["i"] for batch in loader]).tolist())
        assert [(error.path, error.index) for error in loader.skipped] == [
            (str(path), n) for n in bad
        ]
    assert found[0] == found[1] == found[2]
    assert [n for n, index in enumerate(found[0]) if index != n] == bad


def test_a_field_that_few_records_have_makes_none_bad():
    records = [{"a": n, **({"b": n} if n == 20 else {})} for n in range(32)]
    with pytest.raises(ValueError, match="lacks field 'b'"):
        list(Loader(records, 8, skip_bad=100))


def test_a_failed_checksum_is_never_skipped(save, tmp_path):
    path = save({"jpg": encoded(n)} for n in range(20))
    data = bytearray(path.read_bytes())
    data[data.index(encoded(7)) + 700] ^= 1
    path.write_bytes(data)
    with pytest.raises(CorruptDataError, match="record 7: the data does not match its checksum"):
        list(Loader(fastio.open(path), 8, collate=DecodeImage(8), skip_bad=100))
    with pytest.raises(CorruptDataError) as caught:
        list(Loader(fastio.open(path), 8, collate=DecodeImage(8)))
    assert "skip_bad" not in str(caught.value)

    members = {f"{n}.json.gz": gzip.compress(b"[1]") for n in range(20)}
    members["7.json.gz"] = members["7.json.gz"][:-8] + bytes(4) + members["7.json.gz"][-4:]
    test_tar.write(tmp_path / "a.tar", members)
    with pytest.raises(CorruptDataError, match="record 7"):
        list(Loader(fastio.open(tmp_path / "a.tar"), 8, skip_bad=100))


def test_a_file_that_has_gone_is_never_skipped(make):
    make({f"cats/{n:02}.jpg": encoded(n) for n in range(30)})
    ds = fastio.open("cats", format="files")
    os.remove("cats/25.jpg")
    with pytest.raises(OSError, match=r"25\.jpg"):
        list(Loader(ds, 8, collate=DecodeImage(8), skip_bad=100))


@pytest.mark.parametrize("error", [KeyError("jpg"), ValueError("mine"), CorruptDataError("mine")])
@pytest.mark.parametrize("where", ["map", "transform", "augment"])
def test_a_users_own_error_is_never_skipped(photos, error, where):
    def fail(*_):
        raise error

    ds = photos.map(lambda r: fail() if r["ids"][0] == 50 else r) if where == "map" else photos
    options = {"transform": fail} if where == "transform" else {}
    if where == "augment":
        options["collate"] = {**RULES, "jpg": DecodeImage(8, augment=[fail])}
    with pytest.raises(type(error), match=error.args[0]) as caught:
        list(skipping(ds, skip_bad=100, **options))
    assert "skip_bad" not in str(caught.value)


def test_the_listed_errors_keep_no_batch_alive(photos):
    loader, memories = skipping(photos, threads=0), []

    def allocate(nbytes):
        memories.append(weakref.ref(memory := np.empty(nbytes + 64, np.uint8)))
        return memory[-memory.ctypes.data % 64 :]

    loader._stages = lambda: (lambda batch_of: len(batch_of(allocate)), None)
    gc.disable()
    try:
        assert list(loader) and loader.skipped
        assert not any(memory() is not None for memory in memories)
    finally:
        gc.enable()


def test_a_missing_file_is_skipped_but_not_a_name_that_leads_elsewhere(make):
    make({f"cats/{n}.jpg": encoded(n) for n in range(30) if n not in (3, 4)})
    make({"a.jsonl": "\n".join(json.dumps({"id": str(n)}) for n in range(30))})
    make({"b.jsonl": '{"id": "1"}\n{"id": "../a"}'})
    options = {"collate": {"id": DecodeImage(8)}, "skip_bad": 2}
    loader = Loader(fastio.open("a.jsonl").with_files("id", "cats/{}.jpg"), 8, **options)
    assert sum(len(batch["id"]) for batch in loader) == 30
    assert sorted(error.index for error in loader.skipped) == [3, 4]
    with pytest.raises(CorruptDataError, match="record 1"):
        list(Loader(fastio.open("b.jsonl").with_files("id", "cats/{}.jpg"), 8, **options))


def test_masks_and_boxes_follow_the_images_of_a_mended_batch(save):
    def labelled(n):
        return {"jpg": record(n)["jpg"], "mask": out.getvalue()[: 60 if n == 50 else None]}

    mask = np.arange(24 * 32).astype(np.uint8).reshape(24, 32)
    Image.fromarray(mask).save(out := io.BytesIO(), "PNG")
    boxes = [np.tile([2.0, 3, 20, 21], (1 + n % 4, 1)) for n in range(COUNT)]
    ds = fastio.open(save({**labelled(n), "boxes": boxes[n]} for n in range(COUNT)))
    rules = {
        "jpg": DecodeImage(16, "random", flip=True, augment=[fastio.ColorJitter(0.4, 0.4)]),
        "mask": fastio.DecodeMask(like="jpg"),
        "boxes": fastio.Boxes(like="jpg", format="xyxy"),
    }

    def epoch(size):
        batches = list(skipping(ds, size, collate=rules, skip_bad=7))
        return [np.concatenate([batch[name][:, 0] for batch in batches]) for name in rules]

    assert all(map(np.array_equal, epoch(1), epoch(32)))


@pytest.mark.parametrize("options", [{}, {"seconds": 0.05, "crop": "random"}])
def test_a_clip_that_will_not_decode_is_skipped(save, options):
    soundfile = pytest.importorskip("soundfile")

    def clip(n):
        noise = np.random.default_rng(n).uniform(-1, 1, 1000 + 10 * n)
        soundfile.write(out := io.BytesIO(), noise, 16000, format="FLAC" if n % 2 else "WAV")
        return out.getvalue()[: {4: 0, 5: 200, 6: 300, 19: 10}.get(n)]

    def epoch(size):
        rule = fastio.DecodeAudio(16000, lengths="n", **options)
        loader = Loader(ds, size, collate={"clip": rule}, skip_bad=4)
        clips = [row[:n].tolist() for b in loader for row, n in zip(b["clip"], b["n"], strict=True)]
        assert sorted(error.index for error in loader.skipped) == [4, 5, 6, 19]
        return clips

    ds = fastio.open(save({"clip": clip(n)} for n in range(20)))
    assert epoch(1) == epoch(8)
