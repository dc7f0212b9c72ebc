"""The job, with functions other than a plain copy. tests/cli/test_convert.py has the rest."""

import pytest

import fastio
from fastio._saving import job
from fastio._saving.copying import Copier
from fastio._saving.destination import Destination, DestinationError
from fastio._saving.frames import FrameBuffer, runs_of
from fastio.dataset import reader_of


def repeating(ds, fails_at=None):
    """Saves each record n as n % 4 records, so none for some."""

    def encode(run):
        buffer = FrameBuffer(compress=False)
        for batch in runs_of(run, 7):
            if fails_at in batch:
                raise KeyError(fails_at)
            for n in ds.read(batch):
                for _ in range(n % 4):
                    buffer.frames.append(n, None, None)
            yield buffer.take(len(batch))

    return encode


@pytest.mark.parametrize("shard_size", [None, 14_000])
@pytest.mark.parametrize("jobs", [1, 3])
def test_a_function_may_save_any_number_of_records_and_be_resumed(
    save, tmp_path, monkeypatch, shard_size, jobs
):
    monkeypatch.setattr(job, "COMMIT_BYTES", 500)
    ds = fastio.open(save(range(300)))
    destination = Destination(str(tmp_path / "out"), shard_size, resume=True)

    def run(**how):
        return job.save(reader_of(ds), repeating(ds, **how), destination, {}, {"a": 1}, jobs)

    with pytest.raises(KeyError, match="200"):
        run(fails_at=200)
    with pytest.raises(fastio.CorruptDataError, match="did not finish"):
        fastio.open(tmp_path / "out")
    assert 100 < run() <= 200
    assert run() is None
    out = fastio.open(tmp_path / "out")
    assert (list(out), out.metadata) == ([n for n in range(300) for _ in range(n % 4)], {"a": 1})


def test_a_view_is_copied_with_its_keys_and_no_other_resumes_it(save, tmp_path):
    ds = fastio.open(save([{"a": k, "b": -k} for k in range(5)], keys="vwxyz"))

    def copy(view, **how):
        reader = reader_of(view)
        return job.save(reader, Copier(reader), Destination(str(tmp_path / "out"), **how), {}, {})

    copy(ds.subset([3, 1]).select("a"))
    out = fastio.open(tmp_path / "out")
    assert (list(out), out.keys) == ([{"a": 3}, {"a": 1}], ["y", "w"])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        copy(ds)
    for other in (ds.subset([3, 2]).select("a"), ds.subset([3, 1]).select("b")):
        with pytest.raises(DestinationError, match="other sources"):
            copy(other, resume=True)
    assert copy(ds.subset([3, 1]).select("a"), resume=True) is None
