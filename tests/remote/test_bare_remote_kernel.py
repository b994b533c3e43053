"""Fixes never hand an agent on another machine one of our own ports, files or commands."""

from agyproxy import Launch
from agyproxy.settings import Settings
from agyproxy.testing import on_mock_clock, simulate

SERVERS = [{"type": "http", "name": "tools", "url": "http://127.0.0.1:1/mcp", "headers": []}]


@on_mock_clock
async def test_nothing_local_is_offered():
    remote = Launch(("remote",), remote=True)
    async with simulate(*Settings().middleware(), launch=remote, start=False) as editor:
        handshake = await editor.initialize(auth={"terminal": True})
        assert all("agyproxy" not in method["id"] for method in handshake["authMethods"])

        await editor.new_session(mcpServers=SERVERS)
        assert editor.agent.requests("session/new")[0]["mcpServers"] == SERVERS

        assert (await editor.prompt("long " * 50_000)).error["data"]["kind"] == "prompt_too_long"
        assert not editor.agent.prompts
