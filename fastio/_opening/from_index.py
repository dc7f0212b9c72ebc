"""Opening a dataset by its index: where its shards are now, and the options that open them."""

from __future__ import annotations

import dataclasses
import errno
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from fastio import _formats
from fastio._base.failures import unsupported
from fastio._formats.base import Options
from fastio._formats.listing import Listing
from fastio._opening.discovery import spelled_out, without_short_shard
from fastio._storage.remote import urls
from fastio._storage.remote.session import Session
from fastio._storage.source import Source
from fastio._views.descriptions import Descriptions
from fastio._views.index_file import IndexFile
from fastio._views.shard_set import ShardSet

# These let data run code or name other files, so only the user can give them, at each opening.
GRANTS = ("external",)

_is_bucket = re.compile(r"[a-z0-9]+://[\w.-]+").fullmatch


def below(root: str, name: str) -> str:
    """With no root, names are whole paths."""
    return f"{root.rstrip('/')}/{name}" if root and name else root or name


def renamed(described: Descriptions, rename: Callable[[str], str]) -> Descriptions:
    files = {k: list(map(rename, paths)) for k, paths in described.files.items()}
    return described._replace(paths=list(map(rename, described.paths)), files=files)


def open_index(
    source: Source, named: str | None, given: Options, exclude: Any, drop_short_shard: bool
) -> ShardSet:
    assert given.session is not None
    if exclude:
        raise ValueError(f"{source.path} is an index; give exclude= to fastio.index instead")
    index, extra = IndexFile(source, given.session), dict(given.extra)
    header, data = index.header(), extra.pop("data", None)
    with index.reading():
        format, root = str(header["format"]), str(header["root"])
        described = Descriptions.from_value(header["shards"])
        options = _stored_options(header, given)
        withheld = set(header["options"]["withheld"])
        moved_root = _beside(source, header, described.paths[0], given) if data is None else None
    if format not in _formats.NAMES:
        raise unsupported(source.path, f"it is an index of {format!r:.40} files; upgrade fastio")
    if named not in (None, format):
        raise ValueError(f"{source.path} is an index of {format}, not of {named}")
    if data is None:
        place = _placing(moved_root or root, root, given.session)
        _check_place(source, header, moved_root or root, described, options)
        index.is_in_place = moved_root is None
    else:
        place = _placing_as_given(data, root, described, given)
        index.is_in_place = place(described.paths[0]) == below(root, described.paths[0])
    described = renamed(described, place)
    options = _with_given(source, format, withheld, options, extra, place)
    if drop_short_shard:
        described = without_short_shard(described)
    is_remote = any(map(urls.is_url, described.paths[:1] if root else described.paths))
    if format == "files":  # The core opens those on a disk itself, but none in a store.
        traits = [
            one._replace(has_segment=not is_remote, is_native=not is_remote)
            for one in described.traits
        ]
        described = described._replace(traits=traits)
    with index.reading():
        index.take(header, described)
        passed_over = [below(moved_root or root, str(name)) for name in header["passed_over"]]
    if options.listing is not None:  # Each is read from the index when its shard opens.
        listing = {path: Listing(options.source_of(path), ()) for path in described.paths}
        options = options.changed(listing=listing)
    options = options if is_remote else options.changed(session=None)
    files = ShardSet(format, options, described, index)
    files.passed_over = passed_over
    return files


def _stored_options(header: Mapping[str, Any], given: Options) -> Options:
    stored = header["options"]
    fields, schema = stored["fields"], stored["schema"]
    if not all(isinstance(name, str | int) for name in fields or ()):
        raise ValueError("a field's name is neither text nor a number")
    return dataclasses.replace(
        given,
        fields=None if fields is None else tuple(fields),
        extra=dict(stored["extra"]),
        is_format_named=True,
        partial=bool(stored["partial"]),
        listing={} if stored["is_listed"] else None,
        partitions=tuple((str(name), str(kind)) for name, kind in stored["partitions"]),
        schema=None if schema is None else bytes(memoryview(schema)),
    )


def _with_given(
    source: Source,
    format: str,
    withheld: set[str],
    options: Options,
    given: Mapping[str, Any],
    place: Callable[[str], str],
) -> Options:
    """The format's own options are those of the index, but for those that it can't hold."""
    kinds = {option.name: option.kind for option in _formats.load(format).options}
    extra = {name: value for name, value in options.extra.items() if name not in GRANTS}
    if unknown := sorted(map(str, extra.keys() - {"record", *kinds})):
        raise unsupported(source.path, f"{format} has no option {unknown[0]!r:.40}; upgrade fastio")
    for name, value in extra.items():
        if kinds.get(name) == "path" and value is not None:
            extra[name] = place(str(value))
    lacking = [name for name in kinds if name in withheld]
    for name in lacking:
        if name not in given:
            raise ValueError(
                f"{source.path} was made with {name}=, which an index can't hold; give it again"
            )
    for name, value in given.items():
        if name in lacking or (name in GRANTS and name in kinds):
            extra[name] = value
        elif value is not None and plain_option(name, value) != extra.get(name):
            made = f"{name}={extra[name]!r:.80}" if name in extra else f"no {name}="
            raise ValueError(f"{source.path} was made with {made}; give others to fastio.index")
    return options.changed(extra=extra)


def plain_option(name: str, value: Any) -> Any:
    """In the form that an index holds it in."""
    if name == "dtype" and value is not None and not isinstance(value, str):
        return str(np.dtype(value))
    return list(value) if isinstance(value, tuple) else value


def _beside(index: Source, header: Mapping[str, Any], first: str, options: Options) -> str | None:
    """The data's folder, where it has been moved or copied together with its index."""
    if header["relative_root"] is None or index.path == header["path"]:
        return None
    place, path = urls.split(index.path) if index.is_remote else ("", index.path)
    folder = posixpath.join("/", posixpath.dirname(path), header["relative_root"])
    if "?" in folder or "?" in first:
        return None
    root = (place + posixpath.normpath(folder)).rstrip("/") or "/"
    try:
        is_there = options.source_of(_placing(root, header["root"], None)(first)).exists()
    except PermissionError:
        return None
    return root if is_there and root != header["root"] else None


def _placing(root: str, old_root: str, session: Session | None) -> Callable[[str], str]:
    """What gives a name's path below `root`, which may have a login or a query."""
    is_web, was_web = bool(urls.is_web(root)), bool(urls.is_web(old_root))
    if root and not (is_web or was_web):  # It is called for every shard, in every process.
        prefix = f"{root.rstrip('/')}/"
        return lambda name: prefix + name if name else root
    folder, mark, query = root.partition("?") if is_web else (root, "", "")

    def place(name: str) -> str:
        if is_web != was_web:
            name = quote(name) if is_web else unquote(name.partition("?")[0])
        path = below(folder, name.partition("?")[0] if query else name) + mark + query
        has_more = (is_web or not root) and ("?" in path or "@" in path) and urls.is_web(path)
        return session.adopt(path) if has_more and session else path

    return place


def _placing_as_given(
    data: Any, root: str, described: Descriptions, options: Options
) -> Callable[[str], str]:
    """`data` is the folder that has taken the place of `root`, or lists every shard."""
    assert options.session is not None
    texts, names = spelled_out(data, options.session), described.paths
    sources = list(map(options.source_of, texts))
    if len(texts) == len(names) and (len(names) > 1 or sources[0].is_file()):
        paths = {name: source.path for name, source in zip(names, sources, strict=True)}
        for k, others in described.files.items():
            folder = sources[k].parent if names[k] in others else sources[k]
            paths = {n: folder.child(posixpath.basename(n)).path for n in others} | paths
        return lambda name: paths.get(name, sources[0].path)
    if len(texts) != 1 or not root:
        either = f"the folder that stands for {root}, or " if root else ""
        raise ValueError(f"data= must be {either}a list of all {len(names):,} shards, in order")
    if not (sources[0].is_remote or sources[0].is_folder()):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), texts[0])
    return _placing(options.session.url_of(sources[0].path), root, options.session)


def _check_place(
    index: Source, header: Mapping[str, Any], root: str, described: Descriptions, options: Options
) -> None:
    """An index must not choose where the user's keys go, or which of their files are read."""
    assert options.session is not None
    names = [*described.paths, *(name for some in described.files.values() for name in some)]
    names += [value for value in options.extra.values() if isinstance(value, str)]
    places = {urls.split(p)[0] if urls.is_url(p) else "" for p in ([root] if root else names)}
    own = urls.split(index.path)[0] if index.is_remote else ""
    advice = f"data={root!r} does" if root else "data= does, as a list of its shards"
    if header.get("has_keys"):
        raise ValueError(
            f"the URLs of {index.path}'s shards had keys in them, which it does not hold; give them"
            " as data="
        )
    for place in places - {own}:
        if not place:
            if options.listing is not None or header["format"] == "files":
                raise ValueError(
                    f"{index.path} lists files on this machine, which an index in a store does not"
                    f" get to choose; {advice}"
                )
            continue
        if not (urls.is_web(place) or _is_bucket(place)):
            raise unsupported(index.path, f"{place!r:.80} is no bucket")
        is_same_service = place.partition(":")[0] == own.partition(":")[0] or not own
        if options.session.options and (urls.is_web(place) or not is_same_service):
            raise ValueError(
                f"{index.path} says that its shards are at {urls.shown(place)}, but an index does"
                f" not get to choose where storage_options go; {advice}"
            )
