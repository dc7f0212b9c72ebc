import json
import re
import runpy
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import fastio
from tests.project.test_examples import EXAMPLES, run_on_two_ranks
from tests.saving.support import TEXTS, as_transformers, small_tokenizer

pytestmark = pytest.mark.timeout(240)

SIZES = {"vocab_size": 500, "hidden_size": 16, "intermediate_size": 32}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs it in this process, which has its imports already."""

    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return example


@pytest.fixture
def tokenizer(tmp_path):
    tokenizer = as_transformers(small_tokenizer(), model_max_length=64)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(tmp_path / "model")
    torch.manual_seed(0)
    return tokenizer


def test_text_becomes_packed_batches(example, tokenizer, tmp_path):
    pq.write_table(pa.table({"text": TEXTS * 3}), tmp_path / "corpus.parquet")
    paths = [tmp_path / name for name in ("corpus.parquet", "tokens", "model")]
    output = example("tokenize_and_pack.py", *paths)
    count = sum(map(len, tokenizer(TEXTS * 3)["input_ids"]))
    rows = sum(map(int, re.findall(r"\((\d), 1024\)", output)))
    assert count / 1024 <= rows < count / 1024 + 3
    assert example("tokenize_and_pack.py", *paths) == output


def test_two_ranks_put_each_vector_beside_its_text(tokenizer, tmp_path):
    model = transformers.BertModel(transformers.BertConfig(**SIZES)).eval()
    model.save_pretrained(tmp_path / "model")
    pq.write_table(pa.table({"text": list(filter(None, TEXTS))}), tmp_path / "corpus.parquet")
    paths = tmp_path / "corpus.parquet", tmp_path / "vectors"
    command = [EXAMPLES / "embed.py", *paths, "--model", tmp_path / "model"]
    (output,) = run_on_two_ranks("transformers.models.bert.modeling_bert", command)
    both = fastio.merge(list(map(fastio.open, paths)))
    assert f"{len(both)} texts" in output and len(list(paths[1].glob("*-of-00002-*"))) == 2
    for record in both:
        states = model(**tokenizer(record["text"], truncation=True, return_tensors="pt"))[0]
        expected = torch.nn.functional.normalize(states.sum(1))[0]
        assert record["vector"] == pytest.approx(expected.tolist(), abs=1e-4)


def test_trl_learns_from_a_dataset(example, tokenizer, tmp_path):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))
    model.save_pretrained(tmp_path / "model")
    pairs = ({"prompt": f"Is {n} a number?", "completion": " It is."} for n in range(40))
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    options = "--model", tmp_path / "model", "--steps=10", "--learning-rate=0.02"
    output = example("finetune_trl.py", tmp_path / "data.jsonl", tmp_path / "tuned", *options)
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", output).groups())
    assert after < before - 0.5
