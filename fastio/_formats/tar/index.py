"""Members grouped into records, by WebDataset's convention: those of one stem go together."""

from __future__ import annotations

import array
import functools
import itertools
import posixpath
import re

import numpy as np

from fastio._base.failures import placed
from fastio._base.limits import FIELDS
from fastio._base.names import is_litter
from fastio._codecs.compressions import without_suffix
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._formats.tar.contents import UNUSUAL, form_of
from fastio._formats.tar.members import Member, member_at, members
from fastio._storage import cache
from fastio.errors import FastioError, FormatError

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
    its `form_of`, and the number of its record's layout if it is that record's first, or else -1.

    A run is neighbours of one stem. `keeps_runs` lets runs be the records where stems can't be.
    """
    rows = array.array("q")  # each member's start, offset, size, field, run, stem and form
    stems: dict[str, int] = {}  # each one's number, which is that of its first run
    fields: dict[str, int] = {}
    links, paperwork, dotless = [], [], []
    key, run, stem, own = None, -1, -1, set[int]()
    try:
        for member in members(file):
            if member is None:
                key = None
                continue
            if not member.is_file and member.target is None:
                continue
            if (named := split_name(member.name, dot)) is None:
                path = _split_path(member.name)
                if member.is_file and path and not _is_paperwork(path[1]):
                    dotless.append("".join(path))
                continue
            if (field := fields.get(named[1])) is None:
                _check_new_field(*named, len(fields), dot)
                field = fields[named[1]] = len(fields)
            if named[0] != key:
                key, own, run = named[0], set(), run + 1
                stem = stems.setdefault(key, run)
                if named[1] in _PROSE and _is_paperwork(key.rpartition("/")[2]):
                    paperwork.append(member.start)
            if field in own:
                raise FormatError(f"{'.'.join(named)!r} comes twice in one record")
            own.add(field)
            if member.target is not None:
                links.append(member)
            form = form_of(file, named[1], member.offset, member.nbytes)
            rows.extend((member.start, member.offset, member.nbytes, field, run, stem, form))
    except FastioError as error:
        raise placed(error, file.name, run if run > 0 else None) from None
    table = np.frombuffer(rows, np.int64).reshape(-1, 7).T
    if links:
        table = _with_links_followed(file, table, links)
    if paperwork:  # A README is data only beside another member of its stem.
        is_alone = np.bincount(table[5])[table[5]] == 1
        table = table[:, ~(is_alone & np.isin(table[0], paperwork))]
    _check_names(fields, dotless, table.shape[1], dot)
    records = _records(file, table, keeps_runs)
    order = records.argsort(kind="stable")
    starts, offsets, sizes, used, _, _, forms = table[:, order]
    firsts, layouts = np.flatnonzero(np.diff(records[order], prepend=-1)), np.full_like(used, -1)
    layouts[firsts] = _numbered(2 * used + (forms == UNUSUAL), firsts)
    return [starts, offsets, sizes, used, forms, layouts]


def _numbered(codes: Numbers, firsts: Numbers) -> list[int]:
    """A number for each run of the codes, from one of `firsts` to the next. Equal runs share it."""
    text, numbers = codes.tobytes(), dict[bytes, int]()
    ends = itertools.pairwise([*(firsts * codes.itemsize).tolist(), len(text)])
    return [numbers.setdefault(text[start:stop], len(numbers)) for start, stop in ends]


def _check_new_field(key: str, name: str, n_fields: int, dot: str | None) -> None:
    if dot is None and _has_id(without_suffix(name)):
        raise FormatError(
            f"'{key}.{name}' would be the field {name!r} of the record {key!r}; {_WHICH_DOT}"
        )
    if n_fields >= FIELDS.get():
        raise FormatError(f"{FIELDS.refusal('the count of its fields')}; {_WHICH_DOT}")


def _check_names(fields: dict[str, int], dotless: list[str], count: int, dot: str | None) -> None:
    """`count` members are in records, and those that are `dotless` in none."""
    dotted = [name for name in fields if "." in without_suffix(name)]
    if dot is None and len(dotted) > max(_MOST_RARE_FIELDS, count // 2):
        raise FormatError(
            f"most of its files would be fields that no other record has, such as"
            f" {dotted[0]!r} and {dotted[1]!r}; {_WHICH_DOT}"
        )
    if len(dotless) > count:
        raise FormatError(
            f"most of its files, such as {dotless[0]!r}, have no dot to end a stem, and"
            " would be in no record; unpack it, and open the folder with format='files'"
        )


def _with_links_followed(file: File, table: Numbers, links: list[Member]) -> Numbers:
    """Each link gets the bytes of its target. One that leads to a folder is dropped."""
    targets: dict[int, list[Member]] = {}  # by a link's start, the members with its target's path
    by_path: dict[bytes, list[Member]] = {}
    for member in members(file):
        if member is None:  # A link stays within its own archive.
            by_path = {}
            continue
        by_path.setdefault(posixpath.normpath(member.name), []).append(member)
        if member.target is not None:
            targets[member.start] = by_path.setdefault(member.target, [])

    table, folders = table.copy(), []
    for link, at in zip(links, table[0].searchsorted([m.start for m in links]), strict=True):
        member = link
        for _ in range(_MOST_LINKS):
            if not (named := targets.get(member.start)):
                break
            # Where a path comes twice, the last one before the link is meant.
            member = ([one for one in named if one.start < member.start] or named)[-1]
        if member.target is not None:
            raise FormatError(
                f"{link.name.decode(errors='replace')!r} is a link to a file that is not in the"
                " archive; pack it with tar --dereference"
            )
        table[[1, 2, 6], at] = member.offset, member.nbytes, UNUSUAL
        if not member.is_file:
            folders.append(at)
    return np.delete(table, folders, axis=1)


def _records(file: File, table: Numbers, keeps_runs: bool) -> Numbers:
    """A number for each member's record, which rises with the record's first member."""
    starts, _, _, fields, runs, stems, _ = table
    if (stems == runs).all():
        return runs
    pairs = stems * (int(fields.max()) + 1) + fields
    _, which, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    if repeats.max() == 1:
        return stems
    # Keys may repeat, so long as each of a stem's runs has all of that stem's fields.
    runs_of_stem = np.bincount(stems[np.diff(runs, prepend=-1) > 0])
    if keeps_runs or (repeats[which] == runs_of_stem[stems]).all():
        return runs
    member = member_at(file, int(starts[np.flatnonzero(repeats[which] > 1)[-1]]))
    name = member and member.name.decode(errors="replace")
    raise FormatError(
        f"{name!r} comes twice, and the files of a stem do not all lie together; record='row'"
        " makes a record of each run of neighbours with one stem"
    )
