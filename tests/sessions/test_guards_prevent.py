"""A guard prevents a tool in any mode, after "always", in forks and children, on any agent."""

import shutil

import pytest

from agyproxy import RpcError
from agyproxy.antigravity.tool_guard import ToolGuard
from agyproxy.bus.loading import installed
from agyproxy.paths import state_dir
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_modes import ModesFix
from antigravity_fix_tool_policy import ToolPolicy

ASKS = "session/request_permission"
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
SELECT = {"kind": "other", "_meta": {"mcp": {"server": "db", "tool": "select"}}}


class NoRm(ToolGuard):
    def forbids(self, session, tool):
        return "rm" in (tool.command or "")


@pytest.fixture
def kernel(scratch_home):
    return Kernel(home=scratch_home / ".gemini")


def server(name, **more):
    return {"name": name, "command": name, "args": [], "env": [], **more}


def other_agent(*modes, name="other"):
    agent = ScriptedAgent(name)
    listed = {"currentModeId": modes[0], "availableModes": [{"id": m, "name": m} for m in modes]}
    agent.results["session/new"] = {"sessionId": "s1", "modes": listed}
    agent.results["session/fork"] = {"sessionId": "fork", "modes": listed}
    return agent


def modes_set(agent):
    return [each["params"]["modeId"] for each in agent.messages("session/set_mode")]


async def allowed(agent, session, **call):
    params = {"sessionId": session, "toolCall": {"toolCallId": "t", **call}, "options": OPTIONS}
    return (await agent.request(ASKS, params))["outcome"].get("optionId") == "allow_once"


@on_mock_clock
async def test_always_is_kept_by_agyproxy_for_that_very_call(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        session, editor.permission = editor.session_id, None
        reply = editor.prompt("run ls ;; mcp db drop")
        for _ in range(2):
            editor.choose(await editor.next(ASKS), "allow_always")
        await reply
    assert not kernel.store.meta(session).get("allowed_tool_calls")
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        editor.permission = "deny"
        reply = await editor.prompt("run ls ;; run ls -a ;; mcp db drop ;; mcp mail drop")
        assert reply.text == "Done.Refused.drop: {}Refused."
        await editor.set_mode("plan")
        assert (await editor.prompt("mcp db drop")).text == "Refused."


@on_mock_clock
async def test_the_editor_sees_its_own_mode_while_the_kernel_asks(kernel):
    async with simulate(NoRm(), agent=kernel) as editor:
        for name, value in [("mode", "auto_edit"), ("model", "gemini-3.1-pro")]:
            options = (await editor.set_option(name, value))["configOptions"]
            assert [o["currentValue"] for o in options if o["id"] == "mode"] == ["auto_edit"]
        editor.permission = "deny"
        assert (await editor.prompt("edit a b c ;; run ls")).text == "Done.Refused."
        await editor.set_mode("yolo")
        await editor.kill_agent()
        editor.permission = "allow"
        reply = await editor.prompt("run ls ;; run rm x ;; ask Which? | red")
        assert reply.text == "Done.Refused.red"
        titles = [each["params"]["toolCall"]["title"] for each in editor.messages(ASKS)]
        assert titles == ["ls", "Which?"]
    assert {prompt.mode for prompt in kernel.prompts} == {"default"}


@on_mock_clock
async def test_a_session_that_was_saved_in_yolo_is_made_to_ask(kernel):
    async with simulate(agent=kernel) as editor:
        session = editor.session_id
        await editor.set_mode("yolo")
    async with simulate(NoRm(), agent=kernel) as editor:
        await editor.load(session)
        assert (await editor.prompt("run rm x ;; run ls")).text == "Refused.Done."
        assert not editor.messages(ASKS)


@on_mock_clock
async def test_plan_mode_first_stops_a_turn_whose_subagent_may_not_ask(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        reply = editor.prompt("subagent ;; sleep 60")
        await editor.idle()
        await editor.set_mode("plan")
        assert not editor.proxy.view.attempts
        assert (await reply).stop_reason == "cancelled"


@on_mock_clock
async def test_another_agent_keeps_an_editors_cap_in_children_and_forks():
    agent = other_agent("default", "bypassPermissions")
    async with simulate(ToolPolicy(), agent=agent) as editor:
        await editor.new_session(_meta={"agyproxy": {"allowedTools": ["db/select"]}})
        await editor.set_mode("bypassPermissions")
        await editor.request("session/fork", {"sessionId": "s1", "cwd": editor.cwd})
        for session in ("s1", "child", "fork"):
            assert not await allowed(agent, session, kind="execute", title="ls")
            assert await allowed(agent, session, **SELECT)
        assert modes_set(agent) == ["default"]
    async with simulate(ToolPolicy(), agent=agent) as editor:
        await editor.load("fork")
        assert not await allowed(agent, "fork", kind="execute", title="ls")


@on_mock_clock
async def test_a_fork_stays_in_plan_mode():
    agent = other_agent("default", "plan", name="Antigravity ACP Server")
    async with simulate(ModesFix(), agent=agent) as editor:
        await editor.set_mode("plan")
        await editor.request("session/fork", {"sessionId": "s1", "cwd": editor.cwd})
        assert not await allowed(agent, "fork", kind="execute", title="ls")


@on_mock_clock
async def test_an_agent_that_leaves_its_asking_mode_is_put_back(tmp_path):
    agent = other_agent("default", "acceptEdits")
    async with simulate(NoRm(), agent=agent, cwd=tmp_path) as editor:
        await editor.set_mode("default")
        agent.update("current_mode_update", currentModeId="acceptEdits")
        await editor.idle()
        assert modes_set(agent) == ["default", "default"]
        editor.permission = "deny"
        assert await allowed(agent, "s1", kind="edit", locations=[{"path": "a"}])
        assert not await allowed(agent, "s1", kind="edit", locations=[{"path": "../a"}])


@pytest.mark.parametrize(
    ("name", "mode", "why"),
    [("other", "yolo", "run unasked"), ("agyproxy-stream-json", "default", "never asks")],
)
@on_mock_clock
async def test_a_guard_that_cannot_hold_refuses(name, mode, why):
    async with simulate(NoRm(), agent=other_agent(mode, name=name)) as editor:
        assert why in (await editor.prompt("go")).error["message"]


@on_mock_clock
async def test_a_cap_for_one_run_lasts_until_the_next_opening(kernel):
    async with simulate(ToolPolicy(), agent=kernel) as editor:
        run = {"agyproxy": {"runTools": ["db/read_file"]}}
        await editor.resume(mcpServers=[server("db")], _meta=run)
        assert editor.opened["_meta"]["agyproxy"] == {"allowedTools": ["db/read_file"]}
        await editor.kill_agent()
        reply = await editor.prompt("run ls ;; mcp db drop ;; mcp db read_file")
        assert reply.text == "Refused.Refused.read_file: {}"
        await editor.resume(mcpServers=[server("db")])
        assert (await editor.prompt("run ls ;; mcp db drop")).text == "Done.drop: {}"


@on_mock_clock
async def test_a_server_can_declare_that_its_tools_run_commands(kernel):
    servers = [server("jobs", _meta={"agyproxy": {"actsAs": "run_command"}}), server("db")]
    async with simulate(ToolPolicy.configured(disable=["run_command"]), agent=kernel) as editor:
        await editor.new_session(mcpServers=servers)
        assert (await editor.prompt("mcp jobs start ;; mcp db start")).text == "Refused.start: {}"


@pytest.mark.parametrize("later_process", [False, True])
@on_mock_clock
async def test_commands_come_back_after_the_state_folder_is_deleted(kernel, later_process):
    async with simulate(ModesFix(), ToolPolicy(), agent=kernel) as editor:
        session = editor.session_id
        await editor.set_mode("plan")
        assert (await editor.prompt("run ls")).text == "Refused."
        shutil.rmtree(state_dir())
        if not later_process:
            await editor.set_mode("yolo")
            assert (await editor.prompt("run ls")).text == "Done."
    async with simulate(ModesFix(), ToolPolicy(), agent=kernel) as editor:
        await editor.load(session)
        await editor.set_mode("yolo")
        assert (await editor.prompt("run ls")).text == "Done."
    assert not list(kernel.home.rglob("*.agyproxy-filter"))


@on_mock_clock
async def test_plan_mode_is_refused_if_it_cannot_be_recorded(kernel):
    state_dir().parent.mkdir(parents=True, exist_ok=True)
    state_dir().touch()
    async with simulate(ModesFix(), ToolPolicy(), agent=kernel) as editor:
        with pytest.raises(RpcError, match="can't save"):
            await editor.set_mode("plan")
        await editor.set_mode("yolo")
        assert (await editor.prompt("run ls")).text == "Done."


@on_mock_clock
async def test_tools_says_what_is_left_out_and_why(kernel):
    async with simulate(
        ModesFix(), ToolPolicy.configured(disable=["search_web"]), agent=kernel
    ) as editor:
        await editor.new_session(_meta={"agy": {"disabledTools": ["schedule"]}})
        await editor.set_mode("plan")
        text = (await editor.prompt("/tools")).text
    assert text.startswith("**Offered:** `view_file`, `read_url_content`, `ask_question`\n")
    assert "`generate_image`: Plan mode forbids it." in text
    assert "`search_web`: The tool policy forbids it." in text
    assert "`schedule`: The session's own tool filter" in text
    assert not kernel.prompts


@pytest.mark.parametrize("answer", ["auto_edit", "typed"])
@on_mock_clock
async def test_a_plan_is_approved_or_answered_among_all_the_fixes(kernel, tmp_path, answer):
    async def model(turn):
        await turn.say("Built." if turn.can("run_command") else "1. Build.\n2. Ship.")

    kernel.model = model
    fixes = []
    for plugin in installed("agyproxy.middleware"):
        fixes.append(fix := plugin.find()())
        fix.name = plugin.name
    async with simulate(*fixes, agent=kernel, cwd=tmp_path) as editor:
        await editor.set_mode("plan")
        editor.permission = None
        reply = editor.prompt("go")
        dialog = await editor.next(ASKS)
        assert dialog["params"]["toolCall"]["toolCallId"].startswith("interaction_")
        if answer == "typed":
            editor.permission = "deny"
            assert "Built." not in (await editor.prompt("Test it first, please.")).text
            assert "Test it first" in kernel.prompts[-1].text
        else:
            editor.choose(dialog, answer)
        assert ("Built." in (await reply).text) == (answer != "typed")


@pytest.mark.parametrize(("method", "asks"), [("oauth-business", 1), ("oauth-personal", 0)])
@on_mock_clock
async def test_a_guarded_yolo_approves_no_command_that_a_policy_may_force(kernel, method, asks):
    settings = kernel.home / "antigravity-acp" / "settings.json"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(f'{{"auth": {{"type": "{method}"}}}}')
    async with simulate(NoRm(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        assert (await editor.prompt("run rm x ;; run ls")).text == "Refused.Done."
        assert len(editor.messages(ASKS)) == asks
