import json

import pytest
import trio

from agyproxy import Middleware, Place, Prompt, on
from agyproxy.antigravity.conversation.steps import Call, Status, Step, StepType, Subagent
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_tasks import Tasks
from antigravity_fix_tasks.rows import StoredBoard


@pytest.fixture
def home(scratch_home):
    return scratch_home / ".gemini"


def plan(seen):
    entries = seen.of_kind("plan")[-1]["entries"]
    return [(entry["content"], entry["status"]) for entry in entries]


def statuses(seen):
    return [status for _, status in plan(seen)]


async def three_tasks(turn):
    await turn.background("make", seconds=20)
    await turn.say("The tests passed and everything is completed.")
    await turn.subagent("Reviewer", lambda child: child.stall(40))
    await turn.timer(80, "Check")
    await turn.wait()
    await turn.stall(40)
    await turn.say(" Done.")


@on_mock_clock
async def test_problem():
    async with simulate(agent=Kernel(model=three_tasks)) as editor:
        reply = await editor.prompt("Go.")
    assert reply.seconds == 120
    assert not reply.of_kind("plan")


@pytest.mark.parametrize("mode", ["default", "yolo"])
@on_mock_clock
async def test_solution(mode, home):
    kernel = Kernel(model=three_tasks, home=home, telemetry=False)
    async with simulate(Tasks(), agent=kernel) as editor:
        await editor.set_mode(mode)
        for _ in range(2):
            reply = editor.prompt("Go.")
            await trio.sleep(19)
            names = ["Command: make", "Subagent: Reviewer", "Timer (80 s): Check"]
            assert plan(reply) == [(name, "in_progress") for name in names]
            await trio.sleep(2)
            assert statuses(reply) == ["completed", "in_progress", "in_progress"]
            await trio.sleep(30)
            assert statuses(reply) == ["completed", "completed", "in_progress"]
            await trio.sleep(60)
            assert statuses(reply) == ["completed"] * 3
            assert (await reply).seconds == 120
            assert reply.text.endswith("Done.")


@pytest.mark.parametrize(
    ("mode", "name"), [("default", "Subagent: Reviewer"), ("yolo", "Subagent")]
)
@on_mock_clock
async def test_without_a_database(mode, name):
    async with simulate(Tasks(), agent=Kernel(model=three_tasks, telemetry=False)) as editor:
        await editor.set_mode(mode)
        reply = editor.prompt("Go.")
        await trio.sleep(30)
        assert plan(reply) == [("Command: make", "completed"), (name, "in_progress")]
        assert statuses(await reply) == ["completed"] * 2


@on_mock_clock
async def test_a_damaged_database_leaves_the_frames(home):
    async with simulate(Tasks()) as editor:
        (folder := home / "antigravity-acp/conversations").mkdir(parents=True)
        (folder / f"{editor.session_id}.db").write_text("no database" * 100)
        reply = await editor.prompt("subagent 5")
    assert plan(reply) == [("Subagent: File Reader", "completed")]


@on_mock_clock
async def test_the_turn_outlasts_a_subagents_permission_request(home):
    async def child(turn):
        await turn.stall(4)
        await turn.run("ls", seconds=5)

    async def model(turn):
        await turn.subagent("Runner", child)
        await turn.say("Waiting", ". ", delay=3)
        await turn.wait()
        await turn.say("The answer.")

    async with simulate(Tasks(), agent=Kernel(model=model, home=home)) as editor:
        reply = await editor.prompt("Go.")
    assert reply.text == "Waiting. The answer."
    assert plan(reply) == [("Subagent: Runner", "completed")]
    assert {f["params"]["sessionId"] for f in editor.messages("session/update")} == {
        editor.session_id
    }


@pytest.mark.parametrize("ending", ["cancel", "crash", "failure"])
@on_mock_clock
async def test_work_that_is_cut_short_is_not_completed(ending, home):
    async def model(turn):
        await turn.background("make", seconds=20)
        await turn.subagent("Reviewer", lambda child: child.stall(40))
        await turn.timer(80, "Check")
        await turn.stall(6)
        await turn.fail("model")

    async with simulate(Tasks(), agent=Kernel(model=model, home=home)) as editor:
        reply = editor.prompt("Go.")
        await trio.sleep(5)
        if ending == "cancel":
            editor.cancel()
        elif ending == "crash":
            await editor.kill_agent()
        assert statuses(await reply) == ["pending"] * 3
        assert all(name.endswith("(stopped)") for name, _ in plan(reply))
        assert len(editor.agent.starts) == 1


@on_mock_clock
async def test_a_failed_command_is_not_completed():
    async with simulate(Tasks()) as editor:
        reply = await editor.prompt("background sleep 5; exit 2")
    assert plan(reply) == [("Command: sleep 5; exit 2 (failed with exit code 2)", "pending")]


@on_mock_clock
async def test_the_agents_own_plan_is_kept():
    async def model(turn):
        entry = {"content": "Build", "priority": "high", "status": "pending"}
        await turn.update({"sessionUpdate": "plan", "entries": [entry]})
        await turn.background("make", seconds=5)
        await turn.say("Started.")
        await turn.update({"sessionUpdate": "plan", "entries": [entry | {"status": "completed"}]})

    async with simulate(Tasks(), agent=Kernel(model=model)) as editor:
        reply = await editor.prompt("Go.")
    assert [[each["status"] for each in p["entries"]] for p in reply.of_kind("plan")] == [
        ["pending"],
        ["pending", "in_progress"],
        ["completed", "in_progress"],
        ["completed", "completed"],
    ]


@pytest.mark.parametrize(
    ("subagents", "names"),
    [
        (json.dumps([{"Role": "A"}, {"TypeName": "self"}]), ["Subagent: A", "Subagent: self"]),
        ("{broken", ["Subagent"]),
        ([5], ["Subagent"]),
    ],
)
@on_mock_clock
async def test_forms_of_the_launch(subagents, names):
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(Tasks(), agent=agent) as editor:
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        launch = {"title": "Run start_subagent?", "rawInput": {"Subagents": subagents}}
        agent.update("tool_call", toolCallId="t", **launch)
        agent.update("tool_call_update", toolCallId="t", status="completed")
        agent.end_turn(prompt)
        assert [name for name, _ in plan(await reply)] == names


async def test_the_engines_reports_on_subagents():
    def message(sender, text):
        return StepType.SYSTEM_MESSAGE, {"sender": sender, "text": text}

    def call(name, **arguments):
        return 132, {"call": Call("1", name, json.dumps(arguments))}

    rows = [
        (StepType.SUBAGENT, {"subagents": [Subagent("self", id, "", id) for id in "abcde"]}),
        message("a", "Subagent a has gone idle."),
        message("system", 'The subagent b (self) with id "b" encountered an error and has either'),
        call("manage_subagents", Action="kill", ConversationIds=["c"]),
        message("system", "Subagent d has gone idle. This was the subagent's most recent response"),
        message("system", "Subagent e has gone idle."),
        call("send_message", Recipient="e"),
    ]

    class Stored:
        async def steps_since(self, *_):
            return [Step(n, kind, Status.DONE, **more) for n, (kind, more) in enumerate(rows)]

    board = StoredBoard()
    await board.catch_up(Stored())
    assert [task.state for task in board.tasks] == [
        "running",
        "failed",
        "stopped",
        "done",
        "running",
    ]


@pytest.mark.parametrize("mode", ["default", "yolo"])
@on_mock_clock
async def test_left_alone(mode, home):
    async with simulate(Tasks(), agent=Kernel(home=home)) as editor:
        await editor.set_mode(mode)
        await editor.prompt("run sleep 30 ;; run cat schedule invoke_subagent ;; mcp cal schedule")
        await editor.prompt("sleep 100 ;; edit a b c")
        reply = editor.prompt("run sleep 30")
        await trio.sleep(5)
        editor.cancel()
        await reply
        if mode == "default":
            editor.permission = "deny"
            await editor.prompt("subagent ;; background sleep 5")
        assert not list(editor.traffic.made_or_changed())


@on_mock_clock
async def test_a_plain_turn_reads_no_database(home, monkeypatch):
    monkeypatch.setattr(StoredBoard, "catch_up", None)
    kernel = Kernel(model=lambda turn: turn.say(*"a" * 100, delay=0.1), home=home)
    async with simulate(Tasks(), agent=kernel) as editor:
        assert (await editor.prompt("Go.")).text == "a" * 100


@on_mock_clock
async def test_a_failure_in_any_words_stops_the_tasks(home):
    async def model(turn):
        await turn.subagent("Reviewer", lambda child: child.stall(40))
        await turn.fail("Ihr Guthaben ist aufgebraucht.", code=403)

    async with simulate(Tasks(), agent=Kernel(model=model, home=home)) as editor:
        assert plan(await editor.prompt("Go.")) == [("Subagent: Reviewer (stopped)", "pending")]


@on_mock_clock
async def test_a_follow_up_is_watched_too(home):
    class FollowsUp(Middleware):
        place = Place.FOLLOW_UP

        @on
        async def prompt(self, request: Prompt, forward):
            await forward(request)
            return await forward(request.follow_up("Go on."))

    turns = iter([lambda turn: turn.say("First."), three_tasks])
    kernel = Kernel(model=lambda turn: next(turns)(turn), home=home)
    async with simulate(Tasks(), FollowsUp(), agent=kernel) as editor:
        reply = editor.prompt("Go.")
        await trio.sleep(19)
        assert statuses(reply) == ["in_progress"] * 3
        assert statuses(await reply) == ["completed"] * 3


@on_mock_clock
async def test_what_is_sent_grows_in_proportion_to_the_commands():
    async def plan_bytes(count):
        async def model(turn):
            for number in range(count):
                await turn.background(f"make {number}", seconds=1, exit_code=int(number == 7))
                await turn.say("Started. ")

        async with simulate(Tasks(), agent=Kernel(model=model)) as editor:
            await editor.set_mode("yolo")
            reply = await editor.prompt("Go.")
        assert plan(reply)[1:] == [
            (f"In all: 0 running, {count - 1} done, 1 failed or stopped", "pending")
        ]
        assert plan(reply)[0][0].startswith("Command: make 7 (failed")
        return len(json.dumps(reply.of_kind("plan")))

    assert await plan_bytes(160) < 5 * await plan_bytes(40)


@pytest.mark.parametrize("name", ["Paseo", "vscode-acp-client"])
@on_mock_clock
async def test_an_editor_that_repeats_plans_gets_one_card_for_each_task(name, home):
    async with simulate(Tasks(), agent=Kernel(model=three_tasks, home=home), start=False) as editor:
        await editor.initialize(name)
        await editor.new_session()
        reply = editor.prompt("Go.")
        await trio.sleep(60)
        cards = [call for call in reply.tool_calls if call["toolCallId"].startswith("task-")]
        assert [(card["title"], card["status"]) for card in cards] == [
            ("Subagent: Reviewer", "completed"),
            ("Timer (80 s): Check", "in_progress"),
        ]
        await reply
    assert [call["status"] for call in reply.tool_calls] == ["completed"] * 4
    assert not reply.of_kind("plan")
