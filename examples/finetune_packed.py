"""Fine-tune under transformers' Trainer on packed rows, with the prompts masked.

    python examples/finetune_packed.py

A prompt asks about a function of Python's, the answer is its docstring's first line, and a token
is a byte. Afterwards it shows that packing changed nothing: the loss is that of padded records,
and a document does not see its neighbour.
"""

import argparse
import builtins
import math
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import fastio
from fastio import Pad
from fastio.torch import Collate

LENGTH = 256
packed = Collate()
padded = Collate({"input_ids": Pad(dtype="int64", mask="attention_mask"), "labels": Pad()})


def save_dialogues(path: Path) -> None:
    with fastio.Saver(path) as saver:
        for module in (builtins, math, os):
            for name, value in sorted(vars(module).items()):
                if callable(value) and (value.__doc__ or "").strip():
                    prompt = f"What is {name}?\n".encode()
                    answer = value.__doc__.strip().splitlines()[0].encode()[:150]
                    ids = np.frombuffer(prompt + answer, np.uint8)
                    saver.save({"input_ids": ids, "labels": [-100] * len(prompt) + list(answer)})


def train(rows: fastio.Dataset, folder: str, steps: int) -> LlamaForCausalLM:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=torch.cuda.is_available(),
        remove_unused_columns=False,  # quicker: Collate then reads straight into the batch
    )
    model = LlamaForCausalLM(config)
    Trainer(model, arguments, data_collator=packed, train_dataset=rows).train()
    return model.cpu().eval()


@torch.no_grad()
def compare(model: LlamaForCausalLM, ds: fastio.Dataset, rows: fastio.Dataset) -> None:
    chosen = range(4)
    batch = packed(rows.read(chosen))
    records = [record for row in chosen for _, record, _, _ in rows.locate(row)]
    losses = model(**batch).loss, model(**padded(ds.read(records))).loss
    print("loss of {} records: packed {:.5f}, padded {:.5f}".format(len(records), *losses))

    (_, _, _, first_length), *_ = rows.locate(0)
    changed = {**batch, "input_ids": batch["input_ids"].clone()}
    changed["input_ids"][0, :first_length] = ord("x")
    for setting, options in [
        ("as trained", {}),
        ("with use_cache=True", {"use_cache": True}),
        ("with an attention_mask", {"attention_mask": torch.ones_like(batch["input_ids"])}),
        ("without position_ids", {"position_ids": None}),
    ]:
        before, after = (model(**{**one, **options}).logits[0] for one in (batch, changed))
        moved = (before - after)[first_length:].abs().max()
        print(f"{setting}, changing a document moves its neighbours' logits by {moved:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        save_dialogues(Path(folder, "dialogues.fio"))
        with fastio.open(Path(folder, "dialogues.fio")) as ds:
            rows = ds.packed(LENGTH, labels="labels")
            print(rows)
            compare(train(rows, folder, args.steps), ds, rows)


if __name__ == "__main__":
    main()
