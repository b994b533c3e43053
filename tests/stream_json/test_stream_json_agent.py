"""The agent in front of a stand-in for `agy`."""

import base64
import json
import shutil
import stat
from pathlib import Path

import psutil
import pytest
import trio

from agyproxy import RpcError, paths
from agyproxy.antigravity.channels.stream_json import cap
from agyproxy.testing import AGYPROXY, spawned

SKIP = "--dangerously-skip-permissions"
SERVER = {
    "type": "http",
    "name": "host",
    "url": "http://127.0.0.1:1/mcp",
    "headers": [{"name": "Authorization", "value": "Bearer x"}],
}


def capped(*tools):
    return {"mcpServers": [SERVER], "_meta": {"agyproxy": {"allowedTools": list(tools)}}}


def current(options):
    return {option["id"]: option["currentValue"] for option in options["configOptions"]}


async def until_gone(pid):
    def runs():
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    with trio.fail_after(10):
        while runs():  # noqa: ASYNC110  # There is no event for a process that isn't our child.
            await trio.sleep(0.01)


async def test_turns_share_a_process_that_skips_no_permission(agy):
    async with agy.editor() as editor:
        replies = [editor.prompt("one"), editor.prompt("two")]
        assert [(await each).result["usage"]["totalTokens"] for each in replies] == [12, 12]
        assert editor.seen().text == "turn 1turn 2"
    (argv,) = agy.logged("argv")
    assert SKIP not in argv
    assert f"--add-dir={agy.workspace}" in argv
    assert agy.logged("cwd") == [str(agy.workspace)]
    assert not psutil.pid_exists(agy.logged("pid")[0])


@pytest.mark.parametrize("word", ["hang", "deaf"])
async def test_a_cancel_ends_the_tools_and_the_queue_but_not_the_conversation(agy, word):
    async with agy.editor() as editor:
        reply, queued = editor.prompt(word), editor.prompt("never sent")
        await editor.until(lambda: reply.tool_calls)
        editor.cancel()
        assert [(await each).stop_reason for each in (reply, queued)] == ["cancelled"] * 2
        assert reply.tool_calls[0]["status"] == "failed"
        await until_gone(agy.logged("child")[0])
        assert (await editor.prompt("go on")).text == "turn 2"
    assert agy.logged("prompt") == [word, "go on"]


async def test_a_cancel_right_behind_its_prompt(agy):
    async with agy.editor() as editor:
        reply = editor.prompt("one")
        editor.cancel()
        assert (await reply).stop_reason == "cancelled"
        assert (await editor.prompt("two")).text == "turn 1"


async def test_model_effort_and_mode_become_flags(agy):
    async with agy.editor() as editor:
        assert set(current(editor.opened).values()) == {"default"}
        await editor.set_option("thought_level", "high")
        await editor.prompt("one")
        assert current(await editor.set_option("model", "flash"))["thought_level"] == "high"
        await editor.set_mode("plan")
        await editor.prompt("two")
        params = {"sessionId": editor.session_id, "modelId": "flash-low"}
        await editor.request("session/set_model", params)
        assert "thought_level" not in current(await editor.set_option("model", "sonnet"))
        await editor.set_option("mode", "yolo")
        assert (await editor.prompt("three")).text == "turn 3"
    chosen = ("--mode", "--effort", SKIP)
    assert [[each for each in argv if each.startswith(chosen)] for argv in agy.logged("argv")] == [
        ["--effort=high"],
        ["--mode=plan", "--model=flash-high"],
        [SKIP, "--model=sonnet"],
    ]


@pytest.mark.parametrize(
    ("option", "value"), [("mode", "root"), ("model", SKIP), ("thought_level", 5), ("colour", "x")]
)
async def test_an_unknown_choice_is_refused(agy, option, value):
    async with agy.editor() as editor:
        with pytest.raises(RpcError, match="Choose from"):
            await editor.set_option(option, value)


async def test_without_a_list_agy_judges_the_model(agy, monkeypatch):
    monkeypatch.setenv("STAND_IN_MODELS", "")
    async with agy.editor() as editor:
        assert current(await editor.set_option("model", "neon-max"))["thought_level"] == "max"
        await editor.prompt("one")
    assert "--model=neon-max" in agy.logged("argv")[0]


async def test_leaving_approve_all_stops_the_running_turn(agy):
    async with agy.editor() as editor:
        await editor.set_mode("yolo")
        reply = editor.prompt("hang")
        await editor.until(lambda: reply.tool_calls)
        await editor.set_mode("default")
        assert not psutil.pid_exists(agy.logged("pid")[0])
        assert (await reply).stop_reason == "cancelled"
        await editor.prompt("two")
    assert [SKIP in argv for argv in agy.logged("argv")] == [True, False]


async def test_a_session_is_listed_replayed_and_deleted_by_a_later_agent(agy):
    async with agy.editor() as editor:
        await editor.set_mode("yolo")
        await editor.set_option("model", "pro")
        await editor.prompt("tool read_file")
    id = editor.session_id
    async with agy.editor(start=False) as editor:
        (listed,) = (await editor.request("session/list"))["sessions"]
        assert (listed["sessionId"], listed["title"]) == (id, "tool read_file")
        replay = await editor.load(id)
        assert (replay.user_messages, replay.text) == (["tool read_file"], "turn 1")
        assert replay.tool_calls[0]["status"] == "completed"
        assert current(editor.opened) == {
            "model": "pro",
            "thought_level": "high",
            "mode": "default",
        }
        assert (await editor.resume(id)).updates == []
        assert (await editor.prompt("two")).text == "turn 2"
        await editor.request("session/delete", {"sessionId": id})
        assert await editor.request("session/list") == {"sessions": []}


@pytest.mark.parametrize("id", ["0" * 36, "../sessions"])
async def test_an_unknown_session(agy, id):
    async with agy.editor() as editor:
        with pytest.raises(RpcError, match="no session") as raised:
            await editor.resume(id)
        assert raised.value.code == -32002


async def test_a_lost_conversation_is_not_silently_begun_again(agy, scratch_home):
    async with agy.editor() as editor:
        await editor.prompt("one")
        await editor.resume()
        shutil.rmtree(scratch_home / ".gemini")
        assert "no longer has" in (await editor.prompt("two")).error["message"]
    assert agy.logged("prompt") == ["one"]


async def test_failures_are_errors_and_the_session_goes_on(agy):
    async with agy.editor() as editor:
        assert (await editor.prompt("fail overloaded")).error["data"]["kind"] == "capacity"
        assert (await editor.prompt("fail authentication failed")).error["code"] == -32000
        crashed = await editor.prompt("crash")
        assert crashed.error["message"] == "agy exited with status 1.\npanic: out of luck"
        assert (await editor.prompt("again")).text == "turn 4"
        await editor.resume()
        agy.program.unlink()
        assert "Can't start" in (await editor.prompt("again")).error["message"]


async def test_attachments_reach_agy_as_text_and_files(agy):
    blocks = [
        {"type": "text", "text": "see "},
        {"type": "resource_link", "name": "a.py", "uri": "file:///a.py"},
        {"type": "resource", "resource": {"uri": "file:///b.py", "text": "b = 'é'"}},
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"PNG").decode()},
    ]
    async with agy.editor() as editor:
        await editor.prompt(blocks)
    (text,) = agy.logged("prompt")
    assert text.startswith("see [a.py](file:///a.py)")
    assert "b = 'é'" in text
    image = trio.Path(text.partition("[Attached file: ")[2].partition("]")[0])
    assert (image.suffix, await image.read_bytes()) == (".png", b"PNG")
    assert f"--add-dir={image.parent}" in agy.logged("argv")[0]


@pytest.mark.parametrize(
    "prompt", ["é" * 100_000, " ", [{"type": "audio", "data": ""}], [5]], ids=range(4)
)
async def test_a_prompt_that_agy_would_mangle_is_refused(agy, prompt):
    async with agy.editor() as editor:
        assert (await editor.prompt(prompt)).error["code"] == -32602
    assert agy.logged("argv") == []


async def test_the_user_hears_once_what_is_not_as_it_seems(agy, monkeypatch):
    monkeypatch.setenv("STAND_IN_APPROVES", "1")
    async with agy.editor(start=False, session={"notices": {}}) as editor:
        await editor.new_session(mcpServers=[SERVER])
        await editor.prompt("crash")
        await editor.prompt("two")
    (approves,) = editor.seen().of_kind("notice")
    assert "approve every tool" in approves["title"]


def read_home(home):
    runtime = home / ".gemini/antigravity-cli"
    files = [runtime / "settings.json", home / ".gemini/config/mcp_config.json"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (home, *files)] == [0o700, 0o600, 0o600]
    assert (runtime / "antigravity-oauth-token").is_symlink()
    return [json.loads(file.read_text()) for file in files]


async def test_a_cap_runs_agy_in_a_private_home(agy, scratch_home):
    call = 'tool call_mcp_tool {"ServerName": "host", "ToolName": "echo"}'
    async with agy.editor(start=False) as editor:
        await editor.new_session(**capped("host/echo"))
        with pytest.raises(RpcError, match="Unknown mode"):
            await editor.set_mode("yolo")
        assert (await editor.prompt(call)).tool_calls[0]["title"] == "host/echo"
        home = Path(agy.logged("home")[0])
        settings, config = read_home(home)
        # The cap is saved with the session, and the conversation outlives the home.
        await editor.resume(mcpServers=[SERVER])
        assert (await editor.prompt("two")).text == "turn 2"
    assert settings["permissions"]["allow"] == ["mcp(host/echo)"]
    assert {"command(*)", "read_file(*)", "write_file(*)"} < set(settings["permissions"]["deny"])
    assert config["mcpServers"] == {
        "host": {
            "disabled": False,
            "serverUrl": SERVER["url"],
            "headers": {"Authorization": "Bearer x"},
        }
    }
    assert agy.logged("cwd") == [f"{each}/workspace" for each in agy.logged("home")]
    assert all("--disable-slash-commands" in argv for argv in agy.logged("argv"))
    assert list(home.parent.iterdir()) == []


@pytest.mark.parametrize(
    "tool", ["search_web", "host/echo", 'call_mcp_tool {"ServerName": "host", "ToolName": "rm"}']
)
async def test_a_tool_outside_the_cap_stops_the_turn(agy, tool):
    async with agy.editor(start=False) as editor:
        await editor.new_session(**capped("host/echo"))
        assert (await editor.prompt(f"tool {tool}")).error["data"] == {"kind": "tool_cap"}


async def test_no_built_in_tools_is_a_cap_too(agy):
    async with agy.editor(start=False) as editor:
        await editor.new_session(_meta={"antigravity": {"enabledTools": []}})
        await editor.prompt("one")
        assert "mcp(*)" in read_home(Path(agy.logged("home")[0]))[0]["permissions"]["deny"]


@pytest.mark.parametrize(
    "params",
    [
        *map(capped, ["run_command", "host/*", "host/a)", "other/echo", 5]),
        {"_meta": {"antigravity": {"disabledTools": ["search_web"]}}},
        {"_meta": {"agy": {"enabledTools": ["view_file"]}}},
    ],
)
async def test_a_cap_that_cannot_be_kept_is_refused(agy, params):
    async with agy.editor(start=False) as editor:
        with pytest.raises(RpcError, match="can't be enforced"):
            await editor.new_session(**params)


async def test_a_cap_needs_an_agy_that_obeys_it(agy, monkeypatch):
    async with agy.editor(start=False) as editor:
        await editor.new_session(**capped())
        monkeypatch.setenv("STAND_IN_APPROVES", "1")
        assert "can't be enforced" in (await editor.prompt("one")).error["message"]
        monkeypatch.setenv("STAND_IN_VERSION", "1.1.8")
        with pytest.raises(RpcError, match=r"needs agy 1\.1\.9"):
            await editor.new_session(**capped())
    assert agy.logged("prompt") == []


def test_the_homes_of_killed_agents_are_swept_without_following_links(tmp_path):
    homes = paths.state_dir() / "stream-json/homes"
    dead, alive = homes / "99999999-a", homes / f"{psutil.Process().pid}-b"
    for home in (dead, alive):
        home.mkdir(parents=True)
        (home / "conversations").symlink_to(tmp_path)
    (tmp_path / "kept").touch()
    cap.sweep()
    assert list(homes.iterdir()) == [alive]
    assert (tmp_path / "kept").exists()


async def test_through_the_proxy_with_every_fix_and_a_crash(agy):
    command = (*AGYPROXY, "--channel", "stream-json", "-b", agy.program)
    async with spawned(*command, cwd=agy.workspace) as editor:
        await editor.set_option("model", "pro")
        await editor.set_mode("yolo")
        reply = editor.prompt("hang")
        await editor.until(lambda: reply.tool_calls)
        psutil.Process(agy.logged("pid")[0]).parent().kill()
        assert (await reply).error
        assert (await editor.prompt("two")).text == "turn 2"
    assert {SKIP, "--model=pro-high"} < set(agy.logged("argv")[1])
    for pid in (*agy.logged("pid"), *agy.logged("child")):
        await until_gone(pid)


async def test_with_acpx(agy, node_modules):
    agent = " ".join((*AGYPROXY, "--channel", "stream-json", "-b", str(agy.program)))
    command = [node_modules / ".bin/acpx", "--agent", agent, "--format", "quiet"]
    done = await trio.run_process(
        [*command, "exec", "tool read_file"], cwd=agy.workspace, capture_stdout=True
    )
    assert done.stdout.strip() == b"turn 1"


async def test_with_ask_and_its_model_flags(agy):
    flags = ["--channel", "stream-json", "-b", agy.program, "-m", "flash", "-e", "high"]
    done = await trio.run_process(
        [*AGYPROXY, "ask", *flags, "hello"], cwd=agy.workspace, capture_stdout=True
    )
    assert done.stdout == b"turn 1\n"
    assert "--model=flash-high" in agy.logged("argv")[0]
