"""The collate function that takes the native path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fastio._views.unread import Records
from fastio.collate import collation, from_records
from fastio.torch._transport import build_tensors


class Collate:
    """A `collate_fn` for torch's DataLoader, which makes batches of tensors natively.

    A fastio dataset's records are read straight into the batch, and any other list of records is
    padded by the same code. In a worker, the batch is built in memory that the trainer shares.
    It is also the `data_collator` that transformers' `Trainer` needs for packed rows.

        collate = fastio.torch.Collate({"tokens": fastio.Pad(mask="mask")})
        loader = DataLoader(ds, 64, shuffle=True, num_workers=2, collate_fn=collate)

    Args:
        rules: As for `Dataset.batch`: a dict of rules by field, or one rule for all fields that
            hold arrays.
    """

    __module__ = "fastio.torch"  # the name in pickles

    def __init__(self, rules: Any = None) -> None:
        self._collation = collation(rules)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_collation": self._collation.rules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _collation=collation(state["_collation"]))

    def __call__(self, records: Sequence[Any]) -> Any:
        """One batch.

        Args:
            records: What a dataset's `__getitems__` gave, or a list of records.
        """
        if type(records) is Records:
            request = records.request(self._collation)
        elif isinstance(records, Mapping):
            raise TypeError(
                "Collate takes a list of records, but got one record;"
                " give the DataLoader a batch_size or a batch_sampler"
            )
        else:
            request = from_records(records, self._collation)
        return build_tensors(request.batch)
