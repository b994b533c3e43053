"""What a user's middleware meets when every shipped fix is installed."""

import importlib.metadata

import pytest
import trio

from agyproxy import (
    Forward,
    Middleware,
    Notification,
    Place,
    Prompt,
    Request,
    SlashCommands,
    on,
    slash_command,
)
from agyproxy.bus import in_order
from agyproxy.testing import Kernel, on_mock_clock, simulate


def fixes():
    middleware = []
    for found in importlib.metadata.entry_points(group="agyproxy.middleware"):
        if found.module.startswith("antigravity_fix_"):
            middleware.append(fix := found.load()())
            fix.name = found.name
    return middleware


class Probe(Middleware):
    def __init__(self):
        self.seen = []

    @on
    async def note_request(self, request: Request, forward: Forward):
        self.seen.append((type(request).__name__, isinstance(request, Prompt) and request.text))
        result = await forward(request)
        self.seen.append(("answer", getattr(result, "stop_reason", None)))
        return result

    @on
    def note_notification(self, message: Notification) -> None:
        self.seen.append((type(message).__name__, getattr(message, "text", None)))


def probe(name, place):
    made = type("Probe", (Probe,), {"place": place})()
    made.name = name
    return made


@pytest.mark.parametrize("place", list(Place), ids=lambda place: place.name)
def test_no_fix_stands_between_two_names_of_one_place(place):
    names = [each.name for each in in_order([*fixes(), probe("aaa", place), probe("zzz", place)])]
    assert names[names.index("aaa") + 1] == "zzz"


@pytest.mark.parametrize("place", list(Place), ids=lambda place: place.name)
@on_mock_clock
async def test_the_name_does_not_change_the_traffic(place, scratch_home):
    first, last = probe("aaa", place), probe("zzz", place)
    kernel = Kernel(home=scratch_home / ".gemini")
    async with simulate(*fixes(), first, last, agent=kernel) as editor:
        await editor.prompt("leak ;; latex ;; run echo hi")
        await editor.prompt("empty")
        await editor.prompt("error Your credits are gone.")
        running = editor.prompt("sleep 30")
        await trio.sleep(1)
        await editor.prompt("/btw say Why?")
        await running
        await editor.kill_agent()
        await editor.prompt("say Back.")
        await editor.load()
        await editor.idle()
    assert first.seen == last.seen
    assert ("Prompt", "say Back.") in first.seen
    assert any(kind == "FollowUp" for kind, _ in first.seen) is (place > Place.TURN)


class Where(SlashCommands):
    @slash_command("Show the folder")
    async def where(self, request, argument):
        return self.session(request).cwd


@pytest.mark.parametrize("work", ["run echo hi", "ask", "sleep 5 ;; say Done."])
@pytest.mark.parametrize("place", [Place.EDITOR, Place.TURN, Place.AGENT], ids=lambda p: p.name)
@on_mock_clock
async def test_a_local_command_is_answered_and_the_turn_goes_on(place, work, scratch_home):
    where = type("Where", (Where,), {"place": place})()
    async with simulate(*fixes(), where, agent=Kernel(home=scratch_home / ".gemini")) as editor:
        editor.permission = None
        running = editor.prompt(work)
        if work.startswith("sleep"):
            dialog = await trio.sleep(1)
        else:
            dialog = await editor.next("session/request_permission")
        reply = await editor.prompt("/where")
        assert (reply.text, reply.stop_reason, reply.seconds) == ("\n\n/work\n\n", "end_turn", 0)
        if dialog:
            options = dialog["params"]["options"]
            editor.choose(dialog, next(o["optionId"] for o in options if o["kind"] == "allow_once"))
        assert (await running).stop_reason == "end_turn"
        assert not running.notices
        assert len(editor.agent.prompts) == 1
        assert not editor.messages("$/cancel_request")
