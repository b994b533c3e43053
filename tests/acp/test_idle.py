"""Memory comes back by default, and never at the cost of work."""

import os
import sys

import pytest
import trio

from agyproxy import Launch, Middleware, RequestPermission, on
from agyproxy.acp.idle import _KNOWN
from agyproxy.acp.recovery import Recovery
from agyproxy.antigravity.channels import cli, engine, kernel, stream_json
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.transports.process import holds_leftovers, spawn_process

HOUR = 3600
CLI, ENGINE = "Antigravity ACP Server", "agyproxy-engine"


class Exits(Middleware):
    def __init__(self):
        self.times = []

    async def exited(self, exit):
        self.times.append(trio.current_time())
        return exit


@on_mock_clock
async def test_the_kernel_stops_15_minutes_after_its_last_turn_and_comes_back():
    async with simulate(exits := Exits(), agent=(agent := Kernel())) as editor:
        for _ in range(2):
            assert (await editor.prompt("sleep 2000")).stop_reason == "end_turn"
            ended = trio.current_time()
            await trio.sleep(HOUR)
            assert exits.times.pop() - ended == pytest.approx(900, abs=5)
            assert not exits.times
        assert (await editor.prompt("hi")).text == "hi"
        assert len(agent.starts) == 3


@on_mock_clock
async def test_a_turn_that_is_quiet_for_longer_than_the_timeout_does_not_delay_the_stop():
    async with simulate(exits := Exits(), Recovery.configured(idle_timeout=2)) as editor:
        await editor.prompt("sleep 7")
        ended = trio.current_time()
        await trio.sleep(HOUR)
        assert exits.times == [pytest.approx(ended + 2, abs=1)]


@pytest.mark.parametrize(
    ("closed", "left_open", "seconds"), [(12, 1, 5), (12, 0, 5), (1, 0, 60), (1, 1, 900)]
)
@on_mock_clock
async def test_the_engines_of_closed_sessions_are_reclaimed(closed, left_open, seconds):
    async with simulate(exits := Exits(), agent=Kernel(), start=False) as editor:
        await editor.initialize()
        for _ in range(closed):
            await editor.new_session()
            await editor.request("session/close", {"sessionId": editor.session_id})
        for _ in range(left_open):
            await editor.new_session()
        began = trio.current_time()
        await trio.sleep(HOUR)
        assert [time - began for time in exits.times] == [pytest.approx(seconds, abs=2)]
        if left_open:
            assert (await editor.prompt("hi")).text == "hi"


@pytest.mark.parametrize("idle", [None, 0])
@on_mock_clock
async def test_reclaiming_waits_for_a_turn_and_can_be_turned_off(idle):
    recovery = Recovery.configured(idle_timeout=idle)
    async with simulate(recovery, exits := Exits(), agent=Kernel()) as editor:
        reply = editor.prompt("sleep 3000")
        for _ in range(12):
            await editor.new_session()
            await editor.request("session/close", {"sessionId": editor.session_id})
        assert (await reply).stop_reason == "end_turn"
        assert not exits.times
        await trio.sleep(70)
        assert len(exits.times) == (idle is None)


@on_mock_clock
async def test_an_agent_that_is_kept_for_a_sign_in_gets_its_full_time_afterwards():
    async with simulate(exits := Exits(), agent=Kernel()) as editor:
        with exits.keeping_agent():
            await trio.sleep(HOUR + 10)
        await editor.prompt("hi")
        await trio.sleep(800)
        assert not exits.times


@pytest.mark.parametrize("name", [CLI, ENGINE])
@on_mock_clock
async def test_work_between_turns_keeps_the_agent(name):
    async with simulate(exits := Exits(), agent=(agent := ScriptedAgent(name))):
        agent.update("tool_call", toolCallId="c", title="npm run dev", status="in_progress")
        await trio.sleep(HOUR)
        agent.update("tool_call_update", toolCallId="c", status="completed")
        for _ in range(6):
            await trio.sleep(600)
            agent.say("Still at it.")
        assert not exits.times
        await trio.sleep(HOUR)
        assert len(exits.times) == 1


@on_mock_clock
async def test_a_dialog_between_turns_keeps_the_agent():
    class Unanswered(Exits):
        @on
        async def wait(self, request: RequestPermission, forward):
            await trio.sleep_forever()

    async with simulate(exits := Unanswered(), agent=(agent := ScriptedAgent(CLI))):
        agent.ask_permission()
        await trio.sleep(HOUR)
        assert not exits.times


@pytest.mark.parametrize(
    ("name", "can_load", "idle", "stops"),
    [("other", True, None, 0), ("other", True, 900, 1), (CLI, False, None, 0)],
)
@on_mock_clock
async def test_another_agent_stops_only_on_request_and_none_that_would_lose_sessions(
    name, can_load, idle, stops
):
    recovery = Recovery.configured(idle_timeout=idle)
    async with simulate(
        recovery, exits := Exits(), agent=ScriptedAgent(name, loadSession=can_load)
    ):
        await trio.sleep(HOUR)
        assert len(exits.times) == stops


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows who adopts a process")
@pytest.mark.parametrize("detaches", [True, False])
def test_a_detached_process_counts_as_work(detaches):
    script = "(setsid sleep 600 &)" if detaches else "sleep 600 &"

    async def check():
        async with spawn_process(Launch(("sh", "-c", f"{script}\necho; cat"), os.environ)) as agent:
            await agent.stdio.receive_some()
            assert holds_leftovers() is detaches
        assert not holds_leftovers()

    trio.run(check)


def test_the_agents_go_by_their_channels_names():
    assert set(_KNOWN) == {each.CHANNEL.agent_name for each in (cli, engine, kernel, stream_json)}
