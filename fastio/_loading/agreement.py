"""Whether the ranks of a process group deal out one and the same order.

A collective would hang where only some ranks use a loader. So the first rank to get there leaves
its `Deal` in the group's store, later ones compare theirs with it, and none waits for another.
Only deals that must be equal share a key: those of *twins*, the loaders that the same lines of the
program made on each rank.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from queue import Empty
from types import FrameType
from typing import Any, NamedTuple

from fastio._loading.cursor import Pass
from fastio._loading.daemons import Daemons
from fastio._loading.orders import Job, Order
from fastio._loading.processes import group_rank, process_group
from fastio._loading.ranks import Ranks
from fastio._loading.requests import Steps
from fastio._loading.same_data import choices_of
from fastio._views.reader import digest
from fastio.dataset import reader_of

_PATIENCE = 5.0  # seconds, for the store's answer
_MOST_KEYS = 10_000  # for a group, since nothing takes them out of its store again


class Deal(NamedTuple):
    """What a rank takes its share of in a pass. What makes no difference to the order is None."""

    rank: int
    records: str  # a digest of their count, and of any subsets
    content: str
    file_names: str
    seed: int | None
    epoch: int | None
    position: int
    batch_size: int | None
    order: str

    def has_data_of(self, other: Deal) -> bool:
        # Files that each node wrote for itself may differ in an id or a time, but not in name.
        is_alike = self.content == other.content or self.file_names == other.file_names
        return is_alike and self.records == other.records


class _Board:
    """A process group's keys. It holds neither the group nor its store, which must be let go."""

    def __init__(self) -> None:
        self.made: Counter[str] = Counter()  # loaders, by the lines that made them
        self.uses: Counter[str] = Counter()  # of each key, by this rank
        self.is_usable = True
        self._prefix = ""

    def first_deal(self, key: str, own: Deal) -> Deal:
        """The deal of the first rank that used `key` as often as this one has."""
        if not self.is_usable:
            return own
        self.uses[key] += 1
        # The store's client blocks for as long as another thread waits in it. It raises if the
        # store's host has finished, or the backend has no real store.
        thread, first = Daemons(1, "fastio_store", patience=0), None
        with contextlib.suppress(Empty):
            outcome = thread.submit(lambda: self._exchange(f"{key}/{self.uses[key]}", own))
            first, _ = outcome.get(timeout=_PATIENCE) or (None, None)
        thread.stop()
        self.is_usable = first is not None and len(self.uses) < _MOST_KEYS
        return first or own

    def _exchange(self, key: str, own: Deal) -> Deal:
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        self._prefix = self._prefix or _join(store, own.rank)
        return Deal(*json.loads(store.compare_set(f"{self._prefix}/{key}", "", json.dumps(own))))


def _join(store: Any, rank: int) -> str:
    """A prefix that no earlier group has used, though a store may outlive a restart.

    torchrun counts only some restarts. So a rank that has joined before begins a new generation.
    """
    top = f"fastio/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    generation = store.compare_set(top, "", "0").decode()
    while store.add(f"{top}/{generation}/joined/{rank}", 1) > 1:
        generation = store.compare_set(top, generation, str(int(generation) + 1)).decode()
    return f"{top}/{generation}"


_boards: weakref.WeakKeyDictionary[Any, _Board] = weakref.WeakKeyDictionary()
_WITHOUT_GROUP = _Board()


def _board_of(group: Any) -> _Board:
    return _WITHOUT_GROUP if group is None else _boards.setdefault(group, _Board())


def _leave_store_to_parent() -> None:
    _board_of(process_group()).is_usable = False  # The two would share a socket.


os.register_at_fork(after_in_child=_leave_store_to_parent)


def twins_name() -> str:
    """For a new loader: a name that only its twins on the other ranks have too."""
    lines = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        lines.append((frame.f_code.co_name, frame.f_lineno))
        # What started the script, the process or the thread may differ by rank.
        frame = None if frame.f_code.co_name in ("<module>", "_bootstrap") else frame.f_back
    group = process_group()
    made = _board_of(group).made
    place = digest(lines, group is None)
    made[place] += 1
    return f"{place}/{made[place]}"


def is_dealt_to_group(order: Order, ranks: Ranks) -> bool:
    """Whether the loader, or else its sampler, gives each rank of the group a share."""
    share = order.share
    if share is None:
        return ranks.world_size > 1 and (ranks.rank, ranks.world_size) == group_rank()
    return share.seed is not None and (share.rank, share.world_size) == group_rank()


def in_agreement(
    steps: Steps, twins: str, deal_of: Callable[[Job], Deal], checks_data: bool
) -> Steps:
    """Passes `steps` on, and raises if this rank's deal is not that of its twins.

    Twins are compared at their first pass, and then in each pass that has a collective in its loop.
    That shows the ranks to be in step, so their epochs and data must be the same too. Without it, a
    rank may have gone ahead, or be looking at a batch by itself.
    """
    board = _board_of(process_group())
    is_settled = not board.is_usable
    for count, step in enumerate(steps, 1):
        if count == 1:
            collectives = _count_collectives()
            own_deal = functools.partial(deal_of, step[1])
            if not is_settled and twins not in board.uses:
                first = board.first_deal(twins, own := own_deal())
                is_in_step = (own.epoch, own.position) == (first.epoch, first.position)
                if is_in_step and own.has_data_of(first):
                    _compare(own, first)
        yield step
        # It looks after steps 1, 2, 4 and so on, since asking at each would slow a loop with none.
        if (
            not is_settled
            and count.bit_count() == 1
            and (now := _count_collectives()) > collectives
        ):
            is_settled = True
            first = board.first_deal(f"{twins}/after/{now}", own := own_deal())
            if own.has_data_of(first):
                _compare(own, first)
            elif checks_data:
                raise ValueError(
                    f"rank {own.rank} has other files or another subset than rank {first.rank}, and"
                    " each would read only a share of its own; give all ranks the same dataset"
                    " (seed any split), or pass world_size=1 if each has its own records already"
                )


def deal_of(dataset: Any, order: Order, batch_size: int | None, start: Pass, first: Job) -> Deal:
    """`start` is the pass as it began, and `first` its first job."""
    reader, share = reader_of(dataset), order.share
    paths = (path for files, _ in reader.shard_sets() for path in files.paths)
    seed = share.seed if share else start.seed if order.is_seeded else None
    checksum = getattr(first.position, "checksum", None)  # of a user's sampler
    return Deal(
        rank=group_rank()[0],
        records=choices_of(dataset),
        content=digest(*reader.signature().shards),
        file_names=digest(*map(os.path.basename, paths)),
        seed=seed,
        epoch=None if seed is None else start.epoch,
        position=int(start.position),
        batch_size=None if share else order.settings.get("batch_size", batch_size),
        order=""
        if share
        else digest(order.identity, order.settings, order.choices(None), checksum),
    )


def _count_collectives() -> int:
    try:
        return process_group()._get_sequence_number_for_group()
    except (AttributeError, RuntimeError):  # The group is gone, or its backend keeps no count.
        return 0


_ADVICE = {
    "seed": "give every rank the same seed=, since each gets its own share of that order",
    "epoch": "a pass that only some ranks begin uses up an epoch there, so call"
    " loader.set_epoch(epoch) before each pass, and load any state on every rank",
    "position": "call load_state_dict with the same state on every rank",
    "batch_size": "give every rank the same batch_size=",
    "order": "give every rank the same shuffle= and lanes=, or sampler, with one seed for all, or"
    " pass world_size=1 if the sampler gives each rank its own records already",
}


def _compare(own: Deal, first: Deal) -> None:
    for name, advice in _ADVICE.items():
        here, there = getattr(own, name), getattr(first, name)
        if here != there:
            found = f"{name}={here} but rank {first.rank} has {name}={there}"
            if name == "order":
                found = f"another order than rank {first.rank}"
            raise ValueError(
                f"rank {own.rank} has {found}, so some records would come twice and others never;"
                f" {advice}"
            )
