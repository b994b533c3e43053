"""What keeps `agy`, which can't ask, from doing what the user has not agreed to."""

import json
from pathlib import Path

import psutil
import pytest
import trio

SERVER = {"type": "http", "name": "db", "url": "http://127.0.0.1:1/mcp", "headers": []}
ASKS = "session/request_permission"


def permissions(argv):
    flags = [each.partition("=")[2] for each in argv if each.startswith("--settings=")]
    return json.loads(flags[0])["permissions"] if flags else None


def hook(agy, name=".agents/hooks.json", text='{"a": 1}'):
    (file := agy.workspace / name).parent.mkdir(exist_ok=True)
    file.write_text(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [("accept-edits", "plan"), ("accept-edits", "default"), ("default", "plan")],
)
async def test_a_stricter_mode_ends_the_process_before_it_is_confirmed(agy, before, after):
    async with agy.editor() as editor:
        await editor.set_mode(before)
        reply = editor.prompt("hang")
        await editor.next("session/update")
        await editor.set_mode(after)
        assert not psutil.pid_exists(agy.logged("pid")[0])
        assert (await reply).stop_reason == "cancelled"


async def test_plan_mode_and_disabled_tools_are_deny_rules_beside_the_users(agy, scratch_home):
    (settings := scratch_home / ".gemini/antigravity-cli/settings.json").parent.mkdir(parents=True)
    settings.write_text('{"permissions": {"allow": ["command(ls)"], "deny": ["read_file(/x)"]}}')
    async with agy.editor() as editor:
        await editor.prompt("one")
        await editor.set_mode("plan")
        await editor.prompt("two")
        await editor.new_session(_meta={"antigravity": {"disabledTools": ["edit_file"]}})
        await editor.set_mode("yolo")
        await editor.prompt("three")
    plain, plan, disabled = map(permissions, agy.logged("argv"))
    assert plain is None
    assert {"command(*)", "write_file(*)", "mcp(*)", "read_file(/x)"} < set(plan["deny"])
    assert disabled == {"allow": ["command(ls)"], "deny": ["read_file(/x)", "write_file(*)"]}


@pytest.mark.parametrize(
    "name", [".agents/hooks.json", "_agent/hooks.json", ".agents/mcp_config.json"]
)
async def test_a_workspaces_programs_need_consent_and_again_after_a_change(agy, name):
    hook(agy, name)
    async with agy.editor() as editor:
        editor.permission = "deny"
        assert Path(name).name in (await editor.prompt("go")).error["message"]
        assert agy.logged("argv") == []
        editor.permission = "allow"
        assert (await editor.prompt("go")).text == "turn 1"
    async with agy.editor() as editor:
        await editor.prompt("go")
        assert not editor.messages(ASKS)
        hook(agy, name, '{"a": 2}')
        await editor.new_session()
        await editor.prompt("go")
        assert len(editor.messages(ASKS)) == 1


async def test_consent_can_be_typed(agy):
    hook(agy)
    async with agy.editor() as editor:
        editor.permission = "deny"
        await editor.prompt("/trust")
        assert (await editor.prompt("go")).text == "turn 1"
    assert agy.logged("prompt") == ["go"]


async def test_the_editors_servers_are_offered_without_a_cap(agy, scratch_home):
    async with agy.editor(start=False) as editor:
        await editor.new_session(mcpServers=[SERVER])
        assert (await editor.prompt("go")).notices == []
        folder = Path(agy.logged("argv")[0][-1].removeprefix("--add-dir="))
        config = json.loads((folder / ".agents/mcp_config.json").read_text())
        assert config["mcpServers"]["db"]["serverUrl"] == SERVER["url"]
    assert agy.logged("home") == [str(scratch_home)]
    assert not await trio.Path(folder).exists()


async def test_a_cap_for_one_run_keeps_the_keychain_and_is_not_saved(agy, scratch_home):
    (keychains := scratch_home / "Library/Keychains").mkdir(parents=True)
    async with agy.editor() as editor:
        await editor.resume(mcpServers=[SERVER], _meta={"agyproxy": {"runTools": ["db/select"]}})
        await editor.prompt("one")
        assert await trio.Path(agy.logged("home")[0], "Library/Keychains").samefile(keychains)
        await editor.resume()
        await editor.prompt("two")
    assert agy.logged("home")[1] == str(scratch_home)
    assert keychains.is_dir()
