"""Talking HTTP to one of the editor's MCP servers, and to nothing else."""

import base64
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping

import httpx
import trio

from agyproxy import JSON
from antigravity_fix_mcp.messages import (
    MAX_MESSAGE_BYTES,
    Answer,
    EventReader,
    Post,
    ServerError,
    parse,
)

#: Takes what a server sends ahead of its answer: progress, logs, and requests of its own.
PassOn = Callable[[bytes], Awaitable[None]]

_MAX_REDIRECTS = 3
_OF_ONE_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
        *(b"host", b"date", b"expect", b"content-length", b"content-encoding", b"accept-encoding"),
    }
)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OF_ONE_HOP]


class Upstream:
    def __init__(self, entry: JSON) -> None:
        self._url = httpx.URL(entry["url"])
        self.use_headers_of(entry)
        # A bare transport has no cookies, no time limit and no proxy from the environment, and
        # logs no URLs. No connection is kept, as a call can't be repeated if a stale one fails.
        self._http = httpx.AsyncHTTPTransport(
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def use_headers_of(self, entry: JSON) -> None:
        self._headers = {
            header["name"].lower().encode(): header["value"].strip().encode()
            for header in entry["headers"]
        }
        if self._url.userinfo:
            login = f"{self._url.username}:{self._url.password}".encode()
            self._headers.setdefault(b"authorization", b"Basic " + base64.b64encode(login))

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, headers: Mapping[bytes, bytes], body: bytes = b""
    ) -> AsyncIterator[httpx.Response]:
        """The response, unread. A failure, also while reading it, raises `ServerError`."""
        headers = {**headers, **self._headers}
        if method == "POST":
            headers[b"accept"] = b"application/json, text/event-stream"
        url = self._url
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                request = httpx.Request(method, url, headers=headers, content=body)
                response = await self._http.handle_async_request(request)
                async with contextlib.aclosing(response):
                    if not response.has_redirect_location:
                        yield response
                        return
                url = url.join(response.headers["location"])
                same_server = (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)
                # After any other redirect the request may have had its effect.
                if not (same_server and response.status_code in (307, 308)):
                    raise ServerError("redirects elsewhere; give the editor its final address")
            raise ServerError("redirects too often")
        except httpx.ConnectError:
            raise ServerError(f"can't be reached at {self._url.netloc.decode()}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Only the kind, since the text may quote a header.
            raise ServerError(f"broke off the exchange ({type(error).__name__})") from None

    async def notify(self, post: Post) -> Answer:
        async with self.open("POST", post.headers, post.body) as response:
            return Answer(b"", response.status_code, end_to_end(response.headers.raw))

    async def ask(self, post: Post, pass_on: PassOn | None = None) -> Answer:
        """Send a request, once, and wait for its answer."""
        events = EventReader()
        async with self.open("POST", post.headers, post.body) as response:
            headers = end_to_end(response.headers.raw)
            if not _is_event_stream(response):
                return _addressed(
                    Answer(await _read(response), response.status_code, headers), post
                )
            body = await _find_answer(response, events, pass_on)
        # A server may hang up on a long call, and expect to be asked for the rest.
        while body is None and events.last_id:
            await trio.sleep(events.retry)
            events.restart()
            resuming = {b"last-event-id": events.last_id, b"accept": b"text/event-stream"}
            async with self.open("GET", {**post.headers, **resuming}) as response:
                if not _is_event_stream(response):
                    break
                body = await _find_answer(response, events, pass_on)
        if body is None:
            raise ServerError("ended its stream without an answer")
        headers = [header for header in headers if header[0] != b"content-type"]
        headers.append((b"content-type", b"application/json"))
        return _addressed(Answer(body, 200, headers), post)


def _addressed(answer: Answer, post: Post) -> Answer:
    # An error without an id makes the kernel drop the connection, and with it the turn.
    nameless = "error" in answer.message and answer.message.get("id") is None
    return answer.changed(id=post.id) if nameless and answer.status == 200 else answer


def _is_event_stream(response: httpx.Response) -> bool:
    kind = response.headers.get("content-type", "").lower()
    return response.status_code == 200 and kind.startswith("text/event-stream")


async def _read(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise ServerError("sent a message of more than 64 MiB")
    return bytes(body)


async def _find_answer(
    response: httpx.Response, events: EventReader, pass_on: PassOn | None
) -> bytes | None:
    async for chunk in response.aiter_bytes():
        for data in events.feed(chunk):
            message = parse(data)
            if "result" in message or "error" in message:
                return data
            if pass_on and message:
                await pass_on(data)
    return None
