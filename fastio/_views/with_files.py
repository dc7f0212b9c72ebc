"""The view behind `ds.with_files`."""

from __future__ import annotations

import datetime
import functools
import itertools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio._base.failures import bad_record, failure, place
from fastio._base.layouts import Name
from fastio._core import FileRows, Request, values_in
from fastio._storage.remote import urls
from fastio._storage.remote.session import Session
from fastio._storage.source import Source
from fastio._views.numbering import Indices
from fastio._views.path_templates import Template
from fastio._views.reader import Reader
from fastio._views.replacing import Replacing
from fastio.errors import CorruptDataError


class WithFiles(Replacing):
    def __init__(
        self,
        parent: Reader,
        field: Name,
        template: str | os.PathLike[str],
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(parent, [field], [field])
        self.template = Template(template, _session_for(parent, template, storage_options))
        self.native &= self.template.session is None

    def _named(self, records: Request, indices: Indices) -> tuple[list[str], list[str]]:
        """The values as text, and the paths below the folder that they give."""
        texts = self._texts(values_in(records, self.inputs[0]), indices)
        names = self.template.names(texts)
        if len(names) != len(texts) or not self.template.are_within(names):
            self._refuse(texts, indices)
        return texts, names

    def sources(self, indices: Indices) -> list[Source]:
        """The file that each of some records names, which need not exist."""
        return self.template.sources(self._named(self.parent.filled(indices), indices)[0])

    def _made(self, records: Request, indices: Indices) -> list[Any]:
        texts, names = self._named(records, indices)
        missing = functools.partial(self._missing, texts, indices)
        files: list[Any]
        if self.template.session is None:
            files = self.template.paths(names)
        elif None in (files := self.template.fetched(texts)):
            raise missing(files.index(None))
        return [FileRows(len(files), files, indices, missing)]

    def _texts(self, values: list[Any], indices: Indices) -> list[str]:
        spec, kinds = self.template.spec, set(map(type, values))
        if kinds == {str} and not spec:
            return values
        for kind in kinds:
            if not issubclass(kind, str | bytes | int | np.integer | datetime.date) or kind is bool:
                k = list(map(type, values)).index(kind)
                if values[k] is None:
                    raise bad_record(self._error(indices[k], "is null, so it names no file"))
                raise ValueError(
                    f"{self._where(indices[k])} holds {values[k]!r:.40}, but only text and integers"
                    " name files; for a CSV file, types= can keep a column as text"
                )
        if any(issubclass(kind, bytes) for kind in kinds):
            values = [os.fsdecode(one) if isinstance(one, bytes) else one for one in values]
        try:
            return list(map(format, values, itertools.repeat(spec)))
        except ValueError as error:
            cause = f"does not fit the template's {{:{spec}}}: {error}"
            raise ValueError(f"{self._where(indices[0])} {cause}") from None

    def _refuse(self, texts: list[str], indices: Indices) -> None:
        for text, index in zip(texts, indices, strict=True):
            if "\0" in text:
                raise bad_record(self._error(index, f"holds {text!r:.200}, which names no file"))
            if not self.template.are_within(self.template.names([text])):
                advice = "; '/{}' takes absolute paths" if text.startswith("/") else ""
                cause = f"holds {text!r:.200}, which leads out of {self.template.folder}{advice}"
                raise self._error(index, cause)

    def _missing(self, texts: list[str], indices: Indices, k: int) -> Exception:
        path = self.template.folder + self.template.names([texts[k]])[0]
        cause = f"holds {texts[k]!r:.200}, but there is no file {path:.1000}"
        return bad_record(self._error(indices[k], cause))

    def _where(self, index: int) -> str:
        return f"{place(*self.place_of(index))}: field {self.inputs[0]!r}"

    def _error(self, index: int, predicate: str) -> CorruptDataError:
        path, number = self.place_of(index)
        return failure(CorruptDataError, path, f"field {self.inputs[0]!r} {predicate}", number)

    def fetch_ahead(self, indices: Indices) -> None:
        self.parent.fetch_ahead(indices)
        if self.template.session is not None and self.parent.native and len(indices):
            self._made(self.parent.filled(indices), indices)

    def describe(self) -> str:
        return f"{self.parent.describe()} with files in {self.template.folder!r}"


def _session_for(parent: Reader, template: Any, options: Mapping[str, Any] | None) -> Session:
    """The options that opened the records serve for files in the same bucket, and for no others."""
    text = urls.spelled(template)
    if options is None and urls.is_url(text):
        for files, _ in parent.shard_sets():
            session, bucket = files.options.session, urls.split(urls.name_of(text))[0]
            if session is not None and urls.split(files.paths[0])[0] == bucket:
                return session
    return Session(options)
