import os
import pickle
import random
import signal

import numpy as np
import pytest

from fastio.compat import DataLoader, DataSaver
from tests.codecs.support import assert_same, random_array
from tests.compat.support import run


@pytest.fixture(params=["fio", "datasaver"])
def format(request):
    return request.param


@pytest.fixture
def counted(tmp_path, format):
    with DataSaver(tmp_path / "counted", format=format) as saver:
        for number in range(20):
            saver.save([np.array([number])])
    return tmp_path / "counted"


def take(loader, count):
    return [int(loader.getItem()[0][0]) for _ in range(count)]


def read_as_old_readers_do(path):
    """From the front without seeking, so the records must lie end to end."""
    with open(path, "rb") as file:
        file.seek(int.from_bytes(file.read(8), "little"))
        offsets, descriptions, comment = pickle.load(file)
        file.seek(8)
        records = []
        for offset, arrays in zip(offsets, descriptions, strict=True):
            assert file.tell() == offset
            records.append([np.frombuffer(file.read(n), t).reshape(s) for s, t, n in arrays])
    return records, comment


@pytest.mark.parametrize("in_memory", [False, True])
def test_records_and_the_comment_come_back(tmp_path, format, in_memory):
    rng = random.Random(0)
    records = [[random_array(rng).T for _ in range(rng.randrange(4))] for _ in range(60)]
    comment = {"about": ["x", 1], "mean": np.ones(2)}
    with DataSaver(tmp_path / "a", comment, format=format) as saver:
        for record in records:
            saver.save(record)
    loader = pickle.loads(pickle.dumps(DataLoader(tmp_path / "a", load_into_memory=in_memory)))
    assert len(loader) == 60
    assert_same(loader.getComment(), comment)
    assert_same([loader.getItem() for _ in records], records)


def test_the_old_layout_is_whole_after_every_save_and_flush(tmp_path):
    rng, path, records, flushed = random.Random(0), tmp_path / "a", [], 0
    with DataSaver(path, np.arange(2), format="datasaver") as saver:
        for number in range(40):
            records.append([np.full(rng.choice([0, 1, 9, 300_000]), number)])
            saver.save(records[-1])
            if rng.random() < 0.3:
                saver.flush()
                flushed = len(records)
            assert len(DataLoader(path)) == flushed
    assert_same(read_as_old_readers_do(path), (records, np.arange(2)))
    assert path.stat().st_size < sum(record[0].nbytes for record in records) + 2000
    assert b"numpy._core" not in path.read_bytes()[-2000:]


def test_a_record_is_readable_as_soon_as_it_is_saved(tmp_path):
    saver = DataSaver(tmp_path / "a", "note")
    for number in range(3):
        assert len(DataLoader(tmp_path / "a")) == number
        saver.save([np.array([number])])
    del saver
    assert take(DataLoader(tmp_path / "a"), 3) == [0, 1, 2]


def test_a_file_is_replaced_even_while_its_saver_is_open(tmp_path, format):
    first = DataSaver(tmp_path / "a", format=format)
    first.save([np.array([1])])
    with DataSaver(tmp_path / "a", "second", format=format) as second:
        second.save([np.array([2])])
    first.close()
    assert take(DataLoader(tmp_path / "a"), 2) == [2, 2]
    assert os.listdir(tmp_path) == ["a"]


def test_a_failure_before_anything_is_readable_keeps_the_old_file(counted, format):
    with pytest.raises(KeyError), DataSaver(counted, format=format) as saver:
        if format == "datasaver":
            saver.save([np.array([7])])
        raise KeyError
    DataSaver(counted, format=format)
    assert len(DataLoader(counted)) == 20 and os.listdir(counted.parent) == [counted.name]


def test_a_saver_that_is_never_closed_replaces_the_old_file(counted, format):
    counted.chmod(0o600)
    saver = DataSaver(counted, format=format)
    saver.save([np.array([7])])
    assert len(DataLoader(counted)) == (1 if format == "fio" else 20)
    del saver
    assert take(DataLoader(counted), 2) == [7, 7] and counted.stat().st_mode & 0o777 == 0o600


def test_exit_closes_the_file_and_a_forked_child_does_not(tmp_path, format):
    code = """
import os, sys, numpy as np
from fastio.compat import DataSaver
saver = DataSaver(sys.argv[1], format=sys.argv[2])
saver.save([np.array([0])])
child = os.fork()
if child:
    os.waitpid(child, 0)
    saver.save([np.array([1])])
"""
    run(code, tmp_path / "a", format)
    assert take(DataLoader(tmp_path / "a"), 3) == [0, 1, 0]


def test_a_crash_in_save_keeps_the_file(tmp_path, format):
    code = """
import resource, signal, sys, numpy as np
from fastio.compat import DataSaver
saver = DataSaver(sys.argv[1], format=sys.argv[2])
saver.save([np.array([7])])
if sys.argv[2] == "datasaver":
    saver.flush()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))
while True:
    saver.save([np.full(100_000, 8)])
"""
    run(code, tmp_path / "a", format, status=-signal.SIGXFSZ)
    loader = DataLoader(tmp_path / "a")
    assert take(loader, len(loader)) == [7] + [8] * (len(loader) - 1)


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="it counts with /proc/self/io")
def test_a_late_record_writes_no_more_than_an_early_one(tmp_path, format):
    def written():
        with open("/proc/self/io") as file:
            return int(file.read().split()[3])

    costs = []
    with DataSaver(tmp_path / "a", format=format) as saver:
        for _ in range(10):
            before = written()
            for _ in range(1000):
                saver.save([np.zeros(20)])
            costs.append(written() - before)
    assert 160_000 <= costs[0] < 400_000 and max(costs) < 1.5 * costs[0]


@pytest.mark.parametrize("element", [[1], 3, "a", None, np.array([None]), np.ma.array([1])])
def test_what_is_no_array_is_refused_and_the_saver_goes_on(tmp_path, format, element):
    with DataSaver(tmp_path / "a", format=format) as saver:
        with pytest.raises(TypeError, match=r"(element|field) 1"):
            saver.save([np.zeros(2), element])
        saver.save((np.float32(2),))
    with pytest.raises(ValueError, match="closed"):
        saver.save([])
    loader = DataLoader(tmp_path / "a")
    assert_same([len(loader), loader.getItem()], [1, [np.array(2, "f4")]])


def test_bad_arguments_leave_an_existing_file_alone(counted, format):
    with pytest.raises(TypeError, match="comment"):
        DataSaver(counted, object(), format=format)
    with pytest.raises(ValueError, match="format"):
        DataSaver(counted, format="hdf5")
    assert len(DataLoader(counted)) == 20


def test_later_passes_repeat_the_first(counted):
    assert take(DataLoader(counted), 60) == list(range(20)) * 3


@pytest.mark.parametrize("in_memory", [False, True])
def test_max_items_keeps_the_first_and_they_are_the_callers_own(counted, in_memory):
    loader = DataLoader(counted, False, in_memory, 3)
    loader.getItem()[0][0] = 99
    assert (len(loader), take(loader, 7)) == (3, [1, 2, 0, 1, 2, 0, 1])
    assert sorted(take(DataLoader(counted, True, in_memory, 5), 5)) == list(range(5))
    assert len(DataLoader(counted, max_items=50)) == 20
    with pytest.raises(IndexError, match="no records"):
        DataLoader(counted, max_items=0).getItem()


def test_every_pass_is_shuffled_as_random_seed_says(counted):
    def passes(seed):
        random.seed(seed)
        loader = DataLoader(counted, shuffle=True)
        return take(loader, 20), take(loader, 20)

    first, second = passes(1)
    assert sorted(first) == sorted(second) == list(range(20)) and first != second
    assert passes(1) == (first, second) != passes(2)


def test_the_random_seed_flag_moves_the_start(counted):
    random.seed(0)
    runs = [take(DataLoader(counted, random_seed=True), 20) for _ in range(5)]
    assert all(found == [(found[0] + k) % 20 for k in range(20)] for found in runs)
    assert len({found[0] for found in runs}) > 1


def test_a_file_of_another_format_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text("[1]\n")
    with pytest.raises(ValueError, match=r"a\.jsonl is jsonl"):
        DataLoader(tmp_path / "a.jsonl")
