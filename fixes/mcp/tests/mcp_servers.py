"""MCP servers on loopback, for this fix's tests and those on the real engine."""

import contextlib
import json

import trio

from agyproxy.bus import open_background
from agyproxy.transports.loopback import Server

JSON_TYPE = (b"content-type", b"application/json")
STREAM_TYPE = (b"content-type", b"text/event-stream")


def event(**message):
    return b"data: %s\r\n\r\n" % json.dumps({"jsonrpc": "2.0", **message}).encode()


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


class OldServer:
    """Speaks 2025-06-18, and answers an unknown method with an error that has no id.

    Its tool `echo` answers at once, and `slow` after `release` is set. `special` maps a JSON-RPC
    or HTTP method to an HTTP status, or to an async function of the exchange and the message.
    """

    def __init__(self, special=None):
        self.special = special or {}
        self.seen = []
        self.release = trio.Event()
        self._arrived = trio.lowlevel.ParkingLot()

    def got(self, method):
        return [exchange for exchange in self.seen if exchange.message.get("method") == method]

    async def gets(self, method):
        while not self.got(method):
            await self._arrived.park()
        return self.got(method)[0]

    async def __call__(self, exchange):
        if exchange.method == "HEAD":
            return await exchange.respond(self.special.get("HEAD", 405))
        message = exchange.message = json.loads(await exchange.read() or "{}")
        exchange.over = trio.Event()
        self.seen.append(exchange)
        self._arrived.unpark_all()
        special = self.special.get(message.get("method", exchange.method), self.usual)
        async with exchange.while_connected():
            await (
                exchange.respond(special) if type(special) is int else special(exchange, message)
            )
        return exchange.over.set()

    async def usual(self, exchange, message):
        params = message.get("params", {})
        match message.get("method"):
            case _ if exchange.method != "POST":
                return await exchange.respond(405)
            case method if method is None or "id" not in message:
                return await exchange.respond(202)
            case "initialize":
                info = {"name": "old", "version": "1"}
                result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
                result["serverInfo"] = info
            case "tools/list":
                schema = {"type": "object", "properties": {"word": {"type": "string"}}}
                result = {"tools": [{"name": n, "inputSchema": schema} for n in ("echo", "slow")]}
            case "tools/call":
                if params["name"] == "slow":
                    await self.release.wait()
                result = text_result(f"{params['name']}: {params['arguments'].get('word')}")
            case _:
                error = {"code": -32601, "message": "Method not found"}
                return await self.answer(exchange, id=None, error=error)
        return await self.answer(exchange, id=message["id"], result=result)

    async def answer(self, exchange, status=200, **members):
        body = json.dumps({"jsonrpc": "2.0", **members}).encode()
        await exchange.respond(status, body, [JSON_TYPE, (b"mcp-session-id", b"old-session")])


class ForgetfulServer(OldServer):
    """Forgets its session after each call, and refuses an unknown one with `status`."""

    def __init__(self, status=404):
        super().__init__({"server/discover": 400})
        self.status, self.opened, self.session, self.runs = status, 0, None, []

    async def usual(self, exchange, message):
        if message.get("method") == "initialize":
            self.opened += 1
            self.session = f"session-{self.opened}"
        elif exchange.header("mcp-session-id") != self.session:
            return await exchange.respond(self.status)
        exchange.session = self.session or ""
        if message.get("method") == "tools/call":
            self.runs.append(message["params"]["arguments"]["word"])
            self.session = None
        return await super().usual(exchange, message)

    async def answer(self, exchange, status=200, **members):
        body = json.dumps({"jsonrpc": "2.0", **members}).encode()
        session = (b"mcp-session-id", exchange.session.encode())
        await exchange.respond(status, body, [JSON_TYPE, session])


def answering_calls(result):
    async def call(exchange, message):
        await server.answer(exchange, id=message["id"], result=result)

    server = OldServer({"server/discover": 400, "tools/call": call})
    return server


def redirecting(url, status=307):
    async def handle(exchange):
        await exchange.read()
        await exchange.respond(status, headers=[(b"location", url.encode())])

    return handle


@contextlib.asynccontextmanager
async def serving(handle, name="demo", path="/mcp"):
    """Yields the entry that an editor would write."""
    server = Server(handle)
    async with open_background() as nursery:
        nursery.start_soon(server.serve)
        yield {"type": "http", "name": name, "url": server.url + path, "headers": []}


class OfficialServer:
    """The same two tools, on the official package."""

    def __init__(self):
        from mcp.server.mcpserver import Context, MCPServer

        self.release = trio.Event()
        self.runs = []
        self.versions = []
        self._server = MCPServer("official", log_level=None)

        @self._server.tool()
        async def echo(word: str) -> str:
            self.runs.append("echo")
            return f"echo: {word}"

        @self._server.tool()
        async def slow(word: str, context: Context) -> str:
            self.runs.append("slow")
            await context.report_progress(1, 2)
            await self.release.wait()
            return f"slow: {word}"

    @contextlib.asynccontextmanager
    async def serving(self, before=None):
        app = self._server.streamable_http_app()

        async def handle(exchange):
            if exchange.method != "HEAD":
                self.versions.append(exchange.header("mcp-protocol-version"))
            if not (before and await before(exchange)):
                await exchange.hand_to(app)

        async with self._server.session_manager.run(), serving(handle) as entry:
            yield entry
