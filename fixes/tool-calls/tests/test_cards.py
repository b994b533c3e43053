"""Titles, terminals, diffs and live output."""

import json
import os

import pytest
import trio

from agyproxy import ToolCallFields, dig
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_tool_calls import ToolCalls
from antigravity_fix_tool_calls.titles import title_of

TERMINALS = {"_meta": {"terminal_output": True}}


def terminal(seen):
    """What a terminal card ends up with: its output, and the exit codes that it was given."""
    metas = [update.get("_meta") for update in seen.of_kind("tool_call_update")]
    output = "".join(dig(meta, "terminal_output", "data") or "" for meta in metas)
    exits = filter(None, (dig(meta, "terminal_exit") for meta in metas))
    return output, {each["exit_code"] for each in exits}


@pytest.mark.parametrize("files", [None, {"/work/src/a.py": "x"}])
@on_mock_clock
async def test_a_call_names_its_file_in_the_dialog_live_and_on_replay(files):
    titles = [f"Edit src{os.sep}a.py", "Write b.py", f"Read src{os.sep}a.py", "Read /etc/hosts"]
    async with simulate(ToolCalls(), files=files) as editor:
        reply = await editor.prompt(
            "edit src/a.py x y ;; create b.py x ;; read src/a.py ;; read /etc/hosts"
        )
        dialogs = editor.messages("session/request_permission")
        assert [each["params"]["toolCall"]["title"] for each in dialogs] == titles[:2]
        for seen in (reply, await editor.load()):
            assert [call["title"] for call in seen.tool_calls] == titles


@pytest.mark.parametrize(
    ("call", "title"),
    [
        ("my_db list_tables {}", "my_db/list_tables"),
        ('processes start {"command": "npm run dev"}', "processes/start: npm run dev"),
        ('db select {"from": "größe", "ids": [1, 2]}', "db/select: größe, [1, 2]"),
    ],
)
@on_mock_clock
async def test_an_mcp_call_names_its_server_tool_and_arguments_live_and_on_replay(call, title):
    async with simulate(ToolCalls()) as editor:
        reply = await editor.prompt(f"mcp {call}")
        [dialog] = editor.messages("session/request_permission")
        assert dialog["params"]["toolCall"]["title"] == title
        for seen in (reply, await editor.load()):
            assert [each["title"] for each in seen.tool_calls] == [title]


@pytest.mark.parametrize(
    ("title", "kind", "arguments", "shown"),
    [
        ("Run search_web?", "search", {"query": "trio\nguest"}, "Search the web: trio guest"),
        ("Run invoke_subagent?", "other", {"Subagents": [{"Role": "QA"}]}, "Start subagent: QA"),
        ("Running invoke_subagent", "other", {}, "Start subagent"),
        ("Running list_dir", "read", '{"DirectoryPath": "/work/src"}', "List: src"),
        ("Run create_issue?", "other", "not JSON", "create_issue"),
        ("File a.txt", "edit", {"Path": "/work/a.txt"}, "Edit a.txt"),
        ("Run edit_file?", "edit", {"TargetFile": "/work2/é"}, "Edit /work2/é"),
        ("Run edit_file?", "edit", {"TargetFile": "/work/a\n\u202eb"}, "Edit a\\n\\u202eb"),
    ],
)
def test_titles(title, kind, arguments, shown):
    call = ToolCallFields(tool_call_id="1", title=title, kind=kind, raw_input=arguments)
    assert title_of(call, "/work") == shown


@on_mock_clock
async def test_a_command_or_question_that_reads_like_a_placeholder_is_left_alone():
    async with simulate(ToolCalls()) as editor:
        reply = await editor.prompt("run Run tests ;; ask Run tests?")
    assert [call["title"] for call in reply.tool_calls] == ["Run tests", "Run tests?"]


@pytest.mark.parametrize("mode", ["auto_edit", "yolo"])
@on_mock_clock
async def test_an_edit_that_was_not_asked_about_has_its_diff(mode, scratch_home):
    async with simulate(ToolCalls(), agent=Kernel(home=scratch_home / ".gemini")) as editor:
        await editor.prompt("edit a before earlier")
        await editor.set_mode(mode)
        reply = await editor.prompt("create a one ;; edit b x y ;; edit a one two")
    diffs = [(call["status"], *call["content"][0].values()) for call in reply.tool_calls]
    assert diffs == [
        ("completed", "diff", f"/work{os.sep}a", None, "one"),
        ("completed", "diff", f"/work{os.sep}b", "x", "y"),
        ("completed", "diff", f"/work{os.sep}a", "one", "two"),
    ]


@pytest.mark.parametrize(("code", "status"), [(0, "completed"), (3, "failed")])
@on_mock_clock
async def test_a_command_is_a_terminal_live_and_on_replay(code, status):
    async with simulate(ToolCalls(), capabilities=TERMINALS) as editor:
        reply = await editor.prompt(f"run echo hi && exit {code}")
        for seen in (reply, await editor.load()):
            [opening], [call] = seen.of_kind("tool_call"), seen.tool_calls
            id = opening["_meta"]["terminal_info"]["terminal_id"]
            assert call["content"] == [{"type": "terminal", "terminalId": id}]
            assert (terminal(seen), call["status"]) == (("hi\r\n", {code}), status)


@on_mock_clock
async def test_a_terminal_ends_when_its_command_is_denied_or_stopped():
    async with simulate(ToolCalls(), capabilities=TERMINALS) as editor:
        stopped = editor.prompt("run sleep 60")
        await trio.sleep(5)
        editor.cancel()
        assert terminal(await stopped) == ("Stopped.", {None})
        editor.permission = "deny"
        assert terminal(await editor.prompt("run rm x")) == ("Rejected by user", {None})


@pytest.mark.parametrize(("name", "text"), [("toad", "```\nhi\n```"), ("Paseo", "hi")])
@on_mock_clock
async def test_a_failed_command_looks_failed_without_a_terminal(name, text):
    async with simulate(ToolCalls(), start=False) as editor:
        await editor.initialize(name)
        await editor.new_session()
        [call] = (await editor.prompt("run echo hi && exit 3")).tool_calls
    assert call["status"] == "failed"
    assert call["content"][0]["content"]["text"] == f"{text}\n\nExit code 3"


@on_mock_clock
async def test_agy_acp_gets_terminals_too_even_from_a_replay_of_one_frame():
    agent = ScriptedAgent("Antigravity ACP Server")
    async with simulate(ToolCalls(), agent=agent, capabilities=TERMINALS) as editor:
        call = {"toolCallId": "call_1", "title": "ls", "kind": "execute", "status": "completed"}
        agent.update("tool_call", **call, rawOutput={"output": "a\n", "exit_code": 2})
        await editor.idle()
        assert terminal(editor.seen()) == ("a\n", {2})
        assert editor.seen().tool_calls[0]["status"] == "failed"


@pytest.mark.parametrize("window", [10**9, 5000])
@pytest.mark.parametrize("capabilities", [TERMINALS, {}])
@on_mock_clock
async def test_live_output_costs_in_proportion_to_its_size(capabilities, window):
    agent, output = ScriptedAgent("antigravity-acp"), ""
    async with simulate(ToolCalls(), agent=agent, capabilities=capabilities) as editor:
        reply = editor.prompt("Go.")
        await agent.next("session/prompt")
        agent.update("tool_call", toolCallId="1", title="a", kind="execute", status="in_progress")
        for number in range(100):
            output += "".join(f"{line:49}{number:50}\r\n" for line in range(10))
            so_far = {"combinedOutput": output[-window:]}
            agent.update("tool_call_update", toolCallId="1", rawOutput=so_far)
        await editor.until(lambda: len(reply.updates) == 101)
        assert len(json.dumps(reply.updates)) < 1.3 * len(output)
        if capabilities:
            assert terminal(reply)[0] == output
        else:
            assert reply.tool_calls[0]["content"][0]["content"]["text"].endswith(" 99\n```")


@on_mock_clock
async def test_zed_shows_a_path_as_it_is_written():
    async with simulate(ToolCalls(), start=False) as editor:
        await editor.initialize("zed")
        await editor.new_session()
        reply = await editor.prompt("edit a/__init__.py x y ;; read my_file.py")
    titles = [call["title"] for call in reply.tool_calls]
    assert titles == [f"Edit `a{os.sep}__init__.py`", "Read my_file.py"]
    assert editor.messages("session/request_permission")[0]["params"]["toolCall"]["title"] in titles


@on_mock_clock
async def test_a_permission_request_does_not_take_the_terminal_away():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(ToolCalls(), agent=agent, capabilities=TERMINALS) as editor:
        editor.prompt("Go.")
        await agent.next("session/prompt")
        call = {"toolCallId": "1", "title": "ls", "kind": "execute", "content": []}
        agent.update("tool_call", **call)
        params = {"sessionId": editor.session_id, "toolCall": call, "options": []}
        agent.start("session/request_permission", params)
        asked = await editor.next("session/request_permission")
    assert "content" not in asked["params"]["toolCall"]


@on_mock_clock
async def test_toad_gets_objects_since_it_drops_other_updates():
    async with simulate(ToolCalls(), start=False) as editor:
        await editor.initialize("toad")
        await editor.new_session()
        await editor.prompt("read a ;; ask")
        await editor.load()
        calls = editor.seen().tool_calls
    assert {type(call[key]) for call in calls for key in ("rawInput", "rawOutput")} == {dict}
    assert calls[2]["rawInput"]["AbsolutePath"] == f"/work{os.sep}a"
