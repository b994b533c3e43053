import pytest
import trio

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate, transcript
from antigravity_fix_ordering import Ordering
from antigravity_fix_ordering.demo import model as interrupted_by_subagent


def kinds(frames):
    return [f.get("params", {}).get("update", {}).get("sessionUpdate", "answer") for f in frames]


@on_mock_clock
async def test_problem():
    async with simulate(agent=Kernel(model=interrupted_by_subagent)) as editor:
        assert kinds(editor.received[1:]) == ["usage_update", "available_commands_update", "answer"]
        await editor.prompt("hi")
        assert "agent: See [the gu" in transcript(editor.received, editor.sent)


@pytest.mark.parametrize("seed", range(10))
@on_mock_clock
async def test_early_updates_follow_their_sessions_id_at_once(seed):
    async with simulate(Ordering(), start=False) as editor:
        await editor.initialize()
        for _ in range(3):
            editor.start("session/new", {"cwd": "/work", "mcpServers": []})
        await editor.idle()
        announced = set()
        for frame in editor.received[1:]:
            if "result" in frame:
                announced.add(frame["result"]["sessionId"])
            else:
                assert frame["params"]["sessionId"] in announced
        assert (len(announced), len(editor.received)) == (3, 10)


@on_mock_clock
async def test_a_subagents_call_waits_for_the_end_of_the_sentence():
    async with simulate(Ordering(), agent=Kernel(model=interrupted_by_subagent)) as editor:
        await editor.prompt("hi")
        assert transcript(editor.received, editor.sent)[-4:-1] == [
            "agent: See [the guide](docs/guide.md) for more.",
            "tool: Running view_file (in_progress)",
            "tool: Running view_file (completed)",
        ]


async def interrupt_a_sentence(editor, title="Running invoke_subagent"):
    agent = editor.agent
    editor.prompt("hi")
    await agent.next("session/prompt")
    agent.update("tool_call", toolCallId="parent", title=title)
    agent.say("Half a sen")
    agent.update("tool_call", toolCallId="t1", title="ls")
    await editor.idle()
    return agent


def shown(editor):
    return len(editor.seen().tool_calls) == 2


@pytest.mark.parametrize(("talking", "seconds"), [(False, 0.25), (True, 1.5)])
@on_mock_clock
async def test_the_hold_is_short_even_if_the_sentence_never_ends(talking, seconds):
    async with simulate(Ordering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent = await interrupt_a_sentence(editor)
        while not shown(editor):
            agent.say(*["and on"] * talking)
            await trio.sleep(0.01)
        assert trio.current_time() == pytest.approx(seconds, abs=0.03)


@on_mock_clock
async def test_a_permission_request_never_overtakes_its_tool_call():
    async with simulate(Ordering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent = await interrupt_a_sentence(editor)
        assert not shown(editor)
        agent.ask_permission("t1")
        await editor.next("session/request_permission")
        assert editor.received[-2]["params"]["update"]["toolCallId"] == "t1"


@on_mock_clock
async def test_a_turn_without_subagents_is_left_alone():
    async with simulate(Ordering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        await interrupt_a_sentence(editor, title="Running view_file")
        assert shown(editor)


@on_mock_clock
async def test_other_sessions_go_on_while_one_is_created():
    async with simulate(Ordering(), agent=(agent := ScriptedAgent("antigravity-acp"))) as editor:
        del agent.results["session/new"]
        editor.start("session/new", {"cwd": "/work", "mcpServers": []})
        request = await agent.next("session/new") and await agent.next("session/new")
        agent.say("known")
        agent.say("unknown", session_id="s9")
        await editor.idle()
        assert (editor.seen("s1").text, editor.seen("s9").text) == ("known", "")
        agent.refuse(request, "No.")
        await editor.idle()
        assert editor.seen("s9").text == "unknown"


@on_mock_clock
async def test_a_tool_call_does_not_move_behind_the_next_message():
    async with simulate(Ordering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent = await interrupt_a_sentence(editor)
        agent.update("agent_message_chunk", content={"type": "text", "text": "New"}, messageId="m2")
        await editor.idle()
        assert kinds(editor.received[-2:]) == ["tool_call", "agent_message_chunk"]


@pytest.mark.parametrize("overtakes", [False, True])
@on_mock_clock
async def test_a_subagents_read_through_the_editor_leaves_the_sentence_whole(overtakes):
    kernel, files = Kernel(fs_overtakes=overtakes), {"/work/notes.txt": "alpha"}
    async with simulate(Ordering(), agent=kernel, files=files) as editor:
        reply = await editor.prompt("subagent")
    shown = "".join(
        "<call>" if "toolCallId" in each else each.get("content", {}).get("text", "")
        for each in reply.updates
    )
    assert "[the notes](notes.txt) now. <call>" in shown
    assert editor.messages("fs/read_text_file")


@on_mock_clock
async def test_the_turns_answer_does_not_overtake_a_waiting_call():
    async with simulate(Ordering(), agent=ScriptedAgent("antigravity-acp")) as editor:
        agent = await interrupt_a_sentence(editor)
        agent.end_turn(agent.messages("session/prompt")[0])
        await editor.idle()
        assert kinds(editor.received[-2:]) == ["tool_call", "answer"]
