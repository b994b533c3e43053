import contextlib
import hashlib
import json

import attrs
import pytest
import trio

from agyproxy import RpcError
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from agyproxy.testing.kernel import PROFILES
from antigravity_fix_modes import ModesFix
from antigravity_fix_modes.demo import scenario

CLI = "Antigravity ACP Server"
NO_WEB = {"agy": {"disabledTools": ["search_web"]}}


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request, scratch_home):
    return Kernel(profile=request.param, home=scratch_home / ".gemini")


def mode_option(result):
    [option] = [each for each in result["configOptions"] if each["category"] == "mode"]
    return option["currentValue"], [choice["value"] for choice in option["options"]]


def disabled(kernel, editor):
    return kernel.store.meta(editor.session_id)["tool_filter"]["disabledTools"]


def scripted(name, *modes):
    agent = ScriptedAgent(name)
    listed = [{"id": mode, "name": mode} for mode in modes]
    opened = {"modes": {"currentModeId": "default", "availableModes": listed}}
    agent.results |= {"session/new": {"sessionId": "s1", **opened}, "session/resume": opened}
    return agent


@pytest.mark.parametrize("mode", ["accept-edits", "dangerously-skip-permissions", "plan"])
@on_mock_clock
async def test_problem_the_kernel_refuses_these_modes(kernel, mode):
    async with simulate(agent=kernel) as editor:
        with pytest.raises(RpcError, match="Unknown mode id"):
            await editor.set_mode(mode)


@on_mock_clock
async def test_problem_default_mode_runs_commands(kernel):
    async with simulate(agent=kernel) as editor:
        assert (await editor.prompt("run touch x")).text == "Done."


@pytest.mark.parametrize(
    ("spelling", "mode"),
    [
        ("accept-edits", "auto_edit"),
        ("acceptEdits", "auto_edit"),
        ("dangerously_skip_permissions", "yolo"),
        ("bypassPermissions", "yolo"),
    ],
)
@pytest.mark.parametrize("option", [None, "mode", "session_mode"])
@on_mock_clock
async def test_spellings_map_and_survive_a_restart(kernel, spelling, mode, option):
    async with simulate(ModesFix(), agent=kernel) as editor:
        if option:
            current, choices = mode_option(await editor.set_option(option, spelling))
            assert current == spelling
            assert spelling in choices
        else:
            await editor.set_mode(spelling)
        await editor.prompt("one")
        await editor.kill_agent()
        await editor.prompt("two")
    assert [prompt.mode for prompt in kernel.prompts] == [mode, mode]


@pytest.mark.parametrize("mode", ["auto", "yolo2", "", "edit"])
@on_mock_clock
async def test_an_unknown_mode_changes_nothing(kernel, mode):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("plan")
        with pytest.raises(RpcError, match="Choose from: default, auto_edit, yolo, plan"):
            await editor.set_mode(mode)
        assert (await editor.prompt("run touch x")).text == "Refused."


@pytest.mark.parametrize("option", [None, "mode", "session_mode"])
@on_mock_clock
async def test_plan_mode_only_reads_and_survives_a_restart(kernel, option):
    async with simulate(ModesFix(), agent=kernel) as editor:
        assert editor.opened["modes"]["availableModes"][-1]["id"] == "plan"
        assert mode_option(editor.opened) == ("default", ["default", "auto_edit", "yolo", "plan"])
        await editor.set_mode("yolo")
        await (editor.set_option(option, "plan") if option else editor.set_mode("plan"))
        for _ in range(2):
            for order in ("run touch x", "edit a b c", "create a b", "subagent", "mcp db drop"):
                assert (await editor.prompt(order)).text == "Refused."
            assert (await editor.prompt("read a")).text == "Done."
            await editor.kill_agent()
        assert not editor.messages("session/request_permission")
        assert editor.seen().notices == ["Plan mode denied db/drop."] * 2
        assert mode_option(await editor.set_option("model", "gemini-3.1-pro-low"))[0] == "plan"
    assert {prompt.mode for prompt in kernel.prompts} == {"default"}


@on_mock_clock
async def test_plan_mode_leaves_questions_listed_tools_and_commands_to_the_user(kernel):
    fix = ModesFix.configured(plan_mcp_tools=["db/select"])
    async with simulate(fix, agent=kernel) as editor:
        await editor.set_mode("plan")
        assert (await editor.prompt("ask Which? | red | blue")).text == "red"
        assert (await editor.prompt("mcp db select")).text == "select: {}"
        assert (await editor.prompt("mcp other select")).text == "Refused."
        await editor.prompt("/plan it")
        assert kernel.prompts[-1].text == "/plan it"
        assert (await editor.load()).user_messages[0] == "ask Which? | red | blue"


@on_mock_clock
async def test_allow_always_does_not_get_around_plan_mode(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        editor.permission = None
        reply = editor.prompt("run touch x")
        editor.choose(await editor.next("session/request_permission"), "allow_always")
        assert (await reply).text == "Done."
        await editor.set_mode("plan")
        assert (await editor.prompt("run touch x")).text == "Refused."


@pytest.mark.parametrize("seed", range(8))
@on_mock_clock
async def test_a_prompt_right_behind_a_change_gets_the_new_mode(kernel, seed):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        for modes, outcome in [
            (["plan"], "Refused."),
            (["yolo"], "Done."),
            (["plan", "default", "plan"], "Refused."),
            (["default", "plan", "yolo"], "Done."),
        ]:
            for mode in modes:
                editor.start("session/set_mode", {"sessionId": editor.session_id, "modeId": mode})
            reply = await editor.prompt("run touch x")
            assert (reply.text, reply.notices) == (outcome, [])


@on_mock_clock
async def test_a_tool_that_runs_anyway_cancels_the_turn(kernel):
    async def model(turn):
        turn.ignore_policy()
        await turn.run("make", seconds=10)
        await turn.say("Built.")

    kernel.model = model
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("plan")
        reply = await editor.prompt("go")
    assert reply.stop_reason == "cancelled"
    assert reply.seconds < 1
    assert "run_command had started" in reply.notices[0]


@on_mock_clock
async def test_the_editor_writes_and_runs_nothing(kernel):
    async def model(turn):
        await turn.request("fs/write_text_file", {"path": "/work/a", "content": "x"})
        await turn.request("terminal/create", {"command": "make"})
        await turn.request("fs/write_text_file", {"path": ["unreadable"]})

    kernel.model = model
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("plan")
        assert len((await editor.prompt("go")).notices) == 2
        assert editor.messages("fs/write_text_file") == editor.messages("terminal/create") == []


@on_mock_clock
async def test_plan_mode_stops_the_editors_file_tools_which_no_filter_reaches(kernel):
    async with simulate(ModesFix(), agent=kernel, files={}) as editor:
        await editor.set_mode("plan")
        await editor.prompt("create a b")
        assert editor.files == {}
        await editor.set_mode("default")
        await editor.prompt("create a b")
        assert list(editor.files.values()) == ["b"]


@on_mock_clock
async def test_plan_mode_takes_hold_in_the_middle_of_a_turn(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        reply = editor.prompt("run sleep 60")
        await trio.sleep(1)
        await editor.set_mode("plan")
        assert (await reply).stop_reason == "cancelled"

        await editor.set_mode("default")
        editor.permission = None
        reply = editor.prompt("run touch x ;; edit a b c")
        dialog = await editor.next("session/request_permission")
        await editor.set_mode("plan")
        editor.choose(dialog, "allow")
        assert (await reply).text == "Refused.Refused."


@on_mock_clock
async def test_other_sessions_are_not_in_plan_mode(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("plan")
        await editor.new_session()
        assert (await editor.prompt("run touch x")).text == "Done."


@on_mock_clock
async def test_leaving_plan_mode_puts_the_filter_back_at_once(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.new_session(_meta=NO_WEB)
        await editor.set_mode("plan")
        await editor.prompt("hello")
        await editor.set_mode("default")
        await editor.idle()
        assert disabled(kernel, editor) == ["search_web"]


@on_mock_clock
async def test_the_saved_filter_is_kept_and_put_back_by_a_later_process(kernel):
    async with simulate(agent=kernel) as editor:
        session = await editor.new_session(_meta=NO_WEB)
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        await editor.set_mode("plan")
        await editor.prompt("hello")
        assert {"search_web", "run_command", "create_file"} <= set(disabled(kernel, editor))
    async with simulate(agent=kernel) as editor:
        await editor.load(session)
        await editor.set_mode("yolo")
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        assert editor.opened["modes"]["currentModeId"] == "plan"
        assert (await editor.prompt("run touch x")).text == "Refused."
        assert kernel.prompts[-1].mode == "default"
        await editor.set_mode("default")
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        assert disabled(kernel, editor) == ["search_web"]
        assert (await editor.prompt("run touch x")).text == "Done."


@contextlib.asynccontextmanager
async def window(home, session=None):
    async with simulate(ModesFix(), agent=Kernel(home=home), start=not session) as editor:
        if session:
            await editor.initialize()
            await editor.load(session)
        yield editor


async def catch_up_and_run(editor):
    """A window resumes a session that another has used, before it prompts."""
    await editor.kill_agent()
    return await editor.prompt("run touch x")


@on_mock_clock
async def test_an_open_window_keeps_its_own_mode_and_is_told_once(kernel):
    async with window(kernel.home) as a, window(kernel.home, a.session_id) as b:
        await b.set_mode("yolo")
        await a.set_mode("plan")
        await a.idle()
        first, second = await catch_up_and_run(b), await catch_up_and_run(b)
        assert (first.text, second.text, second.notices) == ("Done.", "Done.", [])
        assert "another window" in first.notices[0]
        reply = await catch_up_and_run(a)
        assert (reply.text, reply.notices) == ("Refused.", [])


@pytest.mark.parametrize("modes", [["default"], ["plan", "default"]])
@on_mock_clock
async def test_plan_modes_filter_ends_with_it_though_another_window_has_worked(kernel, modes):
    async with window(kernel.home) as a:
        session = await a.new_session(_meta=NO_WEB)
    async with window(kernel.home, session) as a, window(kernel.home, session) as b:
        await a.set_mode("plan")
        for mode in modes:
            await a.idle()
            assert (await catch_up_and_run(b)).text == "Done."
            await a.set_mode(mode)
        assert (await a.prompt("run touch x")).text == "Done."
        assert disabled(a.agent, a) == ["search_web"]


@pytest.mark.parametrize("other_plans", [False, True])
@on_mock_clock
async def test_no_other_window_ends_the_plan_mode_that_outlasts_a_restart(kernel, other_plans):
    async with window(kernel.home) as a, window(kernel.home, a.session_id) as b:
        await a.set_mode("plan")
        for mode in ["plan", "default"] if other_plans else ["yolo"]:
            await b.set_mode(mode)
            await b.idle()
        if other_plans:
            assert (await catch_up_and_run(a)).text == "Refused."
    async with window(kernel.home, a.session_id) as again:
        assert again.opened["modes"]["currentModeId"] == "plan"


@on_mock_clock
async def test_the_records_of_the_first_release_are_read(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path))
    async with simulate(agent=kernel) as editor:
        session = await editor.new_session(_meta={"agy": {"disabledTools": ["run_command"]}})
    for folder, record in [
        ("modes", '{"version":1,"mode":"plan"}'),
        ("tool-filter", '{"version":1,"theirs":{"disabledTools":["search_web"]}}'),
    ]:
        (tmp_path / folder).mkdir()
        name = hashlib.sha256(session.encode()).hexdigest()[:32]
        (tmp_path / folder / f"{name}.json").write_text(record)
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        assert editor.opened["modes"]["currentModeId"] == "plan"
        await editor.set_mode("default")
        await editor.idle()
        assert disabled(kernel, editor) == ["search_web"]


@on_mock_clock
async def test_plan_mode_is_refused_rather_than_widen_a_filter_it_cannot_read(kernel):
    async with simulate(ModesFix(), agent=kernel) as editor:
        session = editor.session_id
    path = kernel.home / f"antigravity-acp/conversations/{session}.meta"
    path.write_text(json.dumps({"cwd": "/work", "tool_filter": {"only": ["view_file"]}}))
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.load(session)
        with pytest.raises(RpcError, match="saved tool filter can't be read"):
            await editor.set_mode("plan")
    assert kernel.store.meta(session)["tool_filter"] == {"only": ["view_file"]}


@on_mock_clock
async def test_plan_mode_works_without_resume_and_without_the_kernels_files():
    kernel = Kernel(profile=attrs.evolve(PROFILES["1.5"], resume=False))
    async with simulate(ModesFix(), agent=kernel) as editor:
        for mode, outcome in [("yolo", "Done."), ("plan", "Refused."), ("default", "Done.")]:
            await editor.set_mode(mode)
            reply = await editor.prompt("run touch x")
            assert (reply.text, reply.notices) == (outcome, [])


@on_mock_clock
async def test_modes_map_to_what_agy_acp_advertises():
    agent = scripted(CLI, "default", "accept-edits", "plan")
    async with simulate(ModesFix(), agent=agent) as editor:
        assert editor.opened == agent.results["session/new"]
        await editor.set_mode("auto_edit")
        await editor.set_mode("plan")
        with pytest.raises(RpcError, match="Unknown mode 'yolo'"):
            await editor.set_mode("yolo")
        agent.update("current_mode_update", currentModeId="accept-edits")
        await editor.idle()
        assert editor.seen().updates[-1]["currentModeId"] == "auto_edit"
    sent = [each["params"]["modeId"] for each in agent.messages("session/set_mode")]
    assert sent == ["accept-edits", "plan"]


@on_mock_clock
async def test_the_agent_ends_its_own_plan_mode_by_an_update_and_not_by_stale_options():
    agent = scripted(CLI, "default", "accept-edits", "plan")
    stale = {"id": "mode", "name": "Mode", "type": "select", "category": "mode"}
    choices = [{"value": mode, "name": mode} for mode in ("default", "plan")]
    stale |= {"currentValue": "default", "options": choices}
    async with simulate(fix := ModesFix(), agent=agent) as editor:
        await editor.set_mode("plan")
        agent.update("config_option_update", configOptions=[stale])
        await editor.idle()
        assert mode_option(editor.seen().updates[-1])[0] == "plan"
        assert fix.watches(fix.session("s1"))
        agent.update("current_mode_update", currentModeId="default")
        await editor.idle()
        assert editor.seen().updates[-1]["currentModeId"] == "default"
        assert not fix.watches(fix.session("s1"))


@on_mock_clock
async def test_the_plan_mode_of_agy_acp_may_write_only_its_plan(scratch_home):
    agent = scripted(CLI, "default", "accept-edits", "plan")
    brain = scratch_home / ".gemini/antigravity-cli/brain/s1"
    async with simulate(ModesFix(), agent=agent) as editor:
        await editor.set_mode("plan")
        reply = editor.prompt("go")
        prompt = await agent.next("session/prompt")
        for path, cancels in [(brain / "plan.md", 0), (brain / "../../settings.json", 1)]:
            call = {"title": "Write", "kind": "edit", "locations": [{"path": str(path)}]}
            call |= {"sessionUpdate": "tool_call", "toolCallId": path.name, "status": "in_progress"}
            agent.notify("session/update", {"sessionId": "s1", "update": call})
            await editor.idle()
            assert len(agent.messages("session/cancel")) == cancels
        agent.end_turn(prompt, "cancelled")
        await reply


@on_mock_clock
async def test_left_alone_outside_plan_mode(kernel, scratch_home):
    async with simulate(ModesFix(), agent=kernel) as editor:
        await editor.set_mode("auto_edit")
        assert (await editor.prompt("run touch x ;; edit a b c")).text == "Done.Done."
        await editor.load()
        made = editor.traffic.made_or_changed()
        changed = {
            each.request["method"] for each in made if b"availableCommands" not in each.frame.line
        }
    assert changed == {"session/new", "session/load"}
    assert not list(scratch_home.rglob("agyproxy"))


@on_mock_clock
async def test_other_agents_are_left_alone():
    async with simulate(ModesFix(), agent=scripted("other", "default", "auto_edit")) as editor:
        await editor.set_mode("accept-edits")
        assert not list(editor.traffic.made_or_changed())


def test_the_demo():
    assert "agent: Done." in scenario.run(None)
    assert "agent: Refused." in scenario.run(ModesFix)
