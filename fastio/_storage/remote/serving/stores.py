"""obstore's clients, and the requests that are made of them."""

from __future__ import annotations

import base64
import datetime
import functools
import os
import pickle
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from fastio._base.extras import require
from fastio._storage.remote import urls
from fastio._storage.remote.messages import RETRY_SECONDS, Address, OptionsError, Stat
from fastio._storage.remote.serving import hub
from fastio._storage.remote.serving.failures import changed, scrubbed
from fastio._storage.remote.settings import flattened

_LONGEST_STALL_SECONDS = 30


def obstore(module: str = "obstore") -> Any:
    return require(module, "A URL")


def store_of(address: Address) -> tuple[Any, str]:
    """A client, and the path to ask it for."""
    try:
        if not urls.is_web(address.url):
            place, path = urls.split(address.url)
            return _client(place, address.options, None), path
        parts = urlsplit(address.url)
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        login = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        # obstore takes a query, or a path that is encoded in its own way, only as a client's root.
        if parts.query or "%" in parts.path or "//" in parts.path or parts.path.endswith("/"):
            root = f"{place}{parts.path}" + (f"?{parts.query}" if parts.query else "")
            return _client(root, address.options, login), ""
        return _client(place, address.options, login), parts.path.lstrip("/")
    except ImportError:
        raise
    except Exception as error:
        cause = scrubbed(str(error), address)
        raise OptionsError(f"{address.name}: check the URL and storage_options: {cause}") from None


@functools.lru_cache(256)
def _client(root: str, pickled_options: bytes, login: str | None) -> Any:
    options = pickle.loads(pickled_options)
    given = options.pop("client_options", None) or {}
    stall_seconds = min(max(RETRY_SECONDS.get() / 4, 0.5), _LONGEST_STALL_SECONDS)
    client = {
        "allow_http": root.startswith("http://") or _has_plain_endpoint(options),
        "read_timeout": datetime.timedelta(seconds=stall_seconds),
        "connect_timeout": datetime.timedelta(seconds=stall_seconds),
        "timeout": datetime.timedelta(days=7),  # A slow download is no fault. A stall is.
        **given,
    }
    if login:
        client["default_headers"] = {**client.get("default_headers", {}), "Authorization": login}
    # Retries are the call's, which also sees a stall, and what its other requests achieve.
    retries = options.pop("retry_config", None) or {"max_retries": 0}
    stores = obstore("obstore.store")
    if urls.is_web(root):
        return stores.HTTPStore(root, client_options=client, retry_config=retries)
    return stores.from_url(root, client_options=client, retry_config=retries, **options)


def _has_plain_endpoint(options: Mapping[str, Any]) -> bool:
    settings = {**os.environ, **flattened(options)}
    return any(
        "emulator" in name.lower()
        or (("endpoint" in name.lower() or "base_url" in name.lower()) and "http://" in str(value))
        for name, value in settings.items()
    )


def stat_of(meta: Mapping[str, Any], is_ranged: bool = True) -> Stat:
    return Stat(meta["size"], meta["e_tag"], meta["last_modified"].timestamp(), is_ranged)


def _bare(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')


async def get(address: Address, stat: Stat, span: tuple[int, int] | None) -> Any:
    """The reply, before its body, once it is seen to be of that version."""
    options: dict[str, Any] = {} if span is None else {"range": span}
    if address.url.startswith("hf://"):  # A commit never changes.
        return await hub.at_location(
            address, lambda there: get(there, Stat(stat.size, None, 0), span)
        )
    if stat.etag and not stat.etag.startswith("W/"):  # A weak one never matches.
        options["if_match"] = '"' + stat.etag.strip('"') + '"'
    store, path = store_of(address)
    try:
        reply = await obstore().get_async(store, path, options=options)
    except obstore("obstore.exceptions").PreconditionError:
        if not urls.is_web(address.url):  # Some servers say the same of one that is deleted.
            await obstore().head_async(store, path)
        raise
    # Not every server heeds If-Match.
    found = stat_of(reply.meta)
    if stat.etag and found.etag and not stat.etag.startswith("W/unknown"):
        is_same = _bare(stat.etag) == _bare(found.etag)
    else:
        are_known = stat.modified and found.modified
        is_same = not are_known or int(stat.modified) == int(found.modified)
    if not is_same or found.size != stat.size:
        raise changed(address)
    return reply
