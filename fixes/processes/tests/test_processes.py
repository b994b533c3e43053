import contextlib
import json
import os
import sys

import psutil
import pytest
import trio

from agyproxy.antigravity import conversations_dir, gemini_home
from agyproxy.antigravity.tool_guard import ToolGuard
from agyproxy.testing import Kernel, simulate
from antigravity_fix_processes import Processes

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for bash")

#: It reports its pid through a pipe, so that a test can wait for it without sleeping.
SERVER = "echo ready; echo $$ > pid; exec sleep 600"


class Model:
    """Makes the calls that a test has lined up, and keeps their results."""

    def __init__(self):
        self.calls, self.results = [], []

    async def __call__(self, turn):
        while self.calls:
            tool, arguments = self.calls.pop(0)
            self.results.append(await turn.mcp("processes", tool, arguments))
        await turn.say("Done.")


@contextlib.asynccontextmanager
async def session(folder, *others, mode=None, **kernel):
    model = Model()

    async def call(tool, **arguments):
        model.calls.append((tool, arguments))
        editor.reply = await editor.prompt("Go.")
        return model.results.pop() if model.results else None

    agent = Kernel(model=model, connect_mcp=True, **kernel)
    async with simulate(Processes(), *others, agent=agent, cwd=folder) as editor:
        if mode:
            await editor.set_mode(mode)
        editor.call = call
        yield editor


async def start_server(editor, folder):
    os.mkfifo(folder / "pid")
    assert "Process 1 is running" in await editor.call("start", command=SERVER, wait=0)
    return psutil.Process(int(await trio.Path(folder / "pid").read_text()))


async def gone(process):
    await trio.to_thread.run_sync(process.wait, 5)
    return not process.is_running()


async def test_the_problem_a_cancel_kills_a_background_command():
    async with simulate(direct=True) as editor:
        reply = editor.prompt("background sleep 600")
        await editor.until(lambda: reply.text or reply.tool_calls)
        editor.cancel()
        assert (await reply).tool_calls[0]["status"] == "failed"


async def test_a_process_outlives_its_turn_a_cancel_and_the_kernel(tmp_path):
    async with session(tmp_path) as editor:
        server = await start_server(editor, tmp_path)
        assert editor.reply.stop_reason == "end_turn"
        assert "/processes stop 1" in editor.reply.notices[0]
        editor.cancel()
        editor.agent.crash()
        await editor.prompt("Hello.")
        await editor.set_mode("yolo")
        assert "Process 1 is running" in await editor.call("read", id=1, wait=0)
        assert server.is_running()
    assert await gone(server)


@pytest.mark.parametrize("line", ["sh -c '{}' &", "nohup sh -c '{}' >log 2>&1 & echo started"])
async def test_a_server_that_the_model_puts_in_the_background_lives_until_stopped(tmp_path, line):
    os.mkfifo(tmp_path / "pid")
    async with session(tmp_path, mode="yolo") as editor:
        assert "is running" in await editor.call("start", command=line.format(SERVER), wait=0.5)
        server = psutil.Process(int(await trio.Path(tmp_path / "pid").read_text()))
        assert "was stopped" in await editor.call("stop", id=1)
        assert await gone(server)


async def test_a_failure_is_reported_without_waiting_for_the_background(tmp_path):
    async with session(tmp_path, mode="yolo") as editor:
        result = await editor.call("start", command="sleep 600 & exit 3", wait=60)
    assert "exited with status 3" in result


async def test_each_start_is_asked_about_once_as_a_command(tmp_path):
    async with session(tmp_path) as editor:
        for word in ("one", "one", "two"):
            result = await editor.call("start", command=f"echo {word}; exit 3", wait=60)
            assert f"exited with status 3.\n{word}" in result
        asked = [each["params"] for each in editor.messages("session/request_permission")]
        [card] = editor.reply.tool_calls
    titles = [each["toolCall"]["title"] for each in asked]
    assert titles == ["echo one; exit 3", "echo one; exit 3", "echo two; exit 3"]
    assert {option["kind"] for option in asked[0]["options"]} == {"allow_once", "reject_once"}
    assert (card["kind"], card["rawOutput"]["exitCode"]) == ("execute", 3)


async def test_a_denied_command_does_not_run(tmp_path):
    async with session(tmp_path) as editor:
        editor.permission = "deny"
        await editor.call("start", command="touch ran")
        assert [call["status"] for call in editor.reply.tool_calls] == ["failed"]
    assert not (tmp_path / "ran").exists()


async def test_it_asks_even_if_the_kernel_does_not_name_the_server(tmp_path):
    async with session(tmp_path) as editor:
        await editor.new_session(_meta={"antigravity": {"eagerMcpServers": ["processes"]}})
        await editor.call("start", command="true")
        asked = editor.messages("session/request_permission")
    assert asked[-1]["params"]["toolCall"]["title"] == "true"


async def test_yolo_asks_nothing(tmp_path):
    async with session(tmp_path, mode="yolo") as editor:
        await editor.call("start", command="touch ran", wait=60)
        assert not editor.messages("session/request_permission")
    assert (tmp_path / "ran").exists()


class NoCommands(ToolGuard):
    rule = "The house rule"

    def watches(self, session):
        return True

    def forbids(self, session, tool):
        return tool.built_in == "run_command"


@pytest.mark.parametrize("mode", ["default", "yolo"])
async def test_a_guard_against_commands_holds(tmp_path, mode):
    async with session(tmp_path, NoCommands(), mode=mode) as editor:
        await editor.call("start", command="touch ran", wait=60)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("tools", [{"disabledTools": ["run_command"]}, {"enabledTools": []}])
async def test_a_session_without_commands_gets_no_server(tmp_path, tools):
    async with session(tmp_path) as editor:
        await editor.new_session(_meta={"antigravity": tools})
        assert editor.agent.requests("session/new")[-1]["mcpServers"] == []


async def test_nor_does_one_that_is_reopened_with_its_saved_filter(tmp_path):
    async with session(tmp_path, home=gemini_home()) as editor:
        id = await editor.new_session(_meta={"antigravity": {"disabledTools": ["run_command"]}})
    async with session(tmp_path, home=gemini_home()) as editor:
        await editor.resume(id)
        assert editor.agent.requests("session/resume")[-1]["mcpServers"] == []


@pytest.mark.parametrize(
    ("saved", "servers"), [({"disabledTools": ["search_web"]}, 1), ({"only": ["view_file"]}, 0)]
)
async def test_a_saved_filter_that_cannot_be_read_counts_as_forbidding(tmp_path, saved, servers):
    async with session(tmp_path, home=gemini_home()) as editor:
        id = editor.session_id
    meta = {"cwd": str(tmp_path), "tool_filter": saved}
    (conversations_dir() / f"{id}.meta").write_text(json.dumps(meta))
    async with session(tmp_path, home=gemini_home()) as editor:
        await editor.resume(id)
        assert len(editor.agent.requests("session/resume")[-1]["mcpServers"]) == servers


async def test_the_user_can_list_and_stop_them_and_the_model_is_told(tmp_path):
    async with session(tmp_path) as editor:
        server = await start_server(editor, tmp_path)
        assert "is running" in (await editor.prompt("/processes")).text
        assert "no process 7" in (await editor.prompt("/processes stop 7")).error["message"]
        assert "was stopped" in (await editor.prompt("/processes stop all")).text
        assert await gone(server)
        await editor.prompt("Hello.")
        assert "The user stopped process 1" in editor.agent.prompts[-1].text


async def test_they_end_with_the_session(tmp_path):
    async with session(tmp_path) as editor:
        server = await start_server(editor, tmp_path)
        await editor.close_session()
        assert await gone(server)


async def test_the_model_can_stop_one_and_gets_the_end_of_long_output(tmp_path):
    async with session(tmp_path, mode="yolo") as editor:
        server = await start_server(editor, tmp_path)
        assert "was stopped" in await editor.call("stop", id=1)
        assert await gone(server)
        result = await editor.call("start", command="seq 100000", wait=60)
    assert "earlier bytes are not shown" in result
    assert result.endswith("100000\n")


@pytest.mark.parametrize(
    ("tool", "arguments", "problem"),
    [
        ("start", {}, "`command` must be"),
        ("start", {"command": "true", "cwd": "nowhere"}, "There is no folder"),
        ("stop", {"id": 9}, "There is no process 9"),
        ("restart", {}, "There is no tool"),
    ],
)
async def test_bad_arguments_are_explained(tmp_path, tool, arguments, problem):
    async with session(tmp_path, mode="yolo") as editor:
        assert problem in await editor.call(tool, **arguments)


@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
async def test_the_model_is_told_once_when_to_use_them(tmp_path, profile):
    async with session(tmp_path, profile=profile) as editor:
        await editor.prompt("One.")
        await editor.resume()
        await editor.prompt("Two.")
        first, second = editor.agent.prompts
    assert "dev server" in f"{first.system_prompt}{first.text}"
    assert second.text == "Two."


async def test_other_tool_calls_are_left_alone():
    async with simulate(Processes()) as editor:
        await editor.idle()
        before = len(list(editor.traffic.made_or_changed()))
        await editor.prompt("mcp weather start")
        assert len(list(editor.traffic.made_or_changed())) == before
