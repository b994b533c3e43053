"""Writes through the editor, Allow Always, and the settings for MCP tools."""

import pytest

from agyproxy.testing import on_mock_clock, simulate
from agyproxy.testing.kernel import Kernel

ASK = "session/request_permission"
WRITE = "fs/write_text_file"


def events(editor):
    """Each request, tool call status and piece of text, in the order of arrival."""
    found = []
    for frame in editor.received:
        update = frame.get("params", {}).get("update", {})
        if "method" in frame and "id" in frame:
            found.append(frame["method"])
        elif "toolCallId" in update:
            found.append(update["status"])
        elif update.get("sessionUpdate") == "agent_message_chunk":
            found.append(update["content"]["text"])
    return found


@pytest.mark.parametrize("prompt", ["edit /a.txt one two", "create /a.txt two"])
@pytest.mark.parametrize(
    ("mode", "overtakes", "start"),
    [
        ("default", False, ["pending", ASK, "in_progress", WRITE]),
        ("auto_edit", False, ["in_progress", WRITE]),
        ("yolo", True, [WRITE, "in_progress"]),
    ],
)
@on_mock_clock
async def test_a_write_ignores_the_filter_and_completes_last(prompt, mode, overtakes, start):
    async with simulate(agent=Kernel(fs_overtakes=overtakes), files={}, direct=True) as editor:
        await editor.new_session(_meta={"antigravity": {"enabledTools": []}})
        await editor.set_mode(mode)
        [call] = (await editor.prompt(prompt)).tool_calls
        assert events(editor) == [*start, "Done.", "completed"]
        assert editor.files == {"/a.txt": "two"}
        assert call["title"] == f"Running client_{prompt.split()[0]}_file"
        assert call["rawInput"] == {"code_content": "two", "target_file": "/a.txt"}
        assert editor.agent.store.meta(editor.session_id)["tool_filter"] == {"enabledTools": []}


@pytest.mark.parametrize(("fragment", "written"), [(False, "a\nB\nc\n"), (True, "B")])
@on_mock_clock
async def test_an_edit_sends_the_whole_file(tmp_path, fragment, written):
    (path := tmp_path / "notes.txt").write_bytes(b"a\nb\nc\n")
    kernel = Kernel(model=lambda turn: turn.edit("notes.txt", "b", "B", fragment=fragment))
    async with simulate(agent=kernel, files={}, cwd=tmp_path, direct=True) as editor:
        [call] = (await editor.prompt("Go")).tool_calls
        assert call["content"][0]["oldText"] == "a\nb\nc\n"
        assert editor.files == {str(path): written}


@pytest.mark.parametrize(("permission", "text"), [("deny", "x"), ("allow", "1: a\n2: b\n")])
@on_mock_clock
async def test_denied_or_numbered_text_is_not_written(permission, text):
    kernel = Kernel(model=lambda turn: turn.create("/a.txt", text))
    async with simulate(agent=kernel, files={}, direct=True) as editor:
        editor.permission = permission
        [call] = (await editor.prompt("Go")).tool_calls
        assert (call["status"], editor.files) == ("failed", {})


@pytest.mark.parametrize("error", ["fail credits", "read /missing.txt"])
@on_mock_clock
async def test_an_error_step_fails_a_write_that_succeeded(error):
    async with simulate(files={}, direct=True) as editor:
        reply = await editor.prompt(f"create /a.txt x;;{error}")
        assert (reply.tool_calls[0]["status"], editor.files) == ("failed", {"/a.txt": "x"})


@on_mock_clock
async def test_allow_always_holds_for_one_command_session_and_workspace():
    async with simulate(direct=True) as editor:

        async def asks(prompt):
            return (await editor.prompt(prompt)).of_kind("tool_call")[0]["status"] == "pending"

        editor.permission = None
        reply = editor.prompt("run ls")
        editor.choose(await editor.next(ASK), "allow_always")
        await reply
        editor.permission = "allow"
        await editor.resume()
        assert [await asks("run ls"), await asks("run ls -l")] == [False, True]
        assert editor.agent.store.meta(editor.session_id)["allowed_tools_workspace"] == "/work"
        await editor.resume(cwd="/elsewhere")
        assert await asks("run ls")
        await editor.new_session()
        assert await asks("run ls")


@on_mock_clock
async def test_without_view_file_mcp_tools_need_both_settings_at_each_opening():
    async def model(turn):
        result = await turn.mcp("probe", "echo", result="x" * 5000)
        if saved := result.partition("file://")[2]:
            result = await turn.read(saved) or ""
        await turn.say(f"{turn.sees_schemas('probe')} {len(result)}")

    blind = {"disabledTools": ["view_file"]}
    eager = {"eagerMcpServers": ["probe"], "mcpMaxOutputBytes": 5000}
    async with simulate(agent=Kernel(model=model), direct=True) as editor:
        assert (await editor.prompt("Go")).text == "True 5000"
        await editor.resume(_meta={"antigravity": blind | eager})
        reply = await editor.prompt("Go")
        assert reply.text == "True 5000"
        [call] = reply.of_kind("tool_call")
        assert (call["title"], "_meta" in call) == ("Run echo?", False)
        await editor.resume()
        assert (await editor.prompt("Go")).text == "False 0"
