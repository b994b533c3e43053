"""Reads and writes that go through the editor, as they do in Zed."""

import pytest
import trio

from agyproxy import Session, ToolCall
from agyproxy.testing import Kernel, on_mock_clock, simulate
from antigravity_fix_tool_calls import ToolCalls
from antigravity_fix_tool_calls.editor_files import EditorFiles


def statuses(seen):
    return [call["status"] for call in seen.tool_calls]


async def work(turn):
    await turn.create("a.txt", "one")
    await turn.read("a.txt")
    await turn.edit("a.txt", "one", "two", content="one")


async def work_and_fail(turn):
    await work(turn)
    await turn.fail("model")


@on_mock_clock
async def test_problem():
    async with simulate(agent=Kernel(model=work_and_fail), files={}) as editor:
        assert statuses(await editor.prompt("Go.")) == ["failed"] * 3
        assert list(editor.files.values()) == ["two"]


@pytest.mark.parametrize("overtakes", [False, True])
@pytest.mark.parametrize("mode", ["default", "yolo"])
@pytest.mark.parametrize("ending", ["failure", "cancel", "crash"])
@on_mock_clock
async def test_what_the_editor_served_is_completed(ending, mode, overtakes):
    async def model(turn):
        await work(turn)
        await turn.stall(10)
        await turn.fail("model")

    kernel = Kernel(model=model, fs_overtakes=overtakes)
    async with simulate(ToolCalls(), agent=kernel, files={}) as editor:
        await editor.set_mode(mode)
        reply = editor.prompt("Go.")
        await trio.sleep(5)
        if ending == "cancel":
            editor.cancel()
        elif ending == "crash":
            await editor.kill_agent()
        assert statuses(await reply) == ["completed"] * 3
    assert not any(call.get("rawOutput") for call in reply.tool_calls)
    assert reply.tool_calls[2]["content"][0]["newText"] == "two"


@pytest.mark.parametrize("overtakes", [False, True])
@on_mock_clock
async def test_what_was_refused_stays_failed_beside_what_was_served(overtakes):
    async def model(turn):
        await turn.read("a.txt")  # The editor has no such file yet.
        await turn.create("a.txt", "one")
        await turn.create("a.txt", "1: one\n2: two\n")  # The kernel refuses line numbers.
        await turn.read("a.txt")
        await turn.fail("model")

    kernel = Kernel(model=model, fs_overtakes=overtakes)
    async with simulate(ToolCalls(), agent=kernel, files={}) as editor:
        assert statuses(await editor.prompt("Go.")) == ["failed", "completed"] * 2
        editor.permission = "deny"
        assert statuses(await editor.prompt("Go.")) == [
            "completed",
            "failed",
            "failed",
            "completed",
        ]


@pytest.mark.parametrize("key", ["absolute_path", "AbsolutePath", "file_path"])
def test_a_call_without_locations_is_known_by_its_input(key):
    session, files = Session("s"), EditorFiles()
    call = ToolCall(session_id="s", tool_call_id="1", title="", kind="read", raw_input={key: "/a"})
    files.started(session, call)
    files.answered(session, "read", "/b/../a", served=True)
    assert files.ended("1")


@on_mock_clock
async def test_left_alone_but_for_the_titles():
    async with simulate(ToolCalls(), agent=Kernel(model=work), files={}) as editor:
        assert statuses(await editor.prompt("Go.")) == ["completed"] * 3
        changed = [each.frame.line for each in editor.traffic.made_or_changed()]
        assert all(b'"title"' in line for line in changed)
