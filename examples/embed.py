"""Embed texts on every rank, and read each vector beside its text.

    torchrun --nproc-per-node=2 examples/embed.py corpus/ vectors

The corpus is in any format, and has the field "text". After a crash, run the same command again.
"""

import argparse
import os

import torch
import torch.distributed as dist
from transformers import AutoModel, AutoTokenizer

import fastio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("vectors")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    args = parser.parse_args()

    dist.init_process_group("gloo")  # only to wait for the slowest rank
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModel.from_pretrained(args.model).to(device).eval()

    @torch.inference_mode()
    def embed(batch: dict[str, list]) -> dict[str, torch.Tensor]:
        inputs = tokenizer(batch["text"], padding=True, truncation=True, return_tensors="pt")
        states = model(**inputs.to(device)).last_hidden_state
        total = (states * inputs["attention_mask"][..., None]).sum(1)
        return {"vector": torch.nn.functional.normalize(total)}

    ds = fastio.open(args.corpus, fields=["text"])
    part = dist.get_rank(), dist.get_world_size()
    ds.save(args.vectors, embed, batch_size=32, part=part, resume=True)
    dist.barrier()

    if dist.get_rank() == 0:
        both = fastio.merge([ds, fastio.open(args.vectors)])
        last = both[-1]
        print(f"{len(both):,} texts; the last, {last['text'][:40]!r}, has {last['vector'][:3]} ...")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
