import pytest
import trio

from agyproxy import without_notes
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_questions import Questions

ASK = "session/request_permission"
CANCELLED = {"outcome": {"outcome": "cancelled"}}
profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])


async def blocked(editor, text="ask Which colour? | red | blue"):
    editor.permission = None
    return editor.prompt(text), await editor.next(ASK)


def answers(editor):
    return [frame["result"] for frame in editor.agent.received if "result" in frame]


def withdrawn(editor):
    return [frame["params"]["requestId"] for frame in editor.messages("$/cancel_request")]


@on_mock_clock
async def test_problem_a_typed_answer_leaves_the_turn_stuck():
    async with simulate() as editor:
        first, _ = await blocked(editor)
        second = editor.prompt("green")
        await trio.sleep(3600)
        assert (first.result, second.result) == (None, None)


@on_mock_clock
async def test_problem_an_older_kernel_ignores_a_cancel_while_it_asks():
    async with simulate(agent=Kernel(profile="1.2.1")) as editor:
        first, _ = await blocked(editor)
        editor.cancel()
        await trio.sleep(3600)
        assert first.result is None


@profiles
@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_a_typed_message_is_a_free_text_answer(profile, seed):
    async with simulate(Questions(), agent=Kernel(profile=profile)) as editor:
        first, dialog = await blocked(editor)
        second = await editor.prompt("green")
        assert (first.stop_reason, second.stop_reason) == ("cancelled", "end_turn")
        assert "No answer." not in first.text, "the model went on unguided"
        assert "Concurrent" not in second.text
        assert second.notices == ["Your message takes the place of the open question."]
        assert withdrawn(editor) == [dialog["id"]]
        assert answers(editor) == [CANCELLED]
        [closing] = first.of_kind("tool_call_update")
        assert (closing["status"], closing["rawOutput"]) == ("failed", "Not answered.")
        told = editor.agent.prompts[-1].text
        assert without_notes(told) == "green"
        assert "Which colour?" in told
        assert (await editor.load()).user_messages[-1] == "green"


@profiles
@on_mock_clock
async def test_a_cancel_releases_the_question(profile):
    async with simulate(Questions(), agent=Kernel(profile=profile)) as editor:
        first, dialog = await blocked(editor)
        editor.cancel()
        assert (await first).stop_reason == "cancelled"
        assert first.seconds < 1
        assert withdrawn(editor) == [dialog["id"]]
        assert [call["status"] for call in first.tool_calls] == ["failed"]


@pytest.mark.parametrize("late", ["allow", "deny", None])
@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_a_command_that_never_ran_fails_and_a_late_answer_is_swallowed(late, seed):
    async with simulate(Questions()) as editor:
        first, dialog = await blocked(editor, "run rm -r build")
        second = editor.prompt("say Keep it.")
        editor.choose(dialog, late)
        await second
        assert answers(editor) == [CANCELLED]
        [call] = editor.seen().tool_calls
        assert (call["status"], call["rawOutput"]) == ("failed", "Not approved, so it did not run.")
        assert first.stop_reason == "cancelled"


@on_mock_clock
async def test_every_open_request_of_the_session_is_released():
    async with simulate(Questions(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent = editor.agent
        await blocked_by(editor, "t1", "t2")
        editor.prompt("neither")
        await editor.idle()
        order = [frame.get("method", "answer") for frame in agent.received[3:]]
        assert order == ["session/cancel", "answer", "answer"], "the prompt must wait for the turn"
        assert len(withdrawn(editor)) == 2
        agent.end_turn(agent.messages("session/prompt")[0], "cancelled")
        await editor.idle()
        assert len(agent.messages("session/prompt")) == 2


async def blocked_by(editor, *calls):
    editor.permission = None
    reply = editor.prompt("go")
    await editor.agent.next("session/prompt")
    for call in calls:
        editor.agent.ask_permission(call)
    await editor.idle()
    return reply


@on_mock_clock
async def test_a_request_that_crosses_the_cancel_is_never_shown():
    async with simulate(Questions(), agent=ScriptedAgent("antigravity-acp")) as editor:
        await blocked_by(editor)
        editor.cancel()
        await editor.agent.next("session/cancel")
        answer = await editor.agent.answer_to(editor.agent.ask_permission())
        assert answer["result"] == CANCELLED
        assert not editor.messages(ASK)


@on_mock_clock
async def test_a_dialog_does_not_outlast_its_turn():
    async with simulate(Questions(), agent=ScriptedAgent("antigravity-acp")) as editor:
        reply = await blocked_by(editor, "t1")
        editor.agent.end_turn(editor.agent.messages("session/prompt")[0])
        assert [call["status"] for call in (await reply).tool_calls] == ["failed"]
        await editor.idle()
        assert len(withdrawn(editor)) == 1


@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_later_messages_stay_behind_the_answer(seed):
    async with simulate(Questions()) as editor:
        await blocked(editor)
        replies = [editor.prompt(text) for text in ("green", "dark", "matt")]
        for reply in replies:
            await reply
        texts = [without_notes(prompt.text) for prompt in editor.agent.prompts[1:]]
        assert texts == ["green", "dark", "matt"]


@on_mock_clock
async def test_a_cancel_while_the_answer_waits_ends_both():
    async with simulate(Questions(), agent=Kernel(cancel_delay=5)) as editor:
        first, _ = await blocked(editor)
        second = editor.prompt("green")
        await trio.sleep(1)
        editor.cancel()
        assert ((await first).stop_reason, (await second).stop_reason) == ("cancelled", "cancelled")
        assert len(editor.agent.prompts) == 1


@pytest.mark.parametrize(("text", "resumes"), [("ask", 1), ("run make", 0)])
@pytest.mark.parametrize("editor_answers", [False, True])
@on_mock_clock
async def test_a_cancelled_question_gets_the_session_a_new_engine(text, resumes, editor_answers):
    async with simulate(Questions()) as editor:
        first, dialog = await blocked(editor, f"{text};;sleep")
        if editor_answers:
            editor.choose(dialog, None)
        editor.cancel()
        await first
        assert (await editor.prompt("hello")).text == "hello"
        assert len(editor.agent.requests("session/resume")) == resumes


@on_mock_clock
async def test_a_slash_command_gets_no_note():
    async with simulate(Questions()) as editor:
        await blocked(editor)
        await editor.prompt("/usage")
        assert editor.agent.requests("session/prompt")[-1] == editor.sent[-1]["params"]


@pytest.mark.parametrize(("choice", "text"), [("2", "blue"), (None, "No answer.")])
@on_mock_clock
async def test_left_alone_a_question_waits_for_the_user_however_long(choice, text):
    async with simulate(Questions()) as editor:
        first, dialog = await blocked(editor)
        await editor.new_session()
        await editor.prompt("another session's message")
        editor.cancel()
        await trio.sleep(24 * 3600)
        assert not answers(editor)
        assert [option["name"] for option in dialog["params"]["options"]] == ["red", "blue"]
        editor.choose(dialog, choice)
        assert ((await first).text, first.notices) == (text, [])
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_left_alone_another_agent():
    async with simulate(Questions(), agent=ScriptedAgent()) as editor:
        await blocked_by(editor, "t1")
        editor.prompt("neither")
        await editor.idle()
        assert not list(editor.traffic.made_or_changed())
