import json

from agyproxy import JSON
from agyproxy.bus import open_background
from agyproxy.testing import Kernel, Scenario, Simulation
from agyproxy.transports.loopback import Exchange, Server

_RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "forecast", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "Sunny, 21 °C."}]},
}


async def older_server(exchange: Exchange) -> None:
    """It answers a method that it doesn't know with an error that has no id."""
    request = json.loads(await exchange.read() or "{}")
    if "id" not in request:
        await exchange.respond(202 if request else 405)
        return
    answer: JSON = {"id": None, "error": {"code": -32601, "message": "Method not found"}}
    if request["method"] in _RESULTS:
        answer = {"id": request["id"], "result": _RESULTS[request["method"]]}
    body = json.dumps({"jsonrpc": "2.0", **answer}).encode()
    await exchange.respond(200, body, [(b"content-type", b"application/json")])


async def play(editor: Simulation) -> list[str]:
    server = Server(older_server)
    async with open_background() as nursery:
        nursery.start_soon(server.serve)
        entry = {"type": "http", "name": "weather", "url": server.url, "headers": []}
        await editor.new_session(mcpServers=[entry])
        reply = await editor.prompt("mcp weather forecast")
    return [*(f"tool {call['title']}: {call['status']}" for call in reply.tool_calls), reply.text]


scenario = Scenario(
    "An older MCP server ends the turn before the model is asked.",
    play,
    kernel=lambda folder: Kernel(connect_mcp=True),
    real_time=True,
)
