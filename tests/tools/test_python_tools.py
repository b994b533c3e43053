import importlib.util
import re
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest
import trio

from agyproxy import UserError
from agyproxy.bus import MiddlewareError
from agyproxy.testing import Kernel, ScriptedAgent, simulate
from agyproxy.tools import ToolProvider, tool

profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])


class Kit(ToolProvider):
    def __init__(self):
        self.extra = []
        self.started, self.release = trio.Event(), trio.Event()

    def tools(self, session):
        return [*super().tools(session), *self.extra]

    @tool
    def add(self, a: int, b: int = 1) -> str:
        """Add two numbers."""
        return f"{a + b} in a thread: {threading.current_thread() is not threading.main_thread()}"

    @tool
    async def who(self) -> str:
        return self.caller.id

    @tool
    async def fail(self, politely: bool) -> str:
        raise UserError("Say please.") if politely else KeyError("a secret")

    @tool
    async def slow(self) -> str:
        self.started.set()
        await self.release.wait()
        return "at last"


def kernel(profile="1.5"):
    return Kernel(profile, connect_mcp=True)


def entry(editor):
    return editor.agent.requests("session/new")[-1]["mcpServers"][-1]


@profiles
async def test_tools_are_called_before_and_after_a_restart(profile):
    async with simulate(Kit(), agent=kernel(profile)) as editor:
        assert (await editor.prompt('mcp kit add {"a": 2}')).text == "3 in a thread: True"
        await editor.kill_agent()
        assert (await editor.prompt("mcp kit who")).text == editor.session_id
    assert editor.agent.requests("session/resume")[0]["mcpServers"] == [entry(editor)]


async def test_each_session_is_its_own_caller():
    async with simulate(Kit(), agent=kernel()) as editor:
        for session in (editor.session_id, await editor.new_session()):
            assert (await editor.prompt("mcp kit who", session)).text == session


async def test_failures_reach_the_model_and_only_polite_ones_in_full(caplog):
    async with simulate(Kit(), agent=kernel()) as editor:
        replies = [
            await editor.prompt(f"mcp kit {call}")
            for call in ('fail {"politely": true}', 'fail {"politely": false}', 'add {"a": "x"}')
        ]
    assert [reply.tool_calls[0]["status"] for reply in replies] == ["failed"] * 3
    assert "Say please." in replies[0].text
    assert "KeyError" in replies[1].text
    assert "a secret" not in replies[1].text
    assert "The tool 'fail' failed: KeyError" in caplog.text
    assert "valid integer" in replies[2].text


@profiles
async def test_the_session_is_reopened_only_when_the_listing_changes(profile):
    def greeter(greeting):
        def greet() -> str:
            return greeting

        return greet

    async def model(turn):
        await turn.say(await turn.mcp("kit", "greet") if "greet" in str(turn.mcp_tools) else "none")

    kit, agent = Kit(), Kernel(profile, model=model, connect_mcp=True)
    async with simulate(kit, agent=agent) as editor:
        for extra, text, reopenings in [
            ([], "none", 0),
            ([greeter("hello")], "hello", 1),
            ([greeter("hallo")], "hallo", 1),
            ([], "none", 2),
        ]:
            kit.extra = extra
            assert (await editor.prompt("Go.")).text == text
            assert len(agent.requests("session/resume")) == reopenings


async def test_only_the_token_of_an_open_session_is_let_in():
    async def status(**headers):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        headers["Accept"] = "application/json, text/event-stream"
        return (await http.post(server["url"], json=body, headers=headers)).status_code

    async with simulate(Kit()) as editor, httpx.AsyncClient(trust_env=False) as http:
        server = entry(editor)
        token = server["headers"][0]["value"]
        assert await status(Authorization=token) == 200
        assert await status() == await status(Authorization=token + "x") == 401
        assert await status(Authorization=token, Origin="http://localhost:3000") == 403
        await editor.close_session()
        assert await status(Authorization=token) == 401


async def test_the_editors_server_of_the_same_name_is_kept():
    theirs = {"name": "kit", "command": "/bin/kit", "args": [], "env": []}
    async with simulate(Kit()) as editor:
        await editor.new_session(mcpServers=[theirs])
    first, second = editor.agent.requests("session/new")[-1]["mcpServers"]
    assert (first, second["name"]) == (theirs, "kit-python")


async def test_an_agent_without_http_servers_gets_none(caplog):
    async with simulate(Kit(), agent=ScriptedAgent()) as editor:
        assert not list(editor.traffic.made_or_changed())
    assert "takes no MCP servers" in caplog.text


async def test_a_slow_tool_gets_the_relay(mock_clock):
    fix = pytest.importorskip("antigravity_fix_mcp")
    mock_clock.rate, kit = 1, Kit()
    async with simulate(kit, fix.Mcp(), agent=kernel()) as editor:
        reply = editor.prompt("mcp kit slow")
        await kit.started.wait()
        mock_clock.jump(150)
        arguments = re.search("{.*}", (await reply).text)[0]
        kit.release.set()
        assert (await editor.prompt(f"mcp kit {fix.WAIT_TOOL} {arguments}")).text == "at last"


async def test_a_blocked_thread_does_not_hold_up_the_exit():
    kit, never = Kit(), threading.Event()

    def block() -> str:
        trio.from_thread.run_sync(kit.started.set)
        return str(never.wait())

    kit.extra = [block]
    async with simulate(kit, agent=kernel()) as editor:
        reply = editor.prompt("mcp kit block")
        await kit.started.wait()
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
    never.set()


@pytest.mark.parametrize(
    ("extra", "message"), [(lambda: 1, "<lambda> can't be a tool"), (Kit().add, "same name")]
)
async def test_a_mistake_is_named(extra, message):
    kit = Kit()
    kit.extra = [extra]
    with pytest.raises(MiddlewareError, match=message):
        async with simulate(kit):
            pass


async def test_a_missing_extra_is_named(monkeypatch, caplog):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    async with simulate(Kit(), allow_faults=True) as editor:
        assert (await editor.prompt("still here")).text == "still here"
    assert "Python tools need agyproxy's `tools` extra" in caplog.text


def test_nothing_heavy_is_imported_before_it_is_needed():
    code = (
        "import sys, agyproxy.cli; plain = 'agyproxy.tools' in sys.modules; import agyproxy.tools;"
        "print(plain, 'mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]


async def test_the_samples_of_the_manual():
    page = (Path(__file__).parents[2] / "docs/tools.md").read_text(encoding="utf-8")
    names = {"__name__": __name__}
    for sample in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(sample, names)
    async with simulate(names["Words"](), names["Notes"](), agent=kernel()) as editor:
        assert (await editor.prompt('mcp words count {"text": "a b c"}')).text == "3"
        assert "Unknown tool" in (await editor.prompt("mcp notes recall")).text
        await editor.prompt('mcp notes remember {"note": "Buy milk."}')
        assert (await editor.prompt("mcp notes recall")).text == "Buy milk."
