"""Editors that ask for another ACP version, or write their JSON from Lua."""

import pytest

from agyproxy import Launch
from agyproxy.settings import Settings
from agyproxy.testing import (
    AGYPROXY,
    SIMULATED_KERNEL,
    ScriptedAgent,
    on_mock_clock,
    simulate,
    spawned,
)

KERNEL, CLI = "antigravity-acp", "Antigravity ACP Server"


def agent_of_both_versions(name):
    agent = ScriptedAgent(name)
    newer = {"protocolVersion": 2, "info": {"name": name, "version": "9"}, "capabilities": {}}
    answers = {1: agent.results["initialize"], 2: newer}
    agent.results["initialize"] = lambda params: answers[params["protocolVersion"]]
    return agent


def with_all_fixes(agent, *argv):
    return simulate(*Settings().middleware(), agent=agent, launch=Launch(argv), start=False)


def offers(agent):
    return [each["params"]["protocolVersion"] for each in agent.messages("initialize")]


def warnings(caplog):
    return [each for each in caplog.messages if "ACP version 2" in each]


@pytest.mark.parametrize(
    ("name", "argv", "offered"),
    [
        (KERNEL, ("/opt/agy_acp_server.par", "--uid="), [1]),
        (CLI, ("agy", "acp"), [1]),
        (KERNEL, ("wrapper",), [2, 1]),
        (CLI, ("wrapper",), [2, 1]),
    ],
)
@on_mock_clock
async def test_googles_programs_are_offered_version_1(name, argv, offered, caplog):
    agent = agent_of_both_versions(name)
    agent.results["session/prompt"] = {"stopReason": "max_turn_requests"}
    async with with_all_fixes(agent, *argv) as editor:
        assert (await editor.request("initialize", {"protocolVersion": 2}))["protocolVersion"] == 1
        assert offers(agent) == offered
        assert "skills" in [each.name for each in editor.proxy.active]
        await editor.new_session()
        await editor.kill_agent()
        await editor.prompt("Go on.")
        assert offers(agent) == [*offered, 1]
        assert len(agent.messages("session/resume")) == 1
    assert warnings(caplog) == []


@on_mock_clock
async def test_another_agent_keeps_version_2_with_a_warning(caplog):
    agent = agent_of_both_versions("other")
    async with with_all_fixes(agent, "other") as editor:
        assert (await editor.request("initialize", {"protocolVersion": 2}))["protocolVersion"] == 2
    assert offers(agent) == [2]
    assert len(warnings(caplog)) == 1


@on_mock_clock
async def test_an_agent_that_refuses_a_second_handshake_keeps_its_first(caplog):
    agent = ScriptedAgent()
    del agent.results["initialize"]
    async with with_all_fixes(agent, "wrapper") as editor:
        asked = editor.start("initialize", {"protocolVersion": 2})
        first = {"protocolVersion": 2, "info": {"name": KERNEL}}
        agent.answer(await agent.next("initialize"), first)
        agent.refuse(await agent.next("initialize"), "Already initialized")
        assert (await editor.answer_to(asked))["result"] == first
    assert len(warnings(caplog)) == 1


async def test_the_installed_process_keeps_the_kernel_on_version_1(tmp_path):
    command = (*AGYPROXY, "--only", "errors", "--", *SIMULATED_KERNEL)
    async with spawned(*command, start=False) as editor:
        assert (await editor.request("initialize", {"protocolVersion": 2}))["protocolVersion"] == 1
        await editor.new_session(cwd=str(tmp_path))
        assert (await editor.prompt("fail quota")).error


@pytest.mark.parametrize("name", [KERNEL, CLI, "other"])
@on_mock_clock
async def test_an_empty_table_passes_as_either_a_list_or_an_object(name):
    agent = ScriptedAgent(name)
    agent.results["session/set_mode"] = []
    async with with_all_fixes(agent, "agent") as editor:
        hello = {"protocolVersion": 1, "clientCapabilities": [], "clientInfo": [], "_meta": []}
        await editor.request("initialize", hello)
        assert agent.messages("initialize")[0]["params"] == hello
        await editor.new_session(mcpServers={}, additionalDirectories={}, _meta=[])
        await editor.set_mode("default")
        reply = editor.prompt([{"type": "text", "text": "Hello.", "_meta": []}])
        prompt = await agent.next("session/prompt")
        agent.update("tool_call", toolCallId="t1", title="ls", content={}, locations={})
        assert "result" in await agent.answer_to(agent.ask_permission())
        agent.say("Hi.")
        agent.answer(prompt, {"stopReason": "end_turn", "usage": [], "_meta": []})
        assert ((await reply).text, reply.stop_reason) == ("Hi.", "end_turn")
        # The message was understood, and not merely passed on.
        assert editor.proxy.view.sessions["s1"].cwd == "/work"


@pytest.mark.parametrize(
    "meta", [{"agy": {"enabledTools": {}}}, {"agyproxy": {"allowedTools": {}}}]
)
@on_mock_clock
async def test_an_empty_table_of_tools_allows_none(meta, tmp_path):
    async with simulate(*Settings().middleware(), cwd=tmp_path, start=False) as editor:
        await editor.initialize()
        await editor.new_session(_meta=meta)
        reply = await editor.prompt("run ls")
    assert "completed" not in [call["status"] for call in reply.tool_calls]
