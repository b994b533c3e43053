"""Recorded traffic of the real kernel, played through a real agyproxy process."""

import copy
import json

import pytest

from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, Kernel, on_mock_clock, simulate, spawned
from agyproxy.testing.kernel import read_recording
from antigravity_fix_errors import Errors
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
RECORDED_SESSION = "7f6358c3-8874-48e1-972d-e6a117701b45"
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


def text_of(frame):
    content = frame.get("params", {}).get("update", {}).get("content", {})
    return content.get("text", "") if isinstance(content, dict) else ""


def is_leak(frame):
    leaks = ("context canceled", "The request was cancelled by", "Agent execution error")
    return text_of(frame).startswith((*leaks, "Unable to process input image"))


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
                "unknown provider for model gemini-3.8-flash (HTTP 400). "
                "Try again, or choose another model.",
                "data": {"kind": "model", "text": text_of(rest[0]), "code": 400},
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


@pytest.fixture(params=["bare-error", "bare-error-again"])
def failing(request, recordings, tmp_path):
    """A whole process of kernel 1.4.0. The second recording borrows the first one's opening."""
    first, played = (
        read_recording(recordings / f"more-captures/1.4.0-{name}.ndjson")
        for name in ("bare-error", request.param)
    )
    lines = first[:-3] + played if request.param.endswith("again") else played
    text = "\n".join(json.dumps({"t": t, "from": by, "frame": frame}) for t, by, frame in lines)
    ids = [each[-2].frame["params"]["sessionId"] for each in (played, first)]
    (path := tmp_path / "failing.ndjson").write_text(text.replace(*ids))
    return [path]


async def test_with_no_fixes_a_bare_error_is_unchanged(failing):
    editor = await play(failing, "", agents_frames(failing))
    assert editor.received == agents_frames(failing)


async def test_a_bare_error_becomes_an_error_and_nothing_else_changes(failing):
    frames = agents_frames(failing)
    words = text_of(frames[-2])
    error = {
        "code": -32603,
        "message": f"The model refused an attachment: {words}\n"
        "Send the message without it, or with another file.",
        "data": {"kind": "attachment", "text": words},
    }
    expected = [
        {"jsonrpc": "2.0", "id": f["id"], "error": error} if "stopReason" in str(f) else f
        for f in copy.deepcopy(frames)
        if not is_leak(f)
    ]
    expected[0]["result"]["agentCapabilities"]["sessionCapabilities"]["close"] = {}
    editor = await play(failing, f"{FIRST_FIXES},hangs,empty-turns,loops", expected)
    assert editor.received == expected


@on_mock_clock
async def test_the_recorded_log_gives_the_failure_and_its_code(recordings):
    log = (recordings / "more-captures/1.4.0-bare-error.stderr.txt").read_text()

    async def model(turn):
        for line in log.replace(RECORDED_SESSION, turn.prompt.session_id).splitlines():
            await turn.stderr(line)
        await turn.stop("end_turn")

    async with simulate(Errors(), agent=Kernel(profile="1.4", model=model)) as editor:
        reply = await editor.prompt("Describe this.")
        assert (reply.error["data"]["kind"], reply.error["data"]["code"]) == ("attachment", 400)


async def test_with_every_installed_fix_each_bare_error_is_an_error(failing):
    command = (*AGYPROXY, "--", *SIMULATED_KERNEL, "--play", *failing)
    requests = [each.frame for each in read_recording(*failing) if each.sender == "client"]
    async with spawned(*command, start=False) as editor:
        for frame in requests:
            editor.write(frame)
            await editor.until(lambda id=frame["id"]: id in [f.get("id") for f in editor.received])
    prompts = [frame["id"] for frame in requests if frame["method"] == "session/prompt"]
    answers = [frame for frame in editor.received if frame.get("id") in prompts]
    words = text_of(agents_frames(failing)[-2])
    assert {answer["error"]["data"]["text"] for answer in answers} == {words}
    assert words not in map(text_of, editor.received)
