"""URLs, and the names that stand for them wherever a secret must not."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

is_url = re.compile(r"(s3|gs|az|hf|https?)://").match
is_web = re.compile(r"https?://").match

# What differs between two signed URLs of one object.
_is_signature = re.compile(
    r"(?i)(x-(amz|goog)-[^=]*|signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id"
    r"|sig|se|st|sk[a-z]+)="
).match


def split(url: str) -> tuple[str, str]:
    """The bucket or host, with its scheme, and the path within it."""
    scheme, _, rest = url.partition("://")
    place, _, path = rest.partition("/")
    return f"{scheme}://{place}", path


def name_of(url: str) -> str:
    """With no password, query or last slash."""
    if is_web(url):
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
    place, path = split(url)
    scheme, _, bucket = place.partition("://")
    if "@" in bucket or ":" in bucket or re.search(r"\?(.*&)?(sig|X-Amz-Signature)=", path):
        raise ValueError(f"a URL that starts with {scheme}:// takes its keys in storage_options")
    if not bucket:
        raise ValueError(f"{url} names no bucket")
    return url.rstrip("/")


def shown(path: str) -> str:
    """A path or a URL, for a message."""
    return name_of(path) if is_url(path) else path


def lasting_query(url: str) -> list[str]:
    """The parts of a query that may choose the object, and do not only sign for it."""
    query = urlsplit(url).query if is_web(url) else ""
    return [part for part in query.split("&") if part and not _is_signature(part)]


def refuse_url(path: str) -> None:
    if is_url(path):
        raise ValueError(f"{name_of(path)}: saving is local; save to a disk, and upload that")
