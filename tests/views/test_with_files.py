"""ds.with_files puts a file's bytes in the place of the value that names it."""

import os
import pickle
import sys

import numpy as np
import pytest

import fastio
from fastio import CorruptDataError, DecodeImage
from fastio._base.failures import is_bad_record
from tests.images.support import jpeg
from tests.oracles import assert_same
from tests.views.test_field_paths import STORES

NAMES = ["a", "007", "sub/b c", "{0}*?#%41", "é"]
CONTENTS = [name.encode() * k for k, name in enumerate(NAMES)]
RECORDS = [{"cls": k, "json": {"name": name}, "x.json": name} for k, name in enumerate(NAMES)]


@pytest.fixture(autouse=True)
def _files(make):
    make({f"d/{name}.bin": data for name, data in zip(NAMES, CONTENTS, strict=True)})
    make({"secret.bin": "secret"})


def named(*values):
    return fastio.concat([[{"f": value} for value in values]])


@pytest.mark.parametrize("store", STORES)
def test_a_field_of_any_format_becomes_the_bytes_of_its_file(tmp_path, store):
    opened = fastio.open(STORES[store](tmp_path, RECORDS))
    ds = opened.with_files("x.json", "d/{}.bin")
    os.chdir("d")  # The template was relative to the folder above.
    expected = [{**r, "x.json": data} for r, data in zip(RECORDS, CONTENTS, strict=True)]
    assert list(ds) == list(pickle.loads(pickle.dumps(ds))) == expected
    assert ds.fields == list(ds[0]) == opened.fields
    batch = ds.batch([4, 0, 4])
    assert batch["x.json"] == [CONTENTS[k] for k in (4, 0, 4)]
    assert (batch["cls"].tolist(), batch["json"][0]) == ([4, 0, 4], {"name": "é"})
    assert ds.lengths("x.json").tolist() == list(map(len, CONTENTS))
    assert ds.select(["cls", "x.json"])[2] == {"cls": 2, "x.json": CONTENTS[2]}
    assert ds.locate(3) == opened.locate(3)
    inside = opened.select(["json.name", "json", "x.json"]).with_files("x.json", "{}.bin")
    assert inside[1] == {"json.name": "007", "json": {"name": "007"}, "x.json": CONTENTS[1]}
    assert opened.with_files("json.name", "{}.bin").column("json.name") == CONTENTS


def test_it_goes_with_other_views(save):
    ds = fastio.open(save([(name, k, name) for k, name in enumerate(NAMES)]))
    both = ds.with_files(0, "d/{}.bin").with_files(2, "d/{}.bin")
    assert both[1] == (CONTENTS[1], 1, CONTENTS[1])
    assert both.select([1, 2])[1] == (1, CONTENTS[1])
    mixed = fastio.concat([both.subset([3]), ds.map(tuple).with_files(2, "d/{}.bin")])
    assert mixed.select([2]).batch([2, 0, 5]) == ([CONTENTS[1], CONTENTS[3], CONTENTS[4]],)
    merged = fastio.merge({"n": np.arange(5), "f": fastio.open(save(NAMES, "b.fio"))})
    assert merged.with_files("f", "d/{}.bin").batch([1, 2])["f"] == CONTENTS[1:3]


def test_integers_and_bytes_name_files_and_floats_do_not(make):
    make({"n/17.bin": "plain", "n/img_0017.bin": "padded"})
    assert named(17, np.uint8(17), b"17").with_files("f", "n/{}.bin").column("f") == [b"plain"] * 3
    assert named(17).with_files("f", "n/img_{:04d}.bin")[0] == {"f": b"padded"}
    with pytest.raises(ValueError, match=r"record 1: field 'f' holds 17.0, but only text and"):
        named(17, 17.0).with_files("f", "n/{}.bin").read([0, 1])
    with pytest.raises(ValueError, match=r"does not fit the template's \{:04d\}"):
        named("17").with_files("f", "n/img_{:04d}.bin")[0]


def test_images_are_decoded_with_no_python_for_each(make, save):
    images = [jpeg(seed=k) for k in range(4)]
    make({f"i/{k}.jpg": data for k, data in enumerate([*images, b"<html>"])})
    ds = fastio.open(save([{"id": k % 4} for k in range(256)] + [{"id": 4}]))
    ds, rules = ds.with_files("id", "i/{}.jpg"), {"id": DecodeImage(8)}
    batches = fastio.Loader(ds.subset(range(8)), 4, shuffle=False, collate=rules)
    assert_same([batch["id"] for batch in batches], [fastio.pad(images, rules["id"])] * 2)
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    ds.batch(range(256), rules)
    sys.setprofile(None)
    assert len(calls) < 256
    with pytest.raises(CorruptDataError, match=r"i/4\.jpg, record 256: it is a web page"):
        ds.batch([0, 256], rules)


@pytest.mark.parametrize("value", ["gone", "a.bin/x", "", "x" * 5000, "a\0b", None], ids=range(6))
def test_a_missing_file_is_a_bad_record(save, value):
    ds = fastio.open(save([{"f": "a.bin", "n": 0}, {"f": value, "n": 1}])).with_files("f", "d/{}")
    for read in (ds.read, ds.batch, lambda _: list(fastio.Loader(ds, 2))):
        with pytest.raises(
            CorruptDataError, match=r"data\.fio, record 1: field 'f' .* no file"
        ) as e:
            read([0, 1])
        assert is_bad_record(e.value) and e.value.index == 1
    assert ds.select("n").batch([0, 1])["n"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("d/{}.bin", "../secret"),
        ("d/{}.bin", "sub/../../secret"),
        ("d/{}/secret.bin", ".."),
        ("d/.{}/secret.bin", "."),
        ("d/s{}.bin", "ub/../../secret"),
        ("d/{}", "/etc/hostname"),
        ("{}", "/etc/hostname"),
    ],
)
def test_no_value_leads_out_of_the_folder(template, value):
    with pytest.raises(CorruptDataError, match=r"record 0: field 'f' .* leads out of") as error:
        named(value).with_files("f", template)[0]
    assert not is_bad_record(error.value)


def test_absolute_paths_take_the_root_as_their_folder():
    ds = named(os.path.abspath("secret.bin"))
    with pytest.raises(CorruptDataError, match=r"'/\{\}' takes absolute paths"):
        ds.with_files("f", "{}")[0]
    assert ds.with_files("f", "/{}")[0] == {"f": b"secret"}


@pytest.mark.parametrize(
    "template", ["d", "{}/{}", "{f}", "{!r}", "{", "s3://{}/a", "http://127.0.0.1:1/a?id={}"]
)
def test_a_template_has_one_place_within_its_path(template):
    with pytest.raises(ValueError, match="template"):
        named("a").with_files("f", template)


def test_a_field_that_is_not_there_raises(save):
    with pytest.raises(ValueError, match="there is no field 'g'"):
        fastio.open(save([{"f": "a"}])).with_files("g", "{}")
    with pytest.raises(ValueError, match="record 0: there is no field 'g'"):
        named("a").with_files("g", "{}")[0]
