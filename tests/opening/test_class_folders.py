"""One class has one label, however its files are named."""

import os
import pickle

import pytest

import fastio
from fastio import FormatError


def files(*names):
    return {name: name for name in names}


def labelled(source, **options):
    """The name of each record's class, by the path that it holds; also as a worker reads them."""
    ds = fastio.open(source, "files", **options)
    labels = ds.column(1).tolist()
    assert pickle.loads(pickle.dumps(ds)).batch(range(len(ds)))[1].tolist() == labels
    return {bytes(content).decode(): ds.metadata["classes"][label] for content, label in ds}


@pytest.mark.parametrize(
    "source",
    [
        ["a", "b"],
        "[ab]",
        ["a/*/*.png", "b/**/*.png"],
        ["a/bird", "a/cat", "b/cat", "b/dog"],
        "[ab]/*",
        ["a/bird/*.png", "a/cat/*", "b/cat/*", "b/dog/*"],
    ],
    ids=str,
)
def test_a_class_has_one_label_over_several_folders(make, source):
    names = ["a/bird/0.png", "a/cat/0.png", "b/cat/1.png", "b/dog/0.png"]
    make(files(*names))
    assert labelled(source) == {name: name.split("/")[1] for name in names}


@pytest.mark.parametrize(
    "source", ["d/*/1.png", "d/**/1.png", ["d/cat/1.png", "d/dog/1.png"]], ids=str
)
def test_chosen_files_have_the_labels_that_their_folder_gives_them(make, source):
    make(files("d/bird/0.png", "d/cat/1.png", "d/dog/1.png"))
    assert fastio.open(source, "files").column(1).tolist() == [1, 2]
    assert list(fastio.open(source, "files").keys) == ["cat/1.png", "dog/1.png"]


def test_concat_refuses_labels_that_disagree(make):
    make(files("a/bird/0", "a/cat/0", "b/cat/1", "b/dog/0", "c/bird/0"))
    with pytest.raises(ValueError, match=r"bird, cat.*cat, dog.*classes="):
        fastio.concat([fastio.open("a", "files").subset([1]), fastio.open("b", "files")])
    classes = ["bird", "cat", "dog"]
    joined = fastio.concat(fastio.open(name, "files", classes=classes) for name in "ab")
    assert joined.column(1).tolist() == [0, 1, 1, 2]
    assert fastio.concat(fastio.open(n, "files") for n in "ca").metadata["classes"] == classes[:2]


def test_splits_are_no_classes(make):
    names = [f"d/{split}/{name}/0.png" for split in ("train", "val") for name in ("cat", "dog")]
    make(files(*names))
    for source in ("d", "d/**/*.png"):
        with pytest.raises(
            FormatError, match=r"train, val look like splits.*classes=\['cat', 'dog'"
        ):
            fastio.open(source, "files")
        assert labelled(source, classes=["cat", "dog"]) == {n: n.split("/")[2] for n in names}
    assert set(labelled("d", classes=["train", "val"]).values()) == {"train", "val"}
    make(files("e/train/0.png", "e/tulip/0.png", "f/train/0.png", "f/test/0.png", "f/labels/0.txt"))
    assert labelled("e") == {"e/train/0.png": "train", "e/tulip/0.png": "tulip"}
    for source in ("f", "f/t*"):
        with pytest.raises(FormatError, match="look like splits"):
            fastio.open(source, "files")


def test_a_wrapper_is_no_class(make):
    make(files("d/images/cat/0.png", "d/images/dog/0.png", "d/README.md"))
    with pytest.raises(FormatError, match=r"open .*d/images\..*classes="):
        fastio.open("d", "files")
    assert list(labelled("d", classes=["cat", "dog"]).values()) == ["cat", "dog"]


@pytest.mark.parametrize("source", ["d/val", "d/val/*/*.png"])
def test_a_split_numbers_its_classes_as_train_does(make, source):
    make(files("d/train/bird/0.png", "d/train/cat/0.png", "d/val/cat/0.png", "d/test/0.png"))
    with pytest.raises(FormatError, match=r"differ from those of .*train, in bird.*classes="):
        fastio.open(source, "files")
    classes = fastio.open("d/train", "files").metadata["classes"]
    assert fastio.open(source, "files", classes=classes)[0][1] == 1
    assert fastio.open(["d/train", "d/val"], "files").column(1).tolist() == [0, 1, 1]
    assert fastio.open("d/test", "files")[0][1] == 0


def test_no_classes_means_no_labels(make):
    make(files("d/train/a", "d/val/cat/b", "d/c"))
    for source in ("d", "d/**"):
        ds = fastio.open(source, "files", classes=False)
        assert ds.fields == [0] and "classes" not in ds.metadata
        assert [bytes(content) for (content,) in ds] == [b"d/c", b"d/train/a", b"d/val/cat/b"]
        (batch,) = ds.batch([0, 0])
        assert batch.shape == (2, 3)


def test_a_few_loose_files_are_left_out_and_many_raise(make):
    make(files("d/cat/0.png", "d/dog/0.png", "d/preview.png", "d/labels.csv"))
    assert list(labelled("d")) == ["d/cat/0.png", "d/dog/0.png"]
    make(files("d/1.png"))
    with pytest.raises(FormatError, match=r"1\.png: it is in no class's folder.*classes=False"):
        fastio.open("d", "files")
    with pytest.raises(FormatError, match=r"preview\.png: it is in no class's folder"):
        fastio.open(["d/cat/0.png", "d/dog/0.png", "d/preview.png"], "files")


def test_a_folder_with_no_files_in_subfolders_has_the_label_0(make):
    make(files("d/a.png", "d/b.png", "d/.env"))
    os.mkdir("d/empty")
    assert [(bytes(content), label) for content, label in fastio.open("d", "files")] == [
        (b"d/a.png", 0),
        (b"d/b.png", 0),
    ]


@pytest.mark.parametrize("source", ["d", "d/*/*.png", "d/*"])
def test_exclude_leaves_out_files_and_classes(make, source):
    make(files("d/bird/0.png", "d/cat/0.png", "d/cat/held.png", "d/dog/0.png"))
    found = labelled(source, exclude=["held.png", "bird"])
    assert found == {"d/cat/0.png": "cat", "d/dog/0.png": "dog"}
    with pytest.raises(ValueError, match=r"exclude='hled\.png' matches no"):
        fastio.open(source, "files", exclude="hled.png")


@pytest.mark.parametrize("source", ["d", "d/*/*.png"])
@pytest.mark.parametrize("target", ["gone", "1.png"])
def test_a_link_that_leads_nowhere_raises_until_it_is_excluded(make, source, target):
    make(files("d/cat/0.png", "d/dog/0.png"))
    os.symlink(target, "d/dog/1.png")
    with pytest.raises(OSError, match=r"dog/1\.png"):
        fastio.open(source, "files")
    assert len(labelled(source, exclude="1.png")) == 2


def test_a_pattern_that_matches_nothing_raises(make):
    make(files("d/cat/0.JPEG", "d/dog/0.JPEG"))
    with pytest.raises(ValueError, match=r"pattern='\*\.jpg' matches no file"):
        fastio.open("d", "files", pattern="*.jpg")


def test_given_classes_fix_the_labels_and_must_list_every_folder(make):
    make(files("d/10/a", "d/2/a"))
    assert (
        labelled("d") == labelled("d", classes=["1", "2", "10"]) == {"d/10/a": "10", "d/2/a": "2"}
    )
    assert fastio.open("d/2", "files", classes=["1", "2"])[0][1] == 1
    with pytest.raises(ValueError, match="does not list 10"):
        fastio.open("d", "files", classes=["2"])
    for classes in ("2", ["2", "2"], True):
        with pytest.raises(ValueError, match="classes must be"):
            fastio.open("d", "files", classes=classes)


def test_pointers_of_git_lfs_are_refused(make):
    make({"d/cat/0.png": "version https://git-lfs.github.com/spec/v1\n"})
    with pytest.raises(FormatError, match="git lfs pull"):
        fastio.open("d", "files")
