"""accelerate, with buckets.

    python examples/toy.py toy.fio
    torchrun --nproc-per-node 2 examples/with_accelerate.py toy.fio

The sampler knows nothing of ranks: accelerate deals out its batches whole, and sets its epoch.
"""

import sys

import torch
import toy
from accelerate import Accelerator
from torch.utils.data import DataLoader

import fastio


def main(path: str) -> None:
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    ds = fastio.open(path)
    loader = DataLoader(
        ds,
        batch_sampler=fastio.BucketSampler(ds.lengths("tokens"), 8),
        collate_fn=fastio.torch.Collate(toy.RULES),
        num_workers=1,
    )
    model = toy.Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    for epoch in range(2):
        for batch in loader:
            toy.report(epoch, batch)
            optimizer.zero_grad()
            accelerator.backward(model(batch))
            optimizer.step()
    # If DDP is the last to hold a gloo process group, freeing it can deadlock inside torch.
    del model
    accelerator.free_memory()
    accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1])
