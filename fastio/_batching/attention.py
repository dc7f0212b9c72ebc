"""What a model of transformers needs beside packed rows, so that their records stay apart.

Under sdpa, it finds the records by `position_ids`, but only with no cache and no `attention_mask`.
Under flash attention it does so only in a batch of one row, and else needs to be told.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from fastio._base.extras import imported
from fastio._base.layouts import Name
from fastio._batching.fields import Where
from fastio._batching.outputs import Output
from fastio._batching.rule import Batch, Finisher

TOKENS, POSITIONS, LABELS, MASK = "input_ids", "position_ids", "labels", "attention_mask"
MASK_JOINS = f"an {MASK!r} makes transformers join the records of a packed row"


def attention_finisher(outputs: Mapping[Name, Output], names: Collection[Name]) -> Finisher | None:
    """Rows are known by their fields alone, so that no view or wrapper can hide what they are.

    `names` are all of the batch's: those of `outputs`, and of what their rules add.
    """
    for name in (POSITIONS, LABELS):
        output = outputs.get(name)
        if not (output and output.mode == "pad" and output.rank == 1 and output.dtype.kind in "iu"):
            return None
    if MASK not in names:
        return _with_boundaries
    is_made = any(output.extras.get("mask") == MASK for output in outputs.values())
    return _refuse_masked_rows if is_made else None


def _with_boundaries(batch: Batch, where: Where) -> None:
    positions = batch[POSITIONS]
    # Stored positions may count from another number, as RoBERTa's do.
    first = int(positions.min()) if positions.size and positions[0, 0] else 0
    offsets_of = imported("fastio._batching.offsets").offsets_of
    starts, longest = offsets_of(POSITIONS, positions, first)
    batch.setdefault("use_cache", False)
    batch.setdefault("cu_seq_lens_q", starts)
    batch.setdefault("cu_seq_lens_k", starts.copy())
    batch.setdefault("max_length_q", longest)
    batch.setdefault("max_length_k", longest)


def _refuse_masked_rows(batch: Batch, where: Where) -> None:
    """Padded records of one run each need their mask."""
    positions, mask = batch[POSITIONS], batch[MASK]
    if mask.shape == positions.shape and np.any(
        mask[:, :-1] & mask[:, 1:] & (positions[:, 1:] == 0)
    ):
        raise ValueError(f"{MASK_JOINS}, and these rows need none; leave mask= out of their rule")
