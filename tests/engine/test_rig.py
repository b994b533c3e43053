"""The rig maps what the engine does to the frames that the kernel's recordings show."""

import json

import pytest
import trio

from fixes.mcp.tests.mcp_servers import OfficialServer
from tests.engine.environments import NEWEST, VERSIONS
from tests.engine.model import (
    Call,
    HttpError,
    Reply,
    Stall,
    Thought,
    ask_question,
    call_mcp_tool,
    client_write,
    invoke_subagent,
    run_command,
    view_file,
)

pytestmark = pytest.mark.parametrize("version", VERSIONS)


def said(rig, error):
    """The oldest engine words an error so that the kernel does not find Google's message in it."""
    if rig.version != "0.1.16":
        return error.message
    reason = f"request failed (code {error.code}): {error.message}"
    return f'Agent execution error: Agent execution terminated due to error. ("{reason}")'


def statuses(turn):
    return [update["status"] for update in turn.of("tool_call", "tool_call_update")]


async def test_a_conversation_with_tools_outlives_its_process(rig, model):
    (rig.workspace / "notes.txt").write_text("alpha\n")
    model.script(
        Reply(Thought("Run it."), run_command("echo hi; exit 3", rig.workspace), prompt=900),
        view_file(rig.workspace / "notes.txt"),
        Reply("Do", "ne."),
        run_command("touch refused", rig.workspace),
        "Refused.",
        ask_question("Which?", "red", "blue"),
        "Blue.",
        "Back.",
    )
    async with rig.direct() as editor:
        session = await editor.new_session()
        turn = await editor.prompt(session, "Go.")
        assert turn.text == "Done."
        assert turn.of("agent_thought_chunk")[0]["content"]["text"] == "Run it."
        assert statuses(turn) == ["pending", "in_progress", "completed", "in_progress", "completed"]
        assert turn.of("tool_call_update")[1]["rawOutput"]["exitCode"] == 3
        assert turn.result["usage"]["totalTokens"] == 2930
        assert "alpha" in model.requests[-1].text

        editor.permission = lambda params: "deny"
        turn = await editor.prompt(session, "Touch.")
        assert (statuses(turn), turn.text) == (["pending", "failed"], "Refused.")
        assert not (rig.workspace / "refused").exists()

        editor.permission = lambda params: "2"
        turn = await editor.prompt(session, "Ask.")
        assert (statuses(turn), turn.text) == (["pending", "completed"], "Blue.")
        assert b"harness stderr: " in editor.stderr

    async with rig.direct() as editor:
        [listed] = (await editor.request("session/list"))["sessions"]
        assert listed["title"] == f"Session {session[:8]}"
        replay = await editor.load(session)
        assert replay.text == "Done.Refused.Blue."
        assert len(replay.of("tool_call")) == 4
        assert (await editor.prompt(session, "Again.")).text == "Back."
        assert model.requests[-1].prompts == ["Go.", "Touch.", "Ask.", "Again."]


async def test_cancels_and_errors_arrive_as_text(rig, model):
    stall = Stall()
    model.script(Reply("Part one. ", stall), error := HttpError(400, "No such model."))
    async with rig.direct() as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()

        @nursery.start_soon
        async def cancel():
            await editor.update(sessionUpdate="agent_message_chunk")
            await editor.cancel(session)

        turn = await editor.prompt(session, "Write.")
        assert turn.result["stopReason"] == "cancelled"
        assert turn.text == "Part one. The request was cancelled by the client."

        turn = await editor.prompt(session, "Fail.")
        assert turn.result == {"stopReason": "end_turn"}
        assert turn.text == said(rig, error)


@pytest.mark.parametrize("partial", ["", "These are the steps:"])
async def test_a_failure_is_bare_and_logged_and_the_next_prompt_works(rig, model, partial):
    error = HttpError(403, "Die Katze ist leer.")
    model.script(Reply(partial, error) if partial else error)
    model.always("Back.")  # After a stream breaks off, the engine calls the model again unasked.
    async with rig.direct() as editor:
        session = await editor.new_session()
        turn = await editor.prompt(session, "Fail.")
        assert (turn.text, turn.result) == (partial + said(rig, error), {"stopReason": "end_turn"})
        assert not turn.of("usage_update")
        assert (await editor.prompt(session, "Again.")).text == "Back."
        assert f"] Antigravity SDK error processing prompt for session {session}\n" in (
            log := editor.stderr.decode()
        )
        assert "google.antigravity.types.Antigravity" in log
        assert "RAW WS MSG" not in log


async def test_a_refused_image_fails_every_later_prompt(rig, model):
    image = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgpub3QgYW4gaW1hZ2U="}
    error = HttpError(400, "Bad image.")
    model.always(error, when=lambda request: image["data"] in request.text)
    model.always("Fine.")
    async with rig.direct() as editor:
        session = await editor.new_session()
        assert (await editor.prompt(session, "Hello.")).text == "Fine."
        assert (await editor.prompt(session, "Look.", image)).text == said(rig, error)
        assert (await editor.prompt(session, "Never mind.")).text == said(rig, error)


async def test_background_work_holds_the_turn_open(rig, model):
    model.script(
        run_command("sleep 1; echo late", rig.workspace, wait_ms=100), "Started. ", "Over."
    )
    model.script("Three.", when="Count the files.")
    async with rig.direct("--mode", "yolo") as editor:
        session = await editor.new_session()
        turn = await editor.prompt(session, "Run it.")
        assert (statuses(turn), turn.text) == (["in_progress", "completed"], "Started. Over.")

        model.script(invoke_subagent("Counter", "Count the files."))
        model.always("Delegated.")
        turn = await editor.prompt(session, "Delegate.")
        assert turn.of("tool_call")[0]["title"] == "Running invoke_subagent"
        assert "Three." not in turn.text
        assert "Three." in model.requests[-1].text


async def test_the_editor_writes_despite_the_filter_and_the_calls_close_last(rig, model):
    old, new = rig.workspace / "old.txt", rig.workspace / "new.txt"
    old.write_text("one\n")
    model.script(client_write(old, "two\n"), client_write(new, "x", new=True), "Done.")
    model.script(client_write(old, "three\n"), HttpError(403, "No."))
    async with rig.direct(files={}) as editor:
        session = await editor.new_session(_meta={"antigravity": {"enabledTools": []}})
        turn = await editor.prompt(session, "Write.")
        assert editor.files == {str(old): "two\n", str(new): "x"}
        assert (old.read_text(), new.exists()) == ("one\n", False)
        assert statuses(turn) == [*["pending", "in_progress"] * 2, "completed", "completed"]
        assert turn.of("agent_message_chunk", "tool_call_update")[-3]["content"]["text"] == "Done."
        edit, create = turn.of("tool_call")
        assert (edit["title"], edit["content"][0]["oldText"]) == ("Run client_edit_file?", "one\n")
        assert "oldText" not in create["content"][0]

        turn = await editor.prompt(session, "Again.")
        assert statuses(turn) == ["pending", "in_progress", "failed"]
        assert editor.files[str(old)] == "three\n"
    meta = json.loads((rig.conversations / f"{session}.meta").read_text())
    assert meta["tool_filter"] == {"enabledTools": []}


async def test_allow_always_outlives_the_process_for_that_command(rig, model):
    for command in ("echo a", "echo a", "echo b"):
        model.script(run_command(command, rig.workspace), "Done.")
    async with rig.direct() as editor:
        editor.permission = lambda params: "allow_always"
        await editor.prompt(session := await editor.new_session(), "One.")
    async with rig.direct() as editor:
        await editor.resume(session)
        assert statuses(await editor.prompt(session, "Two."))[0] == "in_progress"
        assert statuses(await editor.prompt(session, "Three."))[0] == "pending"


async def test_eager_mcp_tools_and_the_limit_on_their_output(rig, model, version):
    if version != NEWEST:
        pytest.skip("older SDKs have neither setting")
    word = " ".join(f"w{n}" for n in range(3000))
    model.script(call_mcp_tool("demo", "echo", word=word), "Done.")
    model.script(Call("mcp_demo_echo", word=word), "Done.")
    options = {"antigravity": {"eagerMcpServers": ["demo"], "mcpMaxOutputBytes": 50_000}}
    async with OfficialServer().serving() as entry, rig.direct() as editor:
        await editor.prompt(await editor.new_session(mcpServers=[entry]), "Go.")
        assert "The output was large and was saved to: file://" in model.requests[-1].text

        session = await editor.new_session(mcpServers=[entry], _meta=options)
        [call] = (await editor.prompt(session, "Go.")).of("tool_call")
        assert (call["title"], "_meta" in call) == ("Run echo?", False)
        assert f"echo: {word}" in model.requests[-1].text
