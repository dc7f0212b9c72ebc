"""What obstore does not show of S3's replies is had by asking again, with a signed URL."""

from __future__ import annotations

import asyncio
import datetime
import pickle
import re
import time
from collections.abc import Mapping

from fastio._storage.remote import urls
from fastio._storage.remote.messages import Address
from fastio._storage.remote.serving import options, profiles, stores, web
from fastio._storage.remote.serving.failures import status_in
from fastio._storage.remote.settings import flattened, plain_name

_QUIET_SECONDS = 60  # after a server has been found to name no wait
_SIGNED_FOR = datetime.timedelta(minutes=15)

_Bucket = tuple[str, bytes]
_asking: dict[_Bucket, asyncio.Future[Mapping[str, str]]] = {}
_waits: dict[_Bucket, tuple[float, float]] = {}  # until when, and when to ask again


async def request_of(address: Address, method: str = "GET") -> web.Request:
    given = {plain_name(name): v for name, v in flattened(pickle.loads(address.options)).items()}
    is_public = options.is_on({**profiles.environment(), **given}.get("skip_signature"))
    # obstore makes a URL only with keys, and would look for the machine's.
    keys = {"access_key_id": "none", "secret_access_key": "none"} if is_public else {}
    store, path = stores.store_of(address, 0, **keys)
    url = await stores.obstore().sign_async(store, method, path, _SIGNED_FOR)
    return web.Request(address, url.partition("?")[0] if is_public else url)


async def _head(address: Address) -> Mapping[str, str]:
    try:
        request = await request_of(address, "HEAD")
        reply = await web.send(request, request.url, {}, "HEAD")
    except Exception:  # The failure that led here is the one to report.
        return {}
    reply.release()
    return reply.headers


async def _headers(bucket: _Bucket, address: Address) -> Mapping[str, str]:
    """One request serves all that have failed together."""
    if bucket not in _asking:
        _asking[bucket] = asyncio.ensure_future(_head(address))
        _asking[bucket].add_done_callback(lambda _: _asking.pop(bucket))
    return await asyncio.shield(_asking[bucket])


async def finds_region(address: Address, text: str) -> bool:
    """Whether this failure may be for the bucket's region, which new clients then have.

    S3 answers 301 with no Location, or 400, whose reason a HEAD does not give.
    """
    is_unexplained = status_in(text) == 400 and not re.search("<Code>(?!Authoriz|IllegalLoc)", text)
    if not address.url.startswith("s3://") or not (is_unexplained or "BareRedirect" in text):
        return False
    bucket = urls.split(address.url)[0], address.options
    if bucket not in stores.regions:
        named = re.search(r"<Region>(.*?)</Region>", text)
        region = named[1] if named else (await _headers(bucket, address)).get("x-amz-bucket-region")
        if region and re.fullmatch(r"[a-z0-9-]{1,63}", region):  # It becomes part of a host's name.
            stores.regions[bucket] = region
    return bucket in stores.regions


async def limited_until(address: Address, text: str) -> float:
    """What Retry-After says after this failure. AWS sends none, but other servers of S3 do."""
    if not address.url.startswith("s3://") or status_in(text) not in (429, 503):
        return 0
    bucket = urls.split(address.url)[0], address.options
    if time.monotonic() >= _waits.get(bucket, (0, 0))[1]:
        seconds = web.seconds_to_wait(await _headers(bucket, address))
        until = time.monotonic() + seconds
        _waits[bucket] = (until, until) if seconds > 0 else (0, until + _QUIET_SECONDS)
    return _waits[bucket][0]
