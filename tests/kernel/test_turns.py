import pytest
import trio

from agyproxy.testing.kernel import FAILURES, Kernel

HEALTHY = (
    "say a;;think b;;stream 3;;status;;history;;run echo a;;background sleep 5;;read;;edit;;create"
    ";;ask;;mcp;;subagent;;timer;;loop 2;;leak;;latex;;mermaid;;sleep 1;;deaf 1;;empty;;compact"
    ";;junk;;flood 3"
)


@pytest.mark.parametrize("profile", ["1.5", "1.2.1"])
async def test_every_call_is_closed_and_the_turn_can_be_replayed(
    launch, tmp_path, profile, autojump_clock
):
    peer = await launch(Kernel(profile, home=tmp_path))
    assert (await peer.prompt(HEALTHY))["stopReason"] == "end_turn"
    assert "Cannot follow" not in peer.text
    last = {u["toolCallId"]: u["status"] for u in peer.updates("tool_call", "tool_call_update")}
    assert set(last.values()) == {"completed", "failed"}
    assert peer.junk == [b"Opening in existing browser session."]
    await peer.open("session/load", peer.session)
    assert "Running schedule" in [call["title"] for call in peer.updates("tool_call")]
    assert bool(peer.updates("agent_thought_chunk")) == bool(peer.text) == (profile == "1.5")


@pytest.mark.parametrize("text", ["sleep soon", "sleep -1", "edit a", "fail x", "mcp a b []"])
async def test_a_bad_directive_is_explained(launch, text, autojump_clock):
    peer = await launch()
    await peer.prompt(text)
    assert peer.text.startswith(f"Cannot follow `{text}`")


@pytest.mark.parametrize("kind", FAILURES)
async def test_failures_look_like_success(launch, kind, autojump_clock):
    peer = await launch()
    assert await peer.prompt(f"fail {kind}") == {"stopReason": "end_turn"}
    assert peer.text == FAILURES[kind]
    await peer.prompt("next")
    assert peer.text == (FAILURES[kind] if kind in ("engine", "checkpoint") else "next")
    await peer.open("session/resume", peer.session)
    await peer.prompt("next")
    assert peer.text == (FAILURES[kind] if kind == "checkpoint" else "next")


@pytest.mark.parametrize("text", ["idle", "hang quota", "deaf", "freeze"])
async def test_turns_that_even_a_cancel_does_not_end(launch, text, autojump_clock):
    peer = await launch(Kernel(telemetry=True))
    await peer.begin(text)
    await peer.listen(1)
    peer.frames = []
    await peer.cancel()
    await peer.listen(1000)
    assert peer.frames == []
    assert (b"STATE_FULLY_IDLE" in peer.stderr) == (text in ("idle", "hang quota"))


@pytest.mark.parametrize("text", ["sleep", "retry", "ask", "run ls", "timer 99", "compact 99"])
async def test_a_cancel_ends_the_turn(launch, text, autojump_clock):
    peer = await launch()
    peer.choice = None
    prompt = await peer.begin(text)
    await peer.listen(1)
    await peer.cancel()
    assert (await peer.answer(prompt))["stopReason"] == "cancelled"
    assert peer.text.endswith("The request was cancelled by the client.")
    await peer.open("session/resume", peer.session)
    await peer.prompt("next")
    assert peer.text == "next"


async def test_an_old_question_outlasts_a_cancel(launch, autojump_clock):
    peer = await launch(Kernel("1.2.1"))
    peer.choice = None
    prompt = await peer.begin("ask")
    await peer.listen(1)
    await peer.cancel()
    await peer.listen(100)
    assert peer.frames[-1]["method"] == "session/request_permission"
    await peer.send(id=0, result={"outcome": {"outcome": "cancelled"}})
    assert await peer.answer(prompt) == {"stopReason": "cancelled"}


async def test_a_prompt_right_after_a_cancel_collides(launch, autojump_clock):
    peer = await launch()
    await peer.begin("sleep")
    await peer.listen(1)
    await peer.cancel()
    assert (await peer.prompt("next"))["stopReason"] == "end_turn"
    assert "Concurrent receive_steps()" in peer.text


async def test_a_subagents_call_splits_a_sentence(launch, autojump_clock):
    peer = await launch()
    await peer.prompt("subagent")
    kinds = [update["sessionUpdate"] for update in peer.updates("agent_message_chunk", "tool_call")]
    assert kinds[1:4] == ["agent_message_chunk", "tool_call", "agent_message_chunk"]


async def test_a_long_prompt_is_cut_between_characters(launch, autojump_clock):
    peer = await launch()
    await peer.prompt("a" + "é" * 100_000)
    assert peer.kernel.prompts[0].text == "a" + "é" * 95_999


async def test_a_slow_mcp_call_fails_after_three_minutes(launch, autojump_clock):
    async def model(turn):
        await turn.say(await turn.mcp("probe", "slow", seconds=999))

    peer = await launch(Kernel(model=model))
    await peer.prompt("go")
    assert (trio.current_time(), peer.updates("tool_call_update")[-1]["status"]) == (180, "failed")


@pytest.mark.parametrize(("text", "status"), [("crash", 1), ("crash -11", -11), ("half", -9)])
async def test_a_crash_closes_the_streams(launch, text, status, autojump_clock):
    peer = await launch()
    with pytest.raises(EOFError):
        await peer.prompt(f"say partial ;; {text}")
    assert (peer.text, peer.kernel.starts[0].status) == ("partial", status)


async def test_stderr_can_be_silent(launch, autojump_clock):
    peer = await launch(Kernel(glog=False, telemetry=False))
    await peer.prompt("run ls")
    assert peer.stderr == b""
