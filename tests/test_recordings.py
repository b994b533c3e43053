"""Recorded traffic of the real kernel, played through a real agyproxy process."""

import copy

import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned
from agyproxy.testing.kernel import read_recording
from antigravity_fix_startup.explanations import NO_HARNESS
from tests import schema

NAMES = [
    "background-command",
    "cancel",
    "config-options",
    "handshake",
    "harness-missing",
    "interaction-question",
    "load-replay",
    "midturn-prompt",
    "mode-yolo",
    "model-error",
    "permission-create-file",
    "permission-mcp-echo",
    "permission-reject",
    "prompt-edit",
    "session-list",
]
FIRST_FIXES = "startup,ordering,cancel,errors,logs"


def files_of(recordings, name):
    """Most start in mid-conversation, so the handshake goes in front."""
    return [
        recordings / f"captures/1.5.0-{each}.ndjson" for each in dict.fromkeys(["handshake", name])
    ]


async def play(files, fixes, expected):
    """Be the recorded editor: send each of its frames once what came before it has arrived."""
    recorded = read_recording(*files)
    command = (*AGYPROXY, "--only", fixes, "--", *SIMULATED_KERNEL, "--play", *files)
    async with spawned(*command, start=False) as editor:
        editor.permission = None
        due = 0
        for each in recorded:
            if each.sender == "client":
                await editor.until(lambda due=due: len(editor.received) >= due)
                editor.write(each.frame)
            else:
                due += not is_leak(each.frame) or each.frame in expected
        await editor.until(lambda: len(editor.received) >= len(expected))
    return editor


def agents_frames(files):
    return [each.frame for each in read_recording(*files) if each.sender == "agent"]


def is_leak(frame):
    text = frame.get("params", {}).get("update", {}).get("content", {})
    leaks = ("context canceled", "The request was cancelled by", "Agent execution error")
    return isinstance(text, dict) and text.get("text", "").startswith(leaks)


def with_intended_differences(name, frames):
    handshake, signed_in, usage, commands, session, *rest = copy.deepcopy(frames)
    handshake["result"]["agentCapabilities"]["sessionCapabilities"]["close"] = {}
    if name == "model-error":
        rest[-1] = {
            "jsonrpc": "2.0",
            "id": rest[-1]["id"],
            "error": {
                "code": -32603,
                "message": "The model request failed: "
                "unknown provider for model gemini-3.8-flash (HTTP 400)",
                "data": {"kind": "model", "text": rest[0]["params"]["update"]["content"]["text"]},
            },
        }
    elif name == "harness-missing":
        rest[0]["error"] = {"code": -32603, "message": NO_HARNESS, "data": {"kind": "no_harness"}}
    return [handshake, signed_in, session, usage, commands, *(f for f in rest if not is_leak(f))]


def test_every_recording_is_played(recordings):
    assert sorted(NAMES) == sorted(p.stem[6:] for p in recordings.glob("captures/*.ndjson"))


@pytest.mark.parametrize("name", NAMES)
async def test_with_no_fixes_nothing_changes(recordings, name):
    files = files_of(recordings, name)
    editor = await play(files, "", agents_frames(files))
    assert editor.received == agents_frames(files)


@pytest.mark.parametrize("name", NAMES)
async def test_the_first_fixes_make_exactly_their_differences(recordings, name):
    files = files_of(recordings, name)
    expected = with_intended_differences(name, agents_frames(files))
    editor = await play(files, FIRST_FIXES, expected)
    assert editor.received == expected
    if schema.SCHEMA.exists():
        assert schema.problems(editor.received[0], editor.sent[0]) == []
