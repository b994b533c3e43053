"""The parts that use real sockets: MCP over HTTP, and the sign-in's redirect."""

import json
import re
from urllib.parse import parse_qsl

import httpx
import pytest
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from agyproxy.testing.kernel import Kernel

RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18"},
    "tools/list": {"tools": [{"name": "echo"}]},
    "tools/call": {"content": [{"type": "text", "text": "pong"}]},
}


async def converse(launch, nursery, *, null_id=False):
    seen = []

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await send({"type": "lifespan.startup.complete"})
            await trio.sleep_forever()
        body = json.loads((await receive())["body"] or "{}")
        headers = dict(scope["headers"])
        seen.append((body.get("method", scope["path"]), headers.get(b"mcp-protocol-version")))
        answer = {"id": None if null_id else body.get("id"), "error": {"code": -32601}}
        if body.get("method") in RESULTS:
            answer = {"id": body["id"], "result": RESULTS[body["method"]]}
        stream = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": stream})
        await send(
            {"type": "http.response.body", "body": f"data: {json.dumps(answer)}\n\n".encode()}
        )

    config = Config()
    config.bind = ["127.0.0.1:0"]
    [address] = await nursery.start(serve, app, config)
    peer = await launch(Kernel(connect_mcp=True))
    server = {"type": "http", "name": "demo", "url": f"{address}/mcp", "headers": []}
    await peer.open(mcpServers=[server])
    assert seen == []
    await peer.prompt("mcp demo echo")
    return peer.text, seen


async def test_mcp_falls_back_as_the_engine_does(launch, nursery):
    text, seen = await converse(launch, nursery)
    assert text == "pong"
    assert seen == [
        ("server/discover", b"2026-07-28"),
        ("initialize", None),
        ("/mcp", b"2025-06-18"),
        ("notifications/initialized", b"2025-06-18"),
        ("/.well-known/oauth-protected-resource/mcp", None),
        ("/.well-known/oauth-protected-resource", None),
        ("tools/list", b"2025-06-18"),
        ("tools/call", b"2025-06-18"),
    ]


async def test_an_answer_with_a_null_id_kills_the_turn(launch, nursery):
    text, _ = await converse(launch, nursery, null_id=True)
    assert text.startswith("The MCP server 'demo' failed to initialize")


@pytest.mark.parametrize("stray", [False, True])
async def test_the_first_request_ends_the_sign_in(launch, stray):
    peer = await launch(Kernel("1.2.1", signed_in=False, loopback=True), session=False)
    attempt = await peer.start("authenticate", methodId="oauth-personal")
    link = dict(parse_qsl(re.search(r"\?(\S+)", (await peer.line()).decode())[1]))
    query = {} if stray else {"code": "any", "state": link["state"]}
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(link["redirect_uri"], params=query)).status_code == 200
    assert (await peer.answer(attempt)).get("code") == (-32000 if stray else None)


async def test_mcp_with_a_server_of_the_official_package(launch, nursery):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("demo")

    @server.tool()
    async def shout(word: str) -> str:
        return word.upper()

    config = Config()
    config.bind = ["127.0.0.1:0"]
    [address] = await nursery.start(serve, server.streamable_http_app(), config)
    peer = await launch(Kernel(connect_mcp=True))
    await peer.open(mcpServers=[{"name": "demo", "url": f"{address}/mcp", "headers": []}])
    await peer.prompt('mcp demo shout {"word": "hi"}')
    assert peer.text == "HI"
