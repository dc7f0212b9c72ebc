"""Every option of `windows` and `packed`, over every kind of parent."""

import json
import pickle

import numpy as np
import pytest

import fastio
from fastio._views import packed as packing
from fastio._views import sliced, stored, stored_lengths
from tests.oracles import assert_same
from tests.rows import plain


def some_records(rng, most=None):
    most = most or rng.choice([2, 6, 30])
    lengths = [*rng.integers(0, most, rng.integers(0, 25)), 1 + rng.integers(most)]
    dtype = rng.choice(["u1", "<u2", "<i4", "<i8", "<u8"])
    mask_dtype = rng.choice(["?", "<i2", "<f4", "<i8"])
    records = [
        {
            "tokens": rng.integers(1, 200, n).astype(dtype),
            "labels": np.where(rng.random(n) < 0.3, -100, rng.integers(1, 200, n)).astype("i2"),
            "frames": rng.random((n, 2), np.float32),
            "title": f"record {k}",
            "completion_mask": (rng.random(n) < 0.8).astype(mask_dtype),
            "assistant_masks": rng.integers(0, 5, n).tolist(),
        }
        for k, n in enumerate(rng.permutation(lengths))
    ]
    absent = [
        name for name in ("labels", "completion_mask", "assistant_masks") if rng.random() < 0.5
    ]
    return [{name: value for name, value in r.items() if name not in absent} for r in records]


def some_options(rng, kind, fields):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    beside = [name for name in ("frames", "labels", "completion_mask") if name in fields]
    options = {
        "length": int(rng.integers(1, 12)),
        "field": pick("tokens", *(["tokens", name] for name in beside)),
        "value": pick(0, 7, {"tokens": 9, "frames": 0.5}),
        "positions": pick(None, "at"),
        "targets": pick(None, "y"),
    }
    options["labels"] = pick(None, "labels", None if "labels" in options["field"] else "own")
    if kind == "packed":
        return options | {"too_long": pick("truncate", "split", "drop")}
    stride = pick(None, int(rng.integers(1, 15)))
    return options | {"stride": stride, "across": pick(True, False), "tail": pick("drop", "pad")}


def saved(folder, records, name="a.fio", **options):
    with fastio.Saver(folder / name, **options) as saver:
        for record in records:
            saver.save(record)
    return folder / name


def as_jsonl(folder, records):
    for record in records:
        record |= {
            n: v.astype({"b": bool, "f": float}.get(v.dtype.kind, int))
            for n, v in record.items()
            if isinstance(v, np.ndarray)
        }
    lines = [json.dumps(record, default=np.ndarray.tolist) for record in records]
    (folder / "a.jsonl").write_text("\n".join(lines))
    return fastio.open(folder / "a.jsonl")


def as_concat(folder, records):
    half = len(records) // 2
    return fastio.concat([fastio.open(saved(folder, records[:half])), records[half:]])


def as_merge(folder, records):
    ds = fastio.open(saved(folder, records))
    bare = fastio.open(saved(folder, [record["tokens"] for record in records], "b.fio"))
    return fastio.merge([ds.select([n for n in ds.fields if n != "tokens"]), {"tokens": bare}])


PARENTS = {
    "mapped": lambda folder, records: fastio.open(saved(folder, records), io="mmap"),
    "pread": lambda folder, records: fastio.open(saved(folder, records), io="pread"),
    "zstd": lambda folder, records: fastio.open(saved(folder, records, compression="zstd")),
    "shards": lambda folder, records: fastio.open(saved(folder, records, "a", shard_size=600)),
    "subset": lambda folder, records: fastio.open(saved(folder, records[::-1])).subset(
        range(len(records) - 1, -1, -1)
    ),
    "map": lambda folder, records: fastio.open(saved(folder, records)).map(dict),
    "jsonl": as_jsonl,
    "concat": as_concat,
    "merge": as_merge,
}


@pytest.mark.parametrize("kind", ["windows", "packed"])
@pytest.mark.parametrize("parent", [*PARENTS, "stretches"])
def test_rows_are_those_of_the_plain_way(tmp_path, monkeypatch, parent, kind):
    if parent == "stretches":  # as of a large dataset
        parent = "shards"
        monkeypatch.setattr(stored, "MOST_PRIVATE_RECORDS", 0)
        monkeypatch.setattr(stored_lengths, "STRETCH_RECORDS", 2)
        monkeypatch.setattr(sliced, "_LEAST_SHARED_NUMBERS", 0)
    monkeypatch.setattr(packing, "_GROUP_RECORDS", 10)
    for seed in range(12):
        rng = np.random.default_rng([seed, list(PARENTS).index(parent)])
        records, folder = some_records(rng), tmp_path / str(seed)
        folder.mkdir()
        ds = PARENTS[parent](folder, records)
        lengths = [len(record["tokens"]) for record in records]
        for _ in range(10):
            options = some_options(rng, kind, records[0])
            laid_out = getattr(plain, kind)(lengths, group=10, **options)
            expected = [plain.row(records, row, **options) for row in laid_out]
            if not (expected or options.get("across", True)):
                with pytest.raises(ValueError, match=r"no record .* ds\.frames"):
                    ds.windows(**options)
                continue
            rows = getattr(ds, kind)(**options)
            assert len(rows) == len(expected), options
            assert_same(list(rows), expected)
            if not expected:
                continue
            assert rows.fields == list(expected[0])
            chosen = rng.integers(len(rows), size=5)
            stacked = {name: np.stack([expected[k][name] for k in chosen]) for name in rows.fields}
            if {"position_ids", "labels"} <= stacked.keys():
                stacked |= plain.boundaries(stacked["position_ids"])
            assert_same(pickle.loads(pickle.dumps(rows)).batch(chosen), stacked)
            last = rows.fields[-1]
            assert_same(rows.select(last).batch(chosen), {last: stacked[last]})
            wide = rows.batch(chosen, {"tokens": fastio.Pad(dtype="float64", shift=1)})
            assert_same(wide, stacked | {"tokens": stacked["tokens"] + 1.0})
            if parent == "mapped":
                runs = plain.runs_of(laid_out[chosen[0]][0])
                assert rows.locate(chosen[0]) == [(str(folder / "a.fio"), *run) for run in runs]


@pytest.mark.parametrize("parent", ["mapped", "pread", "zstd", "jsonl", "merge"])
def test_a_concat_of_rows_gives_those_of_its_members(tmp_path, parent):
    """Members that are alike share a request, and one that differs in any way must not."""
    rng = np.random.default_rng(list(PARENTS).index(parent))
    for trial in range(9):
        records, others = (some_records(rng, 30) * 4 for _ in range(2))
        (folder := tmp_path / str(trial)).mkdir()
        ds, kind = PARENTS[parent](folder, records), rng.choice(["windows", "packed"])
        options = some_options(rng, kind, records[0].keys() & others[0].keys())
        options |= {"tail": "pad"} if kind == "windows" else {"too_long": "split"}
        options["value"] = 7
        parts = [ds.subset(range(3, len(ds))), ds.subset(rng.permutation(len(ds))), ds]
        members = [getattr(part, kind)(**options) for part in parts]
        if trial % 3 == 1:
            members.append(getattr(ds, kind)(**options | {"value": 8}))
        elif trial % 3 == 2:
            members.append(getattr(fastio.open(saved(folder, others, "c.fio")), kind)(**options))
        rows, listed = fastio.concat(members), [row for member in members for row in member]
        varying = {"tokens", "frames", "completion_mask"} & listed[0].keys()
        rules = dict.fromkeys(varying, fastio.Pad(dtype="float64"))
        chosen = rng.integers(len(listed), size=40)
        expected = fastio.concat([listed]).batch(chosen, rules)
        assert_same(rows.batch(chosen, rules), expected)
        # Here they fill only some of a request's rows.
        nested = fastio.concat([rows.subset(range(len(rows))), listed[:1]])
        assert_same(
            nested.batch([len(rows), *chosen], rules),
            fastio.concat([listed]).batch([0, *chosen], rules),
        )


def test_records_are_packed_in_groups_of_8192(save):
    lengths = np.random.default_rng(0).integers(0, 9, 8300).tolist()
    records = [{"tokens": np.full(n, k, np.int16)} for k, n in enumerate(lengths)]
    rows = fastio.open(save(records)).packed(200)
    expected = [plain.row(records, row, 200, "tokens") for row in plain.packed(lengths, 200)]
    assert_same(list(rows), expected)


def test_rows_of_rows(save):
    records = some_records(np.random.default_rng(3))
    path = save(records)
    inner = fastio.open(path).packed(8, "tokens", too_long="split", value=255)
    outer = inner.windows(5, stride=3, targets="y")
    listed = list(inner)
    laid_out = plain.windows([8] * len(inner), 5, 3, targets="y")
    assert_same(list(outer), [plain.row(listed, row, 5, "tokens", targets="y") for row in laid_out])
    for k, row in enumerate(outer):
        found = [
            t for _, r, start, stop in outer.locate(k) for t in records[r]["tokens"][start:stop]
        ]
        assert found == [token for token in row["tokens"] if token != 255]


@pytest.mark.parametrize(
    "rule",
    [
        None,
        fastio.Pad(dtype="int32"),
        fastio.Pad(shift=1),
        fastio.Pad(length=9, side="left", mask="mask"),
        fastio.Pad(max_length=3),
        fastio.Pack(offsets="offsets"),
    ],
    ids=repr,
)
def test_targets_take_any_rule_and_any_view(save, rule):
    """The core widens them late where it can, so each way to them is another path."""
    records = [{"tokens": np.arange(k, 3 * k, dtype=np.uint16)} for k in range(1, 12)]
    rows = fastio.open(save(records)).windows(5, targets="y", tail="pad")
    listed, rules = list(rows), rule and {"y": rule}
    for view in (
        lambda ds: fastio.concat([ds]),
        lambda ds: fastio.concat([ds, listed[:2]]).subset(range(len(ds) + 1, -1, -1)),
        lambda ds: fastio.merge([fastio.concat([ds]), {"k": np.arange(len(ds))}]),
        lambda ds: fastio.concat([ds]).windows(3, "y"),
    ):
        chosen = range(len(view(rows)))
        assert_same(view(rows).batch(chosen, rules), view(listed).batch(chosen, rules))
