import pytest
import trio

from agyproxy import Middleware, Place, Prompt, PromptResult, on
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_cancel import CancelFix

profiles = pytest.mark.parametrize("profile", ["1.2.1", "1.5"])


async def cancel_during(editor, prompt):
    reply = editor.prompt(prompt)
    await trio.sleep(1)
    editor.cancel()
    await reply
    return reply


@profiles
@on_mock_clock
async def test_problem(profile):
    async with simulate(agent=Kernel(profile=profile)) as editor:
        assert "cancelled by the client" in (await cancel_during(editor, "run sleep 9")).text
        assert (await cancel_during(editor, "deaf 20")).stop_reason == "end_turn"


@profiles
@on_mock_clock
async def test_the_leak_goes_and_the_failed_tool_and_usage_stay(profile):
    async with simulate(CancelFix(), agent=Kernel(profile=profile)) as editor:
        reply = await cancel_during(editor, "run sleep 9")
        assert (reply.text, reply.stop_reason) == ("", "cancelled")
        assert [call["status"] for call in reply.tool_calls] == ["failed"]
        assert ("usage" in reply.result) == (profile == "1.5")


@pytest.mark.parametrize("seed", range(10))
@on_mock_clock
async def test_an_ignored_cancel_is_answered_and_the_next_prompt_waits(seed):
    async with simulate(CancelFix()) as editor:
        reply = await cancel_during(editor, "deaf 20")
        assert reply.stop_reason == "cancelled"
        assert reply.seconds - 1 < 1.5

        following = await editor.prompt("next")

        assert following.text.endswith("next")
        assert "Concurrent" not in following.text
        assert following.seconds > 15
        await trio.sleep(60)
        assert len(editor.agent.starts) == 1


@on_mock_clock
async def test_a_kernel_that_never_settles_is_restarted_after_30_seconds():
    async with simulate(CancelFix()) as editor:
        await cancel_during(editor, "deaf 1000")
        reply = await editor.prompt("next")
        assert reply.text == "next"
        assert trio.current_time() == pytest.approx(31, abs=0.1)
        assert reply.notices == ["Restarting Antigravity: it ignored a cancel for 30 s."]


@pytest.mark.parametrize("seed", range(10))
@on_mock_clock
async def test_a_prompt_right_behind_a_cancel_does_not_overlap(seed):
    async with simulate(CancelFix()) as editor:
        first = editor.prompt("sleep")
        await trio.sleep(1)
        editor.cancel()
        second = await editor.prompt("next")
        assert (first.stop_reason, second.stop_reason) == ("cancelled", "end_turn")
        assert second.text == "next"


@on_mock_clock
async def test_a_waiting_prompt_can_be_cancelled_too():
    async with simulate(CancelFix()) as editor:
        await cancel_during(editor, "deaf 20")
        reply = await cancel_during(editor, "never sent")
        assert (reply.stop_reason, reply.seconds) == ("cancelled", pytest.approx(1))
        assert len(editor.agent.prompts) == 1


@on_mock_clock
async def test_a_cancel_is_answered_when_middleware_behind_the_fix_has_prompted_again():
    class Again(Middleware):
        place = Place.SESSION

        @on
        async def prompt(self, request: Prompt, forward) -> PromptResult:
            await forward(request)
            return await forward(Prompt.of(request.session_id, "deaf 1000"))

    async with simulate(CancelFix(), Again()) as editor:
        reply = await cancel_during(editor, "hello")
        assert (reply.stop_reason, reply.seconds) == ("cancelled", pytest.approx(2.2))
        await trio.sleep(60)
        assert "ignored a cancel" in editor.seen().notices[-1]


@pytest.mark.parametrize("ending", ["end_turn", "error"])
@on_mock_clock
async def test_any_ending_after_a_cancel_is_cancelled(ending):
    async with simulate(CancelFix(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        reply = editor.prompt("hi")
        editor.cancel()
        prompt = await agent.next("session/prompt")
        agent.say("Partly done. ", "Trajectory was cancelled.")
        agent.refuse(prompt, "Oops") if ending == "error" else agent.end_turn(prompt)
        assert ((await reply).stop_reason, reply.text) == ("cancelled", "Partly done. ")


@on_mock_clock
async def test_no_dialog_opens_for_a_turn_that_is_over():
    async with simulate(CancelFix(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        await cancel_during(editor, "hi")
        answer = await agent.answer_to(agent.ask_permission())
        assert answer["result"] == {"outcome": {"outcome": "cancelled"}}
        assert not editor.messages("session/request_permission")


@on_mock_clock
async def test_the_same_words_without_a_cancel_are_left_alone():
    async with simulate(CancelFix()) as editor:
        editor.cancel()
        assert (await editor.prompt("say context canceled")).text == "context canceled"
        await cancel_during(editor, "sleep")
        assert (await editor.prompt("say context canceled")).text == "context canceled"


@on_mock_clock
async def test_other_agents_are_left_alone():
    async with simulate(CancelFix(), agent=(agent := ScriptedAgent())) as editor:
        reply = editor.prompt("hi")
        editor.cancel()
        await trio.sleep(100)
        agent.say("context canceled")
        agent.end_turn(await agent.next("session/prompt"))
        assert ((await reply).stop_reason, reply.text) == ("end_turn", "context canceled")
