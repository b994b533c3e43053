"""The `history` and `usage` fixes on databases that the real engine has just written."""

import pytest
import trio

from tests.engine.environments import VERSIONS
from tests.engine.model import Call, Reply, Stall, Thought, ask_question, run_command, view_file
from tests.engine.samples import story

pytestmark = pytest.mark.parametrize("version", VERSIONS)


async def cancelled(editor, session, text, **when):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(editor.prompt, session, text)
        await editor.update(**when)
        await editor.cancel(session)


async def test_history(rig, model):
    notes = rig.workspace / "notes.txt"
    write = {"TargetFile": str(notes), "CodeContent": "alpha\n", "Overwrite": True}
    model.script(
        Reply(Thought("Plan."), "Writing.", Call("write_to_file", Description="Notes", **write)),
        Reply(view_file(notes), run_command("echo hi; exit 3", rig.workspace)),
        ask_question("Which?", "red", "blue"),
        Reply(Thought("All done."), "π ≤ 4"),
        run_command("touch refused", rig.workspace),
        "Refused.",
        run_command("sleep 60", rig.workspace),
        Reply(Thought("Long."), "Part one. ", Stall()),
    )
    async with rig.direct() as editor:
        session = await editor.new_session()
        await editor.prompt(session, "Use the\ntools.")
        allow, editor.permission = editor.permission, lambda params: "deny"
        await editor.prompt(session, "Touch.")
        editor.permission = allow
        await cancelled(editor, session, "Sleep.", title="sleep 60", status="in_progress")
        await cancelled(editor, session, "Write.", content={"type": "text", "text": "Part one. "})
        bare = story((await editor.load(session)).updates)
    async with rig.proxied("--only", "history,sqlite") as editor:
        replay = await editor.load(session)
        [listed] = (await editor.request("session/list"))["sessions"]

    assert "completed: call_6" in bare
    assert "thought: Plan." not in bare
    assert story(replay.updates) == [
        "user: Use the\ntools.",
        "thought: Plan.",
        "agent: Writing.",
        *(f"completed: call_{n}" for n in (1, 2, 3, 4)),
        "thought: All done.",
        "agent: π ≤ 4",
        "user: Touch.",
        "failed: call_5",
        "agent: Refused.",
        "user: Sleep.",
        "failed: call_6",
        "user: Write.",
        "thought: Long.",
        "agent: Part one. ",
    ]
    results = {
        update["toolCallId"]: update.get("rawOutput") for update in replay.of("tool_call_update")
    }
    assert (results["call_2"], results["call_4"]) == ("alpha\n", "red")
    assert results["call_3"]["exitCode"] == 3
    assert (listed["title"], listed["updatedAt"][-1]) == ("Use the tools.", "Z")


async def test_usage(rig, model):
    model.script(
        Reply(Thought("Hmm."), "One.", prompt=1200, output=30, thinking=12),
        Reply(run_command("true", rig.workspace), prompt=1500, cached=1000, output=8),
        Reply("Two.", prompt=2300, cached=2100, output=6),
    )
    prices = 'usage.prices={"gemini-3.8-flash" = {input = 2, output = 10, cached = 0.5}}'
    options = ("--only", "usage", "--set", prices)
    async with rig.proxied(*options, flags=["--no-usage"]) as editor:
        session = await editor.new_session()
        [first] = (await editor.prompt(session, "First.")).of("usage_update")
        [second] = (await editor.prompt(session, "Second.")).of("usage_update")
    async with rig.proxied(*options, flags=["--no-usage"]) as editor:
        assert (await editor.load(session)).of("usage_update") == [second]
    assert (first["used"], second["used"]) == (1242, 2306)
    assert second["size"] == (128000 if rig.version == "0.1.16" else 256000)
    assert second["cost"]["amount"] == (1900 * 2 + 3100 * 0.5 + 56 * 10) / 1e6
