import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.images.support import encoded, write_folder

EXAMPLE = Path(__file__).parents[2] / "examples/image_classifier.py"


def stripes(number, upright):
    waves = 127 + 100 * np.sin(np.arange(40 + number % 9) / 1.5 + number)
    pixels = np.tile(waves.astype(np.uint8), (44, 1))
    return encoded(Image.fromarray(pixels if upright else pixels.T))


def test_the_classifier_learns_and_resumes_exactly(tmp_path, monkeypatch, capsys):
    sources = [stripes(number, number < 50) for number in range(100)]
    write_folder(tmp_path / "data", [*sources, b"<html>"][::-1])

    def train(checkpoint):
        options = ["--epochs=4", "--batch-size=16", "--size=24", "--save-every=2"]
        monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "data"), str(checkpoint), *options])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return torch.load(checkpoint)["model"]

    unbroken = train(tmp_path / "unbroken.pt")
    _, _, _, _, right, _, total, *_ = capsys.readouterr().out.splitlines()[-1].split()
    assert int(right) == int(total) >= 9

    def stop_in_mid_epoch(text, **options):
        if text == "epoch 1: saved after 32 images":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("builtins.print", stop_in_mid_epoch)
        train(tmp_path / "broken.pt")
    resumed = train(tmp_path / "broken.pt")
    assert all(torch.equal(resumed[name], weights) for name, weights in unbroken.items())
