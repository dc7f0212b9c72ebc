import contextlib
import errno
import random

import numpy as np
import pytest

import fastio
from fastio._core import FrameWriter, audit_frames, catalog_of, find_frame
from fastio._formats.fio import salvage, structs, writer
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.frames import Encoded
from fastio._formats.fio.salvage import Salvage
from fastio._storage.local import source_of


def bounds_of(path):
    contents = Contents(source_of(path))
    catalog = catalog_of(contents.frames)
    starts, ends = audit_frames(catalog, np.arange(contents.count))
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def salvaged(path):
    found = Salvage(source_of(path))
    saving = writer.open_file(str(path.with_name("saved.fio")), "w", writer.Settings())
    with contextlib.closing(saving):
        for frames in found.frames():
            Encoded(frames, found.layouts, found.has_times).write_to(saving)
        saving.commit(flags=structs.CLOSED)
        saving.publish()
    return found, list(fastio.open(path.with_name("saved.fio")))


def test_a_frame_is_found_from_any_byte_before_it_with_its_number(save, io):
    chance = np.random.default_rng(0)
    # Small integers look like headers, and a thousand fields make one that spans two windows.
    records = [chance.integers(0, 30, chance.integers(9000)) for _ in range(30)]
    path = save([*records, [np.zeros((1,) * 20)] * 1000, {}])
    frames, bounds = Contents(source_of(path), io).frames, bounds_of(path)
    size, after = frames.file.size, 0
    for number, (start, _) in enumerate(bounds):
        for offset in (after, max(start - 16384, after), max(start - 16380, after), start):
            assert find_frame(frames, offset, size, 0, 32) == (start, number)
        assert find_frame(frames, 0, size, number, 1) == (start, number)
        assert find_frame(frames, after, start, 0, 32) is None
        after = start + 1
    assert find_frame(frames, after, size + 100, 0, 32) is None
    assert find_frame(frames, 0, size, 2**32 + 5, 1) == (bounds[5][0], 2**32 + 5)


def test_splicing_refuses_frames_that_are_cut_short(save):
    path = save([{"x": np.arange(200), "y": "text"}])
    (start, end), layouts = bounds_of(path)[0], Contents(source_of(path)).directory.layouts
    frame = path.read_bytes()[start:end]
    frames = FrameWriter(lambda *_: None, lambda _: 0, None, 0, 0, 0, None, [0] * 9)
    for size in (*range(1, 30), len(frame) - 1):
        with pytest.raises(ValueError, match="cut short"):
            frames.splice(frame[:size], 0, layouts, 10**6)
    with pytest.raises(ValueError, match="schema is unknown"):
        frames.splice(frame, 0, [], 10**6)
    assert frames.count == 0
    assert frames.splice(frame * 3, 0, layouts, len(frame) + 1) == 2 * len(frame)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_every_untouched_record_survives_any_damage_in_its_place(
    tmp_path, monkeypatch, compression
):
    monkeypatch.setattr(writer, "MAX_SCHEMAS", 3)  # so that some frames carry their own
    path, chance = tmp_path / "data.fio", random.Random(0)
    records = [{"n": k, f"name-{k % 5}": [k] * chance.randrange(200)} for k in range(600)]
    with fastio.Saver(path, compression=compression) as saver:
        for record in records:
            saver.save(record)
            if record["n"] % 150 == 20:
                saver.flush()
    sound, bounds = path.read_bytes(), bounds_of(path)
    monkeypatch.setattr("os.fsync", lambda fd: None)
    for _ in range(30):
        data, origins = bytearray(sound), list(range(len(sound)))
        for _ in range(chance.randint(1, 3)):
            size = chance.choice([1, 40, 4096, 15_000])
            at, origin = (chance.randrange(len(data) - size) for _ in range(2))
            fillings = [bytes(size), chance.randbytes(size), sound[origin : origin + size], b""]
            data[at : at + size] = filling = chance.choice(fillings)
            origins[at : at + size] = [-1] * len(filling)
        path.write_bytes(data)
        found, saved = salvaged(path)
        kept = [k for numbers in found.recovered for k in numbers]
        assert saved == [records[k] for k in kept]
        assert kept == sorted(set(kept))
        left = set(origins)
        assert {k for k, ends in enumerate(bounds) if left.issuperset(range(*ends))} <= set(kept)
        lost = [k for numbers in found.lost for k in numbers]
        assert lost == sorted(set(range(found.count)) - set(kept))
        assert found.count == 600 or not found.is_closed


def test_a_frame_whose_check_is_damaged_never_takes_the_place_of_another(save):
    path = save(range(70))
    sound, bounds = path.read_bytes(), bounds_of(path)
    for number in (0, 1, 32, 68, 69):
        for bit in (1, 2, 64):
            data = bytearray(sound)
            data[bounds[number][0]] ^= bit
            for size in (len(data), bounds[-1][1]):
                path.write_bytes(data[:size])
                found, saved = salvaged(path)
                assert saved == [k for k in range(70) if k != number]
                assert found.lost == [range(number, number + 1)]


def test_a_fio_file_inside_a_damaged_record_is_not_taken_for_records(save):
    inner = save([b"inner"] * 500, "inner.fio").read_bytes()
    path = save([inner, b"outer", inner, b"last"])
    data, bounds = bytearray(path.read_bytes()), bounds_of(path)
    data[: structs.BODY_OFFSET] = bytes(structs.BODY_OFFSET)
    for number in (0, 2):
        data[bounds[number][0]] ^= 1
    path.write_bytes(data)
    assert salvaged(path)[1] == [b"outer", b"last"]


@pytest.mark.parametrize("added", [1, 512])
def test_bytes_put_in_front_of_a_file_cost_no_record(save, added):
    path = save(list(range(200)))
    path.write_bytes(b"\n" * added + path.read_bytes())
    assert salvaged(path)[1] == list(range(200))


def test_a_lost_schema_costs_only_its_own_records(save, tmp_path):
    path = save([{"first": 0}, {"second": 1}, {"first": 2}, {"second": 3}])
    data = path.read_bytes()[: bounds_of(path)[-1][1]]
    path.write_bytes(data.replace(b"first", b"fir5t"))
    found, saved = salvaged(path)
    assert (saved, found.lost) == ([{"second": 1}, {"second": 3}], [range(1), range(2, 3)])


def test_a_place_that_the_disk_can_not_read_is_passed_over(save, monkeypatch):
    path = save([bytes([k]) * 100_000 for k in range(4)])
    data, bounds = bytearray(path.read_bytes()), bounds_of(path)
    data[bounds[1][0]] ^= 1
    path.write_bytes(data)

    def failing(frames, offset, *rest):
        if offset == bounds[1][0]:
            raise OSError(errno.EIO, "Input/output error")
        return find_frame(frames, offset, *rest)

    monkeypatch.setattr(salvage, "find_frame", failing)
    assert [record[0] for record in salvaged(path)[1]] == [0, 2, 3]


def test_a_newer_version_is_refused_rather_than_guessed_at(save):
    path = save([1])
    preamble = Contents(source_of(path)).preamble._replace(version=2).to_bytes()
    path.write_bytes(preamble + path.read_bytes()[len(preamble) :])
    with pytest.raises(fastio.FormatError, match="version 2"):
        Salvage(source_of(path))
