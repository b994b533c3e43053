"""Failures of the model's server, through the real engine and every installed fix."""

import json
import random
import subprocess

import pytest

from agyproxy.testing import AGYPROXY
from tests.engine.model import HttpError, Reply, run_command
from tests.engine.rig import RpcError

WORDS = [
    "heron",
    "marmalade",
    "Konto",
    "gesperrt",
    "nobody",
    "quietly",
    "seven",
    "账户",
    "lantern",
    "refuses",
    "über",
    "tide",
]


def sentence(chance):
    return " ".join(chance.choices(WORDS, k=8)).capitalize() + "."


@pytest.fixture
def acpx(rig, node_modules, scratch_home):
    config = {"agents": {"proxied": {"argv": [*AGYPROXY, "--", *rig.command()]}}}
    (scratch_home / ".acpx").mkdir()
    (scratch_home / ".acpx/config.json").write_text(json.dumps(config))

    def run(*arguments):
        flags = ["--approve-all", "--format", "json", "--ttl", "60", "proxied"]
        done = subprocess.run(
            [node_modules / ".bin/acpx", *flags, *arguments],
            cwd=rig.workspace,
            text=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    run("sessions", "new")
    yield run
    run("sessions", "close")


def text_in(frames):
    start = max(i for i, frame in enumerate(frames) if frame.get("method") == "session/prompt")
    updates = [frame.get("params", {}).get("update", {}) for frame in frames[start:]]
    chunks = [each for each in updates if each.get("sessionUpdate") == "agent_message_chunk"]
    return "".join(chunk["content"]["text"] for chunk in chunks)


def test_acpx_gets_a_turn_then_an_error_in_any_words_then_a_turn(acpx, rig, model):
    words = sentence(random.Random())
    command = run_command("echo hi > made.txt", rig.workspace)
    model.script(command, "Made it.", HttpError(403, words), "Back again.")

    status, frames = acpx("Make a file.")
    assert (status, text_in(frames)) == (0, "Made it.")
    assert (rig.workspace / "made.txt").read_text() == "hi\n"

    status, frames = acpx("And now?")
    error = next(frame["error"] for frame in frames if "error" in frame)
    assert status != 0
    assert (words in error["message"], error["data"]["kind"]) == (True, "account")

    status, frames = acpx("Are you there?")
    assert (status, text_in(frames)) == (0, "Back again.")
    assert "Make a file." in model.requests[-1].text


@pytest.mark.parametrize("log", ["before", "after", "absent"])
async def test_any_wording_fails_from_the_server_and_passes_from_the_model(rig, model, log):
    chance = random.Random(log)
    async with rig.proxied(flags=("--error-log", log, "--no-rebuild")) as editor:
        session = await editor.new_session()
        work = Reply("These are the steps:", run_command("true", rig.workspace))
        for code, before in [(404, ()), (403, (work,)), (500, ())]:
            words = sentence(chance)
            model.script(*before, HttpError(code, words), words)
            with pytest.raises(RpcError) as failed:
                await editor.prompt(session, f"I saw: {words}")
            assert words in failed.value.args[0]["message"]
            turn = await editor.prompt(session, "Say it.")
            assert (turn.text, turn.result["stopReason"]) == (words, "end_turn")

        # After a stream that breaks off, the engine asks again although the turn has failed.
        model.script(Reply("Half an ans", HttpError(403, words)), words)
        with pytest.raises(RpcError) as failed:
            await editor.prompt(session, "Once more.")
        assert words in failed.value.args[0]["message"]


@pytest.mark.parametrize("version", ["0.1.16", "0.1.22"])
async def test_an_engine_that_waits_for_a_command_is_not_idle(rig, model):
    model.script(run_command("sleep 3", rig.workspace, wait_ms=100), "It runs.", "It is done.")
    async with rig.proxied("--set", "hangs.grace=0.5") as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert (turn.text.endswith("It is done."), turn.result["stopReason"]) == (True, "end_turn")
