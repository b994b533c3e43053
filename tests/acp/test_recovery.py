"""The agent dies, and the user only has to send the next message."""

import math

import attrs
import pytest
import trio

from agyproxy import Middleware, NewSession, OpenSession, Place, RpcError, UserError, on
from agyproxy.acp.recovery import Recovery
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import PROFILES

SERVERS = [{"type": "http", "name": "tools", "url": "http://127.0.0.1:1/mcp", "headers": []}]
META = {"antigravity": {"systemPrompt": {"append": "Be kind."}}}


def methods(frames):
    return [frame["method"] for frame in frames if "method" in frame]


@pytest.mark.parametrize(
    ("status", "words"), [(3, "exited with status 3"), (-11, "was killed by SIGSEGV")]
)
@on_mock_clock
async def test_every_request_in_flight_gets_the_status_and_the_last_words(status, words):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        reply, other = editor.prompt("hi"), editor.start("_x/slow")
        await agent.next("_x/slow")
        agent.crash(status, "panic: out of memory")
        for error in ((await reply).error, (await editor.answer_to(other))["error"]):
            assert error["message"] == f"The agent {words}.\nIts last output:\npanic: out of memory"
            assert error["code"] == -32603
            assert error["data"] == {"kind": "agent_exited", "status": status}


@on_mock_clock
async def test_the_last_words_are_not_those_of_an_earlier_turn():
    class Talkative(ScriptedAgent):
        async def serve(self, stdio, stderr, **launch):
            await stderr.send_all(b"429: rate limit\n")
            return await super().serve(stdio, stderr, **launch)

    async with simulate(agent=(agent := Talkative())) as editor:
        await trio.sleep(1)
        reply = editor.prompt("hi")
        await agent.next("session/prompt")
        agent.crash(3)
        assert (await reply).error["message"] == "The agent exited with status 3."


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("resume", [True, False])
@on_mock_clock
async def test_a_session_comes_back_as_it_was(resume, seed):
    kernel = Kernel(profile=attrs.evolve(PROFILES["1.5"], resume=resume, keeps_mode=False))
    async with simulate(agent=kernel, start=False) as editor:
        await editor.initialize()
        await editor.new_session(mcpServers=SERVERS, _meta=META)
        await editor.set_option("model", "gemini-3.6-flash")
        await editor.set_mode("yolo")
        await editor.set_option("thinking_level", "low")
        await editor.prompt("first")
        assert (await editor.prompt("crash")).error

        reply = await editor.prompt("second")

        assert (reply.text, reply.user_messages) == ("second", [])
        prompt = kernel.prompts[-1]
        assert (prompt.model, prompt.mode) == ("gemini-3.6-flash-low", "yolo")
        assert prompt.system_prompt == "Be kind."
        (restore,) = kernel.requests("session/resume" if resume else "session/load")
        assert restore["mcpServers"] == SERVERS
        assert [each.text for each in kernel.prompts] == ["first", "crash", "second"]
        assert kernel.requests("initialize")[0] == kernel.requests("initialize")[1]
        assert not kernel.requests("authenticate")


@on_mock_clock
async def test_a_flat_model_and_its_mode_come_back():
    async with simulate(agent=(kernel := Kernel(profile="1.2.1"))) as editor:
        params = {"sessionId": editor.session_id, "modelId": "gemini-pro-agent"}
        await editor.request("session/set_model", params)
        await editor.set_option("mode", "auto_edit")
        await editor.kill_agent()
        await editor.prompt("hi")
        assert (kernel.prompts[-1].model, kernel.prompts[-1].mode) == (
            "gemini-pro-agent",
            "auto_edit",
        )


@on_mock_clock
async def test_only_the_session_in_use_is_restored():
    async with simulate(agent=(kernel := Kernel())) as editor:
        first, second = editor.session_id, await editor.new_session()
        await editor.kill_agent()
        assert len(kernel.starts) == 1
        await editor.prompt("hi", second)
        assert [each["sessionId"] for each in kernel.requests("session/resume")] == [second]
        assert (await editor.prompt("hi", first)).text == "hi"


@pytest.mark.parametrize("seed", range(20))
@on_mock_clock
async def test_requests_that_wait_for_a_restore_keep_their_order(seed):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        await editor.kill_agent()
        for number in range(8):
            editor.start(f"_x/{number}", {"sessionId": "s1"})
        await agent.next("_x/7")
        assert methods(agent.received)[2:] == [
            "initialize",
            "session/resume",
            *(f"_x/{number}" for number in range(8)),
        ]


@on_mock_clock
async def test_a_slow_restore_delays_no_other_session_and_can_be_cancelled():
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        await editor.kill_agent()
        del agent.results["session/resume"]
        waiting = editor.prompt("hi", "s1")
        restore = await agent.next("session/resume")
        assert await editor.new_session() == "s2"
        editor.cancel("s1")
        assert ((await waiting).stop_reason, waiting.seconds) == ("cancelled", 0)
        agent.answer(restore, {})
        await editor.idle()
        assert not agent.messages("session/prompt")


@on_mock_clock
async def test_a_late_answer_never_reaches_the_new_agent():
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        editor.permission = None
        agent.ask_permission("harmless")
        old = await editor.next("session/request_permission")
        await editor.kill_agent()
        assert (await editor.next("$/cancel_request"))["params"] == {"requestId": old["id"]}
        await editor.set_mode("any")
        asked = agent.ask_permission("dangerous")
        new = await editor.next("session/request_permission")
        assert asked == old["id"] != new["id"]

        editor.choose(old, "allow")
        editor.choose(new, "deny")

        assert (await agent.answer_to(asked))["result"]["outcome"]["optionId"] == "deny"
        assert len([frame for frame in agent.received if "result" in frame]) == 1


@on_mock_clock
async def test_open_tool_calls_fail_before_the_turn_does():
    async with simulate() as editor:
        reply = editor.prompt("run sleep 100")
        await trio.sleep(1)
        await editor.kill_agent()
        assert [call["status"] for call in (await reply).tool_calls] == ["failed"]


@pytest.mark.parametrize(("delay", "works"), [(119, True), (math.inf, False)])
@on_mock_clock
async def test_a_start_may_take_two_minutes(delay, works):
    async with simulate(agent=(kernel := Kernel())) as editor:
        await editor.kill_agent()
        kernel.delays = {"initialize": delay}
        reply = await editor.prompt("hi")
        if works:
            assert reply.text == "hi"
        else:
            assert reply.error["message"] == "The agent did not start within 120 s."
            assert kernel.starts[-1].status is not None


@on_mock_clock
async def test_a_crash_loop_backs_off_then_stops_then_gets_another_chance():
    async with simulate(agent=(kernel := Kernel())) as editor:
        await editor.kill_agent()
        kernel.start_failure = "avx"
        replies = [await editor.prompt("hi") for _ in range(7)]
        assert [round(reply.seconds, 1) for reply in replies] == [0, 0.5, 1, 2, 0, 0, 0]
        assert len(kernel.starts) == 5
        assert replies[-1].error["data"] == {"kind": "crash_loop"}
        assert "compiled with avx" in replies[-1].error["message"]

        kernel.start_failure = None
        await trio.sleep(60)
        assert (await editor.prompt("hi")).text == "hi"


@on_mock_clock
async def test_crashes_between_good_turns_are_no_loop():
    async with simulate() as editor:
        for _ in range(8):
            await editor.kill_agent()
            reply = await editor.prompt("hi")
            assert (reply.text, reply.seconds) == ("hi", 0)


@pytest.mark.parametrize("signed_in_before", [True, False])
@on_mock_clock
async def test_only_the_editors_own_sign_in_is_repeated_and_only_when_asked(signed_in_before):
    async with simulate(agent=(agent := ScriptedAgent())) as editor:
        agent.results["authenticate"] = {}
        if signed_in_before:
            await editor.request("authenticate", {"methodId": "gateway"})
        await editor.kill_agent()
        del agent.results["session/resume"]
        reply = editor.prompt("hi")
        restore = await agent.next("session/resume")
        assert len(agent.messages("authenticate")) == signed_in_before
        agent.refuse(restore, "Authentication required", code=-32000)
        if signed_in_before:
            agent.answer(await agent.next("session/resume"), {})
            agent.end_turn(await agent.next("session/prompt"))
            assert (await reply).stop_reason == "end_turn"
        else:
            assert (await reply).error["code"] == -32000


@on_mock_clock
async def test_an_agent_that_cannot_restore_says_so():
    async with simulate(agent=ScriptedAgent(loadSession=False)) as editor:
        await editor.kill_agent()
        assert "Start a new session" in (await editor.prompt("hi")).error["message"]
        assert await editor.new_session() == "s2"


@on_mock_clock
async def test_a_prompt_never_runs_in_a_mode_that_was_not_restored():
    async with simulate(agent=(kernel := Kernel(profile="1.2.1"))) as editor:
        await editor.set_mode("auto_edit")
        await editor.kill_agent()
        kernel.refuse = {"session/set_mode": {"code": -32602, "message": "No."}}
        assert "is now default" in (await editor.prompt("hi")).error["message"]
        assert not kernel.prompts


@on_mock_clock
async def test_a_model_that_is_gone_is_reported_and_the_session_goes_on():
    async with simulate(agent=(kernel := Kernel())) as editor:
        await editor.set_option("model", "gemini-3.5-flash")
        await editor.kill_agent()
        kernel.refuse = {"session/set_config_option": {"code": -32602, "message": "Gone."}}
        reply = await editor.prompt("hi")
        assert reply.text == "hi"
        assert "gemini-3.5-flash" in reply.notices[0]


@on_mock_clock
async def test_set_up_middleware_sees_the_restore():
    class Watcher(Middleware):
        place = Place.SESSION
        seen = ()

        @on
        async def open(self, request: OpenSession, forward):
            self.seen += (request.method,)
            return await forward(request)

    async with simulate(watcher := Watcher()) as editor:
        await editor.kill_agent()
        await editor.prompt("hi")
    assert watcher.seen == ("session/new", "session/resume")


@on_mock_clock
async def test_a_delayed_request_never_reaches_an_agent_that_it_was_not_prepared_for():
    class Slow(Middleware):
        place = Place.SESSION

        @on
        async def new(self, request: NewSession, forward):
            await trio.sleep(5)
            return await forward(request)

    async with simulate(Slow(), agent=(agent := ScriptedAgent())) as editor:
        delayed = editor.start("session/new", {"cwd": "/work", "mcpServers": []})
        await editor.idle()
        await editor.kill_agent()
        await editor.set_mode("any")
        assert (await editor.answer_to(delayed))["error"]["data"]["status"] == -9
        assert len(agent.messages("session/new")) == 1


@pytest.mark.parametrize(("idle_timeout", "starts"), [(0, 1), (60, 2)])
@on_mock_clock
async def test_an_idle_agent_is_stopped_only_on_request(idle_timeout, starts):
    recovery = Recovery.configured(idle_timeout=idle_timeout)
    async with simulate(recovery, agent=(kernel := Kernel())) as editor:
        assert (await editor.prompt("sleep 600")).stop_reason == "end_turn"
        await trio.sleep(3600)
        assert (await editor.prompt("hi")).text == "hi"
        assert len(kernel.starts) == starts


@on_mock_clock
async def test_a_restart_waits_while_the_agent_is_kept():
    async with simulate(middleware := Middleware(), agent=(kernel := Kernel())) as editor:
        reply = editor.prompt("sleep")
        with middleware.keeping_agent():
            middleware.start_soon(middleware.restart_agent, "it hung")
            await trio.sleep(300)
            assert kernel.starts[0].status is None
        assert (await reply).error["message"] == "The agent was restarted: it hung."


@on_mock_clock
async def test_one_session_can_be_reopened_without_a_restart():
    async with simulate(middleware := Middleware(), agent=(kernel := Kernel())) as editor:
        kernel.forget(editor.session_id)
        middleware.reopen(middleware.session(editor.session_id))
        assert (await editor.prompt("hi")).text == "hi"
        assert len(kernel.starts) == 1


@on_mock_clock
async def test_an_agent_that_cannot_be_found_is_the_answer_to_initialize():
    def missing():
        raise UserError("Install it.")

    async with simulate(start=False) as editor:
        editor.proxy._supervisor._launch = missing
        await editor.idle()
        if editor.agent.starts:
            await editor.kill_agent()
        with pytest.raises(RpcError, match="Install it"):
            await editor.initialize()


@on_mock_clock
async def test_close_ends_the_turn_and_frees_the_session_where_the_agent_lacks_it():
    async with simulate(agent=(kernel := Kernel())) as editor:
        reply = editor.prompt("sleep")
        assert await editor.close_session() == {}
        assert reply.stop_reason == "cancelled"
        assert not editor.proxy.view.sessions
        assert not kernel.requests("session/close")


@on_mock_clock
async def test_close_goes_to_an_agent_that_has_it_but_starts_no_dead_one():
    agent = ScriptedAgent(sessionCapabilities={"close": {}})
    agent.results["session/close"] = {}
    async with simulate(agent=agent) as editor:
        await editor.new_session()
        await editor.close_session("s1")
        await editor.kill_agent()
        await editor.close_session("s2")
        assert (len(agent.messages("session/close")), agent.starts) == (1, 1)
        assert not editor.proxy.view.sessions


@pytest.mark.parametrize("seed", range(5))
@on_mock_clock
async def test_an_agent_that_dies_just_after_restoring_has_a_successor_restore_again(seed):
    def resume(params):
        if agent.starts == 1:
            agent.crash()
        return {}

    async with simulate(fix := Middleware(), agent=(agent := ScriptedAgent())) as editor:
        agent.results |= {"session/resume": resume, "session/prompt": {"stopReason": "end_turn"}}
        fix.reopen(fix.session(editor.session_id))
        assert (await editor.prompt("hi")).stop_reason == "end_turn"
        assert methods(agent.received)[-3:] == ["initialize", "session/resume", "session/prompt"]
