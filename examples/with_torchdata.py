"""torchdata's StatefulDataLoader, stopped in mid-epoch and resumed from its state.

    python examples/toy.py toy.fio
    torchrun --nproc-per-node 2 examples/with_torchdata.py toy.fio

Each rank has a state of its own, which needs the same number of ranks and workers to resume.
"""

import sys
from itertools import islice

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import fastio


def make_loader(ds: fastio.Dataset, epoch: int) -> StatefulDataLoader:
    sampler = StatefulDistributedSampler(ds)
    sampler.set_epoch(epoch)  # its state leaves the epoch out
    collate = fastio.torch.Collate(toy.RULES)
    return StatefulDataLoader(ds, 8, sampler=sampler, collate_fn=collate, num_workers=1)


def main(path: str) -> None:
    ds = fastio.open(path)
    model = DistributedDataParallel(toy.Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

    def train(epoch: int, batch: dict[str, torch.Tensor]) -> None:
        toy.report(epoch, batch)
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()

    for epoch in range(2):
        loader = make_loader(ds, epoch)
        for batch in islice(loader, 2):
            train(epoch, batch)
        state = loader.state_dict()

        loader = make_loader(ds, epoch)  # as after a restart
        loader.load_state_dict(state)
        for batch in loader:
            train(epoch, batch)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1])
    # Only now that DDP is gone: as the last to hold a gloo group, it can deadlock inside torch.
    dist.destroy_process_group()
