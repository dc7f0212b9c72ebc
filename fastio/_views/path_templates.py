"""Paths and URLs that are made of a template and a value, and never leave the template's folder."""

from __future__ import annotations

import os
import posixpath
import re
import string
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from fastio._core import File
from fastio._storage.local import LocalSource, source_of
from fastio._storage.remote import urls
from fastio._storage.remote.session import Session
from fastio._storage.remote.source import RemoteSource, fetch_parts
from fastio._storage.source import Source

# Of paths below a folder, each of which has a null before and after it.
_leads_out = re.compile(r"\0/|[\0/]\.\.[\0/]").search
_has_parent_step = re.compile(r"[\0/]\.\.[\0/]").search


class Template:
    """A path or a URL with `{}` in it. Its folder is all that comes before that, up to a slash."""

    def __init__(self, template: str | os.PathLike[str], session: Session) -> None:
        text = urls.spelled(template)
        try:
            parts = list(string.Formatter().parse(text))
        except ValueError:
            parts = []
        places = [k for k, (_, name, _, _) in enumerate(parts) if name is not None]
        if len(places) != 1 or parts[places[0]][1] not in ("", "0") or parts[places[0]][3]:
            raise ValueError(
                f"the template must have one {{}}, as 'images/{{}}.jpg' has, and any other brace"
                f" doubled, but it is {urls.shown(text)!r}"
            )
        before = "".join(part[0] for part in parts[: places[0] + 1])
        after = "".join(part[0] for part in parts[places[0] + 1 :])
        self.spec = parts[places[0]][2] or ""
        self.session = session if urls.is_url(text) else None
        self._on_web = None  # the name under which the session keeps it, with its secrets
        is_in_query = urls.is_web(text) and ("?" in before or "#" in before)
        if self.session is not None and (is_in_query or "/" not in before.partition("://")[2]):
            raise ValueError(f"{urls.shown(text)}: the template's {{}} must be in the URL's path")
        if urls.is_web(text):
            self._on_web = session.adopt(f"{before}{{}}{after}")
            before, _, after = self._on_web.partition("{}")
        folder, slash, self._before = before.rpartition("/")
        self.folder = source_of(folder or slash or ".", session).path.rstrip("/") + "/"
        self._after = after

    def names(self, texts: Sequence[str]) -> list[str]:
        """The paths below the folder that these values give."""
        joined = f"{self._after}\0{self._before}".join(texts)
        return f"{self._before}{joined}{self._after}".split("\0")

    def are_within(self, names: Sequence[str]) -> bool:
        search = _has_parent_step if self.folder == "/" else _leads_out
        return not search("\0".join(["", *names, ""]))

    def paths(self, names: Sequence[str]) -> list[bytes]:
        """On a disk."""
        return os.fsencode(self.folder + f"\0{self.folder}".join(names)).split(b"\0")

    def sources(self, texts: Sequence[str]) -> list[Source]:
        if self.session is None:
            return [LocalSource(self.folder + name) for name in self.names(texts)]
        session = self.session
        if self._on_web is None:
            names = map(posixpath.normpath, self.names(texts))
            return [RemoteSource(self.folder + name, session) for name in names]
        url = session.url_of(self._on_web)
        # A session keeps each URL that has a secret, for as long as it lasts.
        if url != self._on_web:
            session = Session(session.options)
        each = (url.replace("{}", quote(os.fsencode(text)), 1) for text in texts)
        return [RemoteSource(session.adopt(one), session) for one in each]

    def fetched(self, texts: Sequence[str]) -> list[File | None]:
        """In a store: the objects, which are fetched all at once. None for one that is missing."""
        sources: list[Any] = self.sources(texts)
        fetch_parts(
            sources[0].session,
            list({source.path: None for source in sources}),
            lambda size: [(0, size)],
        )
        return [source.open("pread") if source.is_file() else None for source in sources]
