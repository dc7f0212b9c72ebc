"""What one `fastio.open` knows of its stores: the options, the listings and the versions."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fastio._base.extras import imported
from fastio._base.handles import Sealed
from fastio._storage.remote import urls

if TYPE_CHECKING:  # Local data has a session too, and needs none of this.
    from fastio._storage.remote.helper import Helper
    from fastio._storage.remote.messages import Address, Stat

    Folder = dict[str, Stat | None]  # by name; None for a folder

_MOST_STATS = 2**17  # Where each record names an object, they would grow with the records.


class Session:
    """Everything here is by an object's name, which holds no secret.

    Pickled, it keeps the versions of what was opened, so that a worker reads the same ones. With
    secrets, it pickles only for another process, unless `pickle_secrets` is true.
    """

    def __init__(
        self, storage_options: Mapping[str, Any] | None, pickle_secrets: bool = False
    ) -> None:
        if not (storage_options is None or isinstance(storage_options, Mapping)):
            raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
        self.options = dict(storage_options or {})
        self._pickle_secrets = bool(pickle_secrets)
        self._urls: dict[str, str] = {}  # of those on the web that have a login or a query
        self._commits: dict[str, str] = {}  # each repository on the Hub, with its commit
        self._opened: dict[str, Stat] = {}
        # The rest is not pickled.
        self.is_used = False
        self._stats: dict[str, Stat | None] = {}
        self._folders: dict[str, Folder] = {}
        self._walked: set[str] = set()
        self._helper: Helper | None = None
        self._pickled_options = b""
        self._is_opening = False
        self._outage: OSError | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if not (self._pickle_secrets or _part("secrets").is_sending.get()) and (
            held := self._secret()
        ):
            raise pickle.PicklingError(
                f"{held}, which a pickle would give away; put the keys in the environment instead,"
                " or open it with pickle_secrets=True. A checkpoint needs only loader.state_dict()"
            )
        state = self.options, self._urls, self._commits, self._opened
        return Session, (None, self._pickle_secrets), state

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        return self  # It only remembers, so copies of a dataset can share it.

    def __setstate__(self, state: Any) -> None:
        self.options, self._urls, self._commits, self._opened = state
        _let_workers_have_secrets()

    def _secret(self) -> str | None:
        """Where it has one, for a message."""
        secrets = _part("secrets")
        for name, url in self._urls.items():
            if list(secrets.secrets_in_url(url)):
                return f"the URL of {name} has a login or a key in it"
        if list(secrets.secrets_in(self.options)):
            return f"the storage_options of {next(iter(self._opened), 'a dataset')} have a secret"
        return None

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Within the block, each object that is opened has its version noted for later reads.

        The search for shards passes over a file that it can't read. A store that is out of reach
        must not pass for that, nor be waited for anew at each file.
        """
        self._is_opening, self._outage = True, None
        try:
            yield
        except Exception:
            if self._outage is None:
                raise
        finally:
            self._is_opening = False
        if self._outage is not None:
            raise self._outage from None

    def adopt(self, url: str) -> str:
        """The name that stands for it from now on."""
        self.is_used = True
        _let_workers_have_secrets()
        if url in self._urls:
            return url
        name = first = urls.name_of(url)
        if not urls.is_web(url) or name == url:
            return name
        count = 1
        while self._urls.setdefault(name, url) != url:  # Only their queries tell them apart.
            name = f"{first}#{(count := count + 1)}"
        return name

    def url_of(self, name: str) -> str:
        """With its login and query. Any other name or path is given back."""
        return self._urls.get(name, name)

    def adopt_all(self, texts: list[str]) -> list[str]:
        """The paths as they are, and names for the URLs."""
        if not any(map(urls.is_url, texts)):
            return texts
        on_web = set(filter(urls.is_web, texts))
        # A plain URL keeps its own name, which another would take that only adds a query to it.
        for name in on_web & {name for url in on_web if (name := urls.name_of(url)) != url}:
            self._urls.setdefault(name, name)
        return [self.adopt(text) if urls.is_url(text) else text for text in texts]

    @property
    def helper(self) -> Helper:
        if self._helper is None:
            self._helper = _part("helper").current_helper(self.options)
        return self._helper

    def call(self, function: str, name: str, *arguments: Any, is_quiet: bool = False) -> Any:
        if self._is_opening and self._outage is not None:
            raise self._outage
        try:
            try:
                return self.helper.call(function, name, *arguments, is_quiet=is_quiet)
            except PermissionError:
                if self.helper is _part("helper").current_helper(self.options):
                    raise
                self._helper = None  # The environment may have newer keys.
                return self.helper.call(function, name, *arguments, is_quiet=is_quiet)
        except OSError as error:
            if self._is_opening and error.errno in (errno.ETIMEDOUT, errno.EIO):
                self._outage = error
            raise

    def address(self, name: str) -> Address:
        if not self._pickled_options:
            try:
                self._pickled_options = pickle.dumps(self.options)
            except (pickle.PicklingError, AttributeError, TypeError):
                raise TypeError("storage_options must pickle: another process fetches") from None
        url, address_of = self._urls.get(name, name), _part("messages").Address
        if name.startswith("hf://"):
            repository = _repository(name)
            if repository not in self._commits:
                pinned = self.call("pin", name, address_of(name, repository, self._pickled_options))
                self._commits.setdefault(repository, pinned)
            url = self._commits[repository] + name[len(repository) :]
        return address_of(name, url, self._pickled_options)

    def stat(self, name: str) -> Stat | None:
        """None where there is no such object."""
        parent, _, last = name.rpartition("/")
        while True:  # Another thread's look may push it out again.
            for known in (self._opened, self._stats):
                if name in known:
                    return known[name]
            if parent in self._folders:
                return self._folders[parent].get(last)
            self.look_at([name])

    def look_at(self, names: Iterable[str]) -> None:
        """Finds out what these are, all at once."""
        unknown = [
            name
            for name in names
            if not (name in self._opened or name in self._stats)
            and name.rpartition("/")[0] not in self._folders
        ]
        if unknown and len(self._stats) > _MOST_STATS and not self._is_opening:
            self._stats = dict(list(self._stats.copy().items())[_MOST_STATS // 2 :])
        if unknown:
            found = self.call("look", unknown[0], list(map(self.address, unknown)))
            for name, (stat, listed) in zip(unknown, found, strict=True):
                if listed is not None:
                    self._folders.setdefault(name, listed)
                self._stats.setdefault(name, stat)

    def is_folder(self, name: str) -> bool:
        if self.stat(name) is not None:
            return False
        parent, _, last = name.rpartition("/")
        return bool(self._folders.get(name)) or last in self._folders.get(parent, ())

    def folder(self, name: str) -> Folder:
        if name not in self._folders:
            listed = {} if urls.is_web(name) else self.call("list", name, self.address(name), False)
            self._folders.setdefault(name, listed)
        return self._folders[name]

    def list_below(self, name: str) -> None:
        """Lists every folder below this one, in one pass."""
        if urls.is_web(name) or any(f"{name}/".startswith(f"{top}/") for top in self._walked):
            return
        if name in self._folders and None not in self._folders[name].values():
            return  # It has been listed, and holds no folder.
        folders: dict[str, Folder] = {name: {}}
        for path, stat in self.call("list", name, self.address(name), True).items():
            parent, _, last = f"{name}/{path}".rpartition("/")
            while parent not in folders:
                folders[parent] = {last: stat}
                (parent, _, last), stat = parent.rpartition("/"), None
            if stat is None or stat.size:
                folders[parent][last] = stat
            else:  # Some tools mark a folder with an empty object.
                folders[parent].setdefault(last, stat)
        self._folders = {**folders, **self._folders}
        self._walked.add(name)

    def version(self, name: str) -> Stat:
        """Of an object that is about to be read."""
        stat = self.stat(name)
        if stat is None:
            code = errno.EISDIR if self.is_folder(name) else errno.ENOENT
            raise OSError(code, os.strerror(code), name)
        if self._is_opening:
            self._opened[name] = stat
        return stat


def _part(name: str) -> ModuleType:
    return imported(f"fastio._storage.remote.{name}")


@functools.cache
def _let_workers_have_secrets() -> None:
    imported("multiprocessing.reduction").ForkingPickler.register(Sealed, _reduce_with_secrets)


def _reduce_with_secrets(sealed: Sealed) -> tuple[Any, ...]:
    with _part("secrets").sending():
        return sealed.__reduce__()


def _repository(name: str) -> str:
    steps = name.split("/")
    if len(steps) < 5 or steps[2] != "datasets" or not all(steps[3:5]):
        raise ValueError(f"{name}: a dataset on the Hub is hf://datasets/OWNER/NAME[@REVISION]/...")
    return "/".join(steps[:5])
