import contextlib

import pytest
import trio

from agyproxy import without_notes
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_questions import Questions

ASK, FORM = "session/request_permission", "elicitation/create"
FORMS = {"elicitation": {"form": {}}}
profiles = pytest.mark.parametrize("profile", ["1.5", "1.2.1"])


async def painter(turn):
    if turn.text == "Build, then paint.":
        await turn.background("make", seconds=100, output="built")
    if turn.text.endswith("aint."):
        await turn.say(await turn.ask("Which colour?", "red", "blue") or "Unguided.")
    else:
        await turn.say("Heard.")


@contextlib.asynccontextmanager
async def editor_named(name, agent=None, **capabilities):
    async with simulate(Questions(), agent=agent or Kernel(model=painter), start=False) as editor:
        await editor.initialize(name, **capabilities)
        await editor.new_session()
        yield editor


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ({"action": "accept", "content": {"choice": "2"}}, "blue"),
        ({"action": "accept", "content": {"choice": "1", "other": " "}}, "red"),
        ({"action": "accept", "content": {"choice": "7", "other": 5}}, "Unguided."),
        ({"action": "accept"}, "Unguided."),
        ({"action": "decline", "content": {"choice": "1"}}, "Unguided."),
        ({"action": "cancel"}, "Unguided."),
    ],
)
@on_mock_clock
async def test_a_question_is_a_form_where_the_editor_has_them(answer, text):
    async with editor_named("any", **FORMS) as editor:
        reply, form = editor.prompt("Paint."), await editor.next(FORM)
        fields = form["params"]["requestedSchema"]["properties"]
        assert [each["title"] for each in fields["choice"]["oneOf"]] == ["red", "blue"]
        assert form["params"]["message"] == "Which colour?"
        editor.answer(form, answer)
        assert ((await reply).text, reply.stop_reason) == (text, "end_turn")
        assert not editor.messages(ASK)
        assert len(editor.agent.prompts) == 1


@profiles
@pytest.mark.parametrize(
    "content", [{"other": "緑"}, {"other": "/logout"}, {"choice": "2", "other": "dark"}]
)
@on_mock_clock
async def test_a_free_answer_reaches_the_model_within_the_turn(content, profile):
    async with editor_named("any", Kernel(model=painter, profile=profile), **FORMS) as editor:
        reply = editor.prompt("Paint.")
        editor.answer(await editor.next(FORM), {"action": "accept", "content": content})
        assert ((await reply).text, reply.stop_reason) == ("Heard.", "end_turn")
        assert [call["status"] for call in reply.tool_calls] == ["completed"]
        told = editor.agent.prompts[-1].text
        assert "Which colour?" in told
        assert ("chose: blue" in told) == ("choice" in content)
        assert (await editor.load()).user_messages == ["Paint.", content["other"]]


@on_mock_clock
async def test_a_form_is_withdrawn_by_a_cancel_and_replaced_if_it_fails():
    async with editor_named("any", **FORMS) as editor:
        reply, form = editor.prompt("Paint."), await editor.next(FORM)
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        assert editor.messages("$/cancel_request")[0]["params"]["requestId"] == form["id"]
        editor.permission, reply = None, editor.prompt("Paint.")
        editor.refuse(await editor.next(FORM), "No forms here.")
        editor.choose(await editor.next(ASK), "2")
        assert (await reply).text == "blue"


@profiles
@pytest.mark.parametrize("name", ["paseo", "CodeCompanion.nvim", "avante.nvim"])
@pytest.mark.parametrize(
    ("typed", "chosen"),
    [
        ("2", "blue"),
        (" 1.\n", "red"),
        ("\uff12", "blue"),
        ("3", None),
        ("0", None),
        ("not 2", None),
    ],
)
@on_mock_clock
async def test_numbered_text_and_a_typed_answer(name, typed, chosen, profile):
    async with editor_named(name, Kernel(model=painter, profile=profile)) as editor:
        reply = await editor.prompt("Paint.")
        assert reply.stop_reason == "end_turn"
        assert "Which colour?\n\n1. red\n2. blue\n" in reply.text
        assert "Unguided" not in reply.text
        assert not editor.messages(ASK)
        assert (await editor.prompt(typed)).text == "Heard."
        told = editor.agent.prompts[-1].text
        assert without_notes(told).strip() == typed.strip()
        assert (f"chose: {chosen}" if chosen else "1. red; 2. blue") in told
        await editor.prompt("1")
        assert editor.agent.prompts[-1].text == "1"


@on_mock_clock
async def test_left_alone_permission_requests_are_never_forms_or_text():
    async with editor_named("paseo", Kernel(), **FORMS) as editor:
        assert (await editor.prompt("run make")).text == "Done."
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_the_kernels_own_question_takes_the_typed_choice_when_it_returns():
    kinds = {"trust": "allow_once", "dont_trust": "reject_once"}
    trust = {
        "sessionId": "s1",
        "toolCall": {"toolCallId": "interaction_1", "title": "Trust this workspace?"},
        "options": [{"optionId": id, "name": id, "kind": kind} for id, kind in kinds.items()],
    }
    async with editor_named("paseo", agent := ScriptedAgent("antigravity-acp")) as editor:
        chosen = []
        for text in ("Go.", "2"):
            reply, prompt = editor.prompt(text), await agent.next("session/prompt")
            chosen.append((await agent.request(ASK, trust))["outcome"].get("optionId"))
            agent.end_turn(prompt)
            await reply
        assert chosen == [None, "dont_trust"]


@pytest.mark.parametrize("way", ["form", "text", "message"])
@on_mock_clock
async def test_an_answer_does_not_end_a_background_command(way):
    offer = FORMS if way == "form" else {}
    async with editor_named("paseo" if way == "text" else "any", **offer) as editor:
        await editor.set_mode("yolo")
        editor.permission, reply = None, editor.prompt("Build, then paint.")
        if way == "form":
            editor.answer(
                await editor.next(FORM), {"action": "accept", "content": {"other": "green"}}
            )
        elif way == "message":
            await editor.next(ASK)
            reply = editor.prompt("green")
        await reply
        if way == "text":
            await editor.prompt("green")
        assert editor.seen().tool_calls[0]["status"] == "completed"
        assert "waits for the running commands" in editor.seen().notices[0]
        assert without_notes(editor.agent.prompts[-1].text) == "green"


@on_mock_clock
async def test_a_stop_word_does_not_wait_for_a_background_command():
    async with editor_named("any") as editor:
        await editor.set_mode("yolo")
        editor.permission, reply = None, editor.prompt("Build, then paint.")
        await editor.next(ASK)
        with trio.fail_after(5):
            await editor.prompt("Stop!")
        assert reply.stop_reason == "cancelled"


@pytest.mark.parametrize("text", ["Also the door.", "stop"])
@on_mock_clock
async def test_only_a_stop_word_at_a_dialog_ends_a_subagent(text):
    finished = []

    async def child(turn):
        await turn.stall(100)
        finished.append(True)

    async def parent(turn):
        if turn.text == "Go.":
            await turn.subagent("Sander", child)
            await turn.ask("Which colour?", "red", "blue")
            await turn.wait()
        await turn.say("Heard.")

    async with editor_named("any", Kernel(model=parent), **FORMS) as editor:
        await editor.set_mode("yolo")
        editor.permission, first = None, editor.prompt("Go.")
        dialog = await editor.next(ASK)
        second = editor.prompt(text)
        if text != "stop":
            await trio.sleep(10)
            assert "would end the running subagents" in editor.seen().notices[0]
            editor.answer(dialog, {"outcome": {"outcome": "selected", "optionId": "1"}})
        await first
        await second
    assert (bool(finished), first.stop_reason == "cancelled") == (text != "stop", text == "stop")
