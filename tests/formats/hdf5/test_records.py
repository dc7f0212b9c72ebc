"""HDF5 as a dataset: fields, shards, processes and damage."""

import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest

import fastio

LAYOUTS = {"contiguous": {}, "gzip": {"compression": "gzip"}, "lzf": {"compression": "lzf"}}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


def write(path, rows=4, first=0, **options):
    numbers = np.arange(first, first + rows)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=numbers.repeat(3).reshape(rows, 3), **options)
        file["y"] = numbers
    return path


def firsts(ds):
    return ds.batch(range(len(ds)))["x"][:, 0].tolist()


def run(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_record_holds_every_dataset_that_has_rows(tmp_path):
    with h5py.File(tmp_path / "no-extension", "w") as file:
        file["a/b/x"], file["y"], file["mean"] = np.ones((3, 2)), [7, 8, 9], 0.5
        file["nothing"], file[b"caf\xe9"] = h5py.Empty("f4"), [1, 2, 3]
        file["dangling"] = h5py.SoftLink("/gone")
    ds = fastio.open(tmp_path / "no-extension")
    assert ds.fields == list(ds[0]) == ["a/b/x", "caf\udce9", "y"]
    assert ds.lengths("a/b/x").tolist() == [2, 2, 2]
    assert list(fastio.open(tmp_path / "no-extension", fields=["y", "/a/b/x"])[0]) == [
        "y",
        "/a/b/x",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (None, r"a\.h5: .*\(g/x has 3, y has 2\); choose"),
        (["z"], r"a\.h5: there is no field 'z'; the fields are 'g/x', 'mean', 'y'"),
        (["g"], "no field 'g'"),
        (["y/deeper"], "no field 'y/deeper'"),
        ([0], "no field 0"),
        (["mean"], "'mean' has no rows"),
    ],
)
def test_fields_that_make_no_records_are_refused(tmp_path, fields, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"], file["y"], file["mean"] = np.ones(3), np.ones(2), 0.5
    with pytest.raises(fastio.FormatError, match=message):
        fastio.open(tmp_path / "a.h5", fields=fields)


def test_numbered_datasets_are_columns_when_fields_names_them(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["0"], file["1"] = [1, 2, 3], [4, 5, 6]
    assert fastio.open(tmp_path / "a.h5")[1].tolist() == [4, 5, 6]
    assert fastio.open(tmp_path / "a.h5", fields=["0", "1"])[2] == {"0": 3, "1": 6}


def test_empty_shards_and_empty_rows(tmp_path):
    write(tmp_path / "0.h5", 0)
    write(tmp_path / "1.h5", 2)
    h5py.File(tmp_path / "2.h5", "w").close()
    assert firsts(fastio.open(tmp_path)) == [0, 1]
    with h5py.File(tmp_path / "2.h5", "w") as file:
        file["x"] = np.zeros((3, 0))
    assert fastio.open(tmp_path / "2.h5").batch([0, 2])["x"].shape == (2, 0)


def test_shards_are_filtered_by_name_and_by_size(tmp_path, layout):
    for number, rows in ((1, 2), (2, 2), (10, 1)):
        write(tmp_path / f"s{number}.h5", rows, 10 * number, **layout)
    assert firsts(fastio.open(tmp_path)) == [10, 11, 20, 21, 100]
    assert firsts(fastio.open(tmp_path, exclude="s2*")) == [10, 11, 100]
    with pytest.warns(UserWarning, match=r"s10\.h5: it has 1 rows"):
        assert firsts(fastio.open(tmp_path, drop_short_shard=True)) == [10, 11, 20, 21]
    write(tmp_path / "s11.h5", 2)
    with pytest.raises(ValueError, match=r"s10\.h5 has 1 rows but .*s1\.h5 has 2"):
        fastio.open(tmp_path, drop_short_shard=True)


def test_shards_that_disagree_are_named(tmp_path):
    paths = [write(tmp_path / "0.h5"), tmp_path / "1.h5"]
    with h5py.File(paths[1], "w") as file:
        file["x"] = np.ones((2, 3), "f4")
    for source in (tmp_path, paths):
        with pytest.raises(fastio.FormatError, match=r"1\.h5 has the fields \['x'\] but .*0\.h5"):
            fastio.open(source)
    with pytest.raises(ValueError, match=r"1\.h5: there is no field 'y'"):
        fastio.open(tmp_path, fields=["y"])
    with pytest.raises(ValueError, match=r"(?s)1\.h5, record 1.*float32|float32.*1\.h5, record 1"):
        fastio.open(tmp_path, fields=["x"]).batch([0, 5])


def test_two_thousand_shards_need_few_descriptors(tmp_path):
    # A label is swapped in the bytes, which is quicker than writing with h5py.
    for k, options in enumerate(LAYOUTS.values()):
        with h5py.File(write(tmp_path / "model", 1, 5, **options), "r+") as file:
            file["y"][0] = 0x1122334455
        image = (tmp_path / "model").read_bytes()
        before, _, after = image.rpartition((0x1122334455).to_bytes(8, "little"))
        for number in range(k, 2000, 3):
            (tmp_path / f"{number}.h5").write_bytes(before + number.to_bytes(8, "little") + after)
    code = """
import os, resource, sys, fastio
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
ds = fastio.open(sys.argv[1] + "/*.h5")
ds.read(range(300))
child = os.fork()
batches = list(fastio.Loader(ds, batch_size=250))
assert sorted(y for batch in batches for y in batch["y"]) == list(range(2000))
assert all((batch["x"] == 5).all() for batch in batches)
if not child:
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert run(code, tmp_path) == "0"


def test_closing_leaves_nothing_open(tmp_path, layout):
    path = write(tmp_path / "a.h5", **layout)
    with fastio.open(path) as ds:
        record = ds[1]
        with h5py.File(path) as file:  # libhdf5 refuses this if our way of opening it differs
            assert file["y"][1] == 1
    with h5py.File(path, "r+") as file:
        file["x"][1] = 9
    assert record["x"].tolist() == [1, 1, 1]


def test_what_is_read_is_the_callers_own(tmp_path, layout):
    ds = fastio.open(write(tmp_path / "a.h5", **layout))
    one, other = ds.read([2, 2])
    one["x"][:] = -1
    assert other["x"].tolist() == ds[2]["x"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_after_the_parent_has(tmp_path, method):
    for k, options in enumerate(LAYOUTS.values()):
        write(tmp_path / f"{k}.h5", 4, 4 * k, **options)
    ds = fastio.open(tmp_path)
    assert firsts(ds) == list(range(12))
    with multiprocessing.get_context(method).Pool(2) as pool:
        for batch in pool.map_async(ds.batch, [range(12)] * 4).get(60):
            assert batch["x"][:, 0].tolist() == list(range(12))
    assert firsts(ds) == list(range(12))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_file_that_another_process_is_writing_can_be_read(tmp_path, libver):
    code = """
import sys, h5py
file = h5py.File(sys.argv[1], "w", libver=sys.argv[2])
file["x"] = [[1], [2]]
file.create_dataset("y", data=[3, 4], compression="lzf")
file["far"] = h5py.ExternalLink("b.h5", "y")
file.flush()
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", code, tmp_path / "a.h5", libver]
    write(tmp_path / "b.h5", 2)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        batch = fastio.open(tmp_path / "a.h5", fields=["x", "y"]).batch([1, 0])
        code = "import sys, fastio; ds = fastio.open(sys.argv[1], fields='y'); print(ds[0]['y'])"
        assert run(code, command[3]) == "3"
        if libver == "latest":  # and never this file's own y
            for fields in (None, "far"):
                with pytest.raises(fastio.FormatError, match=r"'far' .*its writer has closed"):
                    fastio.open(tmp_path / "a.h5", fields=fields)
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[2], [1]], [4, 3])


def test_what_this_process_has_written_but_not_flushed_is_seen(tmp_path):
    with h5py.File(write(tmp_path / "a.h5"), "r+") as file:
        x = file["x"]
        x[1] = 9
        assert firsts(fastio.open(tmp_path / "a.h5")) == [0, 9, 2, 3]


def test_a_read_only_folder_is_left_as_it_was(tmp_path, layout):
    write(tmp_path / "a.h5", **layout).chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        assert firsts(fastio.open(tmp_path)) == [0, 1, 2, 3]
        assert os.listdir(tmp_path) == ["a.h5"]
    finally:
        tmp_path.chmod(0o755)


def test_a_replaced_file_never_gives_other_records(tmp_path):
    ds = fastio.open(write(tmp_path / "a.h5", compression="lzf"))
    copy = pickle.loads(pickle.dumps(ds))
    write(tmp_path / "b.h5", 5, 100).replace(tmp_path / "a.h5")
    for stale in (ds, copy):
        with pytest.raises(fastio.CorruptDataError, match=r"a\.h5.*replaced"):
            stale[0]


def flip(path, name, corner, at):
    with h5py.File(path) as file:
        offset = file[name].id.get_chunk_info_by_coord(corner).byte_offset
    data = bytearray(path.read_bytes())
    data[offset + at] ^= 0x40
    path.write_bytes(data)


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"fletcher32": True}])
def test_a_damaged_chunk_is_named_and_spares_the_others(tmp_path, options):
    path = write(tmp_path / "a.h5", 6, chunks=(2, 3), **options)
    flip(path, "x", (2, 0), 8)
    ds = fastio.open(path)
    with pytest.raises(fastio.CorruptDataError, match=r"a\.h5, record 3: a chunk of 'x'") as caught:
        ds.batch([0, 3])
    assert (caught.value.path, caught.value.index) == (str(path), 3)
    assert ds[4]["x"].tolist() == [4, 4, 4]
    assert ds.select("y")[3] == {"y": 3}
    if "fletcher32" in options:
        assert fastio.open(path, verify=False)[2]["x"].tolist() == [2, 66, 2]


def test_a_damaged_numbered_dataset_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "01":
            file.create_dataset(name, data=np.arange(9), fletcher32=True)
    flip(tmp_path / "a.h5", "1", (0,), 0)
    with pytest.raises(fastio.CorruptDataError, match=r"a\.h5, record 1: .*fletcher32"):
        fastio.open(tmp_path / "a.h5")[1]


@pytest.mark.parametrize("nbytes", [7, 9, 2**21])
def test_a_chunk_that_unpacks_to_another_size_is_refused_early(tmp_path, nbytes):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", (1, 8), "u1", chunks=(1, 8), compression="gzip")
        x.id.write_direct_chunk((0, 0), zlib.compress(bytes(nbytes)))
    ds = fastio.open(tmp_path / "a.h5")
    tracemalloc.start()
    with pytest.raises(fastio.CorruptDataError, match="record 0"):
        ds[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 1, 1)}])
@pytest.mark.parametrize("name", ["x", "0"])
def test_a_small_file_that_claims_a_huge_record_is_refused(tmp_path, options, name):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(name, (2, 2**20, 2**20), "u1", **options)
    with pytest.raises(fastio.FormatError, match=r"a\.h5, record 0: .*FASTIO_MAX_UNPACKED_BYTES"):
        fastio.open(tmp_path / "a.h5")[0]


def test_billions_of_missing_chunks_cost_nothing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**35, 2**20), "u1", chunks=(1, 1), fillvalue=3)[2**34, 5] = 9
    row = fastio.open(tmp_path / "a.h5")[2**34]["x"]
    assert (row[5], row.sum()) == (9, 3 * 2**20 + 6)


def test_a_chunk_past_the_limit_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "a.h5", 100, chunks=(100, 3), compression="gzip")
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "2000")
    with pytest.raises(fastio.FormatError, match=r"a\.h5: a chunk of '/x'.*FASTIO_MAX_UNPACKED"):
        fastio.open(tmp_path / "a.h5")


def test_a_filter_that_is_not_installed_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", (1,), "u1", compression=400, allow_unknown_filter=True)
        x.id.write_direct_chunk((0,), b"a")
    with pytest.raises(fastio.FormatError, match=r"a\.h5, record 0: .*filter 400.*hdf5plugin"):
        fastio.open(tmp_path / "a.h5")[0]


def test_a_cut_file_raises(tmp_path, layout):
    whole = write(tmp_path / "a.h5", 100, **layout).read_bytes()
    for size in (8, 100, len(whole) // 2, len(whole) - 1):
        (tmp_path / "a.h5").write_bytes(whole[:size])
        with pytest.raises(fastio.CorruptDataError, match=r"a\.h5: it is cut short"):
            fastio.open(tmp_path / "a.h5")


def test_another_format_is_no_hdf5(tmp_path):
    (tmp_path / "a.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(fastio.FormatError, match=r"a\.h5: it is not an HDF5 file"):
        fastio.open(tmp_path / "a.h5", "hdf5")


def test_changed_bytes_give_records_or_an_error_that_names_the_file(tmp_path):
    whole = write(tmp_path / "a.h5", 20, chunks=(3, 2), compression="gzip").read_bytes()
    rng = random.Random(0)
    used = [at for at, byte in enumerate(whole) if byte or any(whole[at - 4 : at])]
    for number in range(300):
        data = bytearray(whole)
        data[rng.choice(used)] = rng.randrange(256)
        (tmp_path / f"changed-{number}.h5").write_bytes(data)
    code = """
import glob, sys, fastio
refusals = 0
for path in glob.glob(sys.argv[1] + "/changed-*"):
    try:
        with fastio.open(path) as ds:
            ds.read(range(min(len(ds), 20)))
    except fastio.FastioError as error:
        assert path in str(error), error
        refusals += 1
print(refusals)
"""
    assert int(run(code, tmp_path)) > 100


def test_a_plugins_filter_is_found_without_the_user_importing_it(program):
    program(
        "import h5py, hdf5plugin; "
        "h5py.File('a.h5', 'w').create_dataset('x', data=[7] * 999, **hdf5plugin.Zstd())"
    )
    assert program("import fastio; print(fastio.open('a.h5')[5]['x'])") == "7\n"
