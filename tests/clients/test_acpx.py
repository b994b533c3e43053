"""acpx as the editor, with every installed fix on."""

import json
import subprocess
import sys

import psutil
import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL


@pytest.fixture
def acpx(node_modules, scratch_home, tmp_path):
    config = {"agents": {"proxied": {"argv": [*AGYPROXY, "--", *SIMULATED_KERNEL]}}}
    (scratch_home / ".acpx").mkdir()
    (scratch_home / ".acpx/config.json").write_text(json.dumps(config))

    def start(*arguments):
        flags = ["--approve-all", "--format", "json", "--ttl", "60", "proxied"]
        return subprocess.Popen(
            [node_modules / ".bin/acpx", *flags, *arguments],
            cwd=tmp_path,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    finish(start("sessions", "new"))
    yield start
    finish(start("sessions", "close"))


def finish(process):
    output, errors = process.communicate()
    # acpx logs a message that it rejects, and carries on.
    assert "Error handling" not in errors
    return [json.loads(line) for line in output.splitlines()]


def reply(frames):
    """The text after the prompt, and how the turn ended."""
    start = max(i for i, frame in enumerate(frames) if frame.get("method") == "session/prompt")
    updates = [frame.get("params", {}).get("update", {}) for frame in frames[start:]]
    chunks = [
        u["content"]["text"] for u in updates if u.get("sessionUpdate") == "agent_message_chunk"
    ]
    return "".join(chunks), frames[-1]["result"]["stopReason"]


def running_in(folder, module):
    """Our own processes: only they have this test's folder as their cwd."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(folder) and (process.info["cmdline"] or [])[3:4] == [module]
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
def test_a_turn_a_permission_a_cancel_and_a_turn_after_a_kill(acpx, tmp_path):
    assert reply(finish(acpx("hello"))) == ("hello", "end_turn")

    frames = finish(acpx("run echo hi"))
    assert any(frame.get("method") == "session/request_permission" for frame in frames)
    assert reply(frames) == ("Done.", "end_turn")

    def start_and_wait():
        process = acpx("say Waiting.;;sleep")
        assert any(
            "agent_message_chunk" in line and '"Waiting."' in line for line in process.stdout
        )
        return process

    waiting = start_and_wait()
    finish(acpx("cancel"))
    assert '"stopReason":"cancelled"' in (rest := waiting.stdout.read())
    assert "cancelled by the client" not in rest
    waiting.communicate()

    waiting = start_and_wait()
    proxies = running_in(tmp_path, "agyproxy")
    (kernel,) = running_in(tmp_path, "agyproxy.testing.kernel")
    kernel.kill()
    assert "killed by SIGKILL" in waiting.stdout.read()
    waiting.communicate()
    assert reply(finish(acpx("again"))) == ("again", "end_turn")
    assert running_in(tmp_path, "agyproxy") == proxies
