"""Recorded traffic of `agy acp`, played through a real agyproxy process with every fix."""

import json

import pytest

from agyproxy import dig
from agyproxy.testing import AGYPROXY, SIMULATED_KERNEL, spawned
from agyproxy.testing.kernel import read_recording

TITLES = {
    "Run mcp_squawk_echo": "mcp_squawk_echo",
    "Run ask_question": "Ask: Which color do you prefer?",
}
TITLE = "session_info_update"
NAMES = [
    "config-options",
    "handshake",
    "interaction-question",
    "load-replay",
    "midturn-prompt",
    "permission-after-turn",
]


def recorded_traffic(recordings, name, folder):
    """Most start in mid-conversation, so the handshake goes in front, with their session's id."""
    handshake, rest = (
        (recordings / f"more-captures/cli-1.5.14-{each}.ndjson").read_text(encoding="utf-8")
        for each in ("handshake", name)
    )
    if name != "handshake":
        opened = json.loads(handshake.splitlines()[-1])["frame"]["result"]["sessionId"]
        used = json.loads(rest.splitlines()[0])["frame"]["params"]["sessionId"]
        handshake = handshake.replace(opened, used) + rest
    (file := folder / "traffic.ndjson").write_text(handshake, encoding="utf-8")
    return file


def agents_frames(file):
    return [each.frame for each in read_recording(file) if each.sender == "agent"]


async def play(file, *flags, unheard=()):
    """Be the recorded editor: send each of its frames once what came before it has arrived.

    The agent doesn't wait for the requests with the `unheard` ids.
    """
    lines = file.read_bytes().splitlines(keepends=True)
    heard = [line for line in lines if json.loads(line)["frame"].get("id") not in unheard]
    (script := file.with_stem("script")).write_bytes(b"".join(heard))
    command = (*AGYPROXY, *flags, "--", *SIMULATED_KERNEL, "--play", script)
    async with spawned(*command, start=False) as editor:
        editor.permission = None
        due = []

        def has_arrived():
            ids = [(each.get("id"), "method" in each) for each in editor.received]
            return all(each in ids for each in due)

        for _, sender, frame in read_recording(file):
            if sender == "client":
                await editor.until(has_arrived)
                editor.write(frame)
            elif "id" in frame:
                due.append((frame["id"], "method" in frame))
        await editor.until(has_arrived)
    return editor.received


def test_every_recording_is_played(recordings):
    files = recordings.glob("more-captures/cli-*.ndjson")
    assert sorted(each.stem.removeprefix("cli-1.5.14-") for each in files) == NAMES


@pytest.mark.parametrize("name", NAMES)
async def test_with_no_fixes_nothing_changes(recordings, name, tmp_path):
    file = recorded_traffic(recordings, name, tmp_path)
    assert await play(file, "--only", "") == agents_frames(file)


def list_yolo(listing):
    yolo = {"name": "Approve all", "description": "Every tool runs without asking"}
    if "modes" in listing:
        listing["modes"]["availableModes"].append({"id": "yolo", **yolo})
    for option in listing.get("configOptions", ()):
        if option["id"] == "mode":
            option["options"].append({"value": "yolo", **yolo})


def unknown_model(offered):
    """The `models` fix refuses it before the agent is asked, and names the choices."""
    choices = ", ".join(sorted(offered))
    return {
        "code": -32602,
        "message": f"The model 'gemini-3-flash' is not available. Choose from: {choices}.",
        "data": {"modelId": "gemini-3-flash", "availableModels": sorted(offered)},
    }


def with_intended_differences(name, frames):
    handshake, _, opened, *rest = frames
    capabilities = handshake["result"]["agentCapabilities"]
    capabilities["mcpCapabilities"] = {"http": True}
    capabilities["sessionCapabilities"]["systemPrompt"] = {}
    for frame in frames:
        list_yolo(frame.get("result") or frame.get("params", {}).get("update", {}))
    if name == "config-options":
        flat = {each["modelId"] for each in opened["result"]["models"]["availableModels"]}
        families = {each["value"] for each in opened["result"]["configOptions"][0]["options"]}
        by_option, by_set_model = (frame for frame in rest if "error" in frame)
        by_option["error"] = unknown_model(flat | families)
        by_set_model["error"] = unknown_model(flat)
        banner = frames.pop(-2)["params"]["update"]["content"]["text"]
        del frames[-1]["result"]
        frames[-1]["error"] = {
            "code": -32603,
            "message": "The model request failed: unknown provider for model gemini-3.8-flash "
            "(HTTP 400). Try again, or choose another model.",
            "data": {"kind": "model", "code": 400, "text": banner.strip("\n⚠ ")},
        }
    elif name == "load-replay":
        # `agy` has no context figures until the first prompt.
        estimate = {"used": 13920, "size": 256000, "_meta": {"agyproxy": {"estimated": True}}}
        update = {"sessionUpdate": "usage_update", **estimate}
        params = {"sessionId": opened["result"]["sessionId"], "update": update}
        frames.insert(-1, {"jsonrpc": "2.0", "method": "session/update", "params": params})
    for frame in frames:
        if error := frame.get("error"):
            error["data"] = {"details": error["message"], **error.get("data", {})}
        for call in (update_of(frame), dig(frame, "params", "toolCall") or {}):
            if call.get("title") in TITLES:
                call["title"] = TITLES[call["title"]]
    return frames


def update_of(frame):
    return dig(frame, "params", "update") or {}


def without_our_additions(frames, agents):
    """Each chunk has an id, the first prompt gives a title, and the fixes have commands."""
    theirs = {c["name"] for f in agents for c in update_of(f).get("availableCommands", ())}
    for update in map(update_of, frames):
        if update.get("sessionUpdate", "").endswith("_chunk"):
            assert update.pop("messageId")
        elif commands := update.get("availableCommands"):
            commands[:] = [each for each in commands if each["name"] in theirs]
    title = next((f for f in frames if update_of(f).get("sessionUpdate") == TITLE), None)
    return [f for f in frames if f is not title and update_of(f).get("availableCommands") != []]


def joined(frames):
    """Chunks that arrive together leave as one, once they have been given an id."""
    result = []
    for frame in frames:
        kind = update_of(frame).get("sessionUpdate", "")
        if kind.endswith("_chunk") and update_of(result[-1]).get("sessionUpdate") == kind:
            update_of(result[-1])["content"]["text"] += update_of(frame)["content"]["text"]
        else:
            result.append(frame)
    return result


@pytest.mark.parametrize("name", NAMES)
async def test_all_fixes_make_exactly_their_differences(recordings, name, tmp_path):
    file = recorded_traffic(recordings, name, tmp_path)
    received = await play(file, unheard=(4, 7) if name == "config-options" else ())
    expected = with_intended_differences(name, agents_frames(file))
    assert joined(without_our_additions(received, expected)) == joined(expected)
