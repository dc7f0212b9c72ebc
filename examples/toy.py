"""The data and the model of the framework recipes.

    python examples/toy.py toy.fio

A record is a sequence of tokens, and its label says whether they come from the upper half of the
vocabulary. Each recipe prints which records every rank has seen.
"""

import json
import os
import sys

import numpy as np
import torch
from torch import nn

import fastio

RULES = {"tokens": fastio.Pad(dtype="int64")}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(101, 2, padding_idx=0)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The loss."""
        return nn.functional.cross_entropy(self.bag(batch["tokens"]), batch["label"])


def report(epoch: int, batch: dict[str, torch.Tensor]) -> None:
    seen = {"rank": int(os.environ.get("RANK", 0)), "epoch": epoch, "ids": batch["id"].tolist()}
    # One write, so that the ranks' lines do not mix.
    print(json.dumps(seen) + "\n", end="", flush=True)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with fastio.Saver(sys.argv[1]) as saver:
        for number in range(96):
            label = number % 2
            tokens = rng.integers(1, 51, rng.integers(5, 60), np.int16) + 50 * label
            saver.save({"id": number, "tokens": tokens, "label": label})
