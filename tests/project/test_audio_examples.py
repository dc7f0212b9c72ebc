import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

from tests.audio.support import KINDS, clip, encoded

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only spin, beside the other tests.
    yield run
    torch.set_num_threads(threads)


def has_whisper():
    try:
        transformers.WhisperConfig.from_pretrained("openai/whisper-tiny")
    except OSError:
        return False
    return True


def test_whisper_learns_from_parquet(run, tmp_path):
    clips = [clip("mp3", 1, 48000), clip("wav", 31), clip("wav")[:999]]
    audio = [{"bytes": data, "path": None} for data in clips]
    table = pa.table({"audio": audio, "text": ["a hum", "too long", "cut"], "id": range(3)})
    pq.write_table(table, tmp_path / "train.parquet")
    options = ["--epochs=2", "--freeze-encoder", "--learning-rate=1e-4"]
    options += [] if has_whisper() else ["--random-weights"]
    printed = run("finetune_whisper.py", tmp_path / "train.parquet", tmp_path / "tuned", *options)
    before, after = map(float, re.findall(r"mean loss (\S+)", printed))
    assert "1 of 3 clips" in printed and after < before
    assert (tmp_path / "tuned/model.safetensors").exists()


def test_keywords_are_learnt_from_class_folders(run, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(100):
        word, (kind, types) = ["up", "down"][number % 2], [*KINDS.items()][number % 3]
        rate = [16000, 22050][number % 7 == 0]
        pitch = np.linspace(*rng.uniform([300, 900], [500, 1200]), rng.integers(12000, 20000))
        sweep = np.sin(2 * np.pi * np.cumsum(pitch if word == "up" else pitch[::-1]) / rate) / 4
        (tmp_path / "data" / word).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / word / f"{number}.{kind}").write_bytes(encoded(sweep, rate, *types))
    (tmp_path / "data/up/empty.wav").write_bytes(b"")
    options = ["--epochs=6", "--batch-size=16"]
    printed = run("keyword_spotting.py", tmp_path / "data", tmp_path / "model.pt", *options)
    right, total = map(int, re.findall(r"right on (\d+) of (\d+)", printed)[-1])
    assert right == total >= 9 and "empty.wav" in printed
