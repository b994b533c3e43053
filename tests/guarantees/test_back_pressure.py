"""Our own back-pressure is not the agent's silence, and a stuck agent can't block a cancel."""

import math

import pytest
import trio

from agyproxy import AgentMessageChunk, Middleware, RpcError, on
from agyproxy.acp.recovery import Recovery
from agyproxy.bus.reader import MAX_READ_AHEAD_BYTES
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_cancel import CancelFix
from antigravity_fix_hangs import Hangs

LONG = ["x" * 3999 + " "] * 400


async def model(turn):
    if turn.text == "long":
        await turn.say(*LONG)
    elif turn.text == "wait":
        await turn.stall()
    else:
        await turn.say(turn.text)


def image(size):
    return [{"type": "image", "mimeType": "image/jpeg", "data": "A" * size}]


@pytest.mark.parametrize("pause", [20, 2000])
@on_mock_clock
async def test_a_long_reply_outlasts_an_editor_that_does_not_read(tmp_path, pause):
    kernel = Kernel(model=model, home=tmp_path, telemetry=True)
    async with simulate(Hangs(), CancelFix(), agent=kernel) as editor:
        editor.pause_reading()
        reply = editor.prompt("long")
        await trio.sleep(pause)
        editor.pause_reading(False)
        await reply
        assert (reply.stop_reason, reply.text, reply.notices) == ("end_turn", "".join(LONG), [])


@on_mock_clock
async def test_the_answer_to_a_cancel_may_wait_in_the_pipe():
    async with simulate(Hangs(), CancelFix(), agent=Kernel(model=model)) as editor:
        first, waiting = editor.session_id, editor.prompt("wait")
        await editor.new_session()
        editor.pause_reading()
        long = editor.prompt("long")
        await trio.sleep(1)
        editor.cancel(first)
        await trio.sleep(100)
        editor.pause_reading(False)
        assert ((await waiting).stop_reason, (await long).stop_reason) == ("cancelled", "end_turn")
        await trio.sleep(100)
        assert (len(editor.agent.starts), editor.seen(first).notices) == (1, [])


@on_mock_clock
async def test_a_restore_is_not_timed_while_the_editor_does_not_read():
    agent = ScriptedAgent()
    async with simulate(recovery := Recovery(), agent=agent) as editor:
        await editor.new_session()
        del agent.results["session/resume"]
        recovery.reopen(recovery.session("s2"))
        editor.pause_reading()
        reply = editor.prompt("hi")
        resume = await agent.next("session/resume")
        agent.say(*LONG)
        agent.answer(resume, {})
        await trio.sleep(1000)
        editor.pause_reading(False)
        agent.end_turn(await agent.next("session/prompt"))
        assert (await reply).stop_reason == "end_turn"


@on_mock_clock
async def test_timers_holds_and_silence_count_only_the_time_spent_listening():
    class Holder(Middleware):
        @on
        def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
            return self.hold(chunk, at_most=5) if chunk.text == "held" else chunk

    async with simulate(holder := Holder(), agent=(agent := ScriptedAgent())) as editor:
        editor.prompt("hi")
        await editor.new_session()
        agent.say("held")
        fired = []
        holder.call_later(5, lambda: fired.append(trio.current_time()))
        await trio.sleep(2)
        editor.pause_reading()
        agent.say(*LONG, session_id="s2")
        await trio.sleep(50)
        holder.call_later(1, lambda: fired.append(trio.current_time()))
        await trio.sleep(50)
        editor.pause_reading(False)
        await editor.idle()
        assert holder.held("s1")
        assert trio.current_time() - holder.session("s1").attempt.heard_at == 2
        await trio.sleep(10)
        assert (fired, editor.seen("s1").text) == ([103, 105], "held")


@pytest.mark.parametrize("sizes", [[2_000_000, 10], [12_000_000] * 6], ids=["image", "many"])
@on_mock_clock
async def test_a_cancel_is_heard_behind_all_that_a_frozen_kernel_does_not_take(sizes):
    async with simulate(CancelFix(), Hangs()) as editor:
        editor.agent.freeze(math.inf)
        replies = [editor.prompt(image(size)) for size in sizes]
        editor.cancel()
        for reply in replies:
            await reply
            assert reply.seconds < 5
            assert reply.stop_reason == "cancelled" or "stopped reading" in reply.error["message"]
        assert replies[0].stop_reason == replies[1].stop_reason == "cancelled"
        sent = sum(len(each.frame.line) for each in editor.traffic.crossings if not each.inbound)
        assert sent < MAX_READ_AHEAD_BYTES + max(sizes)
        await trio.sleep(31)
        assert (await editor.prompt("next")).text == "next"


@on_mock_clock
async def test_a_stopped_agent_stalls_a_flood_and_loses_none_of_it():
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        agent.pause_reading()
        for _ in range(50):
            editor.notify("_x/note", {"text": "x" * 2**20})
        await trio.sleep(100)
        assert sum(each.inbound for each in editor.traffic.crossings) < 46
        agent.pause_reading(False)
        await editor.idle()
        assert len(agent.messages("_x/note")) == 50


@on_mock_clock
async def test_a_restart_waits_for_a_healthy_turn_however_long_and_quiet():
    async with simulate(CancelFix(), Hangs()) as editor:
        healthy = editor.prompt("sleep 5000")
        await editor.new_session()
        deaf = editor.prompt("deaf 99999")
        await trio.sleep(1)
        editor.cancel()
        assert (await deaf).stop_reason == "cancelled"
        following = await editor.prompt("next")
        assert (healthy.stop_reason, healthy.text, following.text) == ("end_turn", "Awake.", "next")
        assert "once its other turns have ended" in following.notices[0]
        assert len(editor.agent.starts) == 2


@on_mock_clock
async def test_a_restart_is_called_off_if_the_turn_stops_meanwhile():
    async with simulate(CancelFix()) as editor:
        healthy = editor.prompt("sleep 500")
        await editor.new_session()
        editor.prompt("deaf 100")
        await trio.sleep(1)
        editor.cancel()
        await healthy
        await trio.sleep(100)
        assert len(editor.agent.starts) == 1


@pytest.mark.parametrize("closing", [False, True])
@on_mock_clock
async def test_a_stopped_turn_can_do_nothing_through_the_editor(closing):
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(CancelFix(), agent=agent, files={}) as editor:
        stopped = editor.prompt("hi")
        await editor.new_session()
        editor.prompt("healthy")
        await editor.idle()
        editor.cancel("s1")
        await stopped
        if closing:
            await editor.close_session("s1")
        await trio.sleep(300)

        answer = await agent.answer_to(agent.ask_permission())
        assert answer["result"] == {"outcome": {"outcome": "cancelled"}}
        write = {"sessionId": "s1", "path": "/work/a", "content": "late"}
        with pytest.raises(RpcError, match="stopped"):
            await agent.request("fs/write_text_file", write)
        with pytest.raises(RpcError, match="stopped"):
            await agent.request("terminal/create", {"sessionId": "s1", "command": "rm"})
        await agent.request("fs/write_text_file", write | {"sessionId": "s2", "path": "/work/b"})
        assert list(editor.files) == ["/work/b"]


@on_mock_clock
async def test_a_turn_that_ignores_its_cancel_is_stopped_after_its_session_is_closed():
    async with simulate(CancelFix()) as editor:
        editor.prompt("deaf 99999")
        await trio.sleep(1)
        editor.cancel()
        await editor.close_session()
        await trio.sleep(31)
        assert editor.agent.starts[0].status is not None
        assert not editor.proxy.view.attempts


@on_mock_clock
async def test_a_turn_in_a_frozen_kernel_does_not_hold_up_its_restart():
    async with simulate(CancelFix()) as editor:
        other = editor.prompt("sleep")
        await editor.new_session()
        editor.prompt("freeze")
        await trio.sleep(1)
        editor.cancel()
        reply = await editor.prompt("next")
        assert (reply.text, reply.seconds < 100) == ("next", True)
        assert "restarted" in other.error["message"]


@on_mock_clock
async def test_a_kernel_that_freezes_after_a_model_error_is_replaced():
    async with simulate(Hangs()) as editor:
        await editor.prompt("fail model")
        editor.agent.freeze(math.inf)
        assert (await editor.prompt("next")).text == "next"
        assert len(editor.agent.starts) == 2


@pytest.mark.parametrize("during", ["prompt", "opening"])
@on_mock_clock
async def test_a_frozen_kernel_is_replaced_though_nobody_cancels(during):
    async with simulate(Hangs()) as editor:
        first = editor.session_id
        editor.agent.freeze(math.inf)
        if during == "prompt":
            assert "frozen" in (await editor.prompt("hi")).error["message"]
        else:
            with pytest.raises(RpcError, match="frozen"):
                await editor.new_session()
        assert (await editor.prompt("next", first)).text == "next"
