"""`Tokenize` gives the ids of transformers, however the tokenizer is named."""

import pickle
import string

import numpy as np
import pytest
import tokenizers

import fastio
from fastio._saving import tokenizers as engines
from fastio.cli import main
from tests.saving.support import TEXTS, as_transformers, from_the_hub, records, small_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return as_transformers(small_tokenizer())


@pytest.fixture(scope="module")
def saved(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    small_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def texts(save):
    return save({"n": n, "text": text} for n, text in enumerate(TEXTS))


def ids_of(function, texts=TEXTS):
    return [row.tolist() for row in function({"text": texts})["input_ids"]]


def ended(rows, end):
    return [row if row[-1:] == [end] else [*row, end] for row in rows]


@pytest.mark.parametrize("way", ["folder", "file", "transformers", "tokenizers"])
def test_ids_are_those_of_transformers_and_never_cut(tokenizer, saved, texts, tmp_path, way):
    given = {"folder": saved, "file": saved / "tokenizer.json", "transformers": tokenizer}
    own = small_tokenizer()
    function = pickle.loads(pickle.dumps(fastio.Tokenize(given.get(way, own), keep=["n"])))
    tokens = fastio.open(texts).save(tmp_path / "tokens", function, batch_size=16)
    expected = ended(tokenizer(TEXTS)["input_ids"], tokenizer.eos_token_id)
    assert records(tokens) == [{"input_ids": ids, "n": n} for n, ids in enumerate(expected)]
    assert tokens[0]["input_ids"].dtype == np.uint16
    assert own.truncation and own.padding


def test_a_name_on_the_hub():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"  # whose class splits digits unlike its file
    expected = from_the_hub(name)(TEXTS)["input_ids"]
    assert ids_of(fastio.Tokenize(name, end=False)) == expected


def test_a_tokenizer_that_the_fast_engine_refuses_and_a_large_vocabulary():
    vocabulary = {"?": 0, "[CLS]": 1, "a": 2, "b": 70_000}
    own = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    own.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    own.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A", None, [("[CLS]", 1)])
    with pytest.raises(ValueError, match=r"no end-of-text token.*end="):
        fastio.Tokenize(own)
    with pytest.raises(ValueError, match="the last is 70000"):
        fastio.Tokenize(own, end=70_001)
    function = fastio.Tokenize(own, "body", output="x", end=2)
    rows = function({"body": ["b c", "b a", ""]})["x"]
    assert [row.tolist() for row in rows] == [[1, 70_000, 0, 2], [1, 70_000, 2], [1, 2]]
    assert rows[0].dtype == np.int32


def test_the_last_bit_of_a_score_decides_as_it_does_in_the_tokenizer():
    scores = -np.random.default_rng(0).uniform(9, 14, (26, 2)).astype(np.float32)
    vocabulary = [("?", 0.0)]
    for letter, (one, three) in zip(string.ascii_lowercase, scores.tolist(), strict=True):
        vocabulary += [(letter, one / 3), (letter * 3, three / 7)]
    own = tokenizers.Tokenizer(tokenizers.models.Unigram(vocabulary, 0))
    texts = [letter * n for letter in string.ascii_lowercase for n in range(4, 40)]
    assert ids_of(fastio.Tokenize(own, end=False), texts) == [own.encode(t).ids for t in texts]


def test_a_tokenizer_in_python():
    from transformers import ByT5Tokenizer

    tokenizer = ByT5Tokenizer()
    assert ids_of(fastio.Tokenize(tokenizer), TEXTS[:6]) == tokenizer(TEXTS[:6])["input_ids"]


def test_a_fast_engine_that_differs_stops_the_job(tokenizer, monkeypatch):
    function = fastio.Tokenize(tokenizer, end=False)
    loaded = engines._loaded(function._engine.text, False, True)
    fast = loaded._fast

    class Wrong:
        def encode_batch_flat(self, texts, *options):
            return fast.encode_batch_flat([text + "!" for text in texts], *options)

    monkeypatch.setattr(loaded, "_fast", Wrong())
    monkeypatch.setattr(loaded, "_credit", 0)
    with pytest.raises(RuntimeError, match=r"different ids.*FASTIO_FAST_TOKENIZER=0"):
        ids_of(function)
    monkeypatch.setenv("FASTIO_FAST_TOKENIZER", "0")
    assert ids_of(function) == tokenizer(TEXTS)["input_ids"]


@pytest.mark.parametrize(
    ("bad", "cause"), [(None, "is null"), ("a\ud800", "not valid Unicode"), (3, "is int, not text")]
)
def test_a_bad_text_names_its_record(tokenizer, save, tmp_path, bad, cause):
    ds = fastio.open(save({"text": text} for text in ["a", "b", "c", bad, "e"]))
    function = fastio.Tokenize(tokenizer)
    with pytest.raises(ValueError, match=f"data.fio, record 3: field 'text' .*{cause}"):
        ds.save(tmp_path / "out", function, batch_size=2)
    sound = ds.filter(lambda record: record["text"] != bad)
    assert len(sound.save(tmp_path / "out", function, overwrite=True)) == 4


def test_wrong_arguments(tokenizer, texts, tmp_path):
    with pytest.raises(ValueError, match="no field 'body'"):
        fastio.open(texts).save(tmp_path / "out", fastio.Tokenize(tokenizer, "body"))
    with pytest.raises(TypeError, match=r"ds\.save"):
        fastio.open(texts).map(fastio.Tokenize(tokenizer))[0]
    with pytest.raises(TypeError, match="a name on the Hub"):
        fastio.Tokenize(3)
    with pytest.raises(FileNotFoundError):
        fastio.Tokenize(tmp_path / "tokenizer.json")
    with pytest.raises(ValueError, match=r"no tokenizer\.json"):
        fastio.Tokenize(texts)


def test_a_resume_refuses_another_tokenizer(tokenizer, saved, texts, tmp_path):
    ds, other = fastio.open(texts), small_tokenizer()
    other.add_tokens(["long long"])
    ds.save(tmp_path / "out", fastio.Tokenize(saved))
    assert len(ds.save(tmp_path / "out", fastio.Tokenize(saved), resume=True)) == len(TEXTS)
    for function in (fastio.Tokenize(other), fastio.Tokenize(saved, end=False)):
        with pytest.raises(ValueError, match="another function or tokenizer"):
            ds.save(tmp_path / "out", function, resume=True)


def test_the_command(tokenizer, saved, texts, tmp_path):
    expected = tokenizer(TEXTS)["input_ids"]
    command = ["convert", f"--tokenizer={saved}", str(texts)]
    assert main([*command, str(tmp_path / "a.fio")]) == 0
    assert records(fastio.open(tmp_path / "a.fio")) == [
        {"input_ids": ids} for ids in ended(expected, tokenizer.eos_token_id)
    ]
    assert main([*command, str(tmp_path / "b.parquet"), "--fields=text,n", "--no-end"]) == 0
    assert records(fastio.open(tmp_path / "b.parquet")) == [
        {"input_ids": ids, "n": n} for n, ids in enumerate(expected)
    ]
