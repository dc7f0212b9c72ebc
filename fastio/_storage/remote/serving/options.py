"""`storage_options`, sorted into those of the store and those of its HTTP client."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fastio._storage.remote.messages import RETRY_SECONDS, Address, OptionsError
from fastio._storage.remote.serving.failures import scrubbed
from fastio._storage.remote.settings import flattened, plain_name

_LONGEST_STALL_SECONDS = 30

# obstore's ClientConfig. It panics at one of these among the store's options.
_is_the_clients = re.compile(
    r"allow_(http|invalid_certificates)|(connect_|read_|pool_idle_)?timeout|http[12]_only"
    r"|http2_(keep_alive_(interval|timeout|while_idle)|max_frame_size)|default_(content_type|headers)"
    r"|pool_max_idle_per_host|proxy_(url|ca_certificate|excludes)|root_certificate|user_agent"
    r"|randomize_addresses|disable_system_certificates"
).fullmatch


def split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    stall = min(max(RETRY_SECONDS.get() / 4, 0.5), _LONGEST_STALL_SECONDS)
    store, client = {}, {}
    client["read_timeout"] = client["connect_timeout"] = datetime.timedelta(seconds=stall)
    client["timeout"] = datetime.timedelta(days=7)  # A slow download is no fault. A stall is.
    for name, value in flattened(options).items():
        if _is_the_clients(plain_name(name)):
            client[plain_name(name)] = value
        elif name not in ("config", "client_options") and value is not None:
            store[name] = value
    return store, {**client, **(options.get("client_options") or {})}


def is_on(value: Any) -> bool:
    return str(value).lower() in ("1", "true", "on", "yes", "y")


@contextlib.contextmanager
def checked(address: Address) -> Iterator[None]:
    """For a block that makes a client. A panic of obstore's is no Exception."""
    try:
        yield
    except BaseException as error:
        is_ours = isinstance(error, OSError) and error.filename == address.name
        if is_ours or isinstance(error, ImportError | MemoryError):
            raise
        cause = scrubbed(str(error), address)
        raise OptionsError(f"{address.name}: check the URL and storage_options: {cause}") from None
