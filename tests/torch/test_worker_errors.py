import pytest
from torch.utils.data import DataLoader

from fastio._base.failures import corrupt
from fastio.errors import CorruptDataError


class Failing:
    def __init__(self, error, cause=None):
        self.error, self.cause = error, cause

    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise self.error from self.cause


def raised_in_trainer(dataset):
    running = iter(DataLoader(dataset, num_workers=1))
    with pytest.raises(CorruptDataError) as caught:
        next(running)
    assert list(running) == []
    return caught.value


@pytest.mark.parametrize(
    ("path", "index"),
    [("/data/a.fio", 0), ("a.fio", None), ('a, record 3: "é"\n\\\udcff.fio', 2**40)],
)
def test_corrupt_data_keeps_its_path_and_index_across_a_worker(path, index):
    error = raised_in_trainer(Failing(corrupt(path, "a bad checksum", index)))
    assert (error.path, error.index) == (path, index)
    assert "a bad checksum" in str(error)


def test_the_place_is_that_of_the_error_and_not_of_its_cause():
    error = raised_in_trainer(Failing(CorruptDataError("bad"), corrupt("other.fio", "worse", 7)))
    assert (error.path, error.index) == (None, None)


def test_the_message_is_plain_outside_a_worker():
    assert str(corrupt("a.fio", "a bad checksum", 3)) == "a.fio, record 3: a bad checksum"
