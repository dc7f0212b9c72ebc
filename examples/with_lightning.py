"""Lightning, by both routes.

    python examples/toy.py toy.fio
    torchrun --nproc-per-node 2 examples/with_lightning.py toy.fio checkpoints

Lightning shards a DataLoader by itself. It leaves a fastio.Loader alone, which keeps buckets whole,
and puts the loader's state in its checkpoints, so --resume is exact in mid-epoch.
"""

import argparse
import os

import lightning
import torch
import toy
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import fastio


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = toy.Model()

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        toy.report(self.current_epoch, batch)
        return self.model(batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("checkpoints")
    parser.add_argument("--route", choices=["loader", "dataloader"], default="loader")
    parser.add_argument("--resume", help="a checkpoint")
    args = parser.parse_args()

    ds = fastio.open(args.data)
    if args.route == "loader":
        buckets = fastio.BucketSampler(ds.lengths("tokens"), 8)
        loader = fastio.Loader(ds, batch_sampler=buckets, collate=toy.RULES, output="torch")
    else:
        collate = fastio.torch.Collate(toy.RULES)
        loader = DataLoader(ds, 8, shuffle=True, num_workers=1, collate_fn=collate)

    saving = ModelCheckpoint(args.checkpoints, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=2,
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(), loader, ckpt_path=args.resume)


if __name__ == "__main__":
    main()
