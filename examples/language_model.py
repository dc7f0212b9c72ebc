"""Train a small language model under transformers' Trainer, on padded and on packed batches.

    python examples/language_model.py

The data is the standard library's source, a line per record and a token per byte. Both runs start
from the same random weights and see the same records, so their losses agree.
"""

import argparse
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import fastio
from fastio import Pack, Pad
from fastio.torch import Collate

padded = Collate(
    {
        "input_ids": Pad(dtype="int64", mask="attention_mask"),
        "labels": Pad(source="input_ids", dtype="int64"),
    }
)
flat = Collate(
    {
        "input_ids": Pack(dtype="int64", positions="position_ids"),
        # Nothing is to be learned from predicting a record's first token from its neighbour.
        "labels": Pack(source="input_ids", dtype="int64", first=-100),
    }
)


def packed(records: list) -> dict[str, torch.Tensor]:
    """One row without padding. The model finds the records where the positions start again."""
    return {name: tensor[None] for name, tensor in flat(records).items()}


def save_lines(path: Path) -> None:
    with fastio.Saver(path) as saver:
        for source in sorted(Path(sysconfig.get_path("stdlib")).glob("a*.py")):
            for line in source.read_bytes().splitlines(keepends=True):
                if len(line) > 1:
                    saver.save({"input_ids": np.frombuffer(line, np.uint8)})


def train(ds: fastio.Dataset, collate: Callable, folder: str, steps: int) -> list[float]:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        use_cache=False,  # with a cache, packed records would attend to each other
    )
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=16,
        learning_rate=3e-3,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_num_workers=1,
        dataloader_pin_memory=torch.cuda.is_available(),
        remove_unused_columns=False,  # or Trainer reads each record before Collate gets the batch
    )
    trainer = Trainer(LlamaForCausalLM(config), arguments, data_collator=collate, train_dataset=ds)
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        save_lines(Path(folder, "lines.fio"))
        with fastio.open(Path(folder, "lines.fio")) as ds:
            losses = [train(ds, collate, folder, args.steps) for collate in (padded, packed)]
    for step, (one, other) in enumerate(zip(*losses, strict=True), 1):
        print(f"step {step} padded {one:.5f} packed {other:.5f}")


if __name__ == "__main__":
    main()
