"""hf://, which huggingface_hub turns into a commit, its files and a URL for each."""

from __future__ import annotations

import asyncio
import errno
import functools
import pickle
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from fastio._base.extras import require
from fastio._storage.remote.messages import RETRY_SECONDS, Address, Stat
from fastio._storage.remote.serving.failures import translated

T = TypeVar("T")

_KEPT_SECONDS = 600  # The Hub signs a file's URL for longer.
_KEPT_LOCATIONS = 16384
_TIMEOUT_SECONDS = 30

_locations: dict[Address, tuple[float, asyncio.Future[Address]]] = {}


def _hub() -> Any:
    return require("huggingface_hub", "hf://")


@functools.cache
def _api(pickled_options: bytes) -> Any:
    options = pickle.loads(pickled_options)
    return _hub().HfApi(endpoint=options.get("endpoint"), token=options.get("token"))


def _parts(address: Address) -> tuple[str, str | None, str]:
    """The repository, its revision and the path."""
    owner, name, *path = address.url.split("/")[3:]
    name, _, revision = name.partition("@")
    return f"{owner}/{name}", unquote(revision) or None, "/".join(path)


def _timeout() -> float:
    return min(max(RETRY_SECONDS.get() / 2, 2), _TIMEOUT_SECONDS)


async def pinned(address: Address) -> str:
    repository, revision, _ = _parts(address)
    info = await asyncio.to_thread(
        lambda: _api(address.options).dataset_info(
            repository, revision=revision, expand=["sha"], timeout=_timeout()
        )
    )
    return f"hf://datasets/{repository}@{info.sha}"


async def listed(address: Address, is_recursive: bool) -> dict[str, Stat | None]:
    repository, commit, path = _parts(address)
    entries = _api(address.options).list_repo_tree(
        repository, path or None, recursive=is_recursive, revision=commit, repo_type="dataset"
    )
    found: dict[str, Stat | None] = {}
    # The library has no time limit for a listing, so each entry has one here.
    while entry := await asyncio.wait_for(asyncio.to_thread(next, entries, None), _timeout()):
        is_file = hasattr(entry, "blob_id")
        if is_file or not is_recursive:
            stat = Stat(entry.size, entry.blob_id, 0) if is_file else None
            found[entry.path[len(path) :].lstrip("/")] = stat
    return found


def _locate(address: Address) -> Address:
    hub, api = _hub(), _api(address.options)
    repository, commit, path = _parts(address)
    url = hub.hf_hub_url(
        repository, path, repo_type="dataset", revision=commit, endpoint=api.endpoint
    )
    location = hub.get_hf_file_metadata(
        url, token=api.token, timeout=_timeout(), endpoint=api.endpoint, headers={"Accept": "*/*"}
    ).location
    client = dict(pickle.loads(address.options).get("client_options") or {})
    if urlsplit(location).netloc == urlsplit(url).netloc:  # The token goes to no other host.
        headers = hub.utils.build_hf_headers(token=api.token)
        client["default_headers"] = {**client.get("default_headers", {}), **headers}
    return Address(address.name, location, pickle.dumps({"client_options": client}))


async def at_location(address: Address, request: Callable[[Address], Awaitable[T]]) -> T:
    """Makes the request of the file's URL, and of a new one if that has expired."""
    is_fresh = False
    while True:
        kept = _locations.get(address)
        if kept is None or time.monotonic() - kept[0] > _KEPT_SECONDS:
            if len(_locations) >= _KEPT_LOCATIONS:
                _locations.clear()
            locating = asyncio.ensure_future(asyncio.to_thread(_locate, address))
            kept = _locations[address] = time.monotonic(), locating
            is_fresh = True
        there = address
        try:
            there = await asyncio.shield(kept[1])
            return await request(there)
        except Exception as error:
            failure = translated(error, there)
        is_refused = getattr(failure, "errno", 0) == errno.EACCES
        if (there is address or is_refused) and _locations.get(address) is kept:
            del _locations[address]
        if is_fresh or there is address or not is_refused:
            raise failure
