"""What 0.1.0 stored still opens.

0.1.0 wrote the state and the recording in `0.1.0/`, with that config, in front of its simulated
kernel and the stand-in for `agy`. Only the home's path and the token's random part were replaced.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from agyproxy.recording import read
from agyproxy.recording.replay import replay
from agyproxy.remote.credentials import own_token
from agyproxy.testing import AGYPROXY, on_mock_clock, simulate
from agyproxy.testing.kernel import Kernel
from antigravity_fix_admission import Admission
from antigravity_fix_errors import Errors
from antigravity_fix_modes import ModesFix
from antigravity_fix_system_prompt import SystemPrompt
from antigravity_fix_tool_policy import ToolPolicy
from tests.stream_json.conftest import agy  # noqa: F401

SAMPLES = Path(__file__).with_name("0.1.0")
#: In plan mode, with the editor's system prompt and tool filter, and repaired once.
PLANNING = "d991c9d0-7940-4ddd-9aae-9369ccaaafb1"
#: Held to the tool `db/select`.
CAPPED = "027569ed-9b69-454d-8ac6-7651266a71a4"
STREAM_JSON = "a5b66cef-4f1e-4d3c-92c7-8da7092314b6"


@pytest.fixture(autouse=True)
def home(scratch_home, monkeypatch):
    ours, googles = scratch_home / "agyproxy", scratch_home / ".gemini"
    shutil.copytree(SAMPLES / "home", ours)
    shutil.copytree(SAMPLES / "gemini", googles)
    (scratch_home / "project").mkdir()

    def moved(match):
        return json.dumps(os.path.realpath(scratch_home / match[1]))

    for path in [*ours.rglob("*.json*"), *googles.rglob("*.meta")]:
        path.write_text(re.sub(r'"/home/some-user/(.*?)"', moved, path.read_text("utf-8")), "utf-8")
    # Git keeps no modes.
    for path in [ours, *ours.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    monkeypatch.setenv("AGYPROXY_HOME", str(ours))
    monkeypatch.setenv("GEMINI_HOME", str(googles))
    return ours


@pytest.fixture
def kernel(scratch_home):
    return Kernel(home=scratch_home / ".gemini")


def agyproxy(*arguments):
    return subprocess.run([*AGYPROXY, *arguments], stdout=subprocess.PIPE, check=True).stdout


def test_every_option_of_the_config_holds(home):
    config = tomllib.loads((home / "config.toml").read_text("utf-8"))
    fixes = {row["name"]: row for row in json.loads(agyproxy("fixes", "--json"))}
    assert [name for name, fix in fixes.items() if fix["off"] or fix["broken"]] == ["logs"]
    for name, table in config.items():
        if isinstance(table, dict):
            assert {key: fixes[name]["options"][key]["value"] for key in table} == table


@on_mock_clock
async def test_a_session_keeps_its_mode_and_system_prompt(kernel):
    async with simulate(ModesFix(), SystemPrompt(), agent=kernel, start=False) as editor:
        await editor.initialize()
        await editor.load(PLANNING)
        assert editor.opened["modes"]["currentModeId"] == "plan"
        assert (await editor.prompt("run echo hi")).text.startswith("Refused.")
        assert "Answer in French." in kernel.prompts[-1].system_prompt


@on_mock_clock
async def test_the_editors_own_tool_filter_comes_back_after_plan_mode(kernel):
    async with simulate(ModesFix(), agent=kernel, start=False) as editor:
        await editor.initialize()
        await editor.load(PLANNING)
        await editor.set_mode("default")
        assert (await editor.prompt("run echo hi")).text == "Done."
        assert kernel.store.meta(PLANNING)["tool_filter"] == {"disabledTools": ["generate_image"]}


@on_mock_clock
async def test_a_session_keeps_its_cap(kernel):
    async with simulate(ToolPolicy(), agent=kernel, start=False) as editor:
        await editor.initialize()
        await editor.load(CAPPED)
        assert (await editor.prompt("mcp db select")).text == "select: {}"
        assert (await editor.prompt("mcp db drop")).text == "Refused."
        assert (await editor.prompt("run echo hi")).text == "Refused."


def test_its_sessions_and_backups_are_still_known_as_ours(home, scratch_home):
    agyproxy("sessions", "clean", "--max-size", "0", "--yes")
    assert not list(scratch_home.rglob("*.db"))


async def test_a_stream_json_session_goes_on(agy):  # noqa: F811
    async with agy.editor(start=False) as editor:
        replayed = await editor.load(STREAM_JSON)
        assert replayed.text == "turn 1"
        assert replayed.updates[1]["content"]["data"] == "aGk="
        assert (await editor.prompt("Again")).text == "turn 2"
    assert "--model=pro-high" in agy.logged("argv")[-1]


@on_mock_clock
async def test_the_queue_admits_a_turn():
    async with simulate(Admission.configured(enabled=True, start_interval=0)) as editor:
        assert (await editor.prompt("say in")).text == "in"


def test_the_token_stays():
    assert own_token()[0] == (SAMPLES / "home/token").read_text("utf-8").strip()


@on_mock_clock
async def test_the_recording_replays():
    result = await replay(read(SAMPLES / "bug.jsonl")[0], Errors())
    assert result.seen().text == "It goes a → b.Done."
    assert result.sent("editor")[-1]["error"]["data"]["kind"] == "quota"
    assert not result.faults


def test_the_recording_opens_as_a_page(tmp_path):
    agyproxy("inspect", str(SAMPLES / "bug.jsonl"), "--output", str(page := tmp_path / "bug.html"))
    assert "Your Antigravity quota is used up" in page.read_text("utf-8")
