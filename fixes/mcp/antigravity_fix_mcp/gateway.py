"""The reverse proxy. A secret path stands for each server that the editor named."""

import secrets
from collections.abc import Callable, Iterable

from agyproxy import JSON
from agyproxy.transports.loopback import Exchange, HttpError, Server
from antigravity_fix_mcp.handshake import Handshake
from antigravity_fix_mcp.link import Link
from antigravity_fix_mcp.messages import Answer, EventReader, Post, ServerError, as_event
from antigravity_fix_mcp.relay import Relay
from antigravity_fix_mcp.upstream import PassOn, Upstream, end_to_end, find_answer, is_event_stream


class Gateway:
    def __init__(self, relay_after: float, start_soon: Callable[..., None]) -> None:
        self._relay_after = relay_after
        self._start_soon = start_soon
        self._routes: dict[str, Route] = {}
        self._server = Server(self._handle)
        start_soon(self._server.serve)

    def route(self, entry: JSON, known: Iterable["Route"]) -> "Route":
        """The route for an entry: one of `known`, so that its address lasts, or a new one."""
        for route in known:
            if (route.name, route.target) == (entry["name"], entry["url"]):
                route.upstream.use_headers_of(entry)
                return route
        url = f"{self._server.url}/{secrets.token_urlsafe(24)}"
        route = self._routes[url] = Route(url, entry, self._relay_after, self._start_soon)
        return route

    def close(self, route: "Route") -> None:
        self._routes.pop(route.url, None)
        route.relay.cancel()

    async def _handle(self, exchange: Exchange) -> None:
        route = self._routes.get(self._server.url + exchange.path)
        if route is None:
            raise HttpError(404, "There is no such server.")
        if exchange.method not in ("GET", "POST", "DELETE"):
            raise HttpError(405, "MCP has no such method.", [(b"allow", b"GET, POST, DELETE")])
        post = Post(await exchange.read(), dict(end_to_end(exchange.headers)))
        async with exchange.while_connected():
            await route.handle(exchange, post)


class Route:
    def __init__(
        self, url: str, entry: JSON, relay_after: float, start_soon: Callable[..., None]
    ) -> None:
        self.url = url
        self.name: str = entry["name"]
        self.target: str = entry["url"]
        self.upstream = Upstream(entry)
        self._link = Link(self.upstream)
        self.relay = Relay(self.name, self._link, relay_after, start_soon)
        self._handshake = Handshake(self._link)

    async def handle(self, exchange: Exchange, post: Post) -> None:
        async def pass_on(data: bytes) -> None:
            if not exchange.started:
                await exchange.start(200, [(b"content-type", b"text/event-stream")])
            await exchange.write(as_event(data))

        if exchange.method != "POST" or post.method is None:
            await self._stream(exchange, self._handshake.adapt(post), pass_on)
            return
        try:
            answer = await self._answer(post, pass_on)
        except ServerError as error:
            answer = Answer.error(post, f"The MCP server {error}.")
        if exchange.started:
            await exchange.end(as_event(answer.body))
        else:
            await exchange.respond(answer.status, answer.body, answer.headers)

    async def _answer(self, post: Post, pass_on: PassOn) -> Answer:
        adapted = self._handshake.adapt(post)
        match post.method:
            case _ if post.id is None:
                return await self._handshake.notify(adapted)
            case "server/discover":
                return await self._handshake.discover(post)
            case "initialize":
                return await self._handshake.initialize(post)
            case "tools/list":
                return await self.relay.list_tools(adapted, pass_on)
            case "tools/call":
                return await self.relay.call(adapted, pass_on)
            case _:
                return await self._link.ask(adapted, pass_on)

    async def _stream(self, exchange: Exchange, post: Post, pass_on: PassOn) -> None:
        """Pass on what is no request: the event stream, and the kernel's own answers."""
        events, listening = EventReader(), False
        headers = self._link.current(post).headers
        try:
            async with self.upstream.open(exchange.method, headers, post.body) as response:
                listening = exchange.method == "GET" and is_event_stream(response)
                answer = Answer(b"", response.status_code, end_to_end(response.headers.raw))
                await exchange.start(answer.status, answer.without_session().headers)
                if listening:
                    await find_answer(response, events, pass_on)
                else:
                    async for chunk in response.aiter_bytes():
                        await exchange.write(chunk)
        except ServerError as error:
            if not exchange.started:
                await exchange.respond(502, f"The MCP server {error}.".encode())
                return
        if listening:
            await self._link.keep_listening(post, events, pass_on)
        await exchange.end()
