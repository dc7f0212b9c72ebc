"""Rules that take whichever of several fields a record has."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import DecodeImage
from fastio._base.failures import is_bad_record
from tests.formats.test_tar import write
from tests.images.support import encoded, picture

SUFFIXES = ["jpg", "png", "jpg", "webp", "png", "jpg"]
FILES = [
    encoded(picture(20, 12, k), {"jpg": "JPEG"}.get(suffix, suffix))
    for k, suffix in enumerate(SUFFIXES)
]
RECORDS = [{suffix: FILES[k], "cls": k} for k, suffix in enumerate(SUFFIXES)]
RULES = {"image": DecodeImage(8, source=("jpg", "png", "webp"))}


def as_tar():
    members = {}
    for k, suffix in enumerate(SUFFIXES):
        members |= {f"{k}.{suffix}": FILES[k], f"{k}.cls": b"%d" % k}
    return fastio.open(write("a.tar", members))


def as_fio():
    with fastio.Saver("a.fio") as saver:
        for record in RECORDS:
            saver.save(record)
    return fastio.open("a.fio")


def as_parquet():
    """A table has every column in every row, and nulls."""
    names = ["jpg", "png", "webp", "cls"]
    pq.write_table(pa.table({n: [r.get(n) for r in RECORDS] for n in names}), "a.parquet")
    return fastio.open("a.parquet")


def as_merged():
    return fastio.merge([as_tar(), {"k": np.arange(6)}])


def assert_all_images(ds, rules, name):
    expected = fastio.pad(FILES, DecodeImage(8))
    for size in (1, 4):
        batches = list(fastio.Loader(ds, size, shuffle=False, collate=rules))
        assert all(set(batch) - {"k"} == {name, "cls"} for batch in batches)
        assert np.array_equal(np.concatenate([batch[name] for batch in batches]), expected)
        assert np.concatenate([batch["cls"] for batch in batches]).tolist() == list(range(6))


@pytest.mark.parametrize("opened", [as_tar, as_fio, as_parquet, as_merged])
def test_each_record_gives_the_field_that_it_has(make, opened):
    ds = opened()
    assert_all_images(ds, RULES, "image")
    assert_all_images(ds.map(dict), RULES, "image")
    assert_all_images(ds, DecodeImage(8), "jpg")
    assert_all_images(ds.select(["png", "jpg", "cls", "webp"]), RULES, "image")


def test_alternatives_may_be_paths_or_positions():
    nested = fastio.concat([[{"a": {suffix: FILES[k]}} for k, suffix in enumerate(SUFFIXES)]])
    batch = nested.batch(range(6), {"x": DecodeImage(8, source=["a.jpg", "a.png", "a.webp"])})
    assert np.array_equal(batch["x"], fastio.pad(FILES, DecodeImage(8)))
    pairs = fastio.concat([[(None, FILES[0], 7), (FILES[1], FILES[2], 8)]])
    labels, images = pairs.batch([0, 1], {3: DecodeImage(8, source=(0, 1))})
    assert labels.tolist() == [7, 8] and np.array_equal(images, batch["x"][:2])


def test_the_first_is_taken_and_another_rule_can_have_the_second(make):
    ds = fastio.open(write("a.tar", {"0.png": FILES[1], "0.jpg": FILES[0]}))
    batch = ds.batch([0], RULES | {"png": DecodeImage(8)})
    assert np.array_equal(
        [batch["image"][0], batch["png"][0]], fastio.pad(FILES[:2], DecodeImage(8))
    )
    with pytest.raises(ValueError, match="can't tell which of 'png', 'jpg'") as caught:
        ds.batch([0], DecodeImage(8))
    assert not is_bad_record(caught.value)


@pytest.mark.parametrize("rules", [RULES, DecodeImage(8)])
def test_a_record_with_none_of_them_is_bad_in_any_batch(make, rules):
    members = {"0.jpg": FILES[0], "0.json": b"{}", "1.json": b"{}", "2.png": FILES[1]}
    ds = fastio.open(write("a.tar", members))
    for indices in ([0, 1], [1]):
        with pytest.raises(ValueError, match=r"a.tar, record 1: .* 'jpg' or 'png'") as caught:
            ds.batch(indices, rules)
        assert is_bad_record(caught.value)


def test_where_the_fields_are_not_known_the_error_gives_the_source():
    ds = fastio.concat([RECORDS]).map(dict)
    with pytest.raises(ValueError, match=r"lacks field 'jpg'.*source=\('jpg', 'png'\)"):
        ds.batch([0, 1], DecodeImage(8))
    assert len(ds.batch([0, 1], {"x": DecodeImage(8, source=("jpg", "png"))})["x"]) == 2


def test_a_lone_rule_takes_a_suffix_that_a_files_directory_does_not_list(make):
    with fastio.Saver("a.fio") as saver:
        for k in range(5000):  # more layouts than it has room for
            saver.save({"jpg": b"", f"field {k}": 0})
        saver.save({"png": FILES[1]})
    assert fastio.open("a.fio").batch([5000], DecodeImage(8))["jpg"].shape == (1, 3, 8, 8)


def test_a_stray_member_names_the_way_to_leave_it_out(make):
    ds = fastio.open(write("a.tar", {"0.jpg": FILES[0], "1.png": FILES[1], "1.json": b"{}"}))
    with pytest.raises(ValueError, match=r"record 0 lacks field 'json'.*ds\.select"):
        ds.batch([0, 1], RULES)
    assert len(ds.select(["jpg", "png"]).batch([0, 1], RULES)["image"]) == 2
