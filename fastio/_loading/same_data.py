"""Whether a loader state was saved on this data.

The count and the fingerprint, which the first release saved, must agree. The digests here see more.
Programs resume across most of what they see, so that only warns.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastio._reading.reader import Reader, digest


def digests_of(reader: Reader) -> dict[str, str]:
    marks = reader.marks()
    return {
        "shards": digest(*sorted(marks.shards)),
        "shard_order": digest(*marks.shards),
        "choices": digest(*marks.choices),
    }


def difference(state: Mapping[str, Any], reader: Reader) -> str | None:
    """What to warn of, if anything. Raises for the same shards in another order."""
    here = digests_of(reader) if isinstance(state, Mapping) and "shards" in state else {}
    differing = [name for name, value in here.items() if state.get(name) != value]
    if not differing:
        return None
    if differing[0] == "shard_order":
        raise ValueError(
            "the state is of another dataset: it has the same shards in another order, so records"
            " would be repeated and skipped; open them in the order that they had"
        )
    what = "files with other content" if "shards" in differing else "another subset of these files"
    return f"the state was saved on {what}, though with as many records; resuming all the same"
