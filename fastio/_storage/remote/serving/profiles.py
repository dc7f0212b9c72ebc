"""The profiles of ~/.aws, which obstore does not read. botocore does, with the AWS CLI's rules."""

from __future__ import annotations

import asyncio
import datetime
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastio._base.extras import imported, require
from fastio._storage.remote.serving.failures import NoKeysError
from fastio._storage.remote.serving.options import is_on

# botocore renews keys 10 minutes before they expire, and obstore asks again 5 before this ends.
_VALID = datetime.timedelta(minutes=9)

_signs = re.compile(
    r"access_key_id|credential_provider|web_identity_token_file|container_credentials_.*"
).fullmatch
_profile_signs = re.compile(
    r"aws_access_key_id|role_arn|credential_process|web_identity_token_file|sso_.*|login_session"
).fullmatch
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


def environment() -> dict[str, str]:
    """By the names of the options that they stand for."""
    return {name[4:].lower(): v for name, v in os.environ.items() if name.startswith("AWS_") and v}


def additions(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a profile adds to those given, which are by their plain names."""
    variables = environment()
    known = {**variables, **given}
    if is_on(known.get("skip_signature")) or any(map(_signs, given)):
        return {}
    name = known.get("profile") or known.get("default_profile")
    # Keys in the environment win over a profile that it names, and any way of signing over none.
    ways = ["access_key_id" in variables] if name else map(_signs, variables)
    has_keys = "profile" not in given and any(ways)
    added: dict[str, Any] = {}
    paths = (os.path.expanduser(os.environ.get(*file)) for file in _FILES.items())
    if name or (not has_keys and any(map(os.path.isfile, paths))):
        try:
            added = _of_profile(name, known, has_keys)
        except Exception as error:
            if not has_keys and (name or not isinstance(error, ImportError)):
                raise
    if any(map(_signs, [*added, *variables])) or "metadata_endpoint" in known:
        return added
    if is_on(variables.get("ec2_metadata_disabled")):
        raise NoKeysError
    if endpoint := variables.get("ec2_metadata_service_endpoint"):
        added["metadata_endpoint"] = endpoint.rstrip("/")
    return added


def _session(name: str | None) -> Any:
    return require("botocore.session", "A profile of ~/.aws", "boto3").Session(profile=name)


def _of_profile(name: str | None, known: Mapping[str, Any], has_keys: bool) -> dict[str, Any]:
    session = _session(name)
    try:
        profile = session.get_scoped_config()
    except imported("botocore.exceptions").ProfileNotFound:
        found = ", ".join(session.available_profiles) or "none"
        raise ValueError(f"~/.aws has no profile {name!r} (AWS_PROFILE); it has {found}") from None
    added: dict[str, Any] = {}
    if not has_keys and any(map(_profile_signs, profile)):
        added["credential_provider"] = _provider(name)
    if "region" in profile and not {"region", "default_region"} & known.keys():
        added["region"] = profile["region"]
    is_ignored = is_on(session.get_config_variable("ignore_configured_endpoint_urls"))
    if not is_ignored and not any(option.startswith("endpoint") for option in known):
        finder = imported("botocore.configprovider").ConfiguredEndpointProvider
        if endpoint := finder(session.full_config, profile, "s3").provide():
            added["endpoint"] = endpoint
    return added


def _provider(name: str | None) -> Callable[[], Awaitable[dict[str, Any]]]:
    renewing = None

    def keys() -> dict[str, Any]:
        nonlocal renewing
        try:
            credentials = renewing or _credentials(name)  # Fixed keys are read from the file anew.
            frozen = credentials.get_frozen_credentials()
        except Exception as error:  # Its message may repeat what a credential_process printed.
            raise PermissionError(
                f"the profile {name or 'default'!r} gave no keys ({type(error).__name__}); log in"
                " again, as with aws sso login. aws sts get-caller-identity says more"
            ) from None
        if hasattr(credentials, "refresh_needed"):
            renewing = credentials
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.datetime.now(datetime.timezone.utc) + _VALID,
        }

    async def provide() -> dict[str, Any]:
        return await asyncio.to_thread(keys)

    return provide


def _credentials(name: str | None) -> Any:
    """A profile that fails never falls back on the machine's own role."""
    session = _session(name)
    for method in ("iam-role", "container-role"):
        session.get_component("credential_provider").remove(method)
    return session.get_credentials()
