import numpy as np


def test_records_are_short_enough_to_read(run, save):
    record = {
        "image": np.zeros((200, 3), "u1"),
        "tokens": list(range(1000)),
        "text": "é" * 1000,
        "raw": b"\xff" * 1000,
        "more": {"z": np.float32(0.1), "a": None},
    }
    lines = run("head", save([record] * 3, keys="abc"), "-n", 2).out.splitlines()
    assert [lines[0], lines[6], len(lines)] == ["record 0  key 'a'", "record 1  key 'b'", 12]
    assert lines[1] == "  image   uint8[200, 3] [0, 0, 0, 0, 0, 0, 0, 0, ...]"
    assert lines[2] == "  tokens  [0, 1, 2, 3, 4, 5, 6, 7, ...] (1,000 items)"
    assert lines[3].endswith("éé' (1,000 characters)")
    assert lines[4].endswith(r"\xff'... (1,000 bytes)")
    assert lines[5] == "  more    {'z': 0.1, 'a': None}"
    assert max(map(len, lines)) < 250


def test_the_count_and_the_start_stay_within_the_data(run, save):
    path = save(range(8))
    assert run("head", path, "--json").json == [0, 1, 2, 3, 4]
    assert run("head", path, "--json", "-n", 0).json == []
    assert run("head", path, "--json", "--start", -2).json == [6, 7]
    assert run("head", path, "--json", "--start", 100).json == []


def test_json_is_whole_and_strict(run, save):
    record = {
        "long": np.arange(2000).reshape(2, -1),
        "odd": [float("nan"), -float("inf"), 1j, b"\0"],
        "odder": ["\ud800", {1: ()}],
        "when": np.datetime64("2020-01-02"),
        "wide": np.ones(1, np.longdouble),
    }
    assert run("head", save([record], keys=["k"]), "--json", "--keys").json == [
        {
            "index": 0,
            "key": "k",
            "properties": None,
            "record": {
                "long": record["long"].tolist(),
                "odd": ["NaN", "-Infinity", {"real": 0, "imag": 1}, {"base64": "AA=="}],
                "odder": ["\ud800", {"1": []}],
                "when": "2020-01-02",
                "wide": [1.0],
            },
        }
    ]


def test_the_records_before_a_bad_one_are_shown(run, save, spoil):
    path = save([b"good", b"soon bad"])
    spoil(path, b"soon bad")
    result = run("head", path, status=1)
    assert "b'good'" in result.out
    assert result.err.startswith(f"fastio: {path}, record 1: ")
