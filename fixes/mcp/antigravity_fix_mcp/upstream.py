"""Talking HTTP to one of the editor's MCP servers, and to nothing outside this machine."""

import base64
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping

import httpx
import trio

from agyproxy import JSON
from agyproxy.transports.loopback import is_loopback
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

_MAX_REDIRECTS = 10
_SECONDS_TO_LOOK = 2
#: Of the tries to resume a stream: those in a row that bring nothing new, and those that the
#: server wants sooner than we allow.
_MAX_FRUITLESS, _MAX_HASTY = 5, 100
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_OF_ONE_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
        *(b"host", b"date", b"expect", b"content-length", b"content-encoding", b"accept-encoding"),
    }
)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OF_ONE_HOP]


class _LeavesError(ServerError):
    """A redirect to HTTPS, or to another machine."""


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
        self._headers.pop(b"accept", None)

    def _credentials_for(self, url: httpx.URL) -> dict[bytes, bytes]:
        """As in the kernel, an entry's headers follow a redirect, and its URL's login does not."""
        if not self._url.userinfo or url.netloc != self._url.netloc:
            return self._headers
        login = f"{self._url.username}:{self._url.password}".encode()
        return {b"authorization": b"Basic " + base64.b64encode(login), **self._headers}

    async def needs_the_kernel(self) -> bool:
        """Whether the server leads where we don't follow, or wants OAuth.

        A token is granted for the server's own address, so the kernel has to know that.
        """
        with trio.move_on_after(_SECONDS_TO_LOOK):
            try:
                async with self.open("HEAD", {}) as response:
                    has_login = b"authorization" in self._credentials_for(self._url)
                    return response.status_code == 401 and not has_login
            except ServerError as error:
                return isinstance(error, _LeavesError)
        return False

    @contextlib.asynccontextmanager
    async def open(
        self, method: str, headers: Mapping[bytes, bytes], body: bytes = b""
    ) -> AsyncIterator[httpx.Response]:
        """The response, unread. A failure, also while reading it, raises `ServerError`."""
        if method == "POST":
            headers = {**headers, b"accept": b"application/json, text/event-stream"}
        url = self._url
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                sent = {**headers, **self._credentials_for(url)}
                request = httpx.Request(method, url, headers=sent, content=body)
                response = await self._http.handle_async_request(request)
                async with contextlib.aclosing(response):
                    if not response.has_redirect_location:
                        yield response
                        return
                url = url.join(response.headers["location"])
                if not (url.scheme == "http" and is_loopback(url.host)):
                    raise _LeavesError("redirects elsewhere; give the editor its final address")
                if response.status_code not in (307, 308) and method != "HEAD":
                    # As in the kernel. The request may have had its effect, so it isn't repeated.
                    method, body = "GET", b""
            raise ServerError("redirects too often")
        except httpx.ConnectError:
            raise ServerError(f"can't be reached at {url.netloc.decode()}") from None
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
            if not is_event_stream(response):
                return _addressed(
                    Answer(await _read(response), response.status_code, headers), post
                )
            body = await find_answer(response, events, pass_on)
        # A server may hang up on a long call, and expect to be asked for the rest.
        if body is None and events.last_id:
            body = await self.resume(post, events, pass_on)
        if body is None:
            raise ServerError("ended its stream without an answer")
        headers = [header for header in headers if header[0] != b"content-type"]
        headers.append((b"content-type", b"application/json"))
        return _addressed(Answer(body, 200, headers), post)

    async def resume(self, post: Post, events: EventReader, pass_on: PassOn | None) -> bytes | None:
        """Ask for the rest of a stream until it has an answer. None if that is hopeless."""
        fruitless = hasty = 0
        while fruitless < _MAX_FRUITLESS and hasty < _MAX_HASTY:
            hasty += events.retry < _SHORTEST_PAUSE
            await trio.sleep(max(events.retry, min(_SHORTEST_PAUSE * 2**hasty, _LONGEST_PAUSE)))
            events.restart()
            began, last_id = trio.current_time(), events.last_id
            headers = {**post.headers, b"accept": b"text/event-stream"}
            if last_id:
                headers[b"last-event-id"] = last_id
            async with self.open("GET", headers) as response:
                if not is_event_stream(response):
                    return None
                if body := await find_answer(response, events, pass_on):
                    return body
            fruitless = fruitless + 1 if events.last_id == last_id else 0
            if trio.current_time() - began >= _LONGEST_PAUSE:
                fruitless = hasty = 0
        return None


def _addressed(answer: Answer, post: Post) -> Answer:
    # An error without an id makes the kernel drop the connection, and with it the turn.
    nameless = "error" in answer.message and answer.message.get("id") is None
    return answer.changed(id=post.id) if nameless and answer.status == 200 else answer


def is_event_stream(response: httpx.Response) -> bool:
    kind = response.headers.get("content-type", "").lower()
    return response.status_code == 200 and kind.startswith("text/event-stream")


async def _read(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise ServerError("sent a message of more than 64 MiB")
    return bytes(body)


async def find_answer(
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
