"""Windows and packed rows, element by element, as docs/language-models.md describes them.

A row is a list of (record, place) pairs, and then the pair that follows it, if any.
"""

import itertools

import numpy as np


def windows(lengths, length, stride=None, across=True, tail="drop", targets=None, **_):
    streams = [[(k, at) for at in range(n)] for k, n in enumerate(lengths)]
    rows, more = [], targets is not None
    for stream in [list(itertools.chain(*streams))] if across else streams:
        start, seen = 0, set()
        while start + length + more <= len(stream):
            rows.append((stream[start : start + length], stream[start + 1 : start + length + 1]))
            seen.update(rows[-1][more])
            start += stride or length
        last = stream[start : start + length], stream[start + 1 : start + length + 1]
        if tail == "pad" and set(last[more]) - seen:
            rows.append(last)
    return rows


def packed(lengths, length, too_long="error", group=8192, **_):
    rows = []
    for first in range(0, len(lengths), group):
        pieces = []
        for k, n in enumerate(lengths[first : first + group], first):
            starts = range(0, n if too_long == "split" else min(n, 1), length)
            if n <= length or too_long != "drop":
                pieces += [[(k, at) for at in range(s, min(s + length, n))] for s in starts]
        bins, rooms = [], []
        for piece in sorted(pieces, key=len, reverse=True):
            fitting = [(room, b) for b, room in enumerate(rooms) if room >= len(piece)]
            if not fitting:
                fitting = [(length, len(bins))]
                bins.append([])
                rooms.append(length)
            bins[min(fitting)[1]].append(piece)
            rooms[min(fitting)[1]] -= len(piece)
        for runs in sorted(map(sorted, bins)):
            following = [pair for run in runs for pair in [*run[1:], None]]
            rows.append((list(itertools.chain(*runs)), following))
    return rows


def runs_of(pairs):
    """As (record, start, stop)."""
    runs = [list(run) for _, run in itertools.groupby(pairs, key=lambda pair: pair[0])]
    return [(run[0][0], run[0][1], run[-1][1] + 1) for run in runs]


def is_ignored(record, place):
    masks = [
        record[name][place] for name in ("completion_mask", "assistant_masks") if name in record
    ]
    return not all(masks) or ("labels" in record and record["labels"][place] == -100)


def row(
    records, laid_out, length, field, value=0, positions=None, labels=None, targets=None, **more
):
    pairs, following = laid_out
    names = [field] if isinstance(field, str) else field
    labels = "labels" if "labels" in names else labels
    if labels and "too_long" in more:  # which only packed rows have
        positions = positions or "position_ids"
    made = {}
    for name in names:
        like = np.asarray(max((record[name] for record in records), key=len))
        fill = value.get(name, 0) if isinstance(value, dict) else value
        fill = 0 if name == "completion_mask" else fill
        made[name] = np.full((length, *like.shape[1:]), fill, like.dtype)
        for at, (k, place) in enumerate(pairs):
            made[name][at] = records[k][name][place]
    sizes = [stop - start for _, start, stop in runs_of(pairs)] + [length - len(pairs)]
    places = [at for size in sizes for at in range(size)]

    def of_source(source, chosen):
        values = [
            -100
            if pair is None or is_ignored(records[pair[0]], pair[1])
            else int(records[pair[0]][source][pair[1]])
            for pair in chosen
        ]
        return np.array(values + [-100] * (length - len(values)), np.int64)

    if positions:
        made[positions] = np.array(places, np.int64)
    if labels:
        inner = [pair if at else None for pair, at in zip(pairs, places, strict=False)]
        made[labels] = of_source(labels if labels in records[0] else names[0], inner)
    if targets:
        made[targets] = of_source(names[0], following)
    return made


def boundaries(positions):
    """What a batch of rows for transformers has beside its fields."""
    flat = positions.reshape(-1).tolist()
    starts = np.array([at for at, place in enumerate([*flat, 0]) if place == 0], np.int32)
    return {
        "use_cache": False,
        "cu_seq_lens_q": starts,
        "cu_seq_lens_k": starts,
        "max_length_q": max(flat) + 1,
        "max_length_k": max(flat) + 1,
    }
