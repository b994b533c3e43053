"""A loopback server between one engine and the model, which keeps the key from the engine.

A failed request, like the engine's own cancel, would kill every background command. So the engine
never hears of a failure: the relay ends the reply with one space, and reports the cause to us.
"""

import contextlib
import hmac
import itertools
import secrets
from collections.abc import AsyncIterator, Callable

import attrs
import httpx
import orjson
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.antigravity.channels.engine.api import Api, ApiError
from agyproxy.antigravity.channels.engine.dialects import Gemini, OpenAi
from agyproxy.antigravity.channels.engine.thinking import InlineThinking
from agyproxy.antigravity.failures import Failure
from agyproxy.bus import JSON, Lines
from agyproxy.transports.loopback import Exchange, HttpError, Server

_MAX_BODY_BYTES = 256 * 2**20
_EMPTY_REPLIES_ALLOWED = 2
_LONGEST_WAIT = 60
_WORTH_RETRYING = (ErrorKind.NETWORK, ErrorKind.CAPACITY, ErrorKind.RATE_LIMIT)
_EVENTS = [(b"content-type", b"text/event-stream")]
EMPTY = Failure(ErrorKind.MODEL, "the model gave no answer, even when asked again")


@attrs.define
class _Reply:
    #: Whether the engine has had any of it, after which it can't be asked for again.
    begun: bool = False
    text: bool = False
    call: bool = False
    finished: bool = False
    inline: InlineThinking = attrs.Factory(InlineThinking)


class Relay:
    """`warn` takes what the user should know meanwhile, `fail` what ends the turn, and `think`
    the thoughts that the engine drops."""

    def __init__(
        self,
        api: Api,
        level: str | None,
        warn: Callable[[str], None],
        fail: Callable[[Failure], None],
        think: Callable[[str], None],
    ) -> None:
        self._api, self._level, self._warn, self._fail = api, level, warn, fail
        self._think = think
        self._dialect = OpenAi() if api.is_openai else Gemini()
        self._server = Server(self._handle, max_body=_MAX_BODY_BYTES)
        self._secret = secrets.token_urlsafe()
        self._replies: set[trio.CancelScope] = set()
        self._empty = self._claimed = 0
        self.url = f"{self._server.url}/{self._secret}"
        self.serve = self._server.serve
        #: Whether every reply ends at once, unasked.
        self.paused = False
        #: Whether the model has begun a reply since `resume`, and whether its last one was cut off.
        self.answered = self.cut_off = False
        #: Whether the engine has ever asked for a reply.
        self.asked = False

    def pause(self, claim: int = 0) -> None:
        """End the replies under way and all later ones, so that the engine comes to rest.

        Each claims to be `claim` tokens long, if that is given.
        """
        self.paused, self._claimed = True, claim
        for scope in self._replies:
            scope.cancel()

    def resume(self) -> None:
        self.paused = self.answered = self.cut_off = False
        self._empty = self._claimed = 0

    async def _handle(self, exchange: Exchange) -> None:
        secret, _, path = exchange.path[1:].partition("/")
        if not hmac.compare_digest(secret.encode(), self._secret.encode()):
            raise HttpError(404, "Not found.")
        self.asked = True
        query = exchange.scope["query_string"].decode()
        url = self._api.url(f"/{path}?{query}".removesuffix("?"))
        request = orjson.loads(await exchange.read())
        self._dialect.adapt(request, self._level)
        async with exchange.while_connected():
            streamed = request.get("stream") or "alt=sse" in query
            if streamed and self._dialect.offers_tools(request):
                await self._reply(exchange, url, orjson.dumps(request))
            else:
                await self._pass_on(exchange, url, orjson.dumps(request))

    async def _pass_on(self, exchange: Exchange, url: str, body: bytes) -> None:
        """A summary or a web search. A summary of one space would replace the conversation."""
        for tries in itertools.count(1):
            try:
                async with self._response(url, body) as response:
                    content = await response.aread()
                kind = response.headers.get("content-type", "application/json")
                await exchange.respond(200, content, [(b"content-type", kind.encode())])
                return
            except ApiError as error:
                if not await self._wait_to_retry(error, tries):
                    if "alt=sse" in url or self._api.is_openai:
                        self._fail(error.failure)
                    # The engine takes this status as final.
                    raise HttpError(400, error.failure.summary) from None

    async def _reply(self, exchange: Exchange, url: str, body: bytes) -> None:
        reply = _Reply()
        await exchange.start(200, _EVENTS)
        with trio.CancelScope() as scope:
            self._replies.add(scope)
            try:
                for tries in () if self.paused else itertools.count(1):
                    try:
                        await self._stream(exchange, url, body, reply)
                        break
                    except ApiError as error:
                        if reply.begun or not await self._wait_to_retry(error, tries):
                            self._fail(error.failure)
                            self.pause()
                            break
            finally:
                self._replies.remove(scope)
        ending = b"" if reply.finished else _line(self._dialect.ending(self._claimed))
        await exchange.end(ending + self._dialect.last_line)

    async def _stream(self, exchange: Exchange, url: str, body: bytes, reply: _Reply) -> None:
        lines, other = Lines(), b""
        async with self._response(url, body) as response:
            chunks, data = response.aiter_bytes(), None
            while data != b"":
                data = await anext(chunks, b"")
                for line in lines.feed(data):
                    if line.startswith(b"data:") and (event := _parsed(line[5:])):
                        self._check(event, reply)
                        # A write that is cut short would leave half an event in the stream.
                        with trio.CancelScope(shield=True):
                            await exchange.write(_line(event))
                    elif line.strip() == b"data: [DONE]" and (reply.text or reply.call):
                        return  # Some servers give no reason for finishing.
                    elif not line.startswith((b"data:", b":", b"event:", b"id:", b"retry:")):
                        other = (other + line.strip())[:8000]
        if not reply.finished and other:
            # Gemini breaks off a stream with an error that is no event.
            raise ApiError(self._api.refusal(other.decode(errors="replace"), None))
        if not reply.finished:
            raise self._api.unreachable(EOFError("the reply broke off"))

    def _check(self, event: JSON, reply: _Reply) -> None:
        """Raises `ApiError` for an event that must not reach the engine."""
        if event.get("error"):
            raise ApiError(self._api.refusal(orjson.dumps(event).decode(), None))
        piece = self._dialect.read(event, reply.inline)
        reply.text, reply.call = reply.text or piece.text, reply.call or piece.call
        if piece.thought:
            self._think(piece.thought)
        if piece.finish == "blocked":
            raise ApiError(Failure(ErrorKind.MODEL, f"the reply was blocked ({piece.reason})"))
        if piece.finish and not reply.finished:
            self.cut_off = piece.finish == "length" and reply.text and not reply.call
            if self.cut_off:
                self._dialect.finish_normally(event)
            # The engine would ask again without end.
            self._empty = 0 if reply.text or reply.call else self._empty + 1
            if self._empty > _EMPTY_REPLIES_ALLOWED:
                raise ApiError(EMPTY)
            reply.finished = True
        reply.begun = self.answered = True

    @contextlib.asynccontextmanager
    async def _response(self, url: str, body: bytes) -> AsyncIterator[httpx.Response]:
        async with contextlib.aclosing(await self._api.open("POST", url, body)) as response:
            try:
                yield response
            except httpx.HTTPError as error:
                raise self._api.unreachable(error) from None

    async def _wait_to_retry(self, error: ApiError, tries: int) -> bool:
        failure, most = error.failure, self._api.options.retries
        wait = error.retry_after or min(2 ** (tries - 1), _LONGEST_WAIT)
        passing = failure.kind in _WORTH_RETRYING or failure.code == 500
        if not passing or tries > most or wait > _LONGEST_WAIT:
            return False
        self._warn(f"{failure.summary} Trying again in {wait} s ({tries} of {most}).")
        await trio.sleep(wait)
        return True


def _parsed(data: bytes) -> JSON | None:
    try:
        event = orjson.loads(data)
    except ValueError:  # Such as [DONE].
        return None
    return event if isinstance(event, dict) else None


def _line(event: JSON) -> bytes:
    return b"data: " + orjson.dumps(event) + b"\n\n"
