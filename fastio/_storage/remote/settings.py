"""The environment variables that reach a store's client, once `storage_options` has had its say."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

is_setting = re.compile(
    r"(?i)(AWS|GOOGLE|AZURE|HF|SSL|FASTIO)_|SERVICE_ACCOUNT|IDENTITY_ENDPOINT|HOME$|.*_proxy$"
).match

_PREFIX = re.compile(r"^(aws|google|azure(_storage)?)_")
_AZURES = r"(account|access|master|sas)_key|(sas_|bearer_)?token|client_secret|federated_token_file"
_GOOGLES = r"service_account(_key|_path)?|application_credentials|bearer_token"

# obstore lets an option replace only the variable of its own name. Others would still win over it,
# or be mixed with it. So for each kind of option, these variables are withheld.
_OVERRIDDEN = {
    r"endpoint(_url)?(_s3)?|base_url": (
        r"AWS_ENDPOINT(_URL)?(_S3)?|GOOGLE_BASE_URL|AZURE_(STORAGE_)?(ENDPOINT|USE_EMULATOR)"
    ),
    r"(default_)?region": r"AWS_(DEFAULT_)?REGION",
    r"access_key_id|secret_access_key": r"AWS_((SESSION_)?TOKEN|SKIP_SIGNATURE)",
    r"web_identity_token_file|container_credentials_.*": (
        r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|(SESSION_)?TOKEN|SKIP_SIGNATURE"
        r"|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_.*)"
    ),
    r"credential_provider|profile": r".*_SKIP_SIGNATURE",
    _GOOGLES: rf"SERVICE_ACCOUNT|GOOGLE_({_GOOGLES}|SKIP_SIGNATURE)",
    rf"{_AZURES}|use_azure_cli": rf"AZURE_(STORAGE_)?({_AZURES}|SKIP_SIGNATURE)",
}


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """The store's own options, which may also be given inside `config`."""
    return {**options, **(options.get("config") or {})}


def plain_name(option: str) -> str:
    """obstore takes each in any case, and with or without its store's name."""
    return _PREFIX.sub("", str(option).lower())


def settings_under(options: Mapping[str, Any]) -> dict[str, str]:
    given = [plain_name(name) for name, on in flattened(options).items() if on]
    withheld = [
        variables
        for kind, variables in _OVERRIDDEN.items()
        if any(re.fullmatch(kind, name) for name in given)
    ]
    return {
        name: value
        for name, value in os.environ.items()
        if is_setting(name) and not any(re.fullmatch(one, name, re.I) for one in withheld)
    }
