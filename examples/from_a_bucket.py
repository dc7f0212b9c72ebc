"""Train a next-token model straight from a bucket, with each node fetching only its share.

    torchrun --nproc-per-node 2 examples/from_a_bucket.py s3://bucket/tokens/ FOLDER --cache-each

The URL names records with a field of token ids, in any format. Keys and the endpoint come from the
environment. Kill the job at any moment and run it again, on any number of ranks that divides the
batch: it goes on with the same rows.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import fastio

LENGTH, WIDTH = 128, 32
BATCH = 256  # rows in a step, on all ranks together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("folder", type=Path, help="for the checkpoint, which all ranks must see")
    parser.add_argument("--field", help="of the token ids, if several hold arrays")
    parser.add_argument("--vocabulary", type=int, default=256, help="more than any token id")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=50, help="steps between checkpoints")
    parser.add_argument(
        "--cache-each", action="store_true", help="give each rank a cache, as if it were a node"
    )
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.cache_each:  # The ranks of a real node share one, which needs no setting.
        os.environ["FASTIO_CACHE_DIR"] = str(args.folder / f"cache-{dist.get_rank()}")
        os.environ["LOCAL_WORLD_SIZE"] = "1"

    rows = fastio.open(args.url).windows(LENGTH, args.field, targets="targets")
    field = rows.fields[0]
    loader = fastio.Loader(
        rows,
        BATCH // dist.get_world_size(),
        shuffle="blocks",
        drop_last=True,
        collate={field: fastio.Pad(dtype="int64")},
        device=device,
    )

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(args.vocabulary, WIDTH), nn.Linear(WIDTH, args.vocabulary))
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=1e-2)
    kept = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint, step = args.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        states = torch.load(checkpoint, map_location="cpu")
        step = states.pop("step")
        for name, state in states.items():
            kept[name].load_state_dict(state)

    parallel = DistributedDataParallel(model)
    while step < args.steps:
        for batch in loader:
            logits = parallel(batch[field]).flatten(0, 1)
            loss = nn.functional.cross_entropy(logits, batch["targets"].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % args.save_every == 0:
                dist.all_reduce(mean := loss.detach() / dist.get_world_size())
                if dist.get_rank() == 0:
                    states = {name: part.state_dict() for name, part in kept.items()}
                    torch.save({**states, "step": step}, partial := args.folder / "partial.pt")
                    partial.replace(checkpoint)  # so that a kill never leaves half of one
                    print(f"step {step} loss {mean.item():.5f}", flush=True)
            if step == args.steps:
                break
    # If DDP is the last to hold a gloo process group, freeing it can deadlock inside torch.
    del parallel
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
