"""Requests on the web, through one client.

obstore would need a client for each signed URL, refuses some headers, and shows none of a refusal.
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import email.utils
import errno
import functools
import os
import pickle
import re
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from fastio._base.extras import imported, require
from fastio._storage.remote.messages import RETRY_SECONDS, UNSIZED, Address, IgnoresRangeError, Stat
from fastio._storage.remote.serving import locations, options
from fastio._storage.remote.serving.failures import LONGEST_ASKED, PassingError, refusal

_MOST_REDIRECTS = 10
_LONGEST_HEADER_NBYTES = _LONGEST_REFUSAL_NBYTES = 2**16
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_CONTENT_RANGE = re.compile(r"(?i)bytes[ =](\d+)-(\d+)/(\d+)")

_limited: dict[str, tuple[str, float]] = {}  # by origin: what it said, and until when that holds


class Request(NamedTuple):
    address: Address
    url: str
    headers: Mapping[str, str] = {}  # They go to no other origin, and nor does the URL's login.
    is_shared: bool = False  # whether other processes are told where it leads


@functools.cache
def _session() -> Any:
    aiohttp = require("aiohttp", "A URL on the web or the Hub")
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        read_bufsize=2**20,
        max_line_size=_LONGEST_HEADER_NBYTES,
        max_field_size=_LONGEST_HEADER_NBYTES,
    )


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def _seconds(duration: datetime.timedelta | str) -> float:
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    if not (parts := re.findall(r"(\d+) *(ms|[smhd])", duration)):
        raise ValueError("a timeout is a timedelta, or a text such as '30s'")
    return sum(int(count) * _UNITS[unit] for count, unit in parts)


@functools.lru_cache(16)
def _tls(is_checked: bool, *certificates: str | bytes) -> Any:
    if not is_checked:
        return False
    context = imported("ssl").create_default_context()
    for pem in certificates:
        context.load_verify_locations(cadata=os.fsdecode(pem))
    return context


@functools.lru_cache(256)
def _settings(pickled_options: bytes, origin: str) -> tuple[dict[str, Any], dict[str, str], bool]:
    """obstore's `client_options` in aiohttp's terms: keywords, headers, and `allow_http`."""
    given, urllib = options.split(pickle.loads(pickled_options))[1], imported("urllib.request")
    scheme, _, host = origin.partition("://")
    proxies = urllib.getproxies_environment()
    if "proxy_url" in given:
        proxies = {"all": given["proxy_url"], "no": given.get("proxy_excludes", "")}
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.proxy_bypass_environment(host, proxies):
        proxy = None
    timeouts = (_seconds(given[f"{kind}timeout"]) for kind in ("", "read_", "connect_"))
    keywords = {
        "proxy": proxy if not proxy or "://" in proxy else f"http://{proxy}",
        "timeout": imported("aiohttp").ClientTimeout(
            **dict(zip(("total", "sock_read", "sock_connect"), timeouts, strict=True))
        ),
    }
    if scheme == "https":
        pems = filter(None, map(given.get, ("root_certificate", "proxy_ca_certificate")))
        keywords["ssl"] = _tls(not options.is_on(given.get("allow_invalid_certificates")), *pems)
    own = {"User-Agent": given.get("user_agent", "fastio"), **given.get("default_headers", {})}
    headers = {name.title(): os.fsdecode(value) for name, value in own.items()}
    return keywords, headers, options.is_on(given.get("allow_http"))


async def send(request: Request, url: str, more: Mapping[str, str], method: str = "GET") -> Any:
    """One request of `url`, to which this one has led. The caller releases the reply."""
    session, origin, address = _session(), _origin(url), request.address
    said, until = _limited.get(origin, ("", 0))
    if until > time.monotonic():
        raise PassingError(said, until)
    with options.checked(address):
        keywords, headers, allows_http = _settings(address.options, origin)
    if request.url.startswith("https:") and not (origin.startswith("https:") or allows_http):
        cause = (
            "it leads from https:// to http://; storage_options={'allow_http': True} follows that"
        )
        raise OSError(errno.EIO, cause, address.name)
    if not origin.startswith(("http://", "https://")):
        raise OSError(
            errno.EIO, f"it leads to a URL of {origin.partition(':')[0]:.20}:", address.name
        )
    if origin == _origin(request.url):
        headers = {**headers, **request.headers, **_login(request.url)}
    else:
        headers = {
            name: v for name, v in headers.items() if name not in ("Authorization", "Cookie")
        }
    parts = urlsplit(url)
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    yarl = imported("yarl")
    # What is encoded already stays as it is, since a signature may cover it.
    target = quote(target, "%/:?=&+@!$'()*,;[]", errors="surrogateescape")
    return await session.request(
        method,
        yarl.URL(f"{yarl.URL(origin)}{target}", encoded=True),
        headers={"Accept-Encoding": "identity", **headers, **_login(url), **more},
        allow_redirects=False,
        **keywords,
    )


def _login(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    if not parts.username:
        return {}
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


async def _ended(reply: Any) -> str:
    """The start of a body that is not wanted. Reading a short one keeps the connection."""
    with contextlib.closing(reply), contextlib.suppress(Exception):
        return (await reply.content.read(_LONGEST_REFUSAL_NBYTES)).decode(errors="replace")
    return ""


async def _refusal(request: Request, url: str, reply: Any) -> Exception:
    headers = reply.headers
    failure = refusal(
        request.address, reply.status, await _ended(reply), headers.get("X-Error-Code")
    )
    if reply.status in (403, 429, 503) and (seconds := seconds_to_wait(headers)) > 0:
        failure = PassingError(failure.args[-1], time.monotonic() + seconds)
        if seconds <= LONGEST_ASKED * RETRY_SECONDS.get():
            _limited[_origin(url)] = failure.args[0], failure.until
    return failure


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """By Retry-After, or by RateLimit, which the Hub sends always and which binds once r is 0."""
    after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", after):
        return float(after)
    if when := _date(after):
        return when - (_date(headers.get("Date", "")) or time.time())
    waits = [0]
    for policy in headers.get("RateLimit", "").split(","):
        numbers = dict(re.findall(r"; *([rt]) *= *([0-9]{1,12})", policy))
        if numbers.get("r") == "0":
            waits.append(int(numbers.get("t", 0)))
    return max(waits)


def _date(text: str) -> float:
    """0 for what is none."""
    try:
        when = email.utils.parsedate_to_datetime(text)
        return when.replace(tzinfo=when.tzinfo or datetime.timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return 0


async def _followed(request: Request, url: str, more: Mapping[str, str]) -> tuple[str, Any]:
    for _ in range(_MOST_REDIRECTS):
        reply = await send(request, url, more)
        if reply.status < 300:
            return url, reply
        if reply.status >= 400 or "Location" not in reply.headers:
            raise await _refusal(request, url, reply)
        await _ended(reply)
        url = urljoin(url, reply.headers["Location"])
    raise OSError(
        errno.EIO, f"it redirects more than {_MOST_REDIRECTS} times", request.address.name
    )


async def _located(request: Request, more: Mapping[str, str], is_fresh: bool) -> Any:
    """Asks where the URL led last time, unless that has expired."""
    key = locations.Key(request.url, request.address.options, request.headers.get("Authorization"))
    known = None
    for _ in range(0 if is_fresh else 2):  # Meanwhile another request may find the new place.
        known = await locations.find(key, request.is_shared)
        if known is None or known == request.url:
            break
        try:
            reply = await send(request, known, more)
        except PassingError:
            raise
        except Exception:
            locations.forget(key, known)  # A mirror that is down is not asked for ever.
            raise
        if reply.status == 206:
            return reply
        if reply.status in (429, 503):
            raise await _refusal(request, known, reply)
        await _ended(reply)
        locations.forget(key, known)
    with contextlib.nullcontext() if known == request.url else locations.finding(key):
        url, reply = await _followed(request, request.url, more)
        if url != known:
            locations.keep(key, url, request.is_shared and url != request.url)
    return reply


@contextlib.asynccontextmanager
async def get(
    request: Request, span: tuple[int, int] | None = None, is_fresh: bool = False, at: str = ""
) -> AsyncIterator[Any]:
    """The reply, before its body. With `is_fresh` or no `span`, redirects are followed anew.

    `at` is a URL that an earlier reply has named, such as that of a listing's next page.
    """
    if span is None:
        reply = (await _followed(request, at or request.url, {}))[1]
    else:
        reply = await _located(request, {"Range": f"bytes={span[0]}-{span[1] - 1}"}, is_fresh)
    try:
        yield reply
    finally:
        reply.release()


def stat_of(reply: Any, address: Address, span: tuple[int, int] | None) -> Stat:
    """Raises IgnoresRangeError unless the reply is of that span, or of all there is of it."""
    headers = reply.headers
    size = UNSIZED if reply.content_length is None else reply.content_length
    if reply.status == 206:
        match = _CONTENT_RANGE.match(headers.get("Content-Range", ""))
        size = int(match[3]) if match else UNSIZED
        if not (
            match and span and (int(match[1]), int(match[2]) + 1) == (span[0], min(span[1], size))
        ):
            raise IgnoresRangeError(address.name)
    elif span is not None and not (span[0] == 0 <= size <= span[1]):
        raise IgnoresRangeError(address.name)
    is_gzipped = headers.get("Content-Encoding", "").lower() == "gzip"
    modified = _date(headers.get("Last-Modified", ""))
    return Stat(size, headers.get("ETag"), modified, span is not None, is_gzipped)
