"""Whether a command may write where it was told to. It only ever replaces .fio data."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import Any

import click

from fastio._formats.fio.chain import is_shard_name
from fastio._formats.fio.structs import MAGIC
from fastio._opening.folders import is_beside_shards
from fastio._storage import disk
from fastio._storage.paths import resolved
from fastio._storage.remote.urls import is_url, shown
from fastio.saver import Saver, check_suffix, parse_size


class _JobSaver(Saver):
    _is_job = True


def _size(context: Any, parameter: Any, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a size such as 500MB or 1GiB") from None


shard_size_option = click.option(
    "--shard-size", metavar="SIZE", callback=_size, help="Make DEST a folder of shards."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the .fio data at DEST.")


def check_name(dest: str, sharded: bool) -> None:
    """Refuses a name that shows that the user expects something other than what would be made."""
    if not dest:
        raise click.UsageError("the name of the destination is empty")
    if is_url(dest):
        raise click.UsageError(f"{shown(dest)}: saving is local; save to a disk, and upload that")
    if dest.endswith(os.sep) and not sharded:
        raise click.UsageError(f"{dest} names a folder; add --shard-size, or name a .fio file")
    if not os.path.lexists(dest):  # Of one that exists there may be more to say.
        _check_suffix(dest)


def _check_suffix(dest: str) -> None:
    try:
        check_suffix(dest)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _is_within(path: str, folder: str) -> bool:
    """By identity, so that links and other spellings make no difference."""
    path = os.path.realpath(path)
    while not (os.path.exists(path) and os.path.samefile(path, folder)):
        if path == os.path.dirname(path):
            return False
        path = os.path.dirname(path)
    return True


def check_apart(dest: str, sources: Iterable[str], listed: Iterable[str] = ()) -> None:
    """`listed` are the folders that are read by listing them, which a new file would change."""
    if os.path.exists(dest):
        for source in itertools.filterfalse(is_url, sources):
            if _is_within(source, dest):
                relation = "is also" if os.path.samefile(source, dest) else f"holds {source},"
                raise click.UsageError(f"{dest} {relation} a source; choose another destination")
    for folder in itertools.filterfalse(is_url, listed):
        if _is_within(dest, folder):
            raise click.UsageError(f"{dest} is inside the source {folder}; choose another place")


def _is_fio_file(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith(".fio") or file.read(len(MAGIC)) == MAGIC


def check_is_fio(dest: str) -> None:
    """Such a file is most often the last of a shell's glob, with the destination forgotten."""
    if os.path.exists(dest) and not (os.path.isdir(dest) or _is_fio_file(dest)):
        raise click.UsageError(
            f"the destination {dest} exists and is not a .fio file, so it is never overwritten"
        )


def check_only_shards(folder: str, notes: bool = True) -> None:
    """Refuses a folder that holds more than shards, a saver's hidden files and perhaps notes."""
    for name in sorted(os.listdir(folder)):
        ours = is_shard_name(name) or name.startswith((".part-", ".fastio-"))
        if not (ours or (notes and is_beside_shards(name))):
            raise click.UsageError(
                f"{folder} holds {name}, which is no shard; choose another destination"
            )


@contextlib.contextmanager
def saving(dest: str, mode: str, shard_size: int | None, **options: Any) -> Iterator[Saver]:
    """What it saves opens, and under mode "w" replaces the old data, once the block has ended well.

    The block must not flush.
    """
    sharded = shard_size is not None
    with contextlib.ExitStack() as stack:
        if mode == "w" and os.path.exists(dest):
            if os.path.isdir(dest):
                check_only_shards(dest, notes=sharded)
            check_is_fio(dest)
            _check_suffix(dest)
            if os.path.isdir(dest) != sharded:  # A saver replaces only its own kind.
                dest = stack.enter_context(_swapping(resolved(dest)))
        yield stack.enter_context(_JobSaver(dest, mode, shard_size=shard_size, **options))


@contextlib.contextmanager
def _swapping(dest: str) -> Iterator[str]:
    """A path for a file that is to replace the folder at `dest`, or the reverse."""
    _require_unlocked(dest)
    folder = os.path.dirname(dest)
    aside = disk.Draft(folder).path
    new, old = os.path.join(aside, "new"), os.path.join(aside, "old")
    disk.make_folder(aside)
    try:
        yield new
        _require_unlocked(dest)
        if os.path.isdir(dest):  # Something may have been put there meanwhile.
            check_only_shards(dest, notes=False)
        disk.rename(dest, old)
        disk.rename(new, dest)
        disk.sync_folder(folder)
    finally:
        if os.path.exists(old) and not os.path.exists(dest):
            disk.rename(old, dest)
        shutil.rmtree(aside, ignore_errors=True)


def _require_unlocked(dest: str) -> None:
    if not os.path.isdir(dest):
        disk.require_unlocked(dest)
        return
    for name in os.listdir(dest):
        if name.endswith(".lock"):
            disk.require_unlocked(os.path.join(dest, name))
