import json

import numpy as np
import pytest

import fastio
from fastio import Pack

RULES = {"x": Pack(segments="batch", offsets="ptr"), "edge_index": Pack(axis=1, shift_by="x")}


def graphs(seed, count=30):
    rng = np.random.default_rng(seed)
    for nodes in rng.integers(1, 12, count):
        edges = rng.integers(0, 20)
        yield {
            "x": rng.random((nodes, 3), np.float32),
            "edge_index": rng.integers(0, nodes, (2, edges)),
            "edge_attr": rng.random((edges, 2), np.float32),
            "y": int(rng.integers(9)),
        }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_batch_of_graphs_is_pytorch_geometrics(save, io, compression):
    torch = pytest.importorskip("torch")
    from torch_geometric.data import Batch, Data

    records = list(graphs(0))
    ds = fastio.open(save(records, compression=compression), io=io)
    for batch in fastio.Loader(ds, 8, collate=RULES | {"edge_attr": Pack()}, index="i"):
        chosen = [{k: torch.as_tensor(v) for k, v in records[i].items()} for i in batch.pop("i")]
        expected = Batch.from_data_list([Data(**record) for record in chosen])
        assert batch.keys() == set(expected.keys())
        for name, values in batch.items():
            assert np.array_equal(values, expected[name]), name
            assert name == "ptr" or values.dtype == expected[name].numpy().dtype


def test_graphs_in_json(tmp_path):
    records = [{k: r[k] for k in RULES} for r in graphs(1)]
    lines = [json.dumps({k: v.tolist() for k, v in record.items()}) for record in records]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    ds = fastio.open(tmp_path / "a.jsonl")
    found, expected = ds.batch(range(30), RULES), fastio.concat([records]).batch(range(30), RULES)
    assert all(np.array_equal(found[name], expected[name]) for name in expected)
    assert ds.lengths("edge_index", -1).tolist() == [r["edge_index"].shape[1] for r in records]


@pytest.mark.parametrize("seed", range(40))
def test_any_axis_and_integer_type_against_numpy(save, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = rng.integers(1, 4, rng.integers(1, 4)), f"{'iu'[seed % 2]}{2 ** (seed // 2 % 4)}"
    axis, cut, records = int(rng.integers(-len(shape), len(shape))), rng.choice([None, 2]), []
    for _ in range(6):
        shape[axis] = rng.integers(0, 5)
        records.append((rng.integers(0, 9, shape).astype(">i2"), bytes(rng.integers(0, 9))))
    rule = Pack(cut, dtype, shift=1, axis=axis, shift_by=1, segments="rows")
    values, _, rows = fastio.open(save(records)).batch(range(6), {0: rule})
    starts = np.cumsum([0] + [len(nodes) for _, nodes in records])
    kept = [a.take(range(a.shape[axis])[:cut], axis) for a, _ in records]
    expected = np.concatenate([a + 1 + n for a, n in zip(kept, starts, strict=False)], axis)
    assert values.dtype == dtype and np.array_equal(values, expected)
    assert rows.dtype == np.int64
    assert rows.tolist() == [k for k, a in enumerate(kept) for _ in range(a.shape[axis])]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i8", "u8"])
def test_a_shifted_value_that_overflows_is_refused(save, dtype):
    most, least = np.iinfo(dtype).max, np.iinfo(dtype).min
    ds = fastio.open(
        save([{"x": np.zeros(3), "e": np.array([least, most - k], dtype)} for k in (3, 2)])
    )
    rules = {"e": Pack(shift_by="x")}
    assert ds.batch([1, 0], rules)["e"].tolist() == [least, most - 2, least + 3, most]
    with pytest.raises(ValueError, match=r"record 1: field 'e' .* the lengths of 'x'"):
        ds.batch([0, 1], rules)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"x": Pack(shift_by="x")}, "shift_by= is for integers"),
        ({"edge_index": Pack(shift_by="y")}, "'y' has no first axis"),
        ({"edge_index": Pack(shift_by="z")}, "there is no field 'z'"),
        ({"x": Pack(4), "edge_index": Pack(shift_by="x")}, "can't cut them"),
        (Pack(shift_by="x"), "needs a name"),
    ],
)
def test_a_shift_that_makes_no_sense_is_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        fastio.concat([list(graphs(0))]).batch([0], rules)


def test_lengths_on_any_axis(save, io):
    records = [{"mel": np.zeros((4, n), np.float32), "n": n} for n in (7, 0, 9)]
    ds = fastio.open(save(records), io=io)
    for view in (ds, ds.map(dict), fastio.concat([ds.subset([0]), ds.subset([1, 2])])):
        assert view.lengths("mel", 1).tolist() == view.lengths("mel", axis=-1).tolist() == [7, 0, 9]
        assert view.lengths("mel", -2).tolist() == [4, 4, 4]
        for field, axis in (("mel", 2), ("mel", -3), ("n", -1)):
            with pytest.raises(ValueError, match=f"record 0: field '{field}' has no axis {axis}"):
                view.lengths(field, axis)
