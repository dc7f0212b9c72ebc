"""Members grouped into records, by WebDataset's convention: those of one stem go together."""

from __future__ import annotations

import array
import functools
import posixpath
import re

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import placed
from fastio._base.limits import FIELDS
from fastio._base.names import is_litter
from fastio._codecs.compressions import without_suffix
from fastio._core import File
from fastio._formats.tar.members import Member, member_at, members
from fastio._storage import cache
from fastio.errors import FastioError, FormatError

Numbers = NDArray[np.int64]

_is_meta = re.compile(r"__[^/]*__($|/)").match
# A number or a hash before a further dot, as in cat.0.jpg, belongs to the stem.
_has_id = re.compile(r"(?:^|\.)(?:[0-9][^.]*|[0-9a-f]{8,})\.|^[0-9]+$").search
_is_paperwork = re.compile(r"(?i)readme|licen[cs]e|copying|_SUCCESS").fullmatch
_PROSE = ("md", "txt", "rst")
_MOST_RARE_FIELDS = 16
_MOST_LINKS = 40  # in a row, as in Linux
_WHICH_DOT = "dot='last' ends a stem at the last dot, and dot='first' at the first"


@functools.lru_cache(maxsize=1024)
def _holds_no_data(folder: str) -> bool:
    return bool(_is_meta(folder)) or any(map(is_litter, folder.split("/")))


def _split_path(name: bytes) -> tuple[str, str] | None:
    """The folder with its slash and the file's own name, or None for what is never data."""
    text = name.decode(errors="surrogateescape")
    folder, slash, own = text.rpartition("/")
    if own[:1] == "." or is_litter(own) or (_holds_no_data(folder) if slash else _is_meta(own)):
        return None
    return folder + slash, own


def split_name(name: bytes, dot: str | None) -> tuple[str, str] | None:
    """The record's key and the field's name, or None for a member that is no data."""
    path = _split_path(name)
    if path is None or (end := path[1].find(".")) < 0:
        return None
    folder, own = path
    if dot == "last":  # x.json.gz is still a json.
        end = max(without_suffix(own).rfind("."), end)
    return folder + own[:end], own[end + 1 :].lower()


def scan(file: File, dot: str | None, keeps_runs: bool) -> cache.Arrays:
    """For each member that is data, by record: its header's start, its offset, size and field,
    and whether it is its record's first.

    `keeps_runs` lets neighbours make the records where their stems do not.
    """
    found = _Found(dot)
    try:
        found.add_all(file)
    except FastioError as error:
        raise placed(error, file.name, max(len(found.stems) - 1, 0) or None) from None
    try:
        table = np.frombuffer(found.table, np.int64).reshape(-1, 5).T
        if found.links:
            table = _with_links_followed(file, table, found.links)
        if found.paperwork:  # It is data only beside another member of its stem.
            stems = found.stems_of(table[4])
            is_alone = np.bincount(stems)[stems] == 1
            table = table[:, ~(is_alone & np.isin(table[0], found.paperwork))]
        found.check_names(table.shape[1])
        records = _records(file, table, found.stems_of(table[4]), keeps_runs)
    except FastioError as error:
        raise placed(error, file.name) from None
    order = records.argsort(kind="stable")
    starts, offsets, sizes, fields, _ = table[:, order]
    fields = np.unique(fields, return_inverse=True)[1]
    return [starts, offsets, sizes, fields, np.diff(records[order], prepend=-1) > 0]


class _Found:
    """The members that are data. A run is neighbours of one stem."""

    def __init__(self, dot: str | None) -> None:
        self.dot = dot
        self.table = array.array("q")  # each member's start, offset, size, field and run
        self.stems = array.array("q")  # for each run, the first run of its stem
        self.fields: dict[str, int] = {}
        self.links: list[Member] = []
        self.paperwork: list[int] = []  # the starts of READMEs and their kin
        self.dotless: list[str] = []

    def add_all(self, file: File) -> None:
        first_runs: dict[str, int] = {}
        own: set[int] = set()
        key, run, extend = None, -1, self.table.extend
        for member in members(file):
            if member is None:
                key = None
                continue
            if not member.is_file and member.target is None:
                continue
            if (named := split_name(member.name, self.dot)) is None:
                self._note_dotless(member)
                continue
            if (field := self.fields.get(named[1])) is None:
                field = self._add_field(*named)
            if named[0] != key:
                key, own, run = named[0], set(), run + 1
                self.stems.append(first_runs.setdefault(key, run))
                if named[1] in _PROSE and _is_paperwork(key.rpartition("/")[2]):
                    self.paperwork.append(member.start)
            if field in own:
                raise FormatError(f"{'.'.join(named)!r} comes twice in one record")
            own.add(field)
            if member.target is not None:
                self.links.append(member)
            extend((member.start, member.offset, member.nbytes, field, run))

    def stems_of(self, runs: Numbers) -> Numbers:
        return np.frombuffer(self.stems, np.int64)[runs]

    def _add_field(self, key: str, name: str) -> int:
        if self.dot is None and _has_id(without_suffix(name)):
            raise FormatError(
                f"'{key}.{name}' would be the field {name!r} of the record {key!r}; {_WHICH_DOT}"
            )
        if len(self.fields) >= FIELDS.get():
            raise FormatError(f"{FIELDS.refusal('the count of its fields')}; {_WHICH_DOT}")
        return self.fields.setdefault(name, len(self.fields))

    def _note_dotless(self, member: Member) -> None:
        path = _split_path(member.name)
        if member.is_file and path and not _is_paperwork(path[1]):
            self.dotless.append("".join(path))

    def check_names(self, n_members: int) -> None:
        dotted = [name for name in self.fields if "." in without_suffix(name)]
        if self.dot is None and len(dotted) > max(_MOST_RARE_FIELDS, n_members // 2):
            raise FormatError(
                f"most of its files would be fields that no other record has, such as"
                f" {dotted[0]!r} and {dotted[1]!r}; {_WHICH_DOT}"
            )
        if len(self.dotless) > n_members:
            raise FormatError(
                f"most of its files, such as {self.dotless[0]!r}, have no dot to end a stem, and"
                " would be in no record; unpack it, and open the folder with format='files'"
            )


def _with_links_followed(file: File, table: Numbers, links: list[Member]) -> Numbers:
    """Each link gets the bytes of its target. One that leads to a folder is dropped."""
    by_path: dict[tuple[int, bytes], list[Member]] = {}
    archives: dict[int, int] = {}  # by a link's start, which of the joined archives it is in
    archive = 0
    for member in members(file):
        if member is None:
            archive += 1
            continue
        by_path.setdefault((archive, posixpath.normpath(member.name)), []).append(member)
        if member.target is not None:
            archives[member.start] = archive

    def followed(link: Member) -> Member | None:
        """Where a name comes twice, the last one before the link."""
        named = by_path.get((archives[link.start], link.target or b""), [])
        earlier = [member for member in named if member.start < link.start]
        return (earlier or named)[-1] if named else None

    table, folders = table.copy(), []
    for link, at in zip(links, table[0].searchsorted([m.start for m in links]), strict=True):
        member = link
        for _ in range(_MOST_LINKS):
            if member is None or member.target is None:
                break
            member = followed(member)
        if member is None or member.target is not None:
            raise FormatError(
                f"{link.name.decode(errors='replace')!r} is a link to a file that is not in the"
                " archive; pack it with tar --dereference"
            )
        table[1:3, at] = member.offset, member.nbytes
        if not member.is_file:
            folders.append(at)
    return np.delete(table, folders, axis=1)


def _records(file: File, table: Numbers, stems: Numbers, keeps_runs: bool) -> Numbers:
    """A number for each member's record, which rises with the record's first member."""
    starts, _, _, fields, runs = table
    if (stems == runs).all():
        return runs
    pairs = stems * (int(fields.max()) + 1) + fields
    _, which, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    if repeats.max() == 1:
        return stems
    # Keys may repeat, so long as each of a stem's runs has all of that stem's fields.
    runs_of_stem = np.bincount(stems[np.diff(runs, prepend=-1) > 0])
    unclear = np.flatnonzero(repeats[which] != runs_of_stem[stems])
    if keeps_runs or not len(unclear):
        return runs
    member = member_at(file, int(starts[np.flatnonzero(repeats[which] > 1)[-1]]))
    name = member and member.name.decode(errors="replace")
    raise FormatError(
        f"{name!r} comes twice, and the files of a stem do not all lie together; record='row'"
        " makes a record of each run of neighbours with one stem"
    )
