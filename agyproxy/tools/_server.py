"""A fixed list of tools, served without the official MCP package.

That package takes most of a second and more memory than the rest of agyproxy, which is too much
for middleware that every session has.
"""

from collections.abc import Sequence
from typing import ClassVar

import attrs
import orjson

from agyproxy._version import __version__
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import OpenSession
from agyproxy.bus import JSON, METHOD_NOT_FOUND
from agyproxy.errors import UserError
from agyproxy.tools._offers import CLOSE, Endpoint, Offer, OffersTools
from agyproxy.transports.loopback import Exchange, HttpError

_PROTOCOL_VERSION = "2025-11-25"


class ToolServer(OffersTools):
    """Middleware that offers the tools in `listing`, on an MCP server of the same name."""

    #: Each tool as MCP lists it: `name`, `description` and `inputSchema`.
    listing: ClassVar[Sequence[JSON]] = ()

    async def call_tool(self, name: str, arguments: JSON) -> str:
        """Run a tool of `listing`, whose arguments nobody has checked yet.

        The text of a `UserError` goes to the model. It is cancelled if the agent drops the call.
        """
        raise NotImplementedError

    async def _endpoint_for(self, request: OpenSession, known: Offer | None) -> Endpoint:
        return _Stateless(self)


@attrs.frozen
class _Stateless:
    server: ToolServer

    async def answer(self, exchange: Exchange) -> None:
        if exchange.method != "POST":
            raise HttpError(405, "This server takes only POST.", CLOSE)
        try:
            message = orjson.loads(await exchange.read())
        except orjson.JSONDecodeError:
            raise HttpError(400, "The body is not JSON.") from None
        if dig(message, "id") is None:
            await exchange.respond(202, headers=CLOSE)
            return
        async with exchange.while_connected():
            result = await self._result(dig(message, "method"), dig(message, "params"))
            error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
            outcome = {"error": error} if result is None else {"result": result}
            body = orjson.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome})
            await exchange.respond(200, body, [(b"content-type", b"application/json"), *CLOSE])

    async def _result(self, method: object, params: object) -> JSON | None:
        match method:
            case "initialize":
                return {
                    "protocolVersion": _PROTOCOL_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": self.server.name, "version": __version__},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": self.server.listing}
            case "tools/call":
                return await self._call(dig(params, "name"), dig(params, "arguments"))
        return None

    async def _call(self, name: str, arguments: object) -> JSON:
        try:
            if name not in [tool["name"] for tool in self.server.listing]:
                raise UserError(f"There is no tool {name!r}.")
            given = arguments if isinstance(arguments, dict) else {}
            text, failed = await self.server.call_tool(name, given), False
        except UserError as error:
            text, failed = str(error), True
        return {"content": [{"type": "text", "text": text}], "isError": failed}
