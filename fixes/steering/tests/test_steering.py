import pytest
import trio

from agyproxy import Middleware, Place, Prompt, PromptResult, on, without_notes
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_steering import Steering

OVERLAP = "Concurrent receive_steps()"


def heard(editor):
    """What reached the model, with None for a prompt that is all agyproxy's."""
    return [without_notes(prompt.text) or None for prompt in editor.agent.prompts]


async def running(editor, text="sleep 60"):
    reply = editor.prompt(text)
    await trio.sleep(5)
    return reply


async def worker(turn):
    if turn.text.startswith("/btw"):
        await turn.say("Aside. ")
    elif turn.text == "work":
        await turn.run("make", seconds=60)
    else:
        await turn.say("Resumed." if "interrupted" in turn.text else turn.text)


@on_mock_clock
async def test_problem_a_second_prompt_gets_an_error_and_the_first_gets_its_reply():
    async with simulate() as editor:
        first = await running(editor)
        second = await editor.prompt("say two")
        assert OVERLAP in second.text
        assert "two" not in second.text
        assert (await first).text.endswith("two")


@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
@on_mock_clock
async def test_messages_are_queued_in_order_and_the_user_is_told(profile):
    async with simulate(Steering(), agent=Kernel(profile=profile)) as editor:
        first = await running(editor)
        second, third = editor.prompt("say two"), editor.prompt("say three")
        await third
        assert [reply.text for reply in (first, second)] == ["Awake.", "Awake.two"]
        assert {reply.stop_reason for reply in (first, second, third)} == {"end_turn"}
        assert ["queued" in notice for notice in first.notices] == [True, True]
        assert heard(editor) == ["sleep 60", "say two", "say three"]
        assert len(editor.agent.starts) == 1


@on_mock_clock
async def test_interrupting_waits_for_the_cancelled_turn():
    async with simulate(Steering.configured(mode="interrupt")) as editor:
        editor.agent.cancel_delay = 3
        first = await running(editor)
        second = await editor.prompt("say two")
        assert (first.stop_reason, second.seconds) == ("cancelled", 3)
        assert second.text.endswith("two")
        assert OVERLAP not in second.text
        assert second.notices == ["Interrupting the running turn for your message."]


@on_mock_clock
async def test_an_interruption_never_drops_a_message_that_is_still_waiting():
    async with simulate(Steering.configured(mode="interrupt")) as editor:
        await running(editor)
        editor.prompt("say two")
        await editor.prompt("say three")
        assert heard(editor) == ["sleep 60", "say two", "say three"]


@on_mock_clock
async def test_an_editors_own_cancel_and_prompt_do_not_overlap_and_need_no_notice():
    async with simulate(Steering()) as editor:
        first = await running(editor)
        editor.cancel()
        second = await editor.prompt("say two")
        assert (first.stop_reason, second.stop_reason) == ("cancelled", "end_turn")
        assert second.text.endswith("client.two")
        assert not second.notices


@pytest.mark.parametrize(
    "word",
    [
        *("stop", " Stop! ", "CANCEL.", "/abort", "halt\n"),
        *("停止\u3002", "止めて\uff0e", "停\uff01", "Стоп!", "Arrête\u202f!", "¡Detente!"),
    ],
)
@on_mock_clock
async def test_a_stop_word_cancels_the_turn_and_the_queue(word):
    async with simulate(Steering()) as editor:
        first, queued = await running(editor), editor.prompt("say two")
        stop = await editor.prompt(word)
        assert (first.stop_reason, queued.stop_reason) == ("cancelled", "cancelled")
        assert stop.stop_reason == "end_turn"
        assert "Cancelled before it was sent:\nsay two" in stop.notices
        assert heard(editor) == ["sleep 60"]


@pytest.mark.parametrize(
    "content",
    [
        "stop using tabs",
        "don't stop",
        "不要停止",
        "...",
        [{"type": "text", "text": "stop"}, {"type": "image", "data": "", "mimeType": "image/png"}],
    ],
)
@on_mock_clock
async def test_more_than_a_stop_word_is_a_message(content):
    async with simulate(Steering()) as editor:
        first = await running(editor)
        await editor.prompt(content)
        assert first.stop_reason == "end_turn"
        assert len(heard(editor)) == 2


@pytest.mark.parametrize("seed", range(8))
@on_mock_clock
async def test_a_cancel_quotes_the_queued_messages_back_in_order(seed):
    link = {"type": "resource_link", "name": "a.py", "uri": "file:///a.py"}
    async with simulate(Steering(), capabilities={"session": {"notices": {}}}) as editor:
        replies = [await running(editor), editor.prompt("two\nlines"), editor.prompt("three")]
        replies.append(editor.prompt([{"type": "text", "text": "see "}, link]))
        await editor.idle()
        editor.cancel()
        assert {(await reply).stop_reason for reply in replies} == {"cancelled"}
        quotes = [notice.partition("\n")[2] for notice in editor.seen().notices[3:]]
        assert quotes == ["two\nlines", "three", "see [a.py]"]
        assert heard(editor) == ["sleep 60"]


@on_mock_clock
async def test_a_side_question_goes_first_and_the_task_is_taken_up_again(scratch_home):
    kernel = Kernel(model=worker, home=scratch_home / ".gemini")
    async with simulate(Steering(), agent=kernel) as editor:
        task, queued = await running(editor, "work"), editor.prompt("later")
        aside = await editor.prompt("/btw why make?")
        assert (task.stop_reason, aside.stop_reason) == ("cancelled", "end_turn")
        assert aside.text.endswith("Aside. Resumed.")
        assert aside.notices[-1] == "Going back to the interrupted task."
        await queued
        assert heard(editor) == ["work", "/btw why make?", None, "later"]
        assert (await editor.load()).user_messages == ["work", "/btw why make?", "later"]


@pytest.mark.parametrize(("pause", "resumes"), [(0, True), (2, True), (10, False)])
@on_mock_clock
async def test_a_side_question_from_an_editor_that_cancels_first(pause, resumes):
    async with simulate(Steering(), agent=Kernel(model=worker)) as editor:
        await running(editor, "work")
        editor.cancel()
        await trio.sleep(pause)
        assert ("Resumed." in (await editor.prompt("/btw why?")).text) == resumes


@on_mock_clock
async def test_a_side_question_never_revives_a_stopped_or_finished_task():
    async with simulate(Steering(), agent=Kernel(model=worker)) as editor:
        await editor.prompt("done")
        assert (await editor.prompt("/btw why?")).text == "Aside. "
        await running(editor, "work")
        await editor.prompt("stop")
        assert (await editor.prompt("/btw why?")).text == "Aside. "


@pytest.mark.parametrize(("wait", "prompts"), [(5, 2), (15, 3)])
@on_mock_clock
async def test_a_cancel_during_a_side_question_or_the_resumed_task_ends_it(wait, prompts):
    async def slow(turn):
        await turn.say("Text.", delay=10)

    async with simulate(Steering(), agent=Kernel(model=slow)) as editor:
        await running(editor, "work")
        aside = editor.prompt("/btw why?")
        await trio.sleep(wait)
        editor.cancel()
        assert (await aside).stop_reason == "cancelled"
        assert len(heard(editor)) == prompts


@on_mock_clock
async def test_btw_is_advertised_and_alone_interrupts_nothing():
    async with simulate(Steering()) as editor:
        [update] = editor.seen().of_kind("available_commands_update")
        names = [command["name"] for command in update["availableCommands"]]
        assert names == ["plan", "logout", "usage", "btw"]
        first = await running(editor)
        assert "/btw QUESTION" in (await editor.prompt("/btw ")).text
        assert (await first).stop_reason == "end_turn"


@on_mock_clock
async def test_a_skill_called_btw_is_an_ordinary_command():
    async with simulate(Steering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        skill = {"name": "btw", "description": "A skill."}
        editor.agent.update("available_commands_update", availableCommands=[skill])
        await editor.idle()
        editor.prompt("/btw now")
        assert (await editor.agent.next("session/prompt"))["params"] == editor.sent[-1]["params"]
        assert editor.seen().of_kind("available_commands_update")[-1]["availableCommands"] == [
            skill
        ]


@on_mock_clock
async def test_a_crash_hands_the_queue_back_and_the_crashed_prompt_is_not_repeated():
    async with simulate(Steering()) as editor:
        first, second = await running(editor), editor.prompt("say two")
        await editor.idle()
        await editor.kill_agent()
        assert (await second).stop_reason == "cancelled"
        assert first.error["data"]["kind"] == "agent_exited"
        assert (await editor.prompt("say three")).text == "three"
        assert heard(editor) == ["sleep 60", "say three"]


@pytest.mark.parametrize(
    "ending", ["fail quota", "error Algo salió mal.", "fail refusal", "stop max_turn_requests"]
)
@pytest.mark.parametrize("seed", range(3))
@on_mock_clock
async def test_a_failed_turn_hands_the_queue_back_in_order(ending, seed):
    async with simulate(Steering()) as editor:
        await running(editor, f"sleep 10;;{ending}")
        queued = [editor.prompt(text) for text in ("Then commit and push.", "Y despliega.")]
        assert {(await each).stop_reason for each in queued} == {"cancelled"}
        assert editor.seen().notices[2:] == [
            "Not sent, because the turn before it did not finish:\nThen commit and push.",
            "Not sent, because the turn before it did not finish:\nY despliega.",
        ]
        assert len(heard(editor)) == 1


@on_mock_clock
async def test_a_side_question_waits_for_background_work(scratch_home):
    async with simulate(Steering(), agent=Kernel(home=scratch_home / ".gemini")) as editor:
        first = await running(editor, "background sleep 60")
        aside = await editor.prompt("/btw why?")
        assert (first.stop_reason, aside.stop_reason) == ("end_turn", "end_turn")
        assert [call["status"] for call in first.tool_calls] == ["completed"]
        assert "would end the background work" in aside.notices[0]


@pytest.mark.parametrize("work", ["background sleep 60", "subagent 60"])
@on_mock_clock
async def test_a_side_question_spares_background_work_without_a_database(work):
    async with simulate(Steering()) as editor:
        first = await running(editor, work)
        aside = await editor.prompt("/btw why?")
        assert (first.stop_reason, aside.stop_reason) == ("end_turn", "end_turn")


@on_mock_clock
async def test_a_withdrawn_prompt_leaves_the_queue():
    async with simulate(Steering()) as editor:
        await running(editor)
        second, third = editor.prompt("say two"), editor.prompt("say three")
        editor.notify("$/cancel_request", {"requestId": second.id})
        await third
        assert second.error["code"] == -32800
        assert heard(editor) == ["sleep 60", "say three"]


@on_mock_clock
async def test_a_middleware_that_repeats_its_prompt_does_not_jam_the_queue():
    class Twice(Middleware):
        place = Place.EDITOR

        @on
        async def prompt(self, request: Prompt, forward) -> PromptResult:
            await forward(request)
            return await forward(request)

    async with simulate(Twice(), Steering()) as editor:
        await running(editor)
        assert OVERLAP not in (await editor.prompt("say two")).text
        assert len(heard(editor)) == 4


@on_mock_clock
async def test_left_alone_other_sessions_and_prompts_between_turns():
    async with simulate(Steering()) as editor:
        await running(editor)
        await editor.new_session()
        for text in ("hello", "cancel"):
            reply = await editor.prompt(text)
            assert (reply.text, reply.seconds, reply.notices) == (text, 0, [])
        assert editor.agent.requests("session/prompt")[-1] == editor.sent[-1]["params"]
        assert not editor.agent.requests("session/cancel")


@on_mock_clock
async def test_left_alone_another_agent():
    async with simulate(Steering(), agent=ScriptedAgent()) as editor:
        editor.prompt("one")
        editor.prompt("stop")
        await editor.idle()
        assert len(editor.agent.messages("session/prompt")) == 2
