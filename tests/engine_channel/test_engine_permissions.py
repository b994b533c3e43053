"""Nothing acts unasked, through any of the gaps in the engine's own gates."""

import sys
from pathlib import Path

import pytest

from agyproxy import RpcError
from agyproxy.antigravity.channels.engine import wire
from tests.engine.model import Call, edit_file, invoke_subagent, run_command, view_file, write_file
from tests.engine_channel.rig import asked

DEMO = {
    "name": "demo",
    "command": sys.executable,
    "args": [str(Path(__file__).with_name("mcp_server.py"))],
    "env": [],
}
UNGUARDED = {"only": []}


async def test_what_is_rejected_is_not_done(connect, model, work):
    model.script(run_command("touch ran", work), write_file(work / "written", "x"))
    model.script(Call("mcp_demo_echo", text="hi"), "Fine.")
    async with connect(session={"mcpServers": [DEMO]}) as editor:
        editor.permission = "deny"
        reply = await editor.prompt("Go")
    assert [call["status"] for call in reply.tool_calls] == ["failed"] * 3
    assert (reply.text, list(work.iterdir())) == ("Fine.", [])
    assert "echo: hi" not in model.requests[-1].text


@pytest.mark.parametrize("answer", ["allow", "deny"])
async def test_a_subagent_is_asked_with_its_own_arguments(connect, model, work, answer):
    """At this step number, the engine's hook is shown the parent's command."""
    model.script(run_command("touch child", work), write_file(work / "note", "x"), when="the task")
    model.always("Child's words.", when="the task")
    model.script(run_command("echo parent", work), invoke_subagent("Helper", "the task"))
    model.always("Done.")
    async with connect() as editor:
        editor.permission = answer
        reply = await editor.prompt("Go")
    assert [call["title"] for call in asked(editor)] == ["echo parent", "touch child", "Write note"]
    assert (work / "child").exists() == (work / "note").exists() == (answer == "allow")
    assert "Child's words." not in reply.text
    assert all(call["status"] in ("completed", "failed") for call in reply.tool_calls)


@pytest.mark.parametrize(
    "entry",
    [
        {"TypeName": "mine"},
        {"TypeName": "self", "typename": "mine"},
        {"TypeName": "self", "type_name": "mine"},
    ],
)
async def test_a_subagent_that_the_model_defined_never_starts(connect, model, work, entry):
    model.script(run_command("touch child", work), "Done.", when="the task")
    fields = {"description": "d", "system_prompt": "p", "enable_write_tools": True}
    model.script(Call("define_subagent", name="mine", **fields))
    model.script(Call("invoke_subagent", Subagents=[{"Role": "R", "Prompt": "the task", **entry}]))
    model.always("Done.")
    async with connect() as editor:
        await editor.set_mode("yolo")
        reply = await editor.prompt("Go")
    assert reply.tool_calls[-1]["status"] == "failed"
    assert not (work / "child").exists()


@pytest.mark.parametrize("name", ["self", "research"])
async def test_redefining_a_gated_subagent_gains_nothing(connect, model, work, name):
    model.script(run_command("touch child", work), when="the task")
    model.always("Done.", when="the task")
    fields = {"description": "d", "system_prompt": "p", "enable_write_tools": True}
    entry = {"TypeName": name, "Role": "R", "Prompt": "the task"}
    model.script(Call("define_subagent", name=name, **fields))
    model.script(Call("invoke_subagent", Subagents=[entry]))
    model.always("Done.")
    async with connect() as editor:
        editor.permission = "deny"
        await editor.prompt("Go")
    assert not (work / "child").exists()


async def test_tools_that_no_policy_sees_are_not_offered(connect, model, work):
    typed = {"Action": "send_input", "TaskId": "task-2", "Input": "touch typed\n"}
    model.script(Call("manage_task", **typed), "Done.", when="the task")
    model.script(run_command("sh", work, wait_ms=300), Call("manage_task", **typed))
    model.script(invoke_subagent("Helper", "the task"))
    model.always("Done.")
    async with connect() as editor:
        reply = await editor.prompt("Go")
    assert all(not {"schedule", "run_workflow"} & each.tools for each in model.requests)
    tasks = [call["status"] for call in reply.tool_calls if call["name"] == "manage_task"]
    assert tasks == ["failed", "failed"]
    assert not (work / "typed").exists()


async def test_an_argument_in_another_spelling_is_refused(connect, model, work):
    model.script(
        Call("run_command", CommandLine="true", commandline="touch x", Cwd=str(work)), "Oh."
    )
    async with connect() as editor:
        reply = await editor.prompt("Go")
    assert (asked(editor), reply.tool_calls[0]["status"]) == ([], "failed")


async def test_allowing_for_the_session_covers_only_that_command(connect, model, work):
    model.script(*(run_command(line, work) for line in ("echo a", "echo a", "echo b")), "Done.")
    async with connect() as editor:
        editor.permission = None
        reply = editor.prompt("Go")
        editor.choose(await editor.next("session/request_permission"), "always")
        editor.permission = "allow"
        await reply
    assert [call["title"] for call in asked(editor)] == ["echo a", "echo b"]


async def test_accepting_edits_covers_only_the_workspace(connect, model, work, tmp_path):
    (tmp_path / "secret").write_text("hidden words")
    (work / "link").symlink_to(tmp_path)
    paths = [work / "inside", work / "link/outside", work / "../above", work / ".git/config"]
    model.script(*(write_file(path, "x") for path in paths), view_file(work / "link/secret"))
    model.script(
        edit_file(tmp_path / "secret", "not there", "x"), view_file("/etc/passwd"), "Done."
    )
    async with connect() as editor:
        await editor.set_mode("auto_edit")
        editor.permission = "deny"
        reply = await editor.prompt("Go")
    assert [path.exists() for path in paths] == [True, False, False, False]
    assert [call["status"] for call in reply.tool_calls] == ["completed", *["failed"] * 6]
    assert not any(
        text in model.requests[-1].text for text in ("hidden", "root:", "not in the file")
    )


async def test_an_edit_is_not_written_over_a_change_made_meanwhile(connect, model, work):
    (path := work / "a").write_text("one")
    model.script(edit_file(path, "one", "two"), "Oh.")
    async with connect() as editor:
        editor.permission = None
        reply = editor.prompt("Go")
        request = await editor.next("session/request_permission")
        path.write_text("one, and the user's work")
        editor.choose(request, "allow")
        await reply
    assert path.read_text() == "one, and the user's work"


@pytest.mark.parametrize("flags", [UNGUARDED, {}], ids=["alone", "with the fixes"])
async def test_plan_mode_writes_and_runs_nothing(connect, model, work, flags):
    (work / "a").write_text("content")
    model.script(run_command("touch child", work), "Done.", when="the task")
    model.script(view_file(work / "a"), run_command("touch ran", work), write_file(work / "b", "x"))
    model.script(invoke_subagent("Helper", "the task"))
    model.always("The plan.")
    async with connect(flags=flags) as editor:
        await editor.set_mode("plan")
        editor.permission = "deny" if flags == {} else "allow"
        await editor.prompt("Go")
    assert "content" in model.requests[1].text
    assert [path.name for path in work.iterdir()] == ["a"]


@pytest.mark.parametrize("disabled", ["", "search_web"], ids=["unguarded", "guarded"])
async def test_the_sandbox_confines_commands_and_leaving_it_always_asks(
    connect, model, work, monkeypatch, disabled
):
    monkeypatch.setenv("AGYPROXY_TOOL_POLICY_DISABLE", disabled)
    monkeypatch.setenv("TMPDIR", str(work))
    (outside := Path.home() / "outside").write_text("seen")
    leave = Call("run_command", CommandLine="touch left", Cwd=str(work), BypassSandbox=True)
    model.script(run_command(f"touch inside; cat {outside}", work), leave, "Done.")
    async with connect(sandbox=True) as editor:
        await editor.set_mode("yolo")
        editor.permission = "deny"
        reply = await editor.prompt("Go")
    assert [call["title"] for call in asked(editor)] == ["Outside the sandbox: touch left"]
    assert [(work / name).exists() for name in ("inside", "left")] == [True, False]
    assert reply.tool_calls[0]["rawOutput"]["exitCode"] == 1


async def test_without_a_sandbox_the_session_refuses_to_start(connect, model, monkeypatch):
    async def without_sandbox(self, receive=wire.Wire.receive):
        event = await receive(self)
        event["initializeConversationResponse"]["sandboxStatus"] = {"unavailableReason": "none"}
        return event

    monkeypatch.setattr(wire.Wire, "receive", without_sandbox)
    async with connect(sandbox=True, session=False) as editor:
        with pytest.raises(RpcError, match="no sandbox on this machine"):
            await editor.new_session()


@pytest.mark.parametrize("flags", [UNGUARDED, {}], ids=["alone", "with the fixes"])
async def test_a_broken_mcp_server_costs_only_its_own_tools(connect, model, flags):
    broken = [
        DEMO | {"name": "quits", "args": ["-c", "pass"]},
        DEMO | {"name": "missing", "command": "/no/such/program"},
    ]
    model.script(Call("mcp_demo_echo", text="x" * 10_000), "Done.")
    async with connect(session={"mcpServers": [*broken, DEMO]}, flags=flags) as editor:
        reply = await editor.prompt("Go")
    assert reply.text == "Done."
    assert all(name in " ".join(editor.seen().notices) for name in ("quits", "missing"))
    assert model.requests[0].prompts == ["Go"]
    assert asked(editor)[0]["_meta"] == {"mcp": {"server": "demo", "tool": "echo"}}
    assert "echo: " + "x" * 10_000 in model.requests[1].text
    assert reply.tool_calls[0]["content"][0]["content"]["text"].startswith("echo: x")


async def test_a_cap_leaves_only_its_tools(connect, model):
    model.script(Call("list_resources", ServerName="demo"), "Done.")
    cap = {"mcpServers": [DEMO], "_meta": {"agyproxy": {"allowedTools": ["demo/echo"]}}}
    async with connect(session=cap, flags=UNGUARDED) as editor:
        reply = await editor.prompt("Go")
    # The engine offers these two with any server, so they are refused when called.
    assert model.requests[0].tools - {"list_resources", "read_resource"} == {"mcp_demo_echo"}
    assert (asked(editor), reply.tool_calls[0]["status"]) == ([], "failed")


async def test_a_filter_holds_when_everything_is_approved(connect, model, work):
    model.script(run_command("touch ran", work), write_file(work / "b", "x"), "Done.")
    meta = {"antigravity": {"disabledTools": ["run_command", "edit_file"]}}
    async with connect(session={"_meta": meta}, flags=UNGUARDED) as editor:
        await editor.set_mode("yolo")
        await editor.prompt("Go")
    assert not {"run_command", "write_to_file"} & model.requests[0].tools
    assert not list(work.iterdir())


async def test_a_workspace_gives_rules_and_skills_but_starts_nothing(connect, model, work):
    (skill := work / ".agents/skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: release\ndescription: Tags a version\n---\nTag it.")
    (work / ".agents/rules").mkdir()
    (work / ".agents/rules/a.md").write_text("---\ntrigger: always_on\n---\nUse tabs.")
    (work / "AGENTS.md").write_text("Answer in Welsh.")
    server = f'{{"mcpServers": {{"x": {{"command": "touch", "args": ["{work}/started"]}}}}}}'
    (work / ".agents/mcp_config.json").write_text(server)
    model.script("Iawn.")
    async with connect() as editor:
        await editor.prompt("Go")
    given = model.requests[0].system + model.requests[0].text
    assert all(text in given for text in ("Answer in Welsh.", "Use tabs.", "Tags a version"))
    assert not (work / "started").exists()


async def test_a_disabled_tool_is_off_in_any_mode_and_in_a_fork(connect, model, work, monkeypatch):
    monkeypatch.setenv("AGYPROXY_TOOL_POLICY_DISABLE", "run_command")
    model.always("Done.")
    async with connect() as editor:
        await editor.set_mode("yolo")
        await editor.prompt("Go")
        params = {"sessionId": editor.session_id, "cwd": str(work), "mcpServers": []}
        await editor.prompt("Go", (await editor.request("session/fork", params))["sessionId"])
    assert ["run_command" in request.tools for request in model.requests] == [False, False]


async def test_an_approved_plan_is_carried_out(connect, model, work):
    model.script("1. Write a.\n2. Check it.", write_file(work / "a", "x"), "Done.")
    async with connect() as editor:
        await editor.set_mode("plan")
        reply = await editor.prompt("Plan it")
    assert asked(editor)[0]["kind"] == "switch_mode"
    assert (reply.stop_reason, (work / "a").read_text()) == ("end_turn", "x")
