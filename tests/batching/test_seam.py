"""Rules that are defined here, and listed nowhere, work wherever fastio's own do."""

import io
import json
import pickle
import wave
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import fastio
from fastio import CorruptDataError, Pad
from fastio._batching.decoding import DecodingRule
from fastio._batching.fields import Unlisted
from fastio._batching.outputs import Output, array_output
from fastio._batching.rule import Rule, add_output
from fastio._core import Decoder
from tests.oracles import assert_same


@dataclass(frozen=True)
class Ratio(Rule):
    """One field of numbers over another."""

    over: str
    source: str | None = None
    total: str | None = None

    _sources = ("source", "over")
    _extras: ClassVar = {"total": None}

    def _outputs(self, context):
        above, below = (
            array_output(context.fields[option], "pad", np.dtype("f8")) for option in self._sources
        )
        return {context.name: above, Unlisted((context.name, "over")): below}

    def _finisher(self, name):
        def finish(batch, where):
            below = batch[Unlisted((name, "over"))]
            if not below.all():
                raise ValueError(f"{where(below.tolist().index(0))}: {self.over!r} is 0")
            batch[name] /= below
            if self.total is not None:
                add_output(batch, self.total, batch[name].sum())

        return finish


class WavDecoder(Decoder):
    """It has no part in the core, so it gets every row."""

    def open(self, job):
        try:
            return wave.open(io.BytesIO(job.read()))
        except (wave.Error, EOFError):
            raise CorruptDataError("it is no WAV file") from None

    def measure(self, job):
        return self.open(job).getnframes()

    def decode(self, job):
        samples = np.frombuffer(self.open(job).readframes(job.length), "<i2")
        job.values[: job.length] = samples * (-1 if job.seed % 2 else 1)


@dataclass(frozen=True)
class DecodeWav(DecodingRule):
    flip: bool = False
    lengths: str | None = None
    mask: str | None = None
    decoded: str | None = None
    source: str | None = None

    _sources = ("source",)
    _extras: ClassVar = {name: name for name in ("lengths", "mask", "decoded")}
    _noun = "clip"

    @property
    def _is_random(self):
        return self.flip

    def _outputs(self, context):
        output = Output(context.fields["source"], "decode", 1, np.dtype("f4"), multiple_of=4)
        output.extras, output.fill = self._core_extras(), bytes(4)
        output.decoder = WavDecoder(dims=(-1,))
        return {context.name: output}


def wav(*samples):
    with wave.open(file := io.BytesIO(), "wb") as clip:
        clip.setparams((1, 2, 8000, 0, "NONE", ""))
        clip.writeframes(np.array(samples, "<i2").tobytes())
    return file.getvalue()


CLIPS = [wav(1, 2, 3, 4, 5), wav(), wav(6, 7)]
PADDED = np.array([[1, 2, 3, 4, 5, 0, 0, 0], [0] * 8, [6, 7, 0, 0, 0, 0, 0, 0]], "f4")


@pytest.mark.parametrize("format", ["fio", "jsonl"])
def test_a_rule_declares_its_sources_outputs_and_extras(save, tmp_path, format):
    records = [
        {"hits": hits, "stats": {"tries": tries}} for hits, tries in [(1, 4), (3, 2), (1, 0)]
    ]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    ds = fastio.open(save(records) if format == "fio" else path)
    rules = pickle.loads(pickle.dumps({"rate": Ratio("stats.tries", "hits", total="sum")}))
    for batch in [
        ds.batch([0, 1], rules),
        next(iter(fastio.Loader(ds, 2, shuffle=False, collate=rules))),
    ]:
        assert list(batch) == ["hits", "rate", "sum"]
        assert batch["rate"].tolist() == [0.25, 1.5] and batch["sum"] == 1.75
    with pytest.raises(ValueError, match=rf"{format}, record 2: 'stats\.tries' is 0"):
        ds.batch([2, 0], rules)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ratio(1.5), "over must be a name"),
        (lambda: Ratio("y", total=[]), "total must be a name"),
        (lambda: Ratio("y"), "a rule with over= needs a name"),
        (lambda: {"x": Ratio("z")}, "record 0: for a rule, there is no field 'z'"),
        (lambda: {"x": Ratio("y", total="y")}, "'y' comes twice"),
        (lambda: {"x": Ratio}, "collate must be"),
        (
            lambda: {"x": DecodeWav()},
            "holds a int, and DecodeWav needs the bytes of one encoded clip",
        ),
    ],
)
def test_it_gets_the_common_checks(make, message):
    with pytest.raises(ValueError, match=message):
        fastio.concat([[{"x": 1, "y": 2}]]).batch([0], make())


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("wrap", [bytes, lambda data: {"bytes": data, "path": "a.wav"}])
def test_decoded_rows_are_measured_and_padded(save, io, compression, wrap):
    records = [{"wav": wrap(clip.ljust(999, b"\0")), "y": [k] * 99} for k, clip in enumerate(CLIPS)]
    ds = fastio.open(save(records, compression=compression), io=io)
    rules = {"audio": DecodeWav(lengths="n", mask="mask", source="wav")}
    expected = {
        "y": np.array([record["y"] for record in records]),
        "audio": PADDED,
        "n": np.array([5, 0, 2]),
        "mask": PADDED != 0,
    }
    assert_same(ds.batch(range(3), rules), expected)
    assert_same(list(fastio.Loader(ds, 3, shuffle=False, collate=rules, threads=2)), [expected])
    assert_same(ds.batch(range(3), DecodeWav())["wav"], PADDED)


def test_a_row_that_will_not_decode_is_named_or_marked(save):
    ds = fastio.open(save([CLIPS[2], b"<html>"]))
    with pytest.raises(CorruptDataError, match=r"data\.fio, record 1: it is no WAV file"):
        ds.batch([1, 0], DecodeWav())
    clips, lengths, ok = ds.batch([1, 0], DecodeWav(lengths="n", decoded="ok"))
    assert clips.tolist() == [[0, 0, 0, 0], [6, 7, 0, 0]]
    assert lengths.tolist() == [0, 2] and ok.tolist() == [False, True]


def test_random_choices_follow_the_loaders_seed(save):
    ds = fastio.open(save([wav(1)] * 64))

    def signs(seed, threads):
        loader = fastio.Loader(ds, 16, seed=seed, threads=threads, collate=DecodeWav(flip=True))
        return [sign for batch in loader for sign in batch[:, 0].tolist()]

    assert set(signs(0, 0)) == {-1, 1} and signs(0, 0) == signs(0, 2) != signs(1, 0)


@pytest.mark.parametrize(
    "rule", [Pad(-1, length=[8, 4]), fastio.Pack(4), fastio.Offsets("p"), fastio.DecodeImage(8)]
)
def test_a_pickle_names_the_public_module_and_may_lack_options(rule):
    assert b"_batching" not in pickle.dumps(rule) and b"fastio.collate" in pickle.dumps(rule)
    older = object.__new__(type(rule))
    given = {k: v for k, v in rule.__getstate__().items() if v is not None}
    older.__setstate__({**given, "_key": ("stale",)})
    assert older == rule and older._key == rule._key
