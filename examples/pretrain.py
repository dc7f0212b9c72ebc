"""Pretrain a tiny GPT on three weighted sources, each in another format.

    torchrun --nproc-per-node 2 examples/pretrain.py FOLDER

The text is Python's own code, manual and tests, with a token per byte. Kill the job at any moment
and run it again, on any number of ranks that divides the batch: it goes on with the same rows, and
reaches the loss of an unbroken run.
"""

import argparse
import json
import os
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import fastio

END = 256  # the token after each document
LENGTH, WIDTH = 64, 64
BATCH = 16  # rows in a step, on all ranks together
RULES = {"tokens": fastio.Pad(dtype="int64")}  # The sources' dtypes differ.


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(END + 1, WIDTH), nn.Embedding(LENGTH, WIDTH)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **options) for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, END + 1))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """Each row's loss."""
        hidden = self.tokens(batch["tokens"]) + self.places.weight
        causal = nn.Transformer.generate_square_subsequent_mask(LENGTH, hidden.device)
        for block in self.blocks:
            hidden = block(hidden, causal, is_causal=True)
        logits = self.head(hidden).transpose(1, 2)
        return nn.functional.cross_entropy(logits, batch["targets"], reduction="none").mean(1)


def write_sources(folder: Path) -> None:
    def tokens(text: bytes) -> np.ndarray:
        return np.array([*text, END], np.uint16)

    stdlib = Path(sysconfig.get_path("stdlib"))
    code = [tokens(path.read_bytes()) for path in sorted(stdlib.glob("[a-c]*.py"))]
    np.concatenate(code).tofile(folder / "code.bin")  # as nanoGPT's prepare.py does
    lines = [json.dumps({"tokens": tokens(text.encode()).tolist()}) for text in topics.values()]
    (folder / "manual.jsonl").write_text("\n".join(lines))
    with fastio.Saver(folder / "unittest.fio", "w") as saver:
        for path in sorted(stdlib.glob("unittest/*.py")):
            saver.save({"tokens": tokens(path.read_bytes())})
    (folder / "ready").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the sources and the checkpoint")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--save-every", type=int, default=50, help="steps between checkpoints")
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_first = dist.get_rank() == 0
    if is_first and not (args.folder / "ready").exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        write_sources(args.folder)
    dist.barrier()

    sources = [
        fastio.open(args.folder / "code.bin", "tokens", dtype="uint16", ends_with=END),
        fastio.open(args.folder / "manual.jsonl"),
        fastio.open(args.folder / "unittest.fio"),
    ]
    splits = [ds.windows(LENGTH, targets="targets").split([0.99, 0.01]) for ds in sources]
    parts, held_out = [train for train, _ in splits], fastio.concat(val for _, val in splits)
    options = {"batch_size": BATCH // dist.get_world_size(), "collate": RULES, "device": device}
    sampler = fastio.MixSampler(parts, [60, 30, 10], size=10**12)
    loader = fastio.Loader(fastio.concat(parts), sampler=sampler, **options)

    torch.manual_seed(0)
    model = GPT().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    kept = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = args.folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            kept[name].load_state_dict(state)

    parallel = DistributedDataParallel(model)
    for step, batch in zip(
        range(loader.position // BATCH + 1, args.steps + 1), loader, strict=False
    ):
        loss = parallel(batch).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_first and step % args.save_every == 0:
            partial = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in kept.items()}, partial)
            partial.replace(checkpoint)  # so that a kill never leaves half of one
            drawn = sampler.counts(loader.position)
            print(f"step {step} loss {loss.item():.4f}, rows by source {drawn}", flush=True)
    # If DDP is the last to hold a gloo process group, freeing it can deadlock inside torch.
    del parallel

    # Every rank has as many batches, so a collective may go inside. A repeated row is not valid.
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    with torch.no_grad():
        for batch in fastio.Loader(held_out, shuffle=False, valid="valid", **options):
            sums = torch.stack([model(batch)[batch["valid"]].sum(), batch["valid"].sum()])
            dist.all_reduce(sums)
            totals += sums
    if is_first:
        print(
            f"held-out loss {totals[0] / totals[1]:.5f} on {totals[1]:.0f} of {len(held_out)} rows"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
