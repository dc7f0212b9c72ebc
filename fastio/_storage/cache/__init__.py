"""The user's cache folder: what is scanned, unpacked, decoded or fetched once, within one bound.

Each data file has an entry there, which is a folder named for its path. Nothing in it is needed:
what is missing, stale or damaged is made again, and where the folder can't be written it is kept in
memory. A file there never changes once it has its name, so a reader that has it mapped loses
nothing when it is evicted. The one exception is in `sparse.py`.
"""

from fastio._storage.cache.copies import downloaded, unpacked
from fastio._storage.cache.entries import folder
from fastio._storage.cache.holding import holders, make_way, noting_copies
from fastio._storage.cache.indexes import Arrays, checksum, index

__all__ = [
    "Arrays",
    "checksum",
    "downloaded",
    "folder",
    "holders",
    "index",
    "make_way",
    "noting_copies",
    "unpacked",
]
