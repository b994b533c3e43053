import json
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from agyproxy import Forward, Middleware, Prompt, PromptResult, SetMode, on, paths
from agyproxy.recording import Run, read
from agyproxy.recording.replay import replay
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, on_mock_clock, spawned
from tests.recording import stages
from tests.recording.stages import Arrows, Brief, Quiet

#: Never record this again: it proves that later releases open what users have kept.
SAMPLE = Path(__file__).with_name("version-1.jsonl")


def agyproxy(*arguments):
    return subprocess.run([*AGYPROXY, *map(str, arguments)], capture_output=True, encoding="utf-8")


async def record(path, *flags, prompts=("say one",)):
    command = (*AGYPROXY, *flags, "--record", path, "--", *SIMULATED_KERNEL)
    async with spawned(*command, cwd=path.parent) as editor:
        for prompt in prompts:
            await editor.prompt(prompt)


def differences(path, *flags):
    (report,) = json.loads(agyproxy("replay", path, *flags, "--json").stdout)["runs"]
    return report["differences"] + report["faults"]


@on_mock_clock
async def test_the_first_format_still_replays():
    (run,) = read(SAMPLE)
    result = await replay(run, Arrows(), Brief(), Quiet())
    assert "a -> b" in result.seen().text
    assert "After the crash." in result.seen().text
    assert not result.faults


@on_mock_clock
async def test_a_missing_middleware_is_one_difference():
    (run,) = read(SAMPLE)
    whole = await replay(run, Arrows(), Brief(), Quiet())
    result = await replay(Run(run.header, whole.events), Brief(), Quiet())
    (difference,) = result.differences
    assert difference.peer == "editor"
    assert "a -> b" in str(difference.recorded)
    assert "a → b" in str(difference.replayed)


@on_mock_clock
async def test_a_request_that_the_recording_lacks_is_refused():
    class Asks(Middleware):
        @on
        async def prompt(self, request: Prompt, forward: Forward) -> PromptResult:
            await self.request(SetMode(session_id=request.session_id, mode_id="yolo"))
            return await forward(request)

    result = await replay(read(SAMPLE)[0], Asks())
    assert "The recording has no answer" in str(result.sent("editor"))


@on_mock_clock
async def test_an_answer_waits_for_a_request_that_comes_later_now():
    class Slow(Middleware):
        @on
        async def prompt(self, request: Prompt, forward: Forward) -> PromptResult:
            await trio.sleep(0.2 if "→" in request.text else 0)
            return await forward(request)

    result = await replay(read(SAMPLE)[0], Slow())
    assert next(f for f in result.sent("editor") if f.get("id") == 2 and "result" in f)


@on_mock_clock
async def test_a_run_cut_short_is_compared_as_far_as_it_goes():
    (run,) = read(SAMPLE)
    events = (await replay(run, Arrows())).events
    cut = next(i for i, e in enumerate(events) if e["event"] == "sent" and "a -> b" in str(e))
    assert not (await replay(Run(run.header, events[: cut + 1]), Arrows())).differences


async def test_the_same_chain_makes_no_difference_and_another_does(tmp_path):
    path, chain = tmp_path / "r.jsonl", ("--only", "", "--load", stages.__file__)
    async with spawned(*AGYPROXY, *chain, "--record", path, "--", *SIMULATED_KERNEL) as editor:
        for prompt in ("say a → \x1b[2J\x9b", "run echo hi", "crash 3", "say back"):
            await editor.prompt(prompt)
        editor.permission = None
        editor.prompt("run echo never")
        await editor.until(lambda: len(editor.messages("session/request_permission")) == 2)
    same = agyproxy("replay", path, *chain, "--json")
    (report,) = json.loads(same.stdout)["runs"]
    assert (report["differences"], same.returncode) == ([], 0)

    other = agyproxy("replay", path, *chain, "--without", "arrows")
    assert other.returncode == 1
    assert "Removed: arrows" in other.stdout
    assert '+        "text": "a → \\u001b[2J\\x9b' in other.stdout


async def test_a_session_with_every_fix_replays_alike(tmp_path, scratch_home):
    path = tmp_path / "r.jsonl"
    await record(path, prompts=("latex", "run echo hi", "fail quota"))
    files = {file: file.stat().st_mtime_ns for file in scratch_home.rglob("*")}
    done = agyproxy("replay", path)
    assert (done.returncode, done.stdout.endswith("no differences.\n")) == (0, True), done.stdout
    assert files == {file: file.stat().st_mtime_ns for file in scratch_home.rglob("*")}


@pytest.mark.parametrize(
    ("name", "folder"), [("rules.md", paths.config_dir), ("~/rules.md", Path.home)]
)
async def test_a_file_that_an_option_names_is_found(tmp_path, name, folder):
    (paths.private_dir(folder()) / "rules.md").write_text("Be brief.", encoding="utf-8")
    flags = ("--only", "system-prompt", "--set", f"system-prompt.file={name}")
    await record(tmp_path / "r.jsonl", *flags)
    assert "Be brief." in (tmp_path / "r.jsonl").read_text(encoding="utf-8")
    assert differences(tmp_path / "r.jsonl", *flags) == []


async def test_the_admission_queue_is_neither_joined_nor_waited_for(tmp_path):
    folder = paths.private_dir(tmp_path / "shared")
    options = ("enabled=true", "start_interval=0.2", f"state_dir={folder}")
    flags = ("--only", "admission", *(f"--set=admission.{each}" for each in options))
    await record(tmp_path / "r.jsonl", *flags, prompts=["sleep 0.3 ;; say done"] * 3)
    shutil.rmtree(folder / "admission")
    assert differences(tmp_path / "r.jsonl", *flags) == []
    assert list(folder.iterdir()) == []
