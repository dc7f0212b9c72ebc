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
    r"ConnectionRefused|Connection refused|Connect call failed": "the connection was refused",
    r"dns error|DNSError|gaierror": "the host's name was not found",
    r"TimedOut|Timeout|timed out": "the server did not answer in time",
    r"ConnectionReset|Connection reset|BrokenPipe|ServerDisconnected": "the connection was reset",
    r"UnexpectedEof|Incomplete|ClientPayloadError": "the reply was cut short",
}
# Only a failure of the network is worth another try, and of those not these.
_OF_THE_NETWORK = re.compile(
    r"HttpError|HTTP error|(?i:reqwest|hyper::)|Client(Conn|OS|Proxy|Response)|ConnectionError"
)
_LASTING = {
    r"InvalidCertificate|CERTIFICATE_VERIFY_FAILED": (
        "the server's certificate is not trusted (InvalidCertificate); for a private authority,"
        " give storage_options={'root_certificate': pem}"
    ),
    r"InvalidContentType\b(?! \{)|WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE": (
        "the server does not speak TLS; its URL may start with http://"
    ),
    r"BareRedirect": (
        "the bucket is in another region, or has another endpoint; give"
        " storage_options={'region': ...}"
    ),
    r"BadScheme|builder error|TooManyRedirects": "",
}
_ODD_KEY = re.compile(r'(?:BadSegment|EmptySegment) \{\s*path: (".*")')
_ASKS_FOR_KEYS = re.compile(r"latest/api/token|computeMetadata|metadata/identity|TokenRequest")
_EXPIRED = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_LOG_IN = "log in with hf auth login, or set HF_TOKEN"
_HUBS_CODES = {
    "GatedRepo": f"the dataset is gated; accept its terms on its page on the Hub, and {_LOG_IN}",
    "RepoNotFound": f"the Hub has no such dataset, or it is private: then {_LOG_IN}",
    "RevisionNotFound": "the dataset has no such revision; write a / in a branch's name as %2F",
    "EgressLimitReached": "the account has reached the Hub's limit on downloads",
}
NO_KEYS = (
    "no keys were found; set them in the environment or in storage_options, or for a public bucket"
    " give storage_options={'skip_signature': True}. Those in ~/.aws need pip install boto3"
)
LONGEST_ASKED = 10  # The wait that a server may ask for, in times FASTIO_RETRY_SECONDS

has_odd_header = re.compile(
    r"header contained non UTF-8|InvalidMetadata|InvalidLastModified"
).search


class PassingError(Exception):
    """Worth another try: where the server has said so, not before `until`, by time.monotonic."""

    def __init__(self, cause: str, until: float = 0) -> None:
        super().__init__(cause)
        self.until = until


class NoKeysError(Exception):
    """There are none, and the machine's metadata service may not be asked."""


def changed(address: Address) -> Exception:
    return corrupt(address.name, "the object was replaced or changed after it was opened")


def status_in(text: str) -> int:
    """0 if the message has none."""
    match = _STATUS.search(text)
    return int(match[1] or match[2]) if match else 0


def refusal(address: Address, status: int, body: str, hubs_code: str | None = None) -> Exception:
    """For a reply that has this status."""
    code = match[1] if (match := _CODE.search(body)) else None
    said = _said(status) + (f" ({code})" if code else "")
    if hubs_code in _HUBS_CODES:
        number = errno.ENOENT if status == 404 else errno.EACCES
        return OSError(number, f"{said}: {_HUBS_CODES[hubs_code]}", address.name)
    if status == 412:
        return changed(address)
    if status == 404:
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), address.name)
    if status in (401, 403) or code in _EXPIRED:
        if address.url.startswith("hf://"):
            said += f": the dataset may be private or gated, or the token wrong; {_LOG_IN}"
        return OSError(errno.EACCES, said, address.name)
    if (
        status in (408, 429)
        or (status >= 500 and status not in (501, 505))
        or code == "RequestTimeout"
    ):
        return PassingError(said)
    if code in _WRONG_REGION:
        said += f": {_LASTING['BareRedirect']}"
    return OSError(errno.ERANGE if status == 416 else errno.EIO, said, address.name)


def translated(error: Exception, address: Address) -> Exception:
    if isinstance(
        error, PassingError | FastioError | IgnoresRangeError | OptionsError | ImportError
    ) or (isinstance(error, OSError) and error.filename == address.name):
        return error
    text, kind = str(error), type(error).__name__
    status = status_in(text) or (error.status if kind == "ClientHttpProxyError" else 0)  # type: ignore[attr-defined]
    if "NotPartial" in text or "RangeNotSupported" in text:
        return IgnoresRangeError(address.name)
    if provider := re.search(r"External \w+ credential provider: (.*)", text):
        cause = scrubbed(provider[1].removeprefix("PermissionError: "), address)
        if re.search(r"Connect|Timeout|Throttl", cause):
            return PassingError(cause)
        return OSError(errno.EACCES, cause, address.name)
    if _ASKS_FOR_KEYS.search(text) and status < 429 and "TimedOut" not in text:
        return OSError(errno.EACCES, NO_KEYS, address.name)
    if status or isinstance(error, FileNotFoundError) or kind == "PreconditionError":
        return refusal(address, status or (412 if kind == "PreconditionError" else 404), text)
    if key := _ODD_KEY.search(text):
        cause = (
            f"it holds the key {key[1]:.300}, and none with //, a step . or .., or a control"
            " character can be listed; remove that object, or name the shards with braces or a list"
        )
        return OSError(errno.EIO, cause, address.name)
    signs = f"{kind} {text} {getattr(error, 'os_error', '')!r}"
    for sign, cause in _LASTING.items():
        if re.search(sign, signs):
            return OSError(errno.EIO, cause or scrubbed(text, address), address.name)
    known = next((cause for sign, cause in _CAUSES.items() if re.search(sign, signs)), None)
    cause = known or scrubbed(text, address) or kind
    if not (known or _OF_THE_NETWORK.search(signs)):
        return OSError(errno.EIO, cause, address.name)
    return PassingError(f"{NO_KEYS} ({cause})" if _ASKS_FOR_KEYS.search(text) else cause)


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
