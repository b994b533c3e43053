"""Every recording of the real `agy` gives the right ACP turn."""

import json

import pytest

from agyproxy.antigravity.channels.stream_json.store import Record


@pytest.fixture
def play(agy, recordings, monkeypatch):
    def play(name):
        monkeypatch.setenv("STAND_IN_PLAY", str(recordings / f"agy-cli-captures/{name}.ndjson"))
        return agy.editor()

    return play


def usage(input, output, thought, cached):
    return {
        "inputTokens": input,
        "outputTokens": output,
        "thoughtTokens": thought,
        "cachedReadTokens": cached,
        "totalTokens": input + output,
    }


def test_no_recording_is_left_out(recordings):
    for file in (recordings / "agy-cli-captures").glob("*.ndjson"):
        if "event" in json.loads(file.read_text().splitlines()[0]):
            assert "test_" + file.stem.partition("-")[2].replace("-", "_") in globals()


async def test_text(play):
    async with play("1.1.14-text") as editor:
        reply = await editor.prompt("ping")
    assert (reply.text, reply.notices, reply.tool_calls) == ("pong\n", [], [])
    assert reply.result == {"stopReason": "end_turn", "usage": usage(15575, 20, 19, 0)}


async def test_bad_model(play):
    async with play("1.1.14-bad-model") as editor:
        reply = await editor.prompt("ping")
    assert reply.error["message"].startswith("The model request failed: invalid model selection")
    assert (reply.error["code"], reply.updates) == (-32603, [])


async def test_quota(play):
    async with play("1.1.14-quota") as editor:
        reply = await editor.prompt("ping")
    assert "Resets in 100h25m46s" in reply.error["message"]
    assert (reply.error["data"]["kind"], reply.updates) == ("quota", [])
    assert reply.error["data"]["resets"] == "in 100h25m46s"


async def test_edit(play):
    async with play("1.5.9-edit") as editor:
        await editor.set_mode("yolo")
        reply = await editor.prompt("add world")
    path = "/home/user/project/hello.txt"
    assert [(call["kind"], call["status"], call["locations"]) for call in reply.tool_calls] == [
        (kind, "completed", [{"path": path}]) for kind in ("read", "edit", "read")
    ]
    assert reply.tool_calls[2]["content"][0]["content"]["text"] == "3 lines, 13 bytes"
    assert reply.text == (
        f"I have updated [hello.txt](file://{path}) to include `world` on the second line.\n"
    )
    assert reply.result == {"stopReason": "end_turn", "usage": usage(16510, 160, 0, 24272)}
    assert reply.notices == []


async def test_resume(play, agy):
    id, conversation = "0" * 36, "00000000-0000-4000-8000-000000000005"
    Record(id, str(agy.workspace), conversation=conversation).save()
    async with play("1.5.9-resume") as editor:
        await editor.resume(id)
        reply = await editor.prompt("again")
    assert f"--conversation={conversation}" in agy.logged("argv")[0]
    assert reply.text == "PONG\n"
    assert reply.result == {"stopReason": "end_turn", "usage": usage(2254, 2, 0, 8715)}


async def test_two_turns(play, agy):
    async with play("1.5.13-two-turns") as editor:
        await editor.set_mode("yolo")
        replies = [await editor.prompt("one"), await editor.prompt("two")]
    for reply in replies:
        assert reply.text == "Finished.\n"
        assert reply.result == {"stopReason": "end_turn", "usage": usage(11, 7, 0, 0)}
    assert len(agy.logged("argv")) == 1


async def test_denied(play):
    async with play("1.5.13-denied") as editor:
        reply = await editor.prompt("write a file")
    (call,) = reply.tool_calls
    assert (call["title"], call["kind"]) == ("echo hi > in-workspace.txt", "execute")
    assert call["status"] == "failed"
    assert "denied permission" in call["content"][0]["content"]["text"]
    assert reply.notices[0].startswith("The turn ended early: agy refused Bash.")
    assert (reply.text, reply.stop_reason) == ("", "end_turn")


async def test_sigint(play):
    async with play("1.5.13-sigint") as editor:
        reply = editor.prompt("think")
        # The only sign of life before the interruption: this agy approves all, unasked.
        await editor.until(lambda: reply.notices)
        editor.cancel()
        await reply
    assert (reply.result, reply.text) == ({"stopReason": "cancelled"}, "")
