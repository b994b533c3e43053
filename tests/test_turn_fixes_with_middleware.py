"""A user's middleware in the default place, among the fixes that send follow-ups."""

import re
from pathlib import Path

import pytest
import trio

from agyproxy import (
    Middleware,
    Place,
    Prompt,
    PromptResult,
    SlashCommands,
    on,
    slash_command,
    without_notes,
)
from agyproxy.testing import Kernel, on_mock_clock, simulate
from agyproxy.testing.kernel import directives
from antigravity_fix_cancel import CancelFix
from antigravity_fix_empty_turns import EmptyTurns
from antigravity_fix_errors import Errors
from antigravity_fix_hangs import Hangs
from antigravity_fix_loops import Loops
from antigravity_fix_questions import Questions
from antigravity_fix_steering import Steering

FIXES = (Questions, Steering, EmptyTurns, Loops, Errors, Hangs, CancelFix)
any_name = pytest.mark.parametrize("name", ["aardvark", "checkpoint", "undo", "workdays", "zz"])


async def model(turn):
    if not without_notes(turn.text):
        await turn.say("Followed up.")
    elif turn.text.startswith("/btw"):
        await turn.say("Aside. ")
    elif turn.text == "repeat":
        turn.ignore_policy()  # Calls that the user approves are no loop.
        for _ in range(40):
            await turn.run("ls")
            await turn.stall(0.5)
    else:
        await directives(turn)


def among_the_fixes(middleware, name=None):
    if name:
        middleware.name = name
    return simulate(middleware, *(fix() for fix in FIXES), agent=Kernel(model=model))


class Notes(Middleware):
    def __init__(self):
        self.seen = []

    @on
    async def prompt(self, request: Prompt, forward) -> PromptResult:
        self.seen.append(request.text)
        return await forward(request)


class Closed(Middleware):
    is_open = False

    @on
    async def prompt(self, request: Prompt, forward) -> PromptResult:
        if self.is_open:
            return await forward(request)
        self.tell(request.session_id, "Not today.")
        return PromptResult(stop_reason="end_turn")


@any_name
@pytest.mark.parametrize(
    "prompt",
    ["empty", "retry", "say a;;stop max_tokens", "say call:default_api:list_dir{}", "repeat"],
)
@on_mock_clock
async def test_it_sees_the_prompt_once_whatever_follows_up(name, prompt):
    async with among_the_fixes(notes := Notes(), name) as editor:
        assert (await editor.prompt(prompt)).text.endswith("Followed up.")
        assert (notes.seen, len(editor.agent.prompts)) == ([prompt], 2)


@any_name
@on_mock_clock
async def test_it_sees_a_side_question_once(name):
    async with among_the_fixes(notes := Notes(), name) as editor:
        editor.prompt("sleep 60")
        await trio.sleep(5)
        assert (await editor.prompt("/btw why?")).text == "Aside. Followed up."
        assert notes.seen == ["sleep 60", "/btw why?"]


@any_name
@pytest.mark.parametrize("place", Place)
@on_mock_clock
async def test_a_prompt_that_it_answers_sends_the_model_nothing(name, place):
    if place == Place.RECOVERY:
        place += 1
    async with among_the_fixes(type("Closed", (Closed,), {"place": place})(), name) as editor:
        reply = await editor.prompt("Deploy.")
        assert (reply.stop_reason, reply.notices) == ("end_turn", ["Not today."])
        assert not editor.agent.prompts


@on_mock_clock
async def test_a_side_question_that_it_answers_resumes_nothing():
    async with among_the_fixes(closed := Closed()) as editor:
        closed.is_open = True
        editor.prompt("sleep 60")
        await trio.sleep(5)
        closed.is_open = False
        assert (await editor.prompt("/btw why?")).notices[-1] == "Not today."
        assert len(editor.agent.prompts) == 1


@on_mock_clock
async def test_the_first_example_of_the_reference_lets_a_side_question_resume_the_task():
    page = (Path(__file__).parent.parent / "docs/api.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], example := {})
    async with among_the_fixes(example["Strict"]()) as editor:
        assert (await editor.prompt(" ")).error["message"] == "Say something."
        editor.prompt("sleep 60")
        await trio.sleep(5)
        reply = await editor.prompt("/btw why?")
        assert (reply.stop_reason, reply.text) == ("end_turn", "Aside. Followed up.")


@pytest.mark.parametrize("command", ["/time", "/btw"])
@on_mock_clock
async def test_a_local_command_leaves_an_open_dialog_and_its_turn_alone(command):
    class Clock(SlashCommands):
        @slash_command("Tell the time")
        async def time(self, request, argument):
            return "Noon."

    async with among_the_fixes(Clock()) as editor:
        editor.permission = None
        first = editor.prompt("ask Which colour? | red | blue")
        dialog = await editor.next("session/request_permission")
        assert (await editor.prompt(command)).stop_reason == "end_turn"
        editor.choose(dialog, "2")
        assert ((await first).stop_reason, first.text[-4:]) == ("end_turn", "blue")
        assert not editor.agent.requests("session/cancel")
