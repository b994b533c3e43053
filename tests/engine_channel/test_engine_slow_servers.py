"""MCP servers that hang at their start, or only take long."""

import socket

import pytest
import trio

from agyproxy.antigravity.channels.engine import session, slow_servers
from tests.engine_channel.test_engine_offers import server

MUTE = {**server("mute"), "args": ["-c", "import sys; sys.stdin.read()"]}


@pytest.fixture(autouse=True)
def impatient(connect, monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_TO_START_SERVERS", 0)


def after(code, name):
    """A server that runs `code` first."""
    program = server(name)["args"][0]
    run = f"import runpy; runpy.run_path({program!r}, run_name='__main__')"
    return {**server(name), "args": ["-c", f"{code}\n{run}"]}


async def test_the_wait_is_stated_and_can_be_stopped(connect, model):
    async with connect(session={"mcpServers": [MUTE]}) as editor:
        turn = editor.prompt("Go")
        await editor.until(lambda: "of these: mute. In 5 s the turn" in "".join(turn.notices))
        editor.cancel()
        assert (await turn).stop_reason == "cancelled"


@pytest.mark.parametrize("kind", ["stdio", "http"])
async def test_one_that_hangs_costs_only_its_own_tools(connect, model, monkeypatch, kind):
    async def end_the_wait_after(self, *given, task_status, attempt=slow_servers.SlowServers._try):
        await attempt(self, *given, task_status)
        self._patience.cancel()

    monkeypatch.setattr(slow_servers.SlowServers, "_try", end_the_wait_after)
    model.script("One.")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        mute = {"type": "http", "name": "mute", "url": url, "headers": []}
        servers = [MUTE if kind == "stdio" else mute, server("demo")]
        async with connect(session={"mcpServers": servers}) as editor:
            reply = await editor.prompt("Go")
    assert reply.text == "One."
    left_out = [each for each in reply.notices if each.startswith("Going on")]
    assert left_out == ["Going on without the MCP server mute until it has started."]
    assert model.requests[0].prompts == ["Go"]
    assert "mcp_demo_echo" in model.requests[0].tools


async def test_a_slow_one_joins_once_it_has_started(connect, model, work, monkeypatch):
    monkeypatch.setattr(slow_servers, "SECONDS_TO_ANSWER", 0)
    wait = f"import os, time\nwhile not os.path.exists({str(work / 'go')!r}): time.sleep(0.02)"
    model.script("One.", "Two.")
    async with connect(session={"mcpServers": [after(wait, "slow")]}) as editor:
        assert (await editor.prompt("First")).text == "One."
        await trio.Path(work / "go").touch()
        await editor.until(lambda: "slow will be added" in editor.seen().notices[-1])
        assert (await editor.prompt("Second")).text == "Two."
    assert ["mcp_slow_echo" in each.tools for each in model.requests] == [False, True]
    assert model.requests[1].prompts == ["First", "Second"]


async def test_one_that_hangs_only_for_the_engine_is_left_out_too(connect, model, monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_MORE_FOR_SERVERS", 0)
    monkeypatch.setattr(session, "_SECONDS_FOR_LAST_START", 1)
    picky = "import sys\nif b'antigravity' in sys.stdin.buffer.peek(): sys.stdin.read()"
    model.script("One.")
    async with connect(session={"mcpServers": [after(picky, "picky")]}) as editor:
        reply = await editor.prompt("Go")
    assert (reply.text, model.requests[0].prompts) == ("One.", ["Go"])
    assert "picky: it did not start (it gave no answer in time)" in "".join(reply.notices)


async def test_earlier_turns_stay_whole(connect, model, monkeypatch):
    monkeypatch.setattr(slow_servers, "SECONDS_TO_ANSWER", 0)
    model.script("One.", "Two.")
    async with connect() as editor:
        await editor.prompt("First")
        id = editor.session_id
    async with connect(session=False) as editor:
        await editor.load(id, mcpServers=[MUTE])
        assert (await editor.prompt("Second")).text == "Two."
    assert model.requests[1].prompts == ["First", "Second"]
