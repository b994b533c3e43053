"""The channel from outside: agyproxy's commands, acpx, and a kill."""

import json
import os
import re
import subprocess

import psutil
import pytest
import trio

from agyproxy.testing import AGYPROXY, spawned
from tests.engine.model import run_command, write_file
from tests.engine_channel.rig import KEY, variables
from tests.engine_channel.test_engine_turns import ended, process_in, server

#: To try an installed wheel, set this to its `agyproxy` program.
PROGRAM = [installed] if (installed := os.environ.get("AGYPROXY_INSTALLED")) else AGYPROXY


def agyproxy(model, work, *arguments):
    env = os.environ | variables(model)
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run([*PROGRAM, *arguments], env=env, cwd=work, **pipes)
    assert done.returncode == 0, done.stdout + done.stderr
    assert KEY not in done.stdout + done.stderr
    return done.stdout


def test_ask_models_sessions_and_doctor(model, work):
    model.listed["gemini-3.8-pro"] = 200_000
    model.script("Paris.")
    assert (
        agyproxy(model, work, "ask", "-m", "gemini-3.8-pro", "-e", "low", "Capital?") == "Paris.\n"
    )
    assert "gemini-3.8-pro" in model.requests[0].path
    assert model.requests[0].body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "low"
    rows = json.loads(agyproxy(model, work, "models", "--json"))
    assert {row["id"]: row["context_size"] for row in rows} == model.listed
    assert "high" in rows[0]["thinking_levels"]
    assert "gemini at 127.0.0.1, with a key: 2 models" in agyproxy(model, work, "doctor")
    [session] = json.loads(agyproxy(model, work, "sessions", "list", "--json"))
    assert session["title"] == "Capital?"
    agyproxy(model, work, "sessions", "clean", "--older-than", "0", "--yes")
    assert json.loads(agyproxy(model, work, "sessions", "list", "--json")) == []


@pytest.mark.parametrize("api", ["gemini", "openai"])
def test_acpx_completes_a_command_and_an_edit(model, work, node_modules, scratch_home, api):
    (scratch_home / ".acpx").mkdir()
    config = {"agents": {"proxied": {"argv": [*PROGRAM]}}}
    (scratch_home / ".acpx/config.json").write_text(json.dumps(config))
    model.script(run_command("echo hi > ran", work), write_file(work / "a.txt", "x\n"), "Done.")
    line = [
        node_modules / ".bin/acpx",
        "--approve-all",
        "--format",
        "quiet",
        "proxied",
        "exec",
        "Go",
    ]
    env = os.environ | variables(model, api)
    done = subprocess.run(line, env=env, cwd=work, capture_output=True, text=True, input="")
    assert (done.stdout.strip(), "Error handling" in done.stderr) == ("Done.", False)
    assert [(work / name).read_text() for name in ("ran", "a.txt")] == ["hi\n", "x\n"]


async def test_nothing_outlives_a_killed_proxy(model, work):
    model.script(server(work, IsDaemon=True), "Started.")
    async with spawned(*PROGRAM, cwd=work, env=os.environ | variables(model)) as editor:
        await editor.prompt("Go")
        family = psutil.Process(editor.process.pid).children(recursive=True)
        assert await process_in(work / "pid") in family
        editor.process.kill()
    for each in family:
        await ended(each)


async def test_a_served_channel_is_used_through_connect(model, work):
    model.script(run_command("touch ran", work), "Done.")
    token = os.environ | {"AGYPROXY_TOKEN": "a-long-enough-token-for-this-test-0123456789"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    serve = [*PROGRAM, "serve", "--port", "0"]
    served = await trio.lowlevel.open_process(serve, env=token | variables(model), **pipes)
    try:
        said = b""
        while not (found := re.search(rb"(ws://\S+)\s", said)):
            data = await served.stdout.receive_some()
            assert data, said
            said += data
        url = found[1].decode()
        async with spawned(*PROGRAM, "connect", url, cwd=work, env=token) as editor:
            assert (await editor.prompt("Go")).text == "Done."
    finally:
        served.terminate()
        await served.wait()
    assert (work / "ran").exists()
