"""The simulator against traffic of the real kernel."""

import json

import pytest
import trio

from agyproxy.testing.kernel import Kernel, read_recording

CUSTOM = {"AGY_ACP_DEFAULT_MODEL": "gemini-3-flash"}
EXACT = ("sessionUpdate", "method", "status", "kind", "stopReason", "optionId", "title", "code")


def shape(value, key=None):
    if isinstance(value, dict):
        return {key: shape(each, key) for key, each in value.items() if key not in MODELS_CHOICE}
    if isinstance(value, list):
        return [shape(each) for each in value]
    return value if key in EXACT else type(value).__name__


MODELS_CHOICE = ("NotificationTimeoutSeconds",)


def shapes(frames):
    """How text is split into chunks is up to the model."""
    result = []
    for each in map(shape, frames):
        if not (result and each == result[-1] and "_chunk" in str(each)):
            result.append(each)
    return result


def agent_frames(recording):
    return [line.frame for line in recording if line.sender == "agent"]


async def follow(peer, recording):
    """Do what the recorded client did, at the times at which it did it."""
    peer.frames, peer.choice = [], None
    previous = recording[0].time
    for time, sender, frame in recording:
        if sender == "client":
            await peer.listen(time - previous + 0.1)
            previous = time
            if "method" not in frame:
                asked = [each for each in peer.frames if "method" in each and "id" in each]
                frame = frame | {"id": asked[-1]["id"]}
            elif "sessionId" in frame["params"]:
                frame = frame | {"params": frame["params"] | {"sessionId": peer.session}}
            await peer.send(**frame)
    await peer.listen(60)
    return peer.frames


async def background(turn):
    await turn.background("sleep 12 && echo late-done", seconds=12, output="late-done\n")
    await turn.think("It runs.")
    await turn.say("started")
    await turn.wait()
    await turn.say("late-done")


async def cancel(turn):
    if "sleep" in turn.text:
        await turn.background("sleep 40 && echo never", seconds=40)
        await turn.leak()
    else:
        await turn.say("after-cancel")


async def midturn(turn):
    if "sleep" in turn.text:
        await turn.run("sleep 15 && echo slow-done", seconds=15)
    await turn.say("done")


def doing(*actions):
    async def model(turn):
        for action in actions:
            await action(turn)
        await turn.say("done")

    return model


edit = doing(lambda t: t.read("notes.txt"), lambda t: t.edit("notes.txt", "alpha", "beta"))
question = doing(lambda t: t.ask("Please choose a color:", "red", "blue"))
reject = doing(lambda t: t.run("touch rejected.txt"))
SCENES = {
    "background-command": (background, {}),
    "cancel": (cancel, CUSTOM),
    "config-options": (doing(), {}),
    "interaction-question": (question, CUSTOM),
    "midturn-prompt": (midturn, CUSTOM),
    "mode-yolo": (doing(lambda t: t.run("echo yolo-ok")), CUSTOM),
    "model-error": (doing(lambda t: t.fail("model")), {}),
    "permission-create-file": (doing(lambda t: t.create("a", "x"), lambda t: t.think("So.")), {}),
    "permission-mcp-echo": (doing(lambda t: t.mcp("probe", "echo", {"text": "hi"})), {}),
    "permission-reject": (reject, CUSTOM),
    "prompt-edit": (edit, CUSTOM),
}


@pytest.fixture
def recorded(recordings):
    return lambda *names: read_recording(
        *(recordings / f"captures/1.5.0-{name}.ndjson" for name in names)
    )


async def reading_client(launch, model, env):
    peer = await launch(Kernel(model=model), session=False, env=env)
    await peer.call(
        "initialize", protocolVersion=1, clientCapabilities={"fs": {"readTextFile": True}}
    )
    await peer.open()
    return peer


@pytest.mark.parametrize("name", SCENES)
async def test_same_shapes_in_the_same_order(name, recorded, launch, autojump_clock):
    expected = agent_frames(recorded(name))
    if name == "permission-mcp-echo":
        del expected[0]  # The usage of a model call whose frames were trimmed.
    frames = await follow(await reading_client(launch, *SCENES[name]), recorded(name))
    assert shapes(frames) == shapes(expected)


@pytest.mark.parametrize("name", ["handshake", "harness-missing"])
async def test_same_bytes(name, recorded, launch, autojump_clock):
    peer = await launch(Kernel(check_harness=name != "handshake"), session=False)
    frames, expected = await follow(peer, recorded(name)), agent_frames(recorded(name))
    ours, theirs = (each[-1].get("result", {}).get("sessionId", "") for each in (frames, expected))
    assert json.dumps(frames).replace(ours, theirs) == json.dumps(expected)


async def test_same_options(recorded, launch, autojump_clock):
    recording = recorded("config-options")
    frames = await follow(await launch(), recording)
    answers = [frame for frame in agent_frames(recording) if "id" in frame]
    assert [frame for frame in frames if "id" in frame][:3] == answers[:3]


async def test_same_replay_and_list(recorded, launch, autojump_clock):
    peer = await reading_client(launch, doing(), CUSTOM)
    await peer.prompt("hello")
    peer.kernel.model = doing(lambda t: t.run("echo probe-42"))
    await peer.prompt("run")
    for name in ("prompt-edit", "permission-reject", "interaction-question"):
        peer.kernel.model = SCENES[name][0]
        await follow(peer, recorded(name))
    await peer.call("session/set_mode", sessionId=peer.session, modeId="yolo")
    peer.kernel.crash()
    await trio.sleep(1)
    again = await launch(peer.kernel, session=False, env=CUSTOM)
    again.session = peer.session
    frames = await follow(again, recording := recorded("load-replay"))
    assert shapes(frames) == shapes(agent_frames(recording))
    assert frames[-1] == recording[-1].frame
    [listed] = (await again.call("session/list"))["sessions"]
    assert listed.keys() == recorded("session-list")[-1].frame["result"]["sessions"][0].keys()


@pytest.mark.parametrize("name", [*SCENES, "harness-missing", "load-replay", "session-list"])
async def test_playing_maps_the_clients_ids(name, recorded, launch, autojump_clock):
    recording = recorded("handshake", name)
    peer = await launch(Kernel(play=recording), session=False)
    peer.choice = None
    for _, sender, frame in recording:
        if "id" in frame and ("method" in frame) == (sender == "client"):
            frame = frame | {"id": f"mine-{frame['id']}"}
        if sender == "client":
            seen = len(peer.frames)
            await peer.listen(1)
            assert len(peer.frames) == seen
            await peer.send(**frame)
        else:
            assert await peer.receive() == frame
    assert (await peer.call("session/prompt"))["code"] == -32601
