"""MCP's messages inside HTTP. The original bytes are kept for whatever doesn't change."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs

from agyproxy import JSON, dig
from agyproxy.bus import INTERNAL_ERROR

MAX_MESSAGE_BYTES = 64 * 2**20

VERSION_HEADER = b"mcp-protocol-version"
SESSION_HEADER = b"mcp-session-id"


class ServerError(Exception):
    """The server gave no usable answer. The text completes "The MCP server …"."""


def parse(data: bytes) -> JSON:
    """The object in `data`. Anything else gives an empty one."""
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


@attrs.frozen(slots=False)
class _Body:
    body: bytes

    @functools.cached_property
    def message(self) -> JSON:
        return parse(self.body)

    def changed(self, **members: object) -> Self:
        return attrs.evolve(self, body=json.dumps({**self.message, **members}).encode())


@attrs.frozen(slots=False)
class Post(_Body):
    """What the kernel sends."""

    headers: Mapping[bytes, bytes]

    @property
    def id(self) -> Any:
        return self.message.get("id")

    @property
    def method(self) -> Any:
        return self.message.get("method")

    @property
    def params(self) -> JSON:
        params = self.message.get("params")
        return params if isinstance(params, dict) else {}

    def with_header(self, name: bytes, value: str) -> Self:
        return attrs.evolve(self, headers={**self.headers, name: value.encode()})


@attrs.frozen(slots=False)
class Answer(_Body):
    """What the kernel gets back."""

    status: int = 200
    headers: Sequence[tuple[bytes, bytes]] = ((b"content-type", b"application/json"),)

    @classmethod
    def error(cls, post: Post, text: str, code: int = INTERNAL_ERROR) -> Self:
        return cls(b"").changed(jsonrpc="2.0", id=post.id, error={"code": code, "message": text})

    @classmethod
    def from_tool(cls, post: Post, text: str, *, failed: bool) -> Self:
        content = [{"type": "text", "text": text}]
        result = {"content": content, "isError": failed, "resultType": "complete"}
        return cls(b"").changed(jsonrpc="2.0", id=post.id, result=result)

    @property
    def result(self) -> JSON | None:
        result = self.message.get("result")
        return result if self.status == 200 and isinstance(result, dict) else None

    @property
    def session_id(self) -> bytes | None:
        """Of the session that this answer to `initialize` opens."""
        return None if self.result is None else dict(self.headers).get(SESSION_HEADER)

    def without_session(self) -> Self:
        return attrs.evolve(self, headers=[h for h in self.headers if h[0] != SESSION_HEADER])

    def readable(self) -> Self:
        """A tool's result with its `structuredContent` as text too. The kernel reads only that."""
        result = self.result or {}
        data, content = result.get("structuredContent"), result.get("content") or []
        if data is None or not isinstance(content, list):
            return self
        if any(str(dig(block, "text") or "").strip() for block in content):
            return self
        text = {"type": "text", "text": json.dumps(data, ensure_ascii=False)}
        return self.changed(result={**result, "content": [*content, text]})

    @property
    def wants_sign_in(self) -> bool:
        return self.status in (401, 403)


class EventReader:
    """Takes the bytes of a `text/event-stream` and gives the data of its events."""

    def __init__(self) -> None:
        #: Where a stream that was cut can be resumed, and how many seconds later.
        self.last_id: bytes | None = None
        self.retry = 1.0
        self.restart()

    def restart(self) -> None:
        self._line, self._data = bytearray(), bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        pieces = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(True)
        self._after_return = chunk.endswith(b"\r")
        for piece in pieces:
            self._line += piece
            if len(self._line) + len(self._data) > MAX_MESSAGE_BYTES:
                raise ServerError("sent a message of more than 64 MiB")
            if piece.endswith((b"\n", b"\r")) and (data := self._end_line()):
                yield data

    def _end_line(self) -> bytes | None:
        line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
        if not line:
            data, self._data = bytes(self._data), bytearray()
            return data.strip()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"id":
            self.last_id = value
        elif name == b"retry" and value.isdigit():
            self.retry = float(value) / 1000
        return None


def as_event(data: bytes) -> bytes:
    lines = b"".join(b"data: %s\n" % line for line in data.splitlines())
    return b"event: message\n" + lines + b"\n"
