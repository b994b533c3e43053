"""The bearer token, and certificates."""

import os
import secrets
import ssl
import sys
from pathlib import Path

from agyproxy import paths
from agyproxy.errors import UserError
from agyproxy.remote.handshake import is_visible_ascii

_MAX_TOKEN_LENGTH = 4096
#: The format's version, and a handle for programs that look for leaked secrets.
_PREFIX = "agyproxy1_"


def given_token(file: Path | None) -> str | None:
    """The token in `file`, or else in the environment, where no child process will find it."""
    variable = os.environ.pop("AGYPROXY_TOKEN", "").strip()
    if file:
        return _read_token(file)
    return _checked(variable, "AGYPROXY_TOKEN") if variable else None


def own_token() -> tuple[str, Path]:
    """The server's lasting token, which is made on first use, and its file."""
    path = paths.state_dir() / "token"
    try:
        if not path.exists():
            paths.private_dir(path.parent)
            # Another server may be making its own at this moment. The first one stands.
            with paths.writing_whole(path, replace=False) as file:
                file.write(f"{_PREFIX}{secrets.token_urlsafe(32)}\n".encode())
        shared = sys.platform != "win32" and path.stat().st_mode & 0o077
    except OSError as error:
        raise UserError(f"Can't keep a token in {path}: {error.strerror}.") from None
    if shared:
        raise UserError(f"Other users have access to {path}. Delete it to get a new token.")
    return _read_token(path), path


def _read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _checked(file.read(2 * _MAX_TOKEN_LENGTH).strip(), str(path))
    except OSError as error:
        raise UserError(f"Can't read the token in {path}: {error.strerror}.") from None


def _checked(token: str, source: str) -> str:
    if not (0 < len(token) <= _MAX_TOKEN_LENGTH and is_visible_ascii(token)):
        raise UserError(
            f"{source} holds no token. One is up to {_MAX_TOKEN_LENGTH} ASCII characters "
            "without spaces."
        )
    return token


def server_tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise UserError(
            f"Can't use the certificate in {certificate} with the key in {key or certificate}: "
            f"{error.strerror}. Both must be PEM files."
        ) from None
    return context


def client_tls(authorities: Path | None) -> ssl.SSLContext:
    """Verifies the server's certificate and name, by `authorities` or else by the system's."""
    try:
        return ssl.create_default_context(cafile=authorities)
    except OSError as error:
        raise UserError(f"Can't use the certificates in {authorities}: {error.strerror}.") from None
