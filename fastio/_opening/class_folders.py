"""format="files": the classes of all that was named, so that one class has one label."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence, Set
from typing import Any

from fastio._base.failures import some_of, unsupported
from fastio._base.names import is_beside_shards, is_hidden, is_split, is_train, natural_key
from fastio._formats.base import Options
from fastio._formats.listing import Listing
from fastio._opening.entries import Entry
from fastio._storage.paths import common_folder
from fastio._storage.source import Source
from fastio.errors import FormatError

_NO_LABELS = "classes=False reads the files with no labels"


def plan_classes(entries: list[Entry], options: Options) -> tuple[list[Source], Options]:
    """The folders that are the shards, and options that hold their classes and any chosen files."""
    folders = list(map(_folders_of, entries))
    if all(folders):
        listing, roots = None, [root for some in folders for root in some]
    else:
        listing = _listings(entries, options)
        roots = [one.root for one in listing.values()]
    classes = options.extra.get("classes")
    if classes is None:
        classes = _classes_of(roots, options)
    elif classes is not False:
        classes = _checked(classes)
    extra = {**options.extra, "classes": classes}
    return roots, options.changed(extra=extra, listing=listing)


def _folders_of(entry: Entry) -> list[Source]:
    """The folders that it names or matches, unless it has files too, other than notes."""
    if entry.pattern is None:
        return [entry.source] if entry.source.is_folder() else []
    folders = []
    for source in map(entry.source.child, entry.matches):
        if source.is_folder() and "**" not in entry.pattern:
            folders.append(source)
        elif not is_beside_shards(source.name):
            return []
    return folders


def _listings(entries: list[Entry], options: Options) -> dict[str, Listing]:
    """The files by their root: a glob's fixed folder, or what those that are named share."""
    is_file = [not (entry.pattern or entry.source.is_folder()) for entry in entries]
    named = [entry.source for entry, one in zip(entries, is_file, strict=True) if one]
    shared = common_folder([source.parent.path for source in named])
    found: dict[str, list[tuple[str, int]]] = {}
    for entry, is_named in zip(entries, is_file, strict=True):
        # Files of several stores, or of a store and a disk, share no folder.
        is_shared = is_named and entry.source.is_remote == ("://" in shared)
        root = shared if is_shared else (entry.source.parent if is_named else entry.source).path
        sources = map(entry.source.child, entry.outermost()) if entry.pattern else [entry.source]
        files, start = found.setdefault(root, []), len(os.path.join(root, ""))
        for source in sources:
            if not source.is_folder():
                files.append((source.path[start:], source.size()))
                continue
            for path, size in sorted(source.walk(bool, is_hidden), key=lambda f: natural_key(f[0])):
                if not options.exclusion(whole := source.child(path).path):
                    files.append((whole[start:], size))
    return {
        root: Listing(options.source_of(root), ((path, 0, size) for path, size in files))
        for root, files in found.items()
    }


def _subfolders(folder: Source, options: Options) -> set[str]:
    names = (name for name in folder.subfolders() if not is_hidden(name))
    return {name for name in names if not options.exclusion(folder.child(name).path)}


def _classes_of(roots: list[Source], options: Options) -> list[str]:
    inner = [_subfolders(root, options) for root in roots]
    if len(roots) > 1 and not any(inner):  # These are the classes' folders themselves.
        return sorted({root.name for root in roots})
    return sorted(set().union(*inner))


def _checked(chosen: Any) -> list[str]:
    is_list = isinstance(chosen, Iterable) and not isinstance(chosen, str | Set)
    classes = list(chosen) if is_list else [None]
    if not all(isinstance(name, str) for name in classes) or len(set(classes)) < len(classes):
        raise ValueError(
            f"classes must be False, or a list of the folders' names, each once, not {chosen!r:.80}"
        )
    return list(map(str, classes))


def check_classes(shards: Sequence[Any], options: Options, is_given: bool) -> list[str]:
    """Raises where the labels may not be the ones meant. Returns the files that have none."""
    passed_over = []
    pattern = options.extra.get("pattern")
    for shard in shards:
        if unlisted := sorted(shard.labelling.unlisted):
            raise ValueError(
                f"classes= does not list {some_of(unlisted)}, which {shard.path} has files in"
            )
        loose = [name for name in shard.labelling.loose if not is_beside_shards(name)]
        is_flat = shard.count and shard.metadata.get("classes") == [] != options.extra["classes"]
        if len(loose) * 2 > shard.count * (options.listing is None) or (
            is_flat and len(shards) > 1
        ):
            (name,) = loose[:1] or shard.keys[:1]
            raise unsupported(
                shard.source.child(name).path,
                f"it is in no class's folder, though other files are; {_NO_LABELS}, exclude= leaves"
                " it out, and classes= may list the folder that it is in",
            )
        passed_over += [shard.source.child(name).path for name in shard.labelling.loose]
    if pattern is not None and not any(shard.count for shard in shards):
        raise ValueError(f"pattern={pattern!r} matches no file in {shards[0].path}; case matters")
    if not is_given:
        _check_folders(shards, options.extra["classes"])
        for shard in shards:
            _check_beside_train(shard, shards, options)
    return passed_over


def _check_folders(shards: Sequence[Any], classes: list[str]) -> None:
    paths = {tuple(path.split("/")) for shard in shards for path in shard.labelling.folders if path}
    tops, inner = (sorted({path[k] for path in paths if len(path) > k}) for k in (0, 1))
    where, splits = shards[0].source, list(filter(is_split, tops))
    if not paths and len(shards) > 1:
        where, tops = where.parent, sorted({shard.source.name for shard in shards})
        splits = list(filter(is_split, tops))
    # CIFAR-100 has a class "train".
    if splits and (splits == tops or (len(splits) > 1 and any(map(is_train, splits)))):
        opening = f"open one, such as {where.child(splits[0]).path}"
        raise _doubt(where, f"{some_of(splits)} look like splits, not classes; {opening}", inner)
    is_alone = len(tops) == 1 and (len(classes) == 1 or (tops[0],) not in paths)
    if is_alone and inner:
        opening = f"open {where.child(tops[0]).path}"
        raise _doubt(where, f"all its files are in the one folder {tops[0]}; {opening}", inner)
    if len(classes) == 1 < len(shards) and paths:
        names = sorted({shard.source.name for shard in shards})
        raise _doubt(where, f"it and the other folders hold only {tops[0]}/", names)


def _doubt(folder: Source, cause: str, likely: list[str]) -> FormatError:
    example = f", as in classes=[{some_of(list(map(repr, likely)), 5)}]" if likely else ""
    return unsupported(
        folder.path,
        f"{cause}. Or classes= names the folders that are classes{example}; {_NO_LABELS}",
    )


def _check_beside_train(shard: Any, shards: Sequence[Any], options: Options) -> None:
    """A split that lacks a class, or has another, would number the rest differently."""
    folder, classes = shard.source, shard.metadata["classes"]
    if not classes or not is_split(folder.name) or is_train(folder.name):
        return
    with contextlib.suppress(OSError):  # The folder above may not be ours to list.
        for train in map(folder.parent.child, sorted(filter(is_train, folder.parent.subfolders()))):
            theirs = _subfolders(train, options)
            is_opened = any(other.path == train.path for other in shards)
            if theirs and not is_opened and (differing := sorted(theirs ^ set(classes))):
                raise unsupported(
                    folder.path,
                    f"its classes differ from those of {train.path}, in {some_of(differing)}, so"
                    " labels would too; give both the same classes=, such as"
                    f" fastio.open({train.path!r}, 'files').metadata['classes']",
                )
