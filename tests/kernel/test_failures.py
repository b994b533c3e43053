"""A failed turn leaves the traces that recordings of the kernel and runs of its engine show."""

import apsw
import pytest
import trio

from agyproxy.testing import on_mock_clock, simulate
from agyproxy.testing.kernel import FAILURES, Kernel
from agyproxy.testing.kernel._payload import decode

LINE = "] Antigravity SDK error processing prompt for session "
BROKEN_PNG = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgpub3QgYW4gaW1hZ2U="}
SOUND = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}


def logged(editor):
    return any(line.endswith(LINE + editor.session_id) for line in editor.log)


def database(editor):
    folder = editor.agent.home / "antigravity-acp/conversations"
    return apsw.Connection(str(folder / f"{editor.session_id}.db"))


def steps(editor):
    rows = database(editor).execute("SELECT step_payload FROM steps ORDER BY idx")
    return [decode("Step", blob) for (blob,) in rows]


def endings(editor):
    rows = database(editor).execute("SELECT data FROM executor_metadata ORDER BY idx")
    return [decode("Execution", blob)["ending"] for (blob,) in rows]


@pytest.mark.parametrize(
    ("when", "at_answer", "later"),
    [("before", True, True), ("after", False, True), ("absent", False, False)],
)
@on_mock_clock
async def test_any_words_come_bare_with_a_log_line_and_a_step(tmp_path, when, at_answer, later):
    async with simulate(agent=Kernel(home=tmp_path, error_log=when), direct=True) as editor:
        reply = await editor.prompt("error Kein Guthaben mehr.")
        assert (reply.text, reply.result) == ("Kein Guthaben mehr.", {"stopReason": "end_turn"})
        assert len(reply.updates) == 1
        assert logged(editor) == at_answer
        step = steps(editor)[-1]
        assert (step["type"], step["status"], step["error"]["details"]["code"]) == (17, 3, 400)
        assert "Message: Kein Guthaben mehr., Status: INV" in step["error"]["details"]["short"]
        assert endings(editor) == [1]
        await trio.sleep(1)
        assert logged(editor) == later
        assert any(line.startswith("google.antigravity.types.") for line in editor.log) == later
        assert not any("RAW WS MSG" in line for line in editor.log)
        assert (await editor.prompt("say fine")).text == "fine"


@pytest.mark.parametrize(("kind", "line"), [("harness", True), ("engine", False)])
@on_mock_clock
async def test_an_engine_that_is_gone_writes_no_step(tmp_path, kind, line):
    async with simulate(agent=Kernel(home=tmp_path), direct=True) as editor:
        await editor.prompt(f"fail {kind}")
        assert (logged(editor), steps(editor)[-1]["type"]) == (line, 14)


@pytest.mark.parametrize(
    ("profile", "prompt", "usage", "last"),
    [
        ("1.5", "say Hi", True, "usage_update"),
        ("1.5", "say Steps:;;fail credits", False, "agent_message_chunk"),
        ("1.5", "run ls;;fail credits", True, "agent_message_chunk"),
        ("1.5", "compact;;say Hi", False, "usage_update"),
        ("1.5", "/usage", False, "agent_message_chunk"),
        ("1.4", "say Hi", False, "usage_update"),
        ("1.2.1", "say Hi", False, "agent_message_chunk"),
    ],
)
@on_mock_clock
async def test_usage_is_no_sure_sign(profile, prompt, usage, last):
    async with simulate(agent=Kernel(profile), direct=True) as editor:
        reply = await editor.prompt(prompt)
        assert ("usage" in reply.result, reply.updates[-1]["sessionUpdate"]) == (usage, last)


@pytest.mark.parametrize(("block", "text"), [(BROKEN_PNG, FAILURES["image"]), (SOUND, "No sound.")])
@on_mock_clock
async def test_a_refused_attachment_fails_prompts_until_its_row_is_gone(tmp_path, block, text):
    async def model(turn):
        if SOUND in turn.prompt.blocks:
            await turn.fail("No sound.", blame_attachments=True)
        await turn.say("Fine.")

    async with simulate(agent=Kernel(model=model, home=tmp_path), direct=True) as editor:
        assert (await editor.prompt("Hello")).text == "Fine."
        assert (await editor.prompt([{"type": "text", "text": "Look"}, block])).text == text
        await editor.resume()
        assert (await editor.prompt("Never mind")).text == text
        database(editor).execute("DELETE FROM steps WHERE idx >= 2")
        assert (await editor.prompt("The engine still has it")).text == text
        await editor.resume()
        assert (await editor.prompt("And now?")).text == "Fine."


@pytest.mark.parametrize(
    ("prompt", "rows"),
    [
        ("say Hi;;idle", [(14, 3), (15, 3)]),
        ("background sleep 9999", [(14, 3), (15, 3), (21, 2), (15, 3)]),
    ],
)
@on_mock_clock
async def test_only_a_running_row_tells_waiting_from_idle(tmp_path, prompt, rows):
    async with simulate(agent=Kernel(home=tmp_path), direct=True) as editor:
        reply = editor.prompt(prompt)
        await trio.sleep(60)
        assert reply.result is None
        assert [(step["type"], step["status"]) for step in steps(editor)] == rows
        assert endings(editor) == [4]
