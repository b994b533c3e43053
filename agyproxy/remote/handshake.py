"""Where a server is, and what `connect` and `serve` tell each other in the HTTP upgrade.

Both use a header that other programs ignore. A subprotocol wouldn't do: some servers agree to
whichever they are offered.
"""

import hashlib
import json
from typing import ClassVar, Self
from urllib.parse import urlsplit

import attrs
import cattrs

from agyproxy.errors import UserError
from agyproxy.transports.loopback import is_loopback

PATH = "/acp"
VERSION = 1
PING_SECONDS = 10.0
#: A link is dead when nothing has arrived for this many pings' time.
MISSED_PINGS = 3


@attrs.frozen
class Address:
    host: str
    port: int
    secure: bool
    resource: str = attrs.field(default=PATH, repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read a URL that it is safe to send a token to. Errors don't quote it."""
        malformed = UserError("That is not a WebSocket URL. One looks like wss://HOST:PORT/acp.")
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise malformed from None
        if parts.username or parts.password:
            raise UserError("Keep secrets out of the URL. The token goes in AGYPROXY_TOKEN.")
        resource = (parts.path or PATH) + (parts.query and f"?{parts.query}")
        if parts.scheme not in ("ws", "wss") or not host or not is_visible_ascii(host + resource):
            raise malformed
        secure = parts.scheme == "wss"
        if not (secure or is_loopback(host)):
            raise UserError(
                f"{host} is not this machine, so the link needs TLS. Use wss://, or an SSH tunnel."
            )
        return cls(host, port or (443 if secure else 80), secure, resource)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        scheme = "wss" if self.secure else "ws"
        return f"{scheme}://{self.authority}{self.resource.partition('?')[0]}"


def is_visible_ascii(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)


def connection_id(key: str) -> str:
    """The public name of the connection whose secret is `key`."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


@attrs.frozen
class _Header:
    name: ClassVar[str]

    def to_header(self) -> tuple[bytes, bytes]:
        return self.name.encode(), json.dumps({"version": VERSION, **attrs.asdict(self)}).encode()

    @classmethod
    def parse(cls, value: str | bytes) -> Self:
        try:
            members = json.loads(value)
            if members["version"] == VERSION:
                return cattrs.structure(members, cls)
        except (ValueError, TypeError, KeyError, RecursionError, cattrs.BaseValidationError):
            pass
        raise UserError("The two ends don't understand each other. Update agyproxy on both.")


@attrs.frozen
class Hello(_Header):
    name = "agyproxy-hello"

    #: The secret of the connection to go on with. None asks for a new one.
    key: str | None = attrs.field(default=None, repr=False)
    #: The secret of a connection that was given up, whose agent has to go first.
    replaces: str | None = attrs.field(default=None, repr=False)
    #: With `key`: the connection was given up, so its agent must not act on what is sent now.
    given_up: bool = False
    model: str | None = None
    effort: str | None = None


@attrs.frozen
class Welcome(_Header):
    name = "agyproxy-welcome"

    key: str = attrs.field(repr=False)
    grace: float
    ping: float
    #: For each of the server's fixes, a digest of its options, or None if it is turned off.
    fixes: dict[str, str | None]
