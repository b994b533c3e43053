"""What `agyproxy host` adds to the chain."""

import pytest

from agyproxy.hosts.middleware import HostTools
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import Kernel

OPTIONS = [{"optionId": "allow", "name": "Allow", "kind": "allow_once"}]
EAGER = {"title": "Run bash?", "kind": "other"}
NAMED = {"title": "x", "kind": "other", "_meta": {"mcp": {"server": "host", "tool": "bash"}}}
FOREIGN = {"title": "x", "kind": "other", "_meta": {"mcp": {"server": "other", "tool": "bash"}}}
COMMAND = {"title": "Run bash?", "kind": "execute"}
BUILT_IN = {"title": "Run generate_image?", "kind": "other"}
UNOFFERED = {"title": "Run python?", "kind": "other"}


def offer(**more):
    return {"agyproxy": {"host": {"server": "host", "tools": ["bash", "generate_image"], **more}}}


async def is_marked(editor, call):
    """Ask for a permission, with a claim of the agent's own that it is the host's tool."""
    params = {"sessionId": "s1", "toolCall": {"toolCallId": "t1", **call}, "options": OPTIONS}
    claim = {"_meta": {"agyproxy": {"hostTool": True}}}
    await editor.agent.request("session/request_permission", params | claim)
    shown = editor.messages("session/request_permission")[-1]
    return shown["params"]["_meta"]["agyproxy"]["hostTool"]


@pytest.mark.parametrize(
    ("announced", "asked", "expected"),
    [
        (EAGER, EAGER, True),
        (NAMED, NAMED, True),
        (NAMED, {}, True),
        (None, NAMED, False),
        (FOREIGN, FOREIGN, False),
        (FOREIGN, NAMED, False),
        (NAMED, COMMAND, False),
        (COMMAND, NAMED, False),
        (COMMAND, COMMAND, False),
        (BUILT_IN, BUILT_IN, False),
        (UNOFFERED, UNOFFERED, False),
    ],
)
@on_mock_clock
async def test_a_request_is_the_hosts_only_if_its_call_is(announced, asked, expected):
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(HostTools(), agent=agent, start=False) as editor:
        await editor.initialize()
        await editor.new_session(_meta=offer())
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        if announced:
            agent.update("tool_call", toolCallId="t1", status="pending", **announced)
        assert await is_marked(editor, asked) is expected
        agent.end_turn(prompt)
        await reply


@on_mock_clock
async def test_a_call_of_an_earlier_turn_is_not_the_hosts():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(HostTools(), agent=agent, start=False) as editor:
        await editor.initialize()
        await editor.new_session(_meta=offer())
        for first in (True, False):
            reply = editor.prompt("Go.")
            prompt = await agent.next("session/prompt")
            if first:
                agent.update("tool_call", toolCallId="t1", status="pending", **NAMED)
            assert await is_marked(editor, NAMED) is first
            agent.end_turn(prompt)
            await reply
            assert not await is_marked(editor, NAMED)


@on_mock_clock
async def test_built_in_tools_come_back_when_a_session_is_opened_with_them():
    async def model(turn):
        await turn.say(f"{turn.can('run_command')} {turn.sees_schemas('host')}")

    async with simulate(HostTools(), agent=Kernel(model=model), start=False) as editor:
        await editor.initialize()
        await editor.new_session(_meta=offer(builtIn=[]))
        assert (await editor.prompt("Go.")).text == "False True"
        await editor.resume(_meta=offer())
        assert (await editor.prompt("Go.")).text == "True True"
