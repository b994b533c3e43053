"""Fetch a large file over a connection that may break."""

import re
from collections.abc import Callable
from pathlib import Path

import httpx

from agyproxy.errors import UserError

#: Told the bytes received so far, and the total if it is known.
Progress = Callable[[int, int | None], None]

LOOPBACK = ("127.0.0.1", "::1", "localhost")

_TIMEOUT = 30
_ATTEMPTS_WITHOUT_PROGRESS = 3
_FAILURES = (httpx.HTTPError, httpx.InvalidURL)


def shown(address: str) -> str:
    """The address without the password that a mirror's may hold."""
    return re.sub(r"//[^/]*@", "//", address)


def get(address: str) -> httpx.Response:
    """Fetch a small file."""
    try:
        with _client(address) as client:
            return client.get(address).raise_for_status()
    except _FAILURES as error:
        raise UserError(f"Can't fetch {shown(address)}: {_reason(error)}.") from None


def fetch(address: str, file: Path, *, size: int | None, limit: int, progress: Progress) -> None:
    """Complete `file`, which may already hold the start of the download."""
    file.touch()
    furthest, failures = file.stat().st_size, 0
    while True:
        try:
            _continue(address, file, size, limit, progress)
        except _FAILURES as error:
            received = file.stat().st_size
            failures = 0 if received > furthest else failures + 1
            furthest = max(furthest, received)
            if failures == _ATTEMPTS_WITHOUT_PROGRESS:
                resume = " Run the command again to resume." if received else ""
                message = f"Can't fetch {shown(address)}: {_reason(error)}.{resume}"
                raise UserError(message) from None
        else:
            return


def _continue(address: str, file: Path, size: int | None, limit: int, progress: Progress) -> None:
    received = file.stat().st_size
    # Offsets count the file's own bytes, so ask for those and not for a compressed transfer.
    headers = {"Accept-Encoding": "identity"} | (
        {"Range": f"bytes={received}-"} if received else {}
    )
    with _client(address) as client, client.stream("GET", address, headers=headers) as response:
        if received and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        plain = response.headers.get("Content-Encoding", "identity") == "identity"
        span = response.headers.get("Content-Range", "")
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            received = 0
        elif not (plain and span.startswith(f"bytes {received}-")):
            file.write_bytes(b"")
            raise httpx.ReadError("the server sent another part than was asked for")
        length = response.headers.get("Content-Length")
        total = size or (received + int(length) if plain and length else None)
        with file.open("ab" if received else "wb") as stream:
            for chunk in response.iter_bytes():
                received += stream.write(chunk)
                if max(received, total or 0) > limit:
                    stream.truncate(0)
                    raise UserError(f"Refusing {shown(address)}: it is over {limit:,} bytes.")
                progress(received, total)
    if size and received < size and not (plain and length):
        raise httpx.ReadError("the download ended early")


def _client(address: str) -> httpx.Client:
    # A proxy from the environment can't reach this machine's loopback.
    direct = httpx.URL(address).host in LOOPBACK
    mounts = {"http://": httpx.HTTPTransport()} if direct else None
    return httpx.Client(follow_redirects=True, timeout=_TIMEOUT, mounts=mounts)


def _reason(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return str(error).rstrip(".") or type(error).__name__
