"""Train a byte-level classifier on a folder of binaries, with DDP and an exact resume.

    torchrun --nproc-per-node 2 examples/byte_classifier.py FOLDER checkpoint.pt

FOLDER has a subfolder per class. Kill the job at any moment and run the same command again: it
ends with the weights that an unbroken run would have.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import fastio

WINDOW = 16


class ByteClassifier(nn.Module):
    """A gated convolution over embedded bytes, and the strongest response anywhere in the file."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(257, 8, padding_idx=0)
        self.convolve = nn.Conv1d(8, 64, WINDOW, stride=WINDOW)
        self.classify = nn.Linear(32, classes)

    def forward(self, content: torch.Tensor) -> torch.Tensor:
        responses = self.convolve(self.embed(content).transpose(1, 2))
        return self.classify(nn.functional.glu(responses, dim=1).amax(dim=2))


def save(checkpoint: dict, path: Path) -> None:
    """Replace the checkpoint in one step, so that a kill never leaves half of one."""
    partial = path.with_name(path.name + ".partial")
    with open(partial, "wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16, help="files per rank and step")
    parser.add_argument("--max-length", type=int, default=65_536, help="bytes read of each file")
    parser.add_argument("--save-every", type=int, default=50, help="steps between checkpoints")
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    ds = fastio.open(args.folder, format="files", max_length=args.max_length)
    # Bytes become 1 to 256, which leaves 0 for padding. The loader finds its rank by itself.
    rule = fastio.Pad(dtype="int32", shift=1, multiple_of=WINDOW)
    loader = fastio.Loader(ds, args.batch_size, collate={0: rule}, device=device)

    torch.manual_seed(0)
    model = ByteClassifier(len(ds.metadata["classes"])).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]

    def checkpoint() -> None:
        # The loader's state is the same on every rank, so one copy serves all.
        if dist.get_rank() == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            save({**states, "step": step}, args.checkpoint)

    parallel = DistributedDataParallel(model)
    while loader.epoch < args.epochs:
        for content, labels in loader:
            loss = nn.functional.cross_entropy(parallel(content), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % args.save_every == 0:
                checkpoint()
                if dist.get_rank() == 0:
                    print(f"epoch {loader.epoch} step {step} loss {loss.item():.4f}", flush=True)
    checkpoint()
    # If DDP is the last to hold a gloo process group, freeing it can deadlock inside torch.
    del parallel

    # even=False repeats no file. Ranks may then differ by a batch, so no collective goes inside.
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    with torch.no_grad():
        for content, labels in fastio.Loader(
            ds, args.batch_size, shuffle=False, collate={0: rule}, device=device, even=False
        ):
            totals[0] += (model(content).argmax(dim=1) == labels).sum()
            totals[1] += len(labels)
    dist.all_reduce(totals)
    if dist.get_rank() == 0:
        print("right on {} of {} training files".format(*totals.tolist()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
