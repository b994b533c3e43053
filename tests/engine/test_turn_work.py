"""Loops, background commands, subagents and long prompts on the real engine."""

import itertools
import re
import time

import pytest

from tests.engine.model import Call, Reply, Stall, invoke_subagent, run_command, view_file

old_and_new = pytest.mark.parametrize("version", ["0.1.16", "0.1.22"])
YOLO = ("--mode", "yolo")


def paced(answer):
    """A real model takes a while to answer. The script would outrun any database read."""

    def slow(request):
        time.sleep(0.25)
        return answer(request) if callable(answer) else answer

    return slow


def plans(turn):
    return [[(e["content"], e["status"]) for e in plan["entries"]] for plan in turn.of("plan")]


def is_steered(request):
    return "You were interrupted" in request.text


@old_and_new
async def test_the_engine_lets_a_loop_run(rig, model):
    (notes := rig.workspace / "notes.txt").write_text("alpha\n")
    model.script(*[view_file(notes)] * 30, "Done.")
    async with rig.direct() as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert len(turn.of("tool_call")) == 30


@old_and_new
async def test_a_loop_of_reads_is_stopped_and_the_model_steered(rig, model):
    (notes := rig.workspace / "notes.txt").write_text("alpha\n")
    model.script("It says alpha.", when=is_steered)
    # The model then waits, so that a slow machine has the time to read the database.
    model.script(*[paced(view_file(notes))] * 10, Reply(Stall()))
    async with rig.proxied("--only", "loops") as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert 8 <= len(turn.of("tool_call")) <= 10
    assert turn.result["stopReason"] == "end_turn"
    assert turn.text.endswith("whether that is intended.\n\nIt says alpha.")


@old_and_new
async def test_a_second_loop_ends_the_turn(rig, model):
    model.script("Hello.", when=lambda request: "Greet me." in request.text)
    model.script(*[paced(run_command("echo same", rig.workspace))] * 60)
    fixes = ("--only", "loops,cancel,tool-calls", "--set", "loops.patience=8")
    async with rig.proxied(*fixes, flags=YOLO) as editor:
        session = await editor.new_session()
        turn = await editor.prompt(session, "Go.")
        assert turn.result["stopReason"] == "max_turn_requests"
        assert 40 <= len(turn.of("tool_call")) <= 46
        assert (await editor.prompt(session, "Greet me.")).text == "Hello."


async def test_ten_identical_commands_all_run(rig, model):
    model.script(*[paced(run_command("echo x >> runs", rig.workspace))] * 10, "Hecho.")
    async with rig.proxied("--only", "loops", flags=YOLO) as editor:
        turn = await editor.prompt(await editor.new_session(), "Ejecuta el test 10 veces.")
    assert (rig.workspace / "runs").read_text() == "x\n" * 10
    assert turn.text.count("may be in a loop") == 1


@old_and_new
async def test_edits_that_look_alike_are_no_loop(rig, model):
    file = rig.workspace / "a.txt"
    writes = [
        Call(
            "write_to_file",
            TargetFile=str(file),
            CodeContent=f"v{n}",
            Overwrite=True,
            Description="Write",
        )
        for n in range(14)
    ]
    model.script(*map(paced, writes), "Done.")
    async with rig.proxied("--only", "loops", flags=YOLO) as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    # Now and then, the engine has the diff ready in time for a call's first frame.
    assert [call["rawInput"] for call in turn.of("tool_call")].count({"file_path": str(file)}) > 1
    assert (turn.text, file.read_text().strip()) == ("Done.", "v13")


@old_and_new
async def test_a_background_command_shows_until_it_ends(rig, model):
    slow, late = "sleep 2; echo slow", "sleep 1; echo late"
    model.script(run_command(slow, rig.workspace), run_command(late, rig.workspace, wait_ms=100))
    model.script("Started. ", "Over.")
    async with rig.proxied("--only", "tasks,tool-calls", flags=YOLO) as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert plans(turn) == [
        [(f"Command: {late}", status)] for status in ("in_progress", "completed")
    ]
    assert turn.text == "Started. Over."
    outputs = [end["content"][0]["content"]["text"] for end in turn.of("tool_call_update")]
    assert outputs == ["```\nslow\n```", "```\nlate\n```"]


async def test_a_killed_command_is_not_completed(rig, model):
    # Engine 0.1.16 has no `manage_task`.
    def kill(request):
        task = re.findall(r"[0-9a-f-]{32,}/task-\d+", request.text)[-1]
        return Call("manage_task", Action="kill", TaskId=task)

    model.script(run_command("sleep 30", rig.workspace, wait_ms=100), kill)
    model.always("Killed.")
    async with rig.proxied("--only", "tasks,tool-calls", flags=YOLO) as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert plans(turn)[-1] == [("Command: sleep 30 (stopped)", "pending")]


@old_and_new
async def test_subagents_show_with_their_roles_and_end_one_by_one(rig, model):
    async with rig.proxied("--only", "tasks", flags=YOLO) as editor:
        session = await editor.new_session()
        report = Call("send_message", Recipient=session, Message="Half way.")
        model.script(run_command("sleep 1", rig.workspace), "Three.", when="Count the files.")
        model.script(report, run_command("sleep 4", rig.workspace), "Fine.", when="Review it.")
        model.script(invoke_subagent("Counter", "Count the files."))
        model.script(invoke_subagent("Reviewer", "Review it."))
        model.always("Noted.")
        turn = await editor.prompt(session, "Delegate.")
    states = [
        [("Subagent: Counter", counter), ("Subagent: Reviewer", reviewer)]
        for counter, reviewer in itertools.combinations_with_replacement(
            ["completed", "in_progress"], 2
        )
    ]
    assert plans(turn)[-3:] == states[::-1]
    assert "Fine." in model.requests[-1].text


@old_and_new
async def test_the_model_can_read_the_rest_of_a_long_prompt(rig, model):
    model.script(
        lambda request: view_file(re.search(r"is in the file (.+)", request.text)[1]), "Ok."
    )
    prompt = "".join(f"line {number} {'-' * 60}\n" for number in range(2800))
    async with rig.proxied("--only", "long-prompts") as editor:
        await editor.prompt(await editor.new_session(), prompt)
    assert "line 2799" not in model.requests[0].text
    assert "is in the file" in model.requests[0].text
    assert "line 2799" in model.requests[-1].text
