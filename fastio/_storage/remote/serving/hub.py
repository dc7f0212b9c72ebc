"""hf://: a commit, its files, and a URL for each. huggingface_hub has the token and endpoint."""

from __future__ import annotations

import errno
import functools
import json
import pickle
import re
from typing import Any
from urllib.parse import quote, unquote, urljoin

from fastio._base.extras import require
from fastio._storage.remote.messages import Address, OptionsError, Stat
from fastio._storage.remote.serving import options, web

Listed = dict[str, Stat | None]

_NEXT = re.compile(r'<([^>]*)> *; *rel="?next')


def _library(module: str) -> Any:
    return require(f"huggingface_hub.{module}", "hf://")


@functools.lru_cache(16)
def _access(pickled_options: bytes) -> tuple[str, dict[str, str]]:
    given = pickle.loads(pickled_options)
    headers = _library("utils").build_hf_headers(token=given.get("token"))
    endpoint = given.get("endpoint") or _library("constants").ENDPOINT
    return endpoint.rstrip("/"), {name.title(): value for name, value in headers.items()}


def _parts(address: Address) -> tuple[str, str, str]:
    """The repository, its revision and the path."""
    owner, name, *path = address.url.split("/")[3:]
    name, _, revision = name.partition("@")
    if {".", ".."} & set(path):
        raise OptionsError(f"{address.name}: a path on the Hub has no step . or ..")
    return f"{owner}/{name}", unquote(revision), "/".join(path)


def _request(address: Address, path: str) -> web.Request:
    if _library("constants").HF_HUB_OFFLINE:
        cause = "HF_HUB_OFFLINE is set, so the Hub is not asked; unset it, or open a local copy"
        raise OSError(errno.EIO, cause, address.name)
    with options.checked(address):
        _library("utils").validate_repo_id(_parts(address)[0])
        endpoint, headers = _access(address.options)
    return web.Request(address, f"{endpoint}/{path}", headers, is_shared=True)


def file_of(address: Address) -> web.Request:
    repository, commit, path = _parts(address)
    return _request(address, f"datasets/{repository}/resolve/{commit}/{quote(path)}")


async def _json(request: web.Request, url: str) -> tuple[Any, str | None]:
    """Also the URL of the next page."""
    async with web.get(request, at=url) as reply:
        body, following = await reply.read(), _NEXT.search(reply.headers.get("Link", ""))
    try:
        return json.loads(body), following and urljoin(url, following[1])
    except ValueError:
        cause = "the server's answer is not the Hub's; check HF_ENDPOINT, and any proxy"
        raise OSError(errno.EIO, cause, request.address.name) from None


async def pinned(address: Address) -> str:
    repository, revision, _ = _parts(address)
    chosen = f"/revision/{quote(revision, safe='')}" if revision else ""
    request = _request(address, f"api/datasets/{repository}{chosen}?expand=sha")
    return f"hf://datasets/{repository}@{(await _json(request, request.url))[0]['sha']}"


async def page_of(
    address: Address, is_recursive: bool, url: str | None
) -> tuple[Listed, str | None]:
    """A page of a folder's listing, by default the first, and the URL of the next."""
    repository, commit, path = _parts(address)
    folder = f"/{quote(path, safe='')}" if path else ""
    request = _request(
        address, f"api/datasets/{repository}/tree/{commit}{folder}?recursive={is_recursive}"
    )
    entries, following = await _json(request, url or request.url)
    found: Listed = {}
    for entry in entries:
        is_file = entry["type"] == "file"
        if is_file or not is_recursive:
            stat = Stat(entry["size"], entry["oid"], 0) if is_file else None
            found[entry["path"][len(path) :].lstrip("/")] = stat
    return found, following
