"""The `mcp` fix between the real engine and real MCP servers."""

import re

import pytest
import trio

from antigravity_fix_mcp import WAIT_TOOL
from fixes.mcp.tests.mcp_servers import (
    ForgetfulServer,
    OfficialServer,
    OldServer,
    answering_calls,
    redirecting,
    serving,
)
from tests.engine.model import call_mcp_tool
from tests.engine.rig import RpcError

versions = pytest.mark.parametrize("version", ["0.1.16", "0.1.22"])


async def echoes(editor, session, model, word):
    model.script(call_mcp_tool("demo", "echo", word=word), "Done.")
    turn = await editor.prompt(session, "Go.")
    return turn.text == "Done." and f"echo: {word}" in model.requests[-1].text


async def restart(editor, session):
    """Kill the agent, and let a request that runs into its end fail."""
    await editor.kill()
    try:
        await editor.request("session/set_mode", sessionId=session, modeId="default")
    except RpcError as error:
        assert error.args[0]["data"]["kind"] == "agent_exited"  # noqa: PT017


@versions
async def test_an_old_server_kills_the_turn_without_the_fix(rig, model):
    model.always("Never asked.")
    async with serving(OldServer()) as entry, rig.direct() as editor:
        turn = await editor.prompt(await editor.new_session(mcpServers=[entry]), "Go.")
    assert "The MCP server 'demo' failed to initialize" in turn.text
    assert not model.requests


@versions
@pytest.mark.parametrize("kind", ["official", "old"])
async def test_a_tool_is_called_before_and_after_restarts(rig, model, kind):
    official = OfficialServer()
    async with official.serving() if kind == "official" else serving(OldServer()) as entry:
        async with rig.proxied("--only", "mcp") as editor:
            session = await editor.new_session(mcpServers=[entry])
            assert await echoes(editor, session, model, "first")
            await restart(editor, session)
            assert await echoes(editor, session, model, "second")
        # Another agyproxy has another port, and the conversation must not hold on to the old one.
        async with rig.proxied("--only", "mcp") as editor:
            await editor.load(session, mcpServers=[entry])
            assert await echoes(editor, session, model, "third")
    if kind == "official":
        assert official.runs == ["echo"] * 3
        assert set(official.versions) == {"2026-07-28"}


@pytest.mark.parametrize("kind", ["official", "old"])
async def test_a_long_call_is_collected_through_the_relay(rig, model, kind):
    server = OfficialServer() if kind == "official" else OldServer()

    def wait(request):
        call_id = re.search(r'"call_id": "(\w+)"', request.text)[1]
        return call_mcp_tool("demo", WAIT_TOOL, call_id=call_id)

    def approve(params):
        if WAIT_TOOL in params["toolCall"]["title"]:
            server.release.set()
        return "allow"

    model.script(call_mcp_tool("demo", "slow", word="late"), wait, "Done.")
    async with (
        server.serving() if kind == "official" else serving(server) as entry,
        rig.proxied("--only", "mcp", "--set", "mcp.relay_after=1") as editor,
    ):
        editor.permission = approve
        turn = await editor.prompt(await editor.new_session(mcpServers=[entry]), "Go.")
    assert "slow is still running" in model.requests[-2].text
    assert "slow: late" in model.requests[-1].text
    assert len(server.runs if kind == "official" else server.got("tools/call")) == 1
    updates = turn.of("tool_call", "tool_call_update")
    statuses = [u["status"] for u in updates if u["toolCallId"] == updates[0]["toolCallId"]]
    assert statuses[-3:] == ["in_progress", "in_progress", "completed"]


def editor_of(rig, fixed):
    return rig.proxied("--only", "mcp") if fixed else rig.direct()


with_and_without = pytest.mark.parametrize("fixed", [False, True])


@with_and_without
async def test_a_redirect_to_another_port_gets_the_same_credentials(rig, model, fixed):
    server = OldServer({"server/discover": 400})
    async with (
        serving(server) as target,
        serving(redirecting(target["url"])) as entry,
        editor_of(rig, fixed) as editor,
    ):
        entry["url"] = entry["url"].replace("//", "//me:secret@")
        entry["headers"] = [{"name": "X-Key", "value": "k"}]
        assert await echoes(editor, await editor.new_session(mcpServers=[entry]), model, "moved")
    (call,) = server.got("tools/call")
    assert (call.header("x-key"), call.header("authorization")) == ("k", None)


async def test_a_slow_server_of_only_the_newest_version(rig, model):
    async def newest_only(exchange):
        if exchange.header("mcp-protocol-version") != "2026-07-28":
            await exchange.read()
            await exchange.respond(400)
            return True
        if exchange.header("mcp-method") == "server/discover":
            await trio.sleep(12)
        return False

    async with OfficialServer().serving(newest_only) as entry, editor_of(rig, True) as editor:
        assert await echoes(editor, await editor.new_session(mcpServers=[entry]), model, "late")


@with_and_without
async def test_structured_content_reaches_the_model(rig, model, fixed):
    server = answering_calls({"content": [], "structuredContent": {"city": "Tromsø"}})
    model.script(call_mcp_tool("demo", "echo", word="x"), "Done.")
    async with serving(server) as entry, editor_of(rig, fixed) as editor:
        await editor.prompt(await editor.new_session(mcpServers=[entry]), "Go.")
    assert ("Troms" in model.requests[-1].text) == fixed


@with_and_without
async def test_calls_go_on_after_a_server_forgets_its_session(rig, model, fixed):
    server, words = ForgetfulServer(), ["one", "two", "three"]
    model.script(*(call_mcp_tool("demo", "echo", word=word) for word in words), "Done.")
    async with serving(server) as entry, editor_of(rig, fixed) as editor:
        await editor.prompt(await editor.new_session(mcpServers=[entry]), "Go.")
    assert (server.runs == words) == fixed
    assert all(f"echo: {word}" in model.requests[-1].text for word in words) == fixed
