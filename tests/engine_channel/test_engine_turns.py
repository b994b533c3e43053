"""Turns: what the editor sees, steering, stopping and background commands."""

import base64
import contextlib
import json

import psutil
import pytest
import trio

from tests.engine.model import (
    Call,
    HttpError,
    Reply,
    Stall,
    Thought,
    edit_file,
    run_command,
    view_file,
    write_file,
)
from tests.engine_channel.rig import KEY, asked, call_ended


@pytest.mark.parametrize("api", ["gemini", "vertex", "openai"])
async def test_a_turn_with_a_command_and_an_edit(connect, model, work, api):
    (work / "a.txt").write_text("one\ntwo\n")
    model.script(
        Reply(Thought("Hm."), "Look. ", run_command("echo hi; exit 3", work)),
        view_file(work / "a.txt"),
        edit_file(work / "a.txt", "one", "1"),
        write_file(work / "new/b.txt", "π\n"),
        Reply("Done.", prompt=2000),
    )
    async with connect(api=api) as editor:
        reply = await editor.prompt("Go")
    assert (reply.stop_reason, reply.text, reply.thoughts) == ("end_turn", "Look. Done.", "Hm.")
    command, _, edit, _ = reply.tool_calls
    assert [(call["title"], call["status"]) for call in reply.tool_calls] == [
        ("echo hi; exit 3", "failed"),
        ("Read a.txt", "completed"),
        ("Edit a.txt", "completed"),
        ("Write new/b.txt", "completed"),
    ]
    assert command["rawOutput"] == {"combinedOutput": "hi\n", "exitCode": 3}
    diff = {"type": "diff", "path": str(work / "a.txt"), "oldText": "one\ntwo\n"}
    assert edit["content"] == asked(editor)[1]["content"] == [diff | {"newText": "1\ntwo\n"}]
    assert [call["kind"] for call in asked(editor)] == ["execute", "edit", "edit"]
    assert (work / "a.txt").read_text() == "1\ntwo\n"
    assert (work / "new/b.txt").read_text() == "π\n"
    assert reply.result["usage"]["inputTokens"] == 6000
    assert reply.of_kind("usage_update")[-1] | {"used": 2010, "size": 1_000_000} in reply.updates
    assert reply.of_kind("session_info_update")[0]["title"] == "Go"
    assert (
        KEY in model.requests[0].headers["authorization" if api == "openai" else "x-goog-api-key"]
    )


async def test_the_key_reaches_no_command_and_no_recording(connect, model, work, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("COPY_OF_IT", KEY)
    model.script(run_command("env; cat /proc/$PPID/environ", work), HttpError(401, f"Bad: {KEY}"))
    async with connect(api_key="", flags={"record": work / "record"}) as editor:
        reply = await editor.prompt("Go")
    assert model.requests[0].headers["x-goog-api-key"] == KEY
    assert "ANTIGRAVITY_AGENT" in model.requests[1].text
    assert KEY not in model.requests[1].text + json.dumps([reply.updates, reply.error])
    assert KEY not in (work / "record").read_text()


async def test_unsaved_buffers_are_read_and_written(connect, model, work):
    (path := work / "a.txt").write_text("saved\n")
    model.script(view_file(path), edit_file(path, "unsaved", "edited"), "Done.")
    async with connect(can={"fs": {"readTextFile": True, "writeTextFile": True}}) as editor:
        editor.files = {str(path): "unsaved\n"}
        await editor.prompt("Go")
    assert "1: unsaved" in model.requests[1].text
    assert (editor.files[str(path)], path.read_text()) == ("edited\n", "saved\n")


@pytest.mark.parametrize("api", ["gemini", "openai"])
async def test_an_image_reaches_the_model(connect, model, api):
    data = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
    assert base64.b64decode(data).startswith(b"\x89PNG")
    model.script("A dot.")
    async with connect(api=api) as editor:
        await editor.prompt([{"type": "image", "mimeType": "image/png", "data": data}])
    assert "image/png" in model.requests[0].text


async def test_a_message_steers_the_turn(connect, model):
    model.script(Reply("First", stall := Stall(), " part. "), "Steered.")
    async with connect() as editor:
        first = editor.prompt("One")
        await editor.until(lambda: first.text)
        second = editor.prompt("Two")
        await editor.request("session/list", {})
        stall.release()
        assert [(await first).stop_reason, (await second).stop_reason] == ["end_turn"] * 2
    assert editor.seen().text == "First part. Steered."
    assert model.requests[1].prompts == ["One", "Two"]


async def test_output_is_shown_while_the_command_runs(connect, model, work):
    wait = "echo early; until [ -e go ]; do sleep 0.05; done; echo late"
    model.script(run_command(wait, work, wait_ms=10_000))
    model.always("Done.")
    async with connect() as editor:
        reply = editor.prompt("Go")
        await editor.until(lambda: "early\\n" in json.dumps(reply.updates))
        (work / "go").touch()
        await reply
        await editor.until(call_ended(editor))
    assert editor.seen().tool_calls[0]["rawOutput"]["combinedOutput"] == "early\nlate\n"


def server(work, name="pid", **more):
    line = f"echo $$ > {name}; exec sleep 600"
    return Call("run_command", CommandLine=line, Cwd=str(work), **{"WaitMsBeforeAsync": 300} | more)


def detached(name):
    """A line that starts a server in a session of its own, and ends once that runs."""
    start = f"setsid nohup sh -c 'echo $$ > {name}; exec sleep 600' >&- 2>&-"
    return f"{start} & until [ -s {name} ]; do sleep 0.02; done"


async def process_in(file):
    while not (file.exists() and file.read_text()):  # noqa: ASYNC110
        await trio.sleep(0.02)
    return psutil.Process(int(file.read_text()))


async def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
            await trio.sleep(0.02)


@pytest.mark.parametrize("daemon", [True, False])
async def test_a_background_command_outlives_messages_stops_and_errors(
    connect, model, work, daemon
):
    model.script(server(work, IsDaemon=daemon), "Started.", "Second.")
    async with connect() as editor:
        assert (await editor.prompt("Start")).text == "Started."
        process = await process_in(work / "pid")
        assert (await editor.prompt("Again")).text == "Second."

        model.script(Reply("Half", stall := Stall()))
        reply = editor.prompt("Talk")
        await stall.reached()
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"

        model.script(server(work, "other", WaitMsBeforeAsync=10_000))
        reply = editor.prompt("Run")
        other = await process_in(work / "other")
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        await ended(other)

        editor.permission = None
        model.script(run_command("touch never", work))
        reply = editor.prompt("Ask")
        await editor.until(lambda: len(asked(editor)) == 3)
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"

        model.script(HttpError(400), "Fine.")
        assert (await editor.prompt("Fail")).error
        assert (await editor.prompt("And now?")).text == "Fine."
        assert process.is_running()
        assert editor.seen().tool_calls[0]["status"] == "in_progress"

        assert "1: `echo $$ > pid" in (await editor.prompt("/tasks")).text
        await editor.prompt("/stop 1")
        await ended(process)
        assert editor.seen().tool_calls[0]["status"] == "failed"
        model.script("Still here.")
        assert (await editor.prompt("Hello?")).text == "Still here."
    assert not (work / "never").exists()


async def test_a_background_command_is_shown_when_it_finishes(connect, model, work):
    wait = "until [ -e go ]; do sleep 0.05; done; echo over"
    model.script(run_command(wait, work, wait_ms=300), "Started. ", "It ended.")
    async with connect() as editor:
        assert (await editor.prompt("Go")).stop_reason == "end_turn"
        (work / "go").touch()
        await editor.until(lambda: editor.seen().text == "Started. It ended.")
    [call] = editor.seen().tool_calls
    assert (call["status"], call["rawOutput"]["combinedOutput"]) == ("completed", "over\n")
    assert "exit code 0" in editor.seen().notices[-1]


async def test_the_model_can_stop_a_command_and_the_rest_end_with_the_session(connect, model, work):
    model.script(server(work), server(work, "second"), run_command(detached("far"), work))
    model.script(Reply(stall := Stall(), Call("manage_task", Action="kill", TaskId="any/task-2")))
    model.always("Done.")
    async with connect() as editor:
        reply = editor.prompt("Go")
        first, *rest = [await process_in(work / name) for name in ("pid", "second", "far")]
        stall.release()
        await reply
        await ended(first)
        assert all(each.is_running() for each in rest)
        await editor.close_session()
        for each in rest:
            await ended(each)


@pytest.mark.parametrize("during", ["a reply", "a command", "a dialog"])
async def test_a_stop_ends_the_turn_and_the_next_prompt_works(connect, model, work, during):
    stall = Stall()
    model.script(
        Reply("Half", stall) if during == "a reply" else server(work, WaitMsBeforeAsync=9000)
    )
    model.script("Back.")
    async with connect() as editor:
        editor.permission = None if during == "a dialog" else "allow"
        reply = editor.prompt("Go")
        await editor.until(lambda: reply.text or asked(editor))
        process = await process_in(work / "pid") if during == "a command" else None
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        if during == "a dialog":  # A late answer must neither run it nor end the connection.
            editor.choose(editor.messages("session/request_permission")[0], "allow")
        if during != "a reply":
            await editor.until(call_ended(editor))
        if process:
            await ended(process)
        after = await editor.prompt("Next")
    assert (after.text, after.notices, after.tool_calls) == ("Back.", [], [])
    assert (work / "pid").exists() == (during == "a command")


QUESTIONS = [
    {"question": "Colour?", "options": ["red", "blue"], "is_multi_select": True},
    {"question": "Size?", "options": ["S", "L"]},
]


async def test_questions_are_a_form(connect, model):
    model.script(Call("ask_question", questions=QUESTIONS), "Thanks.")
    async with connect(can={"elicitation": {"form": {}}}) as editor:
        reply = editor.prompt("Go")
        await editor.until(lambda: editor.messages("elicitation/create"))
        [form] = editor.messages("elicitation/create")
        assert form["params"]["requestedSchema"]["properties"]["choice_1"]["type"] == "array"
        content = {"choice_1": ["red", "blue"], "answer_2": "huge"}
        editor.answer(form, {"action": "accept", "content": content})
        assert (await reply).text == "Thanks."
    assert "red; blue" in model.requests[1].text
    assert "huge" in model.requests[1].text


async def test_without_forms_a_question_is_text_and_ends_the_turn(connect, model):
    model.script(Call("ask_question", questions=QUESTIONS), "Blue it is.")
    async with connect() as editor:
        reply = await editor.prompt("Go")
        assert (reply.stop_reason, len(model.requests), asked(editor)) == ("end_turn", 1, [])
        assert "1. red\n2. blue" in reply.text
        assert (await editor.prompt("2")).text == "Blue it is."


async def test_a_command_with_no_folder_runs_in_the_workspace(connect, model, work):
    model.script(Call("run_command", CommandLine="pwd", WaitMsBeforeAsync=5000), "Done.")
    async with connect() as editor:
        reply = await editor.prompt("Go")
    assert reply.tool_calls[0]["rawOutput"]["combinedOutput"] == f"{work}\n"
