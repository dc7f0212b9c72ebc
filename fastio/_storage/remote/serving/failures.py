"""What the libraries raise, in our terms.

Their messages hold URLs and the server's reply, either of which may hold a secret. So nothing is
passed on but a status, an error's code, and a cause from which all that may be secret is removed.
"""

from __future__ import annotations

import errno
import http
import os
import pickle
import re
from urllib.parse import unquote

from fastio._base.failures import corrupt
from fastio._storage.remote.messages import Address, IgnoresRangeError, OptionsError
from fastio._storage.remote.secrets import secrets_in, secrets_in_url
from fastio.errors import FastioError

_STATUS = re.compile(r"status code: (\d{3})|status: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z.]{1,60})</Code>")
_CAUSES = {
    r"ConnectionRefused|Connection refused": "the connection was refused",
    r"dns error|Name or service not known": "the host's name was not found",
    r"TimedOut|Timeout|timed out": "the server did not answer in time",
    r"ConnectionReset|Connection reset|BrokenPipe": "the connection was reset",
    r"UnexpectedEof|Incomplete": "the reply was cut short",
}
_LASTING = re.compile(
    r"InvalidCertificate|CERTIFICATE_VERIFY_FAILED|MissingContentLength|InvalidPath|EmptySegment"
    r"|BadSegment|BareRedirect|BadScheme|builder error"
)
_ASKS_FOR_KEYS = re.compile(r"latest/api/token|computeMetadata|metadata/identity|TokenRequest")
_EXPIRED = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")


class PassingError(Exception):
    """Worth another try."""


def changed(address: Address) -> Exception:
    return corrupt(address.name, "the object was replaced or changed after it was opened")


def translated(error: Exception, address: Address) -> Exception:
    if isinstance(
        error, PassingError | FastioError | IgnoresRangeError | OptionsError | ImportError
    ) or (isinstance(error, OSError) and error.filename == address.name):
        return error
    text, kind = str(error), type(error).__name__
    match, code = _STATUS.search(text), _CODE.search(text)
    status = getattr(getattr(error, "response", None), "status_code", 0)
    status = status or (int(match[1] or match[2]) if match else 0)
    said = _said(status) + (f" ({code[1]})" if code else "")
    if kind == "PreconditionError" or status == 412:
        return changed(address)
    if "NotPartial" in text or "RangeNotSupported" in text:
        return IgnoresRangeError(address.name)
    if _ASKS_FOR_KEYS.search(text) and status < 429 and "TimedOut" not in text:
        return OSError(errno.EACCES, _NO_KEYS, address.name)
    if isinstance(error, FileNotFoundError) or status == 404:
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), address.name)
    if status in (401, 403) or (code and code[1] in _EXPIRED):
        return OSError(errno.EACCES, said, address.name)
    if status in (408, 429) or status >= 500 or (code and code[1] == "RequestTimeout"):
        return PassingError(said)
    if status >= 400:
        return OSError(errno.ERANGE if status == 416 else errno.EIO, said, address.name)
    if lasting := _LASTING.search(text):
        return OSError(errno.EIO, f"{scrubbed(text, address)} ({lasting[0]})", address.name)
    cause = next((cause for sign, cause in _CAUSES.items() if re.search(sign, kind + text)), None)
    cause = cause or scrubbed(text, address)
    return PassingError(f"{_NO_KEYS} ({cause})" if _ASKS_FOR_KEYS.search(text) else cause)


_NO_KEYS = (
    "no keys were found; set them in the environment or in storage_options, or for a public bucket"
    " give storage_options={'skip_signature': True}"
)


def _said(status: int) -> str:
    phrases = {known.value: known.phrase for known in http.HTTPStatus}
    return f"the server said {status} {phrases.get(status, '')}".rstrip()


def scrubbed(text: str, address: Address) -> str:
    """The first line, with no URL and no secret that we know of."""
    found = [*secrets_in(pickle.loads(address.options)), *secrets_in(os.environ)]
    found += secrets_in_url(address.url)
    secrets = {os.fsdecode(secret) for secret in found if isinstance(secret, str | bytes)}
    # A library may quote a secret with its line breaks and quotes escaped, so its words go too.
    secrets |= {word for secret in secrets for word in re.findall(r"[\w+/=.-]{8,}", secret)}
    text = re.sub(r"\w+://\S+", "...", text)
    for secret in sorted({*secrets, *map(unquote, secrets)}, key=len, reverse=True):
        text = text.replace(secret, "...") if len(secret) > 3 else text
    return text.partition("\n")[0][:300]
