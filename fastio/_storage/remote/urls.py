"""URLs, and the names that stand for them wherever a secret must not."""

from __future__ import annotations

import contextlib
import errno
import os
import re

from fastio._base.extras import imported

_SCHEMES = r"(s3|gs|az|hf|https?)"

is_url = re.compile(rf"{_SCHEMES}://").match
is_web = re.compile(r"https?://").match

_OTHER_NAMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}  # Hadoop's, and fsspec's
_MISSPELT_START = rf"(?i)\s*({_SCHEMES}|{'|'.join(_OTHER_NAMES)})://?"
_OTHER_SCHEME = r"(?i)[a-z][a-z0-9+.-]+://"
# The revisions that huggingface_hub lets have slashes.
_REFERENCE = r"^(hf://[^/]+/[^/]+/[^/@]+@)(refs/(?:convert/[\w.-]+|pr/\d+))(?=/|$)"
# Of what may be a URL of any scheme or of none, anywhere in a text: where its login would begin.
_ANY_START = r"(?i)[a-z][a-z0-9+.-]+:/+|^(?=[^/:@]+:[^/@]+@[^/]+/)"

# For each way of signing a URL: the parts that show it, and those that change with each signing.
_SIGNATURES = [
    ({"x-amz-signature"}, r"x-amz-(algorithm|credential|date|expires|sign.*|security-token)"),
    ({"x-goog-signature"}, r"x-goog-(algorithm|credential|date|expires|sign.*)"),
    ({"signature", "awsaccesskeyid"}, r"signature|awsaccesskeyid|expires|x-amz-security-token"),
    ({"signature", "googleaccessid"}, r"signature|googleaccessid|expires"),
    ({"signature", "key-pair-id"}, r"signature|key-pair-id|expires|policy"),  # CloudFront
    ({"signature", "keyname"}, r"signature|keyname|expires"),  # Google's CDN
    ({"sig", "sv"}, r"sig|s[etpv]|spr|sip|sk([etsv]|[ot]id)"),  # Azure
]


def split(url: str) -> tuple[str, str]:
    """The bucket or host, with its scheme, and the path within it."""
    scheme, _, rest = url.partition("://")
    place, _, path = rest.partition("/")
    return f"{scheme}://{place}", path


def spelled(path: str | bytes | os.PathLike[str]) -> str:
    """A user's path as text, or their URL with its scheme in lower case and both its slashes.

    `Path(url)` drops a slash. What is no URL of ours, but may hold a login, raises without it.
    """
    text = os.fsdecode(path)
    if ":" not in text or is_url(text) or _is_on_disk(text):
        return text
    if start := re.match(_MISSPELT_START, text):
        scheme = start[1].lower()
        return f"{_OTHER_NAMES.get(scheme, scheme)}://{text[start.end() :]}"
    if (name := shown(text)) != text or re.match(_OTHER_SCHEME, text):
        cause = "No such file, and no URL that starts with s3://, gs://, az://, hf:// or http(s)://"
        raise FileNotFoundError(errno.ENOENT, cause, name)
    return text


def _is_on_disk(text: str) -> bool:
    """Whether what looks like the start of a URL is a folder's name."""
    start = re.search(_ANY_START, text)
    if start is None:
        return False
    return os.path.lexists(text[: start.end()] or text.partition("/")[0])


def name_of(url: str) -> str:
    """With no password, query or last slash."""
    if is_web(url):
        with contextlib.suppress(ValueError):  # Its message repeats the login.
            parts = imported("urllib.parse").urlsplit(url)
            _ = parts.port  # The start of a password that has a slash in it passes for one.
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        raise ValueError(
            f"{_without_login(url)}: its host or port is malformed; in a login, percent-encode"
            " characters such as / ? # [ and ], as urllib.parse.quote(password, safe='') does"
        )
    scheme, _, bucket = split(url)[0].partition("://")
    query = re.findall(r"[?&]([\w-]+)=", url[url.find("?") :]) if "?" in url else ()
    is_secret_name = imported("fastio._storage.remote.secrets").is_secret_name
    if "@" in bucket or ":" in bucket or any(map(is_secret_name, query)):
        raise ValueError(f"a URL that starts with {scheme}:// takes its keys in storage_options")
    if not bucket:
        raise ValueError(f"{url} names no bucket")
    if scheme == "hf":
        url = "hf://" + re.sub("/+", "/", url.removeprefix("hf://"))
        url = re.sub(_REFERENCE, lambda match: match[1] + match[2].replace("/", "%2F"), url)
    return url.rstrip("/")


def shown(text: str) -> str:
    """A path, a URL or any other text of the user's, for a message."""
    if is_url(text):
        with contextlib.suppress(ValueError):
            return name_of(text)
    return _without_login(text)


def _without_login(text: str) -> str:
    start = re.search(_ANY_START, text)
    if start is None or (not is_url(text) and _is_on_disk(text)):
        return text
    head, rest = text[: start.end()], text[start.end() :]
    login, _, rest = rest.rpartition("@")
    # That @ may lie in a query, whose later parts would be taken for the host.
    return head + ("..." if "?" in login else rest.partition("?")[0])


def lasting_query(url: str) -> list[str]:
    """The parts of a query that may choose the object, and do not only sign for it."""
    query = imported("urllib.parse").urlsplit(url).query if is_web(url) else ""
    parts = [(part.partition("=")[0].lower(), part) for part in query.split("&") if part]
    for signs, changing in _SIGNATURES:
        if signs <= {name for name, _ in parts}:
            parts = [(name, part) for name, part in parts if not re.fullmatch(changing, name)]
    return [part for _, part in parts]


def refuse_url(path: str | os.PathLike[str]) -> None:
    if is_url(text := spelled(path)):
        raise ValueError(
            f"{shown(text)}: saving is local for a Saver; ds.save and fastio convert also write to"
            " a bucket"
        )
