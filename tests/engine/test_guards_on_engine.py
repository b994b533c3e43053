"""Guards on the real engine, judged by what reaches a server, the disk or the model."""

from pathlib import Path

import pytest
import trio

from fixes.mcp.tests.mcp_servers import OldServer, serving
from tests.engine.model import Call, Reply, Stall, call_mcp_tool, run_command

GUARDS = ("--only", "modes,tool-policy")
DENY_COMMANDS = str(Path(__file__).parents[2] / "examples/deny_commands.py")


def always(params):
    return "allow_always"


def set_mode(editor, session, mode):
    return editor.request("session/set_mode", sessionId=session, modeId=mode)


def dialogs(editor):
    return [f["params"] for f in editor.frames if f.get("method") == "session/request_permission"]


def called(server):
    return [each.message["params"]["name"] for each in server.got("tools/call")]


def cap(*tools):
    return {"agyproxy": {"allowedTools": list(tools)}}


@pytest.mark.parametrize("guard", ["plan", "cap"])
@pytest.mark.parametrize("chosen", ["here", "in another client"])
async def test_a_tool_that_was_allowed_always_never_reaches_its_server(rig, model, guard, chosen):
    server, echo = OldServer({"server/discover": 400}), call_mcp_tool("demo", "echo", word="x")
    model.script(echo, echo, "Done.", echo, Call("mcp_demo_echo", word="x"))
    model.always("Done.")
    async with serving(server) as entry:
        async with rig.proxied(*GUARDS) if chosen == "here" else rig.direct() as editor:
            editor.permission = always
            session = await editor.new_session(mcpServers=[entry])
            await editor.prompt(session, "Go.")
            assert (len(dialogs(editor)), called(server)) == (1, ["echo"] * 2)
        async with rig.proxied(*GUARDS) as editor:
            meta = cap("demo/slow") if guard == "cap" else {}
            await editor.resume(session, mcpServers=[entry], _meta=meta)
            await set_mode(editor, session, "plan" if guard == "plan" else "yolo")
            turn = await editor.prompt(session, "Again.")
    assert called(server) == ["echo"] * 2
    assert "denied demo/echo" in turn.text
    assert turn.result["stopReason"] == "end_turn"


@pytest.mark.parametrize("before", ["yolo", "default"])
async def test_plan_mode_holds_from_its_answer_on(rig, model, before):
    stall, command = Stall(), run_command("echo x >> made", rig.workspace)
    model.script(command, Reply(stall, command))
    model.always("Done.")
    async with rig.proxied(*GUARDS) as editor, trio.open_nursery() as nursery:
        editor.permission = always
        session = await editor.new_session()
        await set_mode(editor, session, before)
        nursery.start_soon(editor.prompt, session, "Go.")
        await stall.reached()
        await set_mode(editor, session, "plan")
        stall.release()
    assert (rig.workspace / "made").read_text() == "x\n"


async def test_a_guard_holds_when_yolo_is_chosen_during_a_turn(rig, model):
    (rig.workspace / "kept").mkdir()
    stall = Stall()
    model.script(Reply(stall, run_command("rm -r kept", rig.workspace)))
    model.script(run_command("touch made", rig.workspace), "Done.")
    async with (
        rig.proxied(*GUARDS, "--load", DENY_COMMANDS) as editor,
        trio.open_nursery() as nursery,
    ):
        session = await editor.new_session()
        nursery.start_soon(editor.prompt, session, "Go.")
        await stall.reached()
        await set_mode(editor, session, "yolo")
        stall.release()
    assert (rig.workspace / "kept").exists()
    assert (rig.workspace / "made").exists()
    assert not dialogs(editor)


def script_a_child(rig, model, kind):
    write = Call(
        "write_to_file",
        TargetFile=str(rig.workspace / "made"),
        CodeContent="x",
        Overwrite=True,
        Description="d",
    )
    define = Call(
        "define_subagent", name="own", description="d", system_prompt="s", enable_write_tools=True
    )
    start = Call("invoke_subagent", Subagents=[{"TypeName": kind, "Role": "r", "Prompt": "CHILD"}])
    model.script(write, when="CHILD")
    model.script(define, start, when="Go.")
    model.always("Done.")


@pytest.mark.parametrize("kind", ["own", "self"])
async def test_no_subagent_gets_around_a_disabled_tool(rig, model, kind):
    script_a_child(rig, model, kind)
    async with rig.proxied(*GUARDS, "--set", "tool-policy.disable=edit_file") as editor:
        session = await editor.new_session()
        await set_mode(editor, session, "yolo")
        await editor.prompt(session, "Go.")
    assert not (rig.workspace / "made").exists()
    assert any("CHILD" in each.opening for each in model.requests) == (kind == "self")


async def test_without_a_guard_the_dialog_says_that_a_subagent_will_not_ask(rig, model):
    script_a_child(rig, model, "own")
    async with rig.proxied(*GUARDS) as editor:
        await editor.prompt(await editor.new_session(), "Go.")
    (dialog,) = dialogs(editor)
    assert "without asking" in dialog["toolCall"]["title"]
    assert (rig.workspace / "made").exists()


async def test_under_a_cap_the_model_has_schemas_and_whole_results_of_the_right_server(rig, model):
    one, two = OldServer({"server/discover": 400}), OldServer({"server/discover": 400})
    long = "0123456789" * 3300
    model.script(Call("mcp_one_echo", word=long), Call("mcp_one_slow", word="x"), "Done.")
    async with (
        serving(one, "one") as first,
        serving(two, "two") as second,
        rig.proxied(*GUARDS) as editor,
    ):
        session = await editor.new_session(mcpServers=[first, second], _meta=cap("one/echo"))
        await editor.prompt(session, "Go.")
        listed = (await editor.prompt(session, "/tools")).text
    assert "mcp_one_echo" in str(model.requests[0].body["tools"])
    assert f"echo: {long}" in model.requests[-1].text
    assert called(one) == ["echo"]
    assert dialogs(editor)[0]["toolCall"]["_meta"]["mcp"] == {"server": "one", "tool": "echo"}
    assert listed.startswith("**Offered:** `one/echo`\n")
    assert "`one/slow`, `two/*`: The tool policy forbids it" in listed


async def test_approving_the_plan_carries_it_out(rig, model):
    model.script("1. Make a file.\n2. Say so.", run_command("touch made", rig.workspace), "Done.")
    async with rig.proxied() as editor:
        editor.permission = lambda params: "yolo"
        session = await editor.new_session()
        await set_mode(editor, session, "plan")
        await editor.prompt(session, "Go.")
        await editor.update(currentModeId="yolo")
    assert (rig.workspace / "made").exists()
    assert len(dialogs(editor)) == 1
