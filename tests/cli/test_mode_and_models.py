"""`--mode`, `-V` and `agyproxy models`."""

import json
import subprocess

import pytest
import trio

from agyproxy import RpcError, __version__
from agyproxy.settings import Settings
from agyproxy.testing import (
    AGYPROXY,
    SIMULATED_KERNEL,
    Kernel,
    ScriptedAgent,
    on_mock_clock,
    simulate,
)


def starting(agent, **flags):
    middleware = Settings.gather(only=["modes", "models", "ordering"], **flags).middleware()
    return simulate(*middleware, agent=agent, start=False)


@pytest.mark.parametrize(
    ("wanted", "mode"), [("yolo", "yolo"), ("plan", "plan"), ("accept-edits", "auto_edit")]
)
@on_mock_clock
async def test_a_new_session_is_reported_in_its_mode(wanted, mode, monkeypatch):
    monkeypatch.setenv("AGYPROXY_MODE", wanted)
    async with starting(Kernel()) as editor:
        await editor.initialize()
        opened = await editor.request("session/new", {"cwd": "/work", "mcpServers": []})
        assert opened["modes"]["currentModeId"] == mode
        assert [o["currentValue"] for o in opened["configOptions"] if o["id"] == "mode"] == [mode]
        await trio.sleep(1)
        answered = [frame.get("result") for frame in editor.received].index(opened)
        assert "available_commands_update" in str(editor.received[answered:])


@on_mock_clock
async def test_the_mode_outlasts_a_restart_and_a_later_choice_outlasts_the_mode():
    async with starting(Kernel(), mode="yolo") as editor:
        await editor.initialize()
        await editor.new_session()
        await editor.kill_agent()
        await editor.prompt("run echo hi")
        assert editor.messages("session/request_permission") == []
        await editor.set_mode("default")
        await editor.resume()
        editor.prompt("run echo hi")
        await editor.next("session/request_permission")


@pytest.mark.parametrize(("agent", "why"), [(Kernel, "Choose from"), (ScriptedAgent, "no modes")])
@on_mock_clock
async def test_a_mode_that_cannot_be_set_fails_the_session(agent, why):
    running = agent()
    if agent is ScriptedAgent:
        running.results["session/close"] = {}
    async with starting(running, mode="careful") as editor:
        await editor.initialize()
        with pytest.raises(RpcError, match=f"can't start in the mode 'careful'.*{why}"):
            await editor.new_session()
        assert editor.proxy.view.sessions == {}


def models(*kernel):
    command = [*AGYPROXY, "models", "--json", "-m", "gone", "--", *SIMULATED_KERNEL, *kernel]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("profile", [["--profile", "1.2.1"], []])
def test_each_model_has_only_its_own_levels(profile):
    rows = {row["id"]: row for row in json.loads(models(*profile).stdout)}
    assert rows["gemini-3.1-pro"] == {
        "id": "gemini-3.1-pro",
        "name": "Gemini 3.1 Pro",
        "default": False,
        "thinking_levels": ["low", "high"],
        "context_size": 1_048_576,
    }
    (default,) = (row for row in rows.values() if row["default"])
    assert default["thinking_levels"] == ["low", "medium", "high"]


def test_models_when_signed_out():
    done = models("--signed-out")
    assert (done.returncode, done.stdout, "agyproxy login" in done.stderr) == (2, "", True)


def test_the_short_flag_for_the_version():
    assert subprocess.check_output([*AGYPROXY, "-V"], text=True) == f"agyproxy {__version__}\n"
