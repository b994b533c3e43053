"""An echo is removed though a pause or a tool call splits it, and nothing else waits for that."""

import pytest
import trio

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_text import Text

OPEN = "<SYSTEM_MESSAGE>\n[Message] timestamp=2026-01-02 content=Done.\n\nLog: a\n"
ECHO = (
    "The following is a <SYSTEM_MESSAGE> not actually sent by the user. It is provided by the "
    f"system as important information to pay attention to.\n\n{OPEN}</SYSTEM_MESSAGE>"
)


@pytest.mark.parametrize("between", ["pause", "tool", "dialog"])
@on_mock_clock
async def test_a_split_echo_is_removed(between):
    async def model(turn):
        for cut in (25, 100, 160, 200, -5):
            await turn.say(f"{cut}. ", ECHO[:cut])
            if between == "pause":
                await trio.sleep(20)
            else:
                await (turn.read("a") if between == "tool" else turn.run("echo hi"))
            await turn.say(ECHO[cut:])

    async with simulate(Text(), agent=Kernel(model=model)) as editor:
        assert (await editor.prompt("Go.")).text == "25. 100. 160. 200. -5. "


@on_mock_clock
async def test_a_pause_in_the_header_of_an_echo_without_a_preamble():
    async def model(turn):
        await turn.say(OPEN[:25])
        await trio.sleep(5)
        await turn.say(OPEN[25:], "</SYSTEM_MESSAGE>Done.")

    async with simulate(Text(), agent=Kernel(model=model)) as editor:
        assert (await editor.prompt("Go.")).text == "Done."


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("<SYSTEM_MESSAGE>\n", 3),
        ("<system_message>Task: {name}", 3),
        ("<SYSTEM_MESSAGE>\n[Message] timestamp={time}", 3),
        ("The following is a", 3),
        (f"{OPEN}The answer.", 33),
    ],
)
@on_mock_clock
async def test_what_is_no_echo_shows_while_the_turn_goes_on(text, seconds):
    async with simulate(Text(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        reply = editor.prompt("Go.")
        await agent.next("session/prompt")
        agent.say(text)
        await trio.sleep(seconds)
        assert reply.text == text


@on_mock_clock
async def test_more_text_does_not_put_off_the_answer_behind_an_unclosed_echo():
    async with simulate(Text(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        reply = editor.prompt("Go.")
        await agent.next("session/prompt")
        for text in (OPEN, "One. ", "Two. ", "Three."):
            agent.say(text)
            await trio.sleep(9)
        assert reply.text == f"{OPEN}One. Two. Three."
