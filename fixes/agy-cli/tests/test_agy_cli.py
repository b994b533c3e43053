import contextlib
import json
import random

import pytest
import trio

from agyproxy import Launch, RpcError
from agyproxy.settings import Settings
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_agy_cli import FLAG, AgyCli
from antigravity_fix_agy_cli.demo import SimulatedCli, scenario

PLAIN, FLAGGED = Launch(("agy", "acp")), Launch(("agy", "acp", FLAG))


def guarded(launch=PLAIN, agent=None):
    return simulate(AgyCli(), agent=agent or SimulatedCli(), launch=launch)


def prompts(editor):
    return [(id, flag) for method, id, flag in editor.agent.served if method == "session/prompt"]


async def start_waiting(editor, session_id):
    reply = editor.prompt("wait", session_id)
    await editor.idle()
    return reply


@on_mock_clock
async def test_problem_there_is_no_such_mode_and_the_flag_covers_every_session():
    async with simulate(agent=SimulatedCli(), launch=FLAGGED) as editor:
        with pytest.raises(RpcError):
            await editor.set_mode("yolo")
        await editor.set_mode("plan")
        await editor.prompt("go")
        assert prompts(editor) == [("s1", True)]


def test_demo():
    assert scenario.run(None)[1].endswith("runs unasked")
    trusted, careful = scenario.run(AgyCli)
    assert trusted.endswith("runs unasked")
    assert careful.endswith("waits for permission")


@pytest.mark.parametrize("by_option", [False, True])
@on_mock_clock
async def test_yolo_is_a_mode_of_one_session(by_option):
    async with guarded() as editor:
        assert editor.opened["modes"]["availableModes"][-1]["id"] == "yolo"
        await editor.new_session()
        if by_option:
            (option,) = (await editor.set_option("mode", "yolo", "s1"))["configOptions"]
            assert option["currentValue"] == option["options"][-1]["value"] == "yolo"
        else:
            await editor.set_mode("yolo", "s1")
        for id in ("s1", "s1", "s2", "s1"):
            assert (await editor.prompt("go", id)).stop_reason == "end_turn"
        assert prompts(editor) == [("s1", True), ("s1", True), ("s2", False), ("s1", True)]
        assert editor.agent.starts == 4
        await editor.kill_agent()
        await editor.prompt("go", "s1")
        await editor.set_mode("plan", "s1")
        await editor.prompt("go", "s1")
        assert prompts(editor)[-2:] == [("s1", True), ("s1", False)]


@on_mock_clock
async def test_stricter_work_waits_for_an_approving_turn_however_long_and_can_be_cancelled():
    async with guarded() as editor:
        await editor.new_session()
        await editor.set_mode("yolo", "s1")
        running = await start_waiting(editor, "s1")
        impatient = await start_waiting(editor, "s2")
        editor.cancel("s2")
        assert (await impatient).stop_reason == "cancelled"
        patient = editor.prompt("go", "s2")
        opening = editor.start("session/new", {"cwd": "/work", "mcpServers": []})
        await trio.sleep(3600)
        assert patient.notices == ["Waiting for a turn that approves everything to end."]
        editor.agent.end_turn(editor.agent.messages("session/prompt")[0])
        assert [(await each).stop_reason for each in (running, patient)] == ["end_turn"] * 2
        assert "result" in await editor.answer_to(opening)
        assert {id for _, id, flag in editor.agent.served if flag} == {None, "s1"}
        assert ("session/new", None, True) not in editor.agent.served


@on_mock_clock
async def test_a_yolo_turn_asks_rather_than_break_a_stricter_one():
    async with guarded() as editor:
        await editor.set_mode("yolo", await editor.new_session())
        running = await start_waiting(editor, "s1")
        assert "asks too" in (await editor.prompt("go", "s2")).notices[0]
        assert (editor.agent.starts, running.error) == (1, None)
        editor.cancel("s1")
        await running


@pytest.mark.parametrize("who", ["user", "agent"])
@on_mock_clock
async def test_leaving_yolo_stops_the_turn(who):
    async with guarded() as editor:
        await editor.set_mode("yolo")
        running = await start_waiting(editor, "s1")
        if who == "user":
            await editor.set_mode("plan")
        else:
            editor.agent.update("current_mode_update", currentModeId="plan")
        assert (await running).stop_reason == "cancelled"
        await editor.prompt("go")
        assert prompts(editor) == [("s1", True), ("s1", False)]
        assert editor.proxy.view.sessions["s1"].mode == "plan"


@on_mock_clock
async def test_an_unknown_mode_changes_nothing_and_an_unknown_method_is_held_to_the_rule():
    async with guarded() as editor:
        await editor.set_mode("yolo")
        with pytest.raises(RpcError, match="Unknown mode"):
            await editor.set_mode("bypass")
        await editor.prompt("go")
        editor.agent.results["_agy/run"] = {}
        await editor.request("_agy/run", {"sessionId": "other"})
        assert prompts(editor) == [("s1", True)]
        assert editor.agent.served[-1] == ("_agy/run", "other", False)


@pytest.mark.parametrize("launch", [PLAIN, FLAGGED])
@pytest.mark.parametrize("seed", range(25))
@on_mock_clock
async def test_no_mix_of_sessions_brings_a_strict_one_to_an_approving_process(launch, seed):
    dice, yolo = random.Random(seed), {"s1": launch is FLAGGED}

    class Checked(SimulatedCli):
        def _arrived(self, frame):
            if frame.get("method") == "session/prompt" and self.flagged:
                approved.append(yolo[frame["params"]["sessionId"]])
            super()._arrived(frame)

    approved, replies = [], []
    async with guarded(launch, Checked()) as editor:
        for _ in range(2):
            yolo[await editor.new_session()] = launch is FLAGGED
        for _ in range(40):
            id, roll = dice.choice(list(yolo)), dice.random()
            if roll < 0.5:
                replies.append(editor.prompt("go", id))
            elif roll < 0.8:
                mode = dice.choice(["yolo", "yolo", "default", "plan"])
                yolo[id] |= mode == "yolo"
                await editor.set_mode(mode, id)
                yolo[id] = mode == "yolo"
            elif roll < 0.85:
                await editor.idle()
                await editor.kill_agent()
            else:
                await trio.sleep(1)
        await trio.sleep(600)
        assert [each.error for each in replies if not each.result] == []
    assert all(approved)
    assert prompts(editor)


@on_mock_clock
async def test_among_all_installed_fixes():
    fixes = Settings().middleware()
    alias = "dangerously-skip-permissions" if "modes" in Settings().plugins else "yolo"
    async with simulate(*fixes, agent=SimulatedCli(), launch=PLAIN) as editor:
        await editor.new_session()
        await editor.set_mode(alias, "s1")
        running = await start_waiting(editor, "s1")
        waiting = editor.prompt("go", "s2")
        await trio.sleep(3600)
        editor.cancel("s1")
        assert [(await each).stop_reason for each in (running, waiting)] == [
            "cancelled",
            "end_turn",
        ]
        await editor.prompt("go", "s1")
        await editor.set_mode("auto_edit" if alias != "yolo" else "accept-edits", "s1")
        await editor.prompt("go", "s1")
        assert prompts(editor) == [("s1", True), ("s2", False), ("s1", True), ("s1", False)]


@contextlib.asynccontextmanager
async def playing_denial(recordings, *fixes):
    lines = (recordings / "agy-cli-captures/1.5.13-acp-denied.ndjson").read_text().splitlines()
    handshake, _, opened, *turn, end = map(json.loads, lines)
    agent = ScriptedAgent()
    agent.results |= {"initialize": handshake["result"], "session/new": opened["result"]}
    async with simulate(*fixes, agent=agent, launch=PLAIN) as editor:
        editor.permission = "deny"
        reply = editor.prompt("Write a file.")
        prompt = await agent.next("session/prompt")
        for frame in turn:
            agent.write(frame)
            await editor.idle()
        agent.answer(prompt, end["result"])
        yield editor, await reply


@on_mock_clock
async def test_problem_in_the_recording(recordings):
    async with playing_denial(recordings) as (editor, reply):
        assert "mcpCapabilities" not in editor.handshake["agentCapabilities"]
        assert "yolo" not in json.dumps(editor.opened)
        assert (reply.text, reply.notices, reply.stop_reason) == ("", [], "end_turn")


@on_mock_clock
async def test_solution_in_the_recording(recordings):
    async with playing_denial(recordings, AgyCli()) as (editor, reply):
        capabilities = editor.handshake["agentCapabilities"]
        assert capabilities["mcpCapabilities"] == {"http": True}
        assert capabilities["load_session"] is True
        modes = [mode["id"] for mode in editor.opened["modes"]["availableModes"]]
        assert modes == ["default", "accept-edits", "plan", "yolo"]
        assert reply.notices == ["agy ends a turn when a permission is refused."]
        assert reply.tool_calls[0]["status"] == "failed"
        assert reply.result["usage"]["totalTokens"] == 18


@on_mock_clock
async def test_http_is_not_claimed_for_a_release_that_lacks_it():
    async with guarded(agent=SimulatedCli("1.5.0")) as editor:
        assert "mcpCapabilities" not in editor.handshake["agentCapabilities"]


@on_mock_clock
async def test_left_alone_without_yolo():
    async with guarded() as editor:
        await editor.set_mode("accept-edits")
        assert (await editor.prompt("go")).notices == []
        assert (editor.agent.starts, prompts(editor)) == (1, [("s1", False)])


@on_mock_clock
async def test_left_alone_on_the_kernel():
    kernel = Kernel()
    async with simulate(fix := AgyCli(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        await editor.kill_agent()
        await editor.prompt("hello")
        assert fix not in editor.proxy.active
    assert kernel.starts[0].argv == kernel.starts[1].argv
