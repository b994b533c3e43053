"""The fixes that work on a running turn's stream, beside those that decide how it ends."""

import importlib.metadata

import pytest
import trio

from agyproxy.testing import Kernel, on_mock_clock, simulate

STREAM = {"text", "tool-calls", "tasks", "loops", "long-prompts"}
NEIGHBOURS = {"cancel", "errors", "ordering", "steering", "questions", "hangs", "empty-turns"}


def fixes(names):
    found = importlib.metadata.entry_points(group="agyproxy.middleware")
    return [each.load()() for each in found if each.name in names]


async def model(turn):
    if "interrupted" in turn.text:
        await turn.background("make", seconds=3, output="built\n")
        await turn.leak()
        await turn.say("Now $a \\le", " b$")
        return
    await turn.create("a.txt", "x")
    for _ in range(40):
        await turn.run("ls", output="a.txt\n")
        await turn.stall(0.5)


@pytest.mark.parametrize("names", [STREAM, STREAM | NEIGHBOURS], ids=["alone", "with neighbours"])
@pytest.mark.parametrize("seed", range(3))
@on_mock_clock
async def test_one_turn_that_needs_them_all(names, seed, scratch_home):
    kernel = Kernel(model=model, home=scratch_home / ".gemini")
    async with simulate(*fixes(names), agent=kernel) as editor:
        await editor.set_mode("yolo")
        reply = await editor.prompt("x" * 200_000)
    assert (reply.stop_reason, reply.text, len(reply.notices)) == ("end_turn", "Now a ≤ b", 3)
    assert [call["status"] for call in reply.tool_calls] == ["completed"] * 27
    assert all(call["content"] for call in reply.tool_calls)
    assert [each["status"] for each in reply.of_kind("plan")[-1]["entries"]] == ["completed"]


@pytest.mark.parametrize("delay", [0, 0.005, 0.013, 1])
@pytest.mark.parametrize("seed", range(3))
@on_mock_clock
async def test_a_cancel_during_a_loop_break(delay, seed, scratch_home):
    kernel = Kernel(model=model, home=scratch_home / ".gemini")
    async with simulate(*fixes(STREAM | NEIGHBOURS), agent=kernel) as editor:
        await editor.set_mode("yolo")
        reply = editor.prompt("Go.")
        await editor.until(lambda: len(reply.notices) > 1)
        await trio.sleep(delay)
        editor.cancel()
        await reply
        arrived = len(editor.received)
        await trio.sleep(60)
        assert len(editor.received) == arrived
    assert reply.stop_reason == "cancelled"
    assert "cancel" not in reply.text
    assert {call["status"] for call in reply.tool_calls} <= {"completed", "failed"}
