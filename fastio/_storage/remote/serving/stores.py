"""obstore's clients, which serve buckets."""

from __future__ import annotations

import datetime
import errno
import functools
import os
import pickle
import re
from collections.abc import Mapping
from typing import Any

from fastio._base.extras import require
from fastio._storage.remote import urls
from fastio._storage.remote.messages import RETRY_SECONDS, Address, OptionsError, Stat
from fastio._storage.remote.serving import options, profiles
from fastio._storage.remote.serving.failures import NO_KEYS, NoKeysError
from fastio._storage.remote.settings import plain_name

_is_unreachable = re.compile(r"//|(^|/)\.\.?(/|$)|[\0-\x1f\x7f]").search
_names_endpoint = re.compile(r"endpoint(_url)?(_s3)?|base_url").fullmatch
_is_in_a_header = re.compile(r"access_key_id|(session_|bearer_)?token|(default_)?region").fullmatch
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}

regions: dict[tuple[str, bytes], str] = {}  # by bucket and options, where S3 has named another


def obstore(module: str = "obstore") -> Any:
    return require(module, "A URL")


def store_of(address: Address, retries: int = 0, **overrides: str) -> tuple[Any, str]:
    """A client, and the path to ask it for. It tries each request `retries` times more itself."""
    place, path = urls.split(address.url)
    if _is_unreachable(path):
        raise OptionsError(
            f"{address.name}: a key with //, a step . or .., or a control character can't be read;"
            " in a bucket, these are part of the key. Leave them out of the URL"
        )
    if region := regions.get((place, address.options)):
        overrides["region"] = region
    with options.checked(address):
        try:
            return _client(place, address.options, retries, **overrides), path
        except NoKeysError:
            raise OSError(errno.EACCES, NO_KEYS, address.name) from None


@functools.lru_cache(256)
def _client(place: str, pickled_options: bytes, retries: int, **overrides: str) -> Any:
    given, client = options.split(pickle.loads(pickled_options))
    given = {name: v for name, v in given.items() if plain_name(name) not in overrides} | overrides
    scheme = place.partition(":")[0]
    if scheme == "s3":
        given |= profiles.additions({plain_name(name): value for name, value in given.items()})
        given = {name: value for name, value in given.items() if plain_name(name) != "profile"}
    if scheme == "gs":  # Or Google unpacks what is stored so, and serves no range of it.
        client["default_headers"] = {"Accept-Encoding": "gzip", **client.get("default_headers", {})}
    variables = {name: v for name, v in os.environ.items() if name.startswith(_PREFIXES[scheme])}
    _check({**variables, **given})
    client.setdefault("allow_http", _has_plain_endpoint({**variables, **given}))
    # Most retries are the call's, which also sees a stall, and what its other requests achieve.
    seconds = datetime.timedelta(seconds=RETRY_SECONDS.get())
    first = datetime.timedelta(seconds=0.05)
    backoff = {"init_backoff": first, "max_backoff": max(seconds / 12, 2 * first), "base": 2}
    config = {"max_retries": retries, "backoff": backoff, "retry_timeout": seconds / 4}
    given["retry_config"] = given.get("retry_config") or config
    return obstore("obstore.store").from_url(place, client_options=client, **given)


def _check(settings: Mapping[str, Any]) -> None:
    """obstore would panic at these, and only once it makes a request."""
    for name, value in settings.items():
        if not (value and isinstance(value, str)):
            continue
        if _names_endpoint(plain_name(name)) and not re.fullmatch(r"(?i)https?://\S+", value):
            raise ValueError(f"{name} must start with https:// or http://, and have no spaces")
        if _is_in_a_header(plain_name(name)) and not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} has a line break in it, or another character of no key")


def _has_plain_endpoint(settings: Mapping[str, Any]) -> bool:
    return any(
        "emulator" in name.lower()
        or (("endpoint" in name.lower() or "base_url" in name.lower()) and "http://" in str(value))
        for name, value in settings.items()
    )


def stat_of(meta: Mapping[str, Any]) -> Stat:
    return Stat(meta["size"], meta["e_tag"], meta["last_modified"].timestamp())
