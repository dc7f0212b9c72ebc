"""Datasets of any size that take no disk: their records are their numbers. perf/ uses them too."""

import numpy as np

import fastio
from fastio._base.blocks import even_blocks, joined
from fastio._base.shards import Shards
from fastio._views.items import Items
from fastio.dataset import dataset_of


class Imagined(Items):
    """With `groups`, a shard has so many row groups, and with `is_whole`, it is compressed."""

    def __init__(self, counts, nbytes, groups=0, is_whole=False):
        self.counts = np.array(counts, np.int64)
        super().__init__(range(int(self.counts.sum())), None)
        self.nbytes = np.broadcast_to(np.array(nbytes, np.int64), len(counts))
        self.groups, self.is_whole = np.broadcast_to(groups, len(counts)), is_whole
        self.asked = []  # the shards whose blocks were

    def blocks_in(self, k):
        self.asked.append(k)
        if not self.groups[k]:
            return even_blocks(self.counts[k], self.nbytes[k])
        blocks = even_blocks(self.counts[k], self.groups[k] * 2**20)
        return blocks._replace(nbytes=blocks.nbytes * 0 + self.nbytes[k] // len(blocks.nbytes))

    def blocks(self):
        return joined(list(map(self.blocks_in, np.flatnonzero(self.counts))))

    def shards(self):
        none = np.zeros_like(self.counts)
        grains = self.nbytes // self.groups if self.groups.any() else self.nbytes * self.is_whole
        bounds = np.append(0, self.counts.cumsum())
        return Shards(bounds, self.nbytes, self.nbytes, grains, none, self.blocks_in, str).filled()

    def read(self, indices):
        return indices.tolist()


def imagined(*arguments, **options):
    return dataset_of(Imagined(*arguments, **options))


def jobs_of(loader, epoch=0, start=0):
    """Computed, and not read."""
    return loader._order.jobs(loader._cursor.seed, epoch, start, loader._ranks())


def batches_of(ds, size, world_size, epoch=0, **options):
    """Each rank's, in an epoch by shards."""
    options = {"shuffle": "shards", "even": False, "world_size": world_size, **options}
    loaders = (fastio.Loader(ds, size, rank=rank, **options) for rank in range(world_size))
    return [[job.indices for job in jobs_of(loader, epoch)] for loader in loaders]
