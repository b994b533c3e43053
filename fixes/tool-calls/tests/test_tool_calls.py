import pytest
import trio

from agyproxy import AGENT, EDITOR, dig
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_tool_calls import ToolCalls
from antigravity_fix_tool_calls.output import MAX_CHARACTERS, command_output


def statuses(seen):
    return [call["status"] for call in seen.tool_calls]


def text_of(call):
    return call["content"][0]["content"]["text"]


def untitled(traffic, side, inbound):
    frames = [c.frame.body for c in traffic.crossings if (c.side, c.inbound) == (side, inbound)]
    updates = filter(None, (dig(frame, "params", "update") for frame in frames))
    return [{key: value for key, value in each.items() if key != "title"} for each in updates]


async def abandon_calls(editor, agent, end):
    reply = editor.prompt("Go.")
    prompt = await agent.next("session/prompt")
    agent.update("tool_call", toolCallId="a", title="make", status="in_progress")
    diff = {"type": "diff", "path": "/a", "newText": "x"}
    agent.update("tool_call", toolCallId="b", title="Edit?", status="pending", content=[diff])
    end(prompt)
    return await reply


@on_mock_clock
async def test_problem():
    async with simulate() as editor:
        assert statuses(await editor.prompt("create a.txt x")) == ["failed", "completed"]
        assert "content" not in (await editor.prompt("run echo hi")).tool_calls[0]
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(agent=agent) as editor:
        reply = await abandon_calls(editor, agent, agent.end_turn)
        assert statuses(reply) == ["in_progress", "pending"]


@on_mock_clock
async def test_a_new_file_is_one_completed_call_with_its_diff():
    async with simulate(ToolCalls()) as editor:
        reply = await editor.prompt("create a.txt x ;; create a.txt y ;; edit a.txt y z")
    assert statuses(reply) == ["completed"] * 3
    assert [call["content"][0]["newText"] for call in reply.tool_calls] == ["x", "y", "z"]
    assert len(reply.of_kind("tool_call")) == 3


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"path": "/a", "status": "failed"}, [("failed", "Disk full")]),
        (
            {"path": "/other", "status": "completed"},
            [("failed", "Never"), ("completed", "Disk full")],
        ),
    ],
)
@on_mock_clock
async def test_a_write_that_failed_or_never_ran_is_not_completed(second, expected):
    async def model(turn):
        call = {
            "toolCallId": "1",
            "title": "Create?",
            "kind": "edit",
            "locations": [{"path": "/a"}],
        }
        await turn.update({"sessionUpdate": "tool_call", "status": "pending", **call})
        options = [{"optionId": "allow", "name": "Allow", "kind": "allow_once"}]
        await turn.request("session/request_permission", {"toolCall": call, "options": options})
        call |= {"toolCallId": "2", "locations": [{"path": second["path"]}]}
        await turn.update({"sessionUpdate": "tool_call", "status": "in_progress", **call})
        for id, status, output in ("2", second["status"], "Disk full"), ("1", "failed", "Never"):
            closing = {"toolCallId": id, "status": status, "rawOutput": output}
            await turn.update({"sessionUpdate": "tool_call_update", **closing})

    async with simulate(ToolCalls(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("Go.")
    assert [(call["status"], call["rawOutput"]) for call in reply.tool_calls] == expected


@on_mock_clock
async def test_output_is_content_live_and_on_replay():
    async with simulate(ToolCalls()) as editor:
        reply = await editor.prompt("run echo hi && exit 3")
        for seen in (reply, await editor.load()):
            [call] = seen.tool_calls
            assert text_of(call) == "```\nhi\n```\n\nExit code 3"
            assert call["rawOutput"]["combinedOutput"] == "hi\r\n"


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("```\r\n# no heading\r\n", "````\n```\n# no heading\n````"),
        ("\x1b[31mred\x1b[0m\r\n10%\r100%\r\n", "```\nred\n100%\n```"),
        ("\r\n", ""),
        (None, ""),
    ],
)
def test_output_stays_text(output, shown):
    assert command_output({"combinedOutput": output, "exitCode": 0}) == shown


def test_long_output_keeps_its_end():
    shown = command_output({"combinedOutput": "x" * 10**6 + "end"})
    assert shown.startswith("The last 50,000 of 1,000,003")
    assert shown.endswith("end\n```")
    assert len(shown) < MAX_CHARACTERS + 100


@on_mock_clock
async def test_a_background_command_stays_running_while_the_model_goes_on():
    async def model(turn):
        await turn.background("make", seconds=60, output="built\n")
        await turn.think("Meanwhile.")
        await turn.say("Started.")
        await turn.read("a")

    async with simulate(ToolCalls(), agent=Kernel(model=model)) as editor:
        reply = editor.prompt("Go.")
        await trio.sleep(59)
        assert (statuses(reply), reply.result) == (["in_progress", "completed"], None)
        assert statuses(await reply) == ["completed", "completed"]


@pytest.mark.parametrize("ending", ["end_turn", "cancelled", "error", "crash"])
@on_mock_clock
async def test_no_call_is_open_when_the_answer_arrives(ending):
    def end(prompt):
        if ending == "error":
            agent.refuse(prompt, "Broken")
        elif ending == "crash":
            agent.crash()
        else:
            agent.end_turn(prompt, ending)

    agent = ScriptedAgent("antigravity-acp")
    async with simulate(ToolCalls(), agent=agent) as editor:
        reply = await abandon_calls(editor, agent, end)
    assert statuses(reply) == ["failed", "failed"]
    assert reply.tool_calls[1]["content"][0]["type"] == "diff"


@on_mock_clock
async def test_an_overlapping_prompt_does_not_close_the_calls_of_the_running_one():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(ToolCalls(), agent=agent) as editor:
        first = editor.prompt("One.")
        prompt = await agent.next("session/prompt")
        assert statuses(await abandon_calls(editor, agent, agent.end_turn))[0] == "in_progress"
        agent.end_turn(prompt)
        assert statuses(await first) == ["failed", "failed"]


@pytest.mark.parametrize("mode", ["default", "yolo"])
@on_mock_clock
async def test_left_alone_but_for_the_titles(mode):
    async with simulate(ToolCalls()) as editor:
        await editor.set_mode(mode)
        await editor.prompt("edit a b c ;; read a ;; mcp s t ;; ask ;; run true ;; subagent")
        editor.permission = "deny"
        reply = await editor.prompt("create a.txt x")
        assert statuses(reply) == ["failed" if mode == "default" else "completed"]
        assert untitled(editor.traffic, EDITOR, False) == untitled(editor.traffic, AGENT, True)


@on_mock_clock
async def test_other_agents_are_left_alone():
    agent = ScriptedAgent()
    async with simulate(ToolCalls(), agent=agent) as editor:
        reply = await abandon_calls(editor, agent, agent.end_turn)
    assert statuses(reply) == ["in_progress", "pending"]
