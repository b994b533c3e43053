"""What the model is offered, what the user is told of it, and fixes that must know this channel."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from agyproxy.antigravity.channels.engine import package
from agyproxy.antigravity.channels.engine.api import Api
from agyproxy.antigravity.channels.engine.options import Options
from agyproxy.antigravity.machine import Machine
from tests.engine.model import Call, ask_question, invoke_subagent, run_command, write_file
from tests.engine_channel.rig import asked


def server(name, *tools):
    program = str(Path(__file__).with_name("mcp_server.py"))
    return {"name": name, "command": sys.executable, "args": [program, *tools], "env": []}


@pytest.mark.parametrize("tool", ["files.read", "x" * 60])
async def test_an_mcp_tool_with_an_unfit_name_costs_only_itself(connect, model, tool):
    model.script("One.", "Two.")
    async with connect(session={"mcpServers": [server("demo", tool)]}) as editor:
        first = await editor.prompt("Go")
        second = await editor.prompt("Again")
    assert f"demo/{tool}" in "".join(first.notices)
    assert second.text == "Two."
    assert [len(each.prompts) for each in model.requests] == [1, 2]
    assert "mcp_demo_echo" in model.requests[1].tools


@pytest.mark.parametrize("name", ["My Server", "io.github.someone/" + "long" * 15])
async def test_an_mcp_server_can_have_any_name(connect, model, name):
    model.script("One.")
    async with connect(session={"mcpServers": [server(name)]}) as editor:
        await editor.prompt("Go")
        [echo] = [tool for tool in model.requests[0].tools if tool.endswith("_echo")]
        model.script(Call(echo, text="hi"), "Two.")
        await editor.prompt("Again")
    assert [call["title"] for call in asked(editor)] == [f"{name}/echo"]


async def test_a_failed_mcp_server_is_named_with_its_reason(connect, model):
    quits = {
        **server("quits"),
        "args": ["-c", "import os, sys; sys.exit('refused ' + os.environ['A_TOKEN'])"],
        "env": [{"name": "A_TOKEN", "value": "hunterTwoThree"}],
    }
    model.script("One.")
    async with connect(session={"mcpServers": [quits]}) as editor:
        reply = await editor.prompt("Go")
    assert "quits: it did not start (refused [masked]" in "".join(reply.notices)


async def test_a_small_model_gets_rules_and_skills(connect, model, work):
    (skill := work / ".agents/skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: release\ndescription: Tags a version\n---\nTag it.")
    (work / "AGENTS.md").write_text("Answer in Welsh.")
    model.script("Iawn.")
    async with connect(context=32768) as editor:
        await editor.prompt("Go")
    system = model.requests[0].system
    assert "Answer in Welsh." in system
    assert "Tags a version" in system
    assert len(system) < 6000


async def test_tools_lists_what_this_model_has(connect, model):
    async with connect(api="openai", context=32768) as editor:
        small = (await editor.prompt("/tools")).text.partition("\n")[0]
    async with connect() as editor:
        full = (await editor.prompt("/tools")).text.partition("\n")[0]
    assert small == "**Offered:** `view_file`, `edit_file`, `run_command`, `ask_question`"
    assert all(name in full for name in ("search_web", "start_subagent", "find_file"))
    assert "generate_image" not in full


async def test_plan_mode_lets_a_subagent_start_but_not_act(connect, model, work):
    def is_child(request):
        return "Look around" in request.opening

    model.script(run_command("touch made", work), "Could not.", when=is_child)
    model.script(Call("manage_task", Action="list"), invoke_subagent("Scout", "Look around"))
    model.always("Done.")
    async with connect(flags={"mode": "plan"}) as editor:
        turn = await editor.prompt("Plan")
    assert turn.stop_reason == "end_turn"
    assert [call["status"] for call in turn.tool_calls] == ["completed", "completed", "failed"]
    assert not (work / "made").exists()


async def test_a_numbered_question_is_not_taken_for_a_plan(connect, model):
    model.script(ask_question("Which?", "red", "blue"))
    async with connect(flags={"mode": "plan"}) as editor:
        turn = await editor.prompt("Plan")
    assert "2. blue" in turn.text
    assert not turn.notices
    assert not asked(editor)


async def test_a_fork_is_not_said_to_be_open_elsewhere(connect, model, work):
    model.script("One.", "Two.")
    async with connect() as editor:
        await editor.prompt("Go")
        params = {"sessionId": editor.session_id, "cwd": str(work), "mcpServers": []}
        fork = (await editor.request("session/fork", params))["sessionId"]
        turn = await editor.prompt("Again", fork)
    assert (turn.text, turn.notices) == ("Two.", [])


async def test_a_tilde_means_the_home_folder(connect, model, work):
    model.script(write_file("~/note", "x"), "Done.")
    async with connect(flags={"mode": "auto_edit"}) as editor:
        editor.permission = "reject"
        await editor.prompt("Go")
    assert [call["locations"] for call in asked(editor)] == [[{"path": str(Path.home() / "note")}]]
    assert not list(work.iterdir())


def test_ask_says_an_error_once():
    argv = [
        sys.executable,
        "-m",
        "agyproxy",
        "ask",
        "--channel",
        "engine",
        "-b",
        sys.executable,
        "Hi",
    ]
    environ = {name: value for name, value in os.environ.items() if name != "GEMINI_API_KEY"}
    done = subprocess.run(argv, capture_output=True, text=True, input="", env=environ)
    assert done.stderr.count("has no API key") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in for pip is a shell script")
def test_a_pip_on_the_path_installs_the_engine(tmp_path, monkeypatch):
    (pip := tmp_path / "pip").write_text(
        "#!/bin/sh\nbin=google/antigravity/bin\nmkdir -p $bin\necho $1 > $bin/localharness\n"
    )
    pip.chmod(0o755)
    monkeypatch.setitem(sys.modules, "pip", None)
    assert package.install(Machine({"PATH": str(tmp_path)})).path.read_text() == "install\n"


async def test_an_embedding_model_is_not_the_default(monkeypatch):
    async def listed(self, url):
        return {"data": [{"id": "text-embedding-nomic-v1.5"}, {"id": "qwen3"}]}

    monkeypatch.setattr(Api, "_json", listed)
    assert (await Api(Options(api="openai"), "").models())[0].id == "qwen3"


async def test_gemini_models_that_cannot_converse_are_not_listed(monkeypatch):
    models = [
        ("chat", "generateContent", 1_048_576, 65_536),
        ("small", "generateContent", 8192, 2048),
        ("unstated", "generateContent", 0, None),
        ("speech", "generateContent", 8192, 16_384),
        ("image", "generateContent", 32_768, 32_768),
        ("embedding", "embedContent", 2048, 1),
    ]

    async def listed(self, url):
        keys = ("name", "supportedGenerationMethods", "inputTokenLimit", "outputTokenLimit")
        rows = [(id, [method], *limits) for id, method, *limits in models]
        return {"models": [dict(zip(keys, row, strict=True)) for row in rows]}

    monkeypatch.setattr(Api, "_json", listed)
    assert [each.id for each in await Api(Options(), "").models()] == ["chat", "small", "unstated"]


def test_a_short_key_is_removed_where_it_is_the_whole_value():
    environ = {"COPY": "lm-studio", "PATH": "/opt/lm-studio/bin"}
    assert list(Options(api_key="lm-studio").without_key(environ)) == ["PATH"]
