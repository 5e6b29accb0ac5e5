"""Who may read the pages. They show logs, and logs hold whatever tests print."""

from __future__ import annotations

import base64
import hmac
import ipaddress
import os
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from gpumatrix.errors import UsageError

TOKEN_VARIABLE = "GPUMATRIX_SERVE_TOKEN"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    open_to_all: bool = False

    @classmethod
    def choose(cls, host: str, token_file: Path | None, no_token: bool) -> Access:
        if no_token and token_file:
            raise UsageError("--token-file and --no-token contradict each other")
        token = None if no_token else _read_token(token_file)
        if not (token or no_token or is_loopback(host)):
            raise UsageError(
                f"--host {host!r}: other machines could read every test's log",
                f"set {TOKEN_VARIABLE} or give --token-file; or say --no-token if they may",
            )
        return cls(token, no_token)

    def refusal(self, host: str, authorization: str) -> tuple[HTTPStatus, str] | None:
        """Judge a request by these two headers."""
        if self.token:
            if hmac.compare_digest(_offered(authorization), os.fsencode(self.token)):
                return None
            return HTTPStatus.UNAUTHORIZED, "give the token as the password, or as a Bearer token"
        # Any web site can point a name of its own at 127.0.0.1, and then read what is there.
        if self.open_to_all or is_loopback(_name(host)):
            return None
        return (
            HTTPStatus.FORBIDDEN,
            "use localhost; behind a proxy, serve with a token or --no-token",
        )


def _read_token(file: Path | None) -> str | None:
    if file is None:
        value = os.environ.get(TOKEN_VARIABLE)
        if value is not None and not value.strip():  # as a secret that CI could not find is
            hint = "give it a token, or unset it; --no-token lets whoever reaches the port read"
            raise UsageError(f"{TOKEN_VARIABLE} is set, and empty", hint)
        return value and value.strip()
    try:
        token = os.fsdecode(file.read_bytes()).strip()
    except OSError as error:
        raise UsageError(f"--token-file {file}: {error.strerror}") from None
    if not token or not token.isprintable():
        raise UsageError(f"--token-file {file}: not one line of text", "try `openssl rand -hex 24`")
    return token


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.strip().partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
