"""Recordings of the real kernel, through every installed fix, as a real client gets them."""

import json
import shlex
import subprocess

import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, Seen
from agyproxy.testing.kernel import read_recording


@pytest.fixture
def play(recordings, node_modules, tmp_path):
    def play(name, *, proxy=True):
        handshake, turn = (
            read_recording(recordings / f"captures/1.5.0-{each}.ndjson")
            for each in ("handshake", name)
        )
        # acpx sends no `authenticate`, and the two recordings are of different sessions.
        [sign_in] = [line.frame["id"] for line in handshake if "methodId" in str(line.frame)]
        lines = [line for line in handshake if line.frame.get("id") != sign_in] + turn
        text = "\n".join(json.dumps({"t": t, "from": by, "frame": frame}) for t, by, frame in lines)
        text = text.replace(
            turn[0].frame["params"]["sessionId"], handshake[-1].frame["result"]["sessionId"]
        )
        (script := tmp_path / "script.ndjson").write_text(text)

        agent = [*([*AGYPROXY, "--"] if proxy else []), *SIMULATED_KERNEL, "--play", str(script)]
        acpx = [node_modules / ".bin/acpx", "--agent", shlex.join(agent), "--approve-all"]
        done = subprocess.run(
            [*acpx, "--format", "json", "exec", "Go."], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        frames = [json.loads(line) for line in done.stdout.splitlines()]
        assert frames[-1]["result"]["stopReason"] == "end_turn"
        return Seen([f["params"]["update"] for f in frames if f.get("method") == "session/update"])

    return play


def test_a_background_command(play):
    bare = play("background-command", proxy=False)
    assert "content" not in bare.tool_calls[0]
    assert not bare.of_kind("plan")

    seen = play("background-command")
    [call] = seen.tool_calls
    assert call["content"][0]["content"]["text"] == "```\nlate-done\n```"
    steps = [update.get("status") or update["sessionUpdate"] for update in seen.updates]
    assert (
        steps.index("in_progress") < steps.index("agent_message_chunk") < steps.index("completed")
    )
    entries = [entry for plan in seen.of_kind("plan") for entry in plan["entries"]]
    assert [entry["status"] for entry in entries] == ["in_progress", "completed"]
    assert (seen.text, seen.thoughts, seen.notices) == (bare.text, bare.thoughts, [])


def test_a_created_file(play):
    bare = play("permission-create-file", proxy=False)
    assert [call["status"] for call in bare.tool_calls] == ["failed", "completed"]

    seen = play("permission-create-file")
    [call] = seen.tool_calls
    assert (call["status"], call["content"]) == ("completed", bare.tool_calls[0]["content"])
    assert (seen.text, seen.notices) == ("done", [])
