"""The fixes that set sessions up, in every combination and with all the others."""

import itertools
import logging

import pytest

from agyproxy import Preferences
from agyproxy.bus.loading import installed
from agyproxy.records import SessionRecords
from agyproxy.testing import (
    AGYPROXY,
    SIMULATED_KERNEL,
    Kernel,
    ScriptedAgent,
    on_mock_clock,
    simulate,
    spawned,
)

OPTIONS = {
    "models": {},
    "modes": {},
    "tool-policy": {"disable": ["view_file"]},
    "system-prompt": {"text": "Be brief."},
    "skills": {},
}
SUBSETS = [c for n in range(2, len(OPTIONS) + 1) for c in itertools.combinations(OPTIONS, n)]
PLUGINS = {plugin.name: plugin for plugin in installed("agyproxy.middleware")}


def fixes(names):
    for name in names:
        fix = PLUGINS[name].find().configured(**OPTIONS.get(name, {}))
        fix.name = name
        yield fix


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request, scratch_home):
    return Kernel(profile=request.param, home=scratch_home / ".gemini")


@pytest.mark.parametrize("names", [*SUBSETS, tuple(PLUGINS)], ids=lambda names: "+".join(names[:6]))
@on_mock_clock
async def test_each_does_its_part_across_a_restart(kernel, tmp_path, names):
    (tmp_path / "skills/ship").mkdir(parents=True)
    (tmp_path / "skills/ship/SKILL.md").write_text("Tag it.")
    wanted = Preferences("gemini-3.1-pro", "low")
    async with simulate(*fixes(names), agent=kernel, cwd=tmp_path, preferences=wanted) as editor:
        if "modes" in names:
            await editor.set_mode("plan")
        await editor.kill_agent()
        await editor.prompt("/ship")
        first = kernel.prompts[0]
        assert ("Tag it." in first.text) == ("skills" in names)
        assert ("Be brief." in (first.system_prompt or first.text)) == ("system-prompt" in names)
        assert (first.model == "gemini-3.1-pro-low") == ("models" in names)
        assert ((await editor.prompt("run ls")).text == "Refused.") == ("modes" in names)
        await editor.set_mode("default")
        assert (await editor.prompt("run ls")).text == "Done."
        assert ((await editor.prompt("read a")).text == "Refused.") == ("tool-policy" in names)
        assert kernel.prompts[-1].model == first.model
        assert (await editor.load()).user_messages == ["/ship", "run ls", "run ls", "read a"]


@pytest.mark.parametrize("last", ["modes", "tool-policy"])
@on_mock_clock
async def test_one_guard_never_takes_the_others_filter_for_the_editors(kernel, last):
    async with simulate(*fixes(["modes", "tool-policy"]), agent=kernel) as editor:
        session = await editor.new_session(_meta={"agy": {"disabledTools": ["schedule"]}})
        await editor.set_mode("plan")
        await editor.prompt("hello")
    async with simulate(*fixes([last]), agent=kernel) as editor:
        await editor.load(session)
        await editor.set_mode("default")
        await editor.prompt("hello")
    disabled = set(kernel.store.meta(session)["tool_filter"]["disabledTools"]) - {"run_workflow"}
    assert disabled == ({"schedule"} if last == "modes" else {"schedule", "view_file"})


@on_mock_clock
async def test_a_guards_cancel_is_as_clean_as_the_users(kernel):
    async def model(turn):
        turn.ignore_policy()
        await turn.run("make", seconds=10)

    kernel.model = model
    async with simulate(*fixes(PLUGINS), agent=kernel) as editor:
        await editor.set_mode("plan")
        reply = await editor.prompt("go")
    assert (reply.stop_reason, reply.text) == ("cancelled", "")


@on_mock_clock
async def test_approve_all_on_agy_acp_has_every_spelling_and_no_way_around_a_cap():
    agent = ScriptedAgent("Antigravity ACP Server")
    modes = [{"id": mode, "name": mode} for mode in ("default", "accept-edits", "plan")]
    opened = {"sessionId": "s1", "modes": {"currentModeId": "default", "availableModes": modes}}
    agent.results["session/new"] = opened
    async with simulate(*fixes(["modes", "agy-cli"]), agent=agent) as editor:
        await editor.set_mode("dangerously-skip-permissions")
    async with simulate(*fixes(PLUGINS), agent=agent) as editor:
        await editor.new_session(_meta={"agyproxy": {"allowedTools": []}})
        await editor.set_mode("bypassPermissions")
        reply = editor.prompt("go")
        agent.end_turn(await agent.next("session/prompt"))
        await reply
        assert "--dangerously-skip-permissions" not in editor.proxy.view.launch.argv


async def test_real_processes_keep_plan_mode_through_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_HOME", str(tmp_path / "gemini"))
    command = (*AGYPROXY, "--only", ",".join(OPTIONS), "--", *SIMULATED_KERNEL)
    async with spawned(*command) as editor:
        session = editor.session_id
        await editor.set_mode("plan")
        assert (await editor.prompt("run ls")).text == "Refused."
        editor.process.kill()
    async with spawned(*command) as editor:
        await editor.load(session)
        assert editor.opened["modes"]["currentModeId"] == "plan"
        await editor.set_mode("accept-edits")
        assert (await editor.prompt("run ls")).text == "Done."


def test_records_take_any_id_and_outlive_damage(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AGYPROXY_HOME", str(tmp_path))
    caplog.set_level(logging.WARNING, "agyproxy")
    records = SessionRecords("notes")
    records.write("../../x", {"a": 1})
    [path] = (tmp_path / "notes").iterdir()
    assert (records.read("../../x"), records.read("x")) == ({"a": 1}, {})
    for damage in ("{", '{"version": 2, "a": 1}'):
        path.write_text(damage)
        assert records.read("../../x") == {}
    records.write("../../x", {})
    assert not path.exists()
