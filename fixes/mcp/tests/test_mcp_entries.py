"""What the agent is told of the editor's servers. No server is called here."""

import subprocess
import sys

import pytest

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_mcp import Mcp

profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
REMOTE = {"type": "http", "name": "docs", "url": "https://docs.example/mcp"}
KEY = [{"name": "X-Key", "value": "1"}]


async def given_to(agent, *entries):
    async with simulate(Mcp(), agent=agent) as editor:
        await editor.new_session(mcpServers=list(entries))
    opened = [frame for frame in agent.received if frame.get("method") == "session/new"]
    return opened[-1]["params"]["mcpServers"]


@profiles
@on_mock_clock
async def test_problem_headers_as_an_object_are_refused(profile):
    async with simulate(agent=Kernel(profile)) as editor:
        with pytest.raises(Exception, match="Invalid params"):
            await editor.new_session(mcpServers=[REMOTE | {"headers": {"X-Key": "1"}}])


@profiles
@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"X-Key": "1"}, KEY),
        ({"X-Key": 1}, KEY),
        ([{"key": "X-Key", "value": "1"}], KEY),
        ([["X-Key", "1"]], KEY),
        (None, []),
        ({}, []),
    ],
)
@on_mock_clock
async def test_header_shapes(profile, headers, expected):
    entry = REMOTE | {"headers": headers, "_meta": {"kept": True}}
    assert await given_to(Kernel(profile), entry) == [entry | {"headers": expected}]


@on_mock_clock
async def test_missing_members_are_filled_in_and_stdio_gets_no_headers():
    stdio = {"name": "git", "command": "/bin/git-mcp", "env": {"X-Key": "1"}}
    assert await given_to(Kernel(), stdio, {"name": "docs", "url": REMOTE["url"]}) == [
        stdio | {"args": [], "env": KEY},
        REMOTE | {"headers": []},
    ]


@pytest.mark.parametrize(
    ("capabilities", "label"),
    [({"sse": True}, "sse"), ({"sse": True, "http": True}, "http"), ({}, "http")],
)
@on_mock_clock
async def test_http_becomes_sse_only_for_an_agent_that_needs_it(capabilities, label):
    agent = ScriptedAgent(mcpCapabilities=capabilities)
    assert (await given_to(agent, REMOTE | {"headers": []}))[0]["type"] == label


@profiles
@pytest.mark.parametrize(
    "url",
    [
        "https://127.0.0.1:1/mcp",
        "https://docs.example/mcp",
        "http://192.0.2.1/mcp",
        "http://localhost.example/mcp",
        "http://127.0.0.1@docs.example/mcp",
        "http://127.0.0.1:port/mcp",
        "http://[::1/mcp",
    ],
)
@on_mock_clock
async def test_left_alone_all_but_plain_http_on_loopback(profile, url, monkeypatch):
    monkeypatch.setitem(sys.modules, "antigravity_fix_mcp.gateway", None)
    entry = REMOTE | {"url": url, "headers": KEY}
    async with simulate(Mcp(), agent=Kernel(profile)) as editor:
        await editor.new_session(mcpServers=[entry])
        assert (await editor.prompt("hello")).text == "hello"
    assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_left_alone_another_agent_and_a_server_named_as_direct():
    entry = REMOTE | {"url": "http://127.0.0.1:1/mcp", "headers": KEY}
    assert await given_to(ScriptedAgent(mcpCapabilities={"http": True}), entry) == [entry]
    async with simulate(Mcp.configured(direct=("docs",))) as editor:
        await editor.new_session(mcpServers=[entry])
    assert not list(editor.traffic.made_or_changed())


def test_no_http_library_is_imported_at_the_start():
    code = "import sys, antigravity_fix_mcp; print({'httpx', 'hypercorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
