import itertools

import pytest
import trio

from agyproxy import Cancel, Middleware, Notice, Place, on
from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_loops import Loops


@pytest.fixture
def home(scratch_home):
    return scratch_home / ".gemini"


def repeating(*steps, times=30, pause=0.5, stubborn=False, first=None):
    """A model that takes these steps in turn, each given the round, until it is steered."""

    async def model(turn):
        if stubborn or "interrupted" not in turn.text:
            if first:
                await first(turn)
            for number, step in itertools.product(range(times), steps):
                await step(turn, number)
                await turn.stall(pause)
        await turn.say("Done.")

    return model


def run(command, output="", **more):
    return lambda turn, n: turn.run(command, output=output.format(n), **more)


def read(turn, n):
    return turn.read("notes.txt", content="alpha")


def new_edit(turn, n):
    return turn.edit("a.py", f"v{n}", f"v{n + 1}")


def mcp(tool, result):
    return lambda turn, n: turn.mcp("ci", tool, {"id": 1}, result=result.format(n))


async def play(model, home, *, mode="yolo", prompt="Go.", **simulation):
    async with simulate(Loops(), agent=Kernel(model=model, home=home), **simulation) as editor:
        await editor.set_mode(mode)
        reply = await editor.prompt(prompt)
    return reply, editor


def assert_not_stopped(reply, editor, warnings):
    assert (reply.stop_reason, reply.text, len(reply.notices)) == ("end_turn", "Done.", warnings)
    assert not editor.agent.requests("session/cancel")


@on_mock_clock
async def test_problem():
    async with simulate() as editor:
        assert len((await editor.prompt("loop 150")).tool_calls) == 150


LOOPS = {
    "command": ([run("make", "No makefile.", exit_code=2)], 25),
    "read": ([read], 8),
    "mcp": ([mcp("search", "No results.")], 25),
    "edit": ([lambda turn, n: turn.edit("a", "x", "y")], 8),
    "two": ([read, run("git status", "clean")], 50),
    "undo": ([lambda t, n: t.edit("a", "x", "y"), lambda t, n: t.edit("a", "y", "x")], 10),
    "four": ([read, run("ls"), run("pwd"), mcp("search", "none")], 100),
    "words of waiting": ([run("sleep 1; gh run view", "status: pending")], 25),
    "a read with such words": ([lambda t, n: t.read("status.log", content="still running")], 8),
}


@pytest.mark.parametrize("name", LOOPS)
@on_mock_clock
async def test_a_loop_is_interrupted_and_the_model_asked(name, home):
    steps, calls = LOOPS[name]
    reply, editor = await play(repeating(*steps), home, prompt="Poll it, and wait until 20 times.")
    assert (reply.stop_reason, reply.text) == ("end_turn", "Done.")
    assert [call["status"] for call in reply.tool_calls] == ["completed"] * calls
    assert reply.notices[-1].startswith("Stopping a loop")
    assert ["8 times" in each for each in reply.notices[:-1]] == [True] * (calls >= 25)
    assert "you may go on" in editor.agent.prompts[1].text
    assert "stay stopped" in editor.agent.prompts[1].text


@pytest.mark.parametrize("name", ["command", "mcp", "edit", "two"])
@on_mock_clock
async def test_calls_that_the_user_approves_one_by_one_do_not_count(name, home):
    assert_not_stopped(*await play(repeating(*LOOPS[name][0]), home, mode="default"), warnings=0)


@on_mock_clock
async def test_an_editor_that_approves_by_itself_is_not_the_user():
    async with simulate(Loops(), agent=Kernel(model=repeating(run("ls"))), start=False) as editor:
        await editor.initialize("avante.nvim")
        await editor.new_session()
        assert len((await editor.prompt("Go.")).tool_calls) == 25


@on_mock_clock
async def test_a_second_loop_ends_the_turn_and_the_next_starts_afresh():
    kernel = Kernel(model=repeating(run("ls"), stubborn=True, times=200))
    async with simulate(Loops(), agent=kernel) as editor:
        await editor.set_mode("yolo")
        for _ in range(2):
            reply = await editor.prompt("Go.")
            assert (reply.stop_reason, len(reply.tool_calls)) == ("max_turn_requests", 125)
            assert (len(reply.notices), reply.text) == (4, "")
        answers = [c.frame.body.get("result", {}) for c in editor.traffic.crossings if c.inbound]
        totals = [each["usage"]["totalTokens"] for each in answers if "usage" in each]
        assert reply.result["usage"]["totalTokens"] == sum(totals[2:])
        assert (await editor.load()).user_messages == ["Go.", "Go."]


@pytest.mark.parametrize("changing", [False, True])
@on_mock_clock
async def test_reads_through_the_editor(changing, home):
    async def serve_reads():
        for number in itertools.count():
            content = f"line {number * changing}"
            editor.answer(await editor.next("fs/read_text_file"), {"content": content})

    kernel, offer = Kernel(model=repeating(read), home=home), {"fs": {"readTextFile": True}}
    async with simulate(Loops(), agent=kernel, capabilities=offer) as editor:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve_reads)
            reply = await editor.prompt("Go.")
            nursery.cancel_scope.cancel()
        assert (len(reply.tool_calls), len(reply.notices)) == ((30, 0) if changing else (8, 1))


HEALTHY = {
    "changing output": [run("wc -l log", "{} log")],
    "changing MCP results": [mcp("next_row", "row {}")],
    "polling with timers": [lambda turn, n: turn.timer(0.1), run("ls out", "No such file")],
    "paging": [lambda turn, n: turn.read("a", content="x", lines=(n, n + 1))],
    "paging two files": [
        lambda turn, n, name=name: turn.read(name, content="x", lines=(n, n + 1)) for name in "ab"
    ],
    "a file that grows": [lambda turn, n: turn.read("log", content="x" * (n + 1))],
    "many edits": [new_edit],
    "many new versions": [lambda turn, n: turn.create("a", f"v{n}")],
    "edit and test": [new_edit, run("pytest", "1 failed", exit_code=1)],
    "questions": [lambda turn, n: turn.ask("More?", "yes", "no")],
}


@pytest.mark.parametrize("mode", ["default", "yolo"])
@pytest.mark.parametrize("name", HEALTHY)
@on_mock_clock
async def test_left_alone(name, mode, home):
    reply, editor = await play(repeating(*HEALTHY[name], times=14), home, mode=mode)
    assert_not_stopped(reply, editor, warnings=0)
    assert not list(editor.traffic.made_or_changed())


@pytest.mark.parametrize(
    "prompt", ["Ejecuta el test 10 veces.", "Run the test 10x.", "Yes.", "テストを10回実行して"]
)
@pytest.mark.parametrize("step", [run("pytest -q"), run("git stash drop -q"), mcp("pop", "ok")])
@pytest.mark.parametrize(("times", "warnings"), [(7, 0), (10, 1), (24, 1)])
@on_mock_clock
async def test_repeats_that_the_user_asked_for_all_run(prompt, step, times, warnings, home):
    reply, editor = await play(repeating(step, times=times), home, prompt=prompt)
    assert_not_stopped(reply, editor, warnings)
    assert len(reply.tool_calls) == times


@on_mock_clock
async def test_the_model_may_go_on_after_the_note(home):
    left = list(range(60))

    async def model(turn):
        while left:
            await turn.run("git stash drop -q")
            left.pop()
            await turn.stall(0.5)

    reply, _ = await play(model, home, prompt="Lösche meine 60 Stashes.")
    assert (reply.stop_reason, len(reply.tool_calls)) == ("end_turn", 60)


@pytest.mark.parametrize("step", [read, new_edit, mcp("search", "row {}")])
@on_mock_clock
async def test_summaries_alone_only_warn(step):
    assert_not_stopped(*await play(repeating(step), None), warnings=1)


@on_mock_clock
async def test_a_damaged_database_only_warns(home):
    async with simulate(Loops(), agent=Kernel(model=repeating(read))) as editor:
        (folder := home / "antigravity-acp/conversations").mkdir(parents=True)
        (folder / f"{editor.session_id}.db").write_text("no database" * 100)
        assert_not_stopped(await editor.prompt("Go."), editor, warnings=1)


@pytest.mark.parametrize(
    "work",
    [
        lambda turn: turn.background("make", seconds=100),
        lambda turn: turn.subagent("Thinker", lambda child: child.stall(100)),
    ],
)
@on_mock_clock
async def test_background_work_is_not_cancelled(work, home):
    assert_not_stopped(*await play(repeating(run("ls"), first=work), home), warnings=2)


@on_mock_clock
async def test_a_subagent_that_has_ended_protects_no_loop(home):
    model = repeating(run("ls"), first=lambda turn: turn.subagent("Quick", lambda c: c.stall(1)))
    reply, _ = await play(model, home)
    assert reply.notices[-1].startswith("Stopping a loop")


@pytest.mark.parametrize("mode", ["default", "yolo"])
@on_mock_clock
async def test_subagents_do_not_share_a_count(mode, home):
    model = repeating(lambda t, n: t.subagent(f"Helper {n}", lambda c: c.run("ls")), times=14)
    assert_not_stopped(*await play(model, home, mode=mode), warnings=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("delay", [None, 0.005, 0.013, 0.02, 3.52])
@on_mock_clock
async def test_a_cancel_during_a_loop_break_gives_one_cancelled_answer(delay, seed):
    kernel = Kernel(model=repeating(run("ls"), stubborn=True))
    async with simulate(Loops.configured(patience=8), agent=kernel) as editor:
        await editor.set_mode("yolo")
        reply = editor.prompt("Go.")
        await editor.until(lambda: reply.notices)
        if delay:
            await trio.sleep(delay)
        editor.cancel()
        await trio.sleep(60)
    assert [
        f["result"]["stopReason"] for f in editor.received if "usage" in f.get("result", ())
    ] == ["cancelled"]
    if (delay or 0) < kernel.cancel_delay:
        assert len(kernel.prompts) == 1


@on_mock_clock
async def test_another_fix_that_interrupts_is_not_overruled():
    class Interrupts(Middleware):
        place = Place.QUEUE

        @on
        def interrupt(self, notice: Notice) -> None:
            self.send(Cancel(session_id=notice.session_id))

    async with simulate(
        Interrupts(), Loops.configured(patience=8), agent=Kernel(model=repeating(run("ls")))
    ) as editor:
        await editor.set_mode("yolo")
        assert (await editor.prompt("Go.")).stop_reason == "cancelled"
        assert len(editor.agent.prompts) == 1


@pytest.mark.parametrize(
    ("call", "calls"),
    [
        ({"name": "view_file", "kind": "read"}, 8),
        ({"name": "pop", "kind": "other", "_meta": {"mcp": {"server": "s", "tool": "pop"}}}, 25),
        ({"name": "manage_task", "kind": "other"}, 30),
    ],
)
@on_mock_clock
async def test_the_engine_channels_frames_need_no_database(call, calls):
    async with simulate(Loops(), agent=(agent := ScriptedAgent("agyproxy-engine"))) as editor:
        editor.prompt("Go.")
        await agent.next("session/prompt")
        result = [{"type": "content", "content": {"type": "text", "text": "same"}}]
        for number in range(1, 31):
            id = f"call_{number}"
            agent.update("tool_call", toolCallId=id, title="Title", rawInput={"a": 1}, **call)
            agent.update("tool_call_update", toolCallId=id, status="completed", content=result)
            await trio.sleep(1)
            if agent.messages("session/cancel"):
                break
        assert number == calls


@on_mock_clock
async def test_a_dialog_that_races_the_stop_is_released():
    agent = ScriptedAgent("antigravity-acp")
    async with simulate(Loops.configured(patience=8), agent=agent) as editor:
        editor.permission = None
        reply = editor.prompt("Go.")
        prompt = await agent.next("session/prompt")
        early = agent.ask_permission()
        for id in "12345678":
            agent.update("tool_call", toolCallId=id, title="ls")
            output = {"combinedOutput": "a", "exitCode": 0}
            agent.update("tool_call_update", toolCallId=id, status="completed", rawOutput=output)
        await agent.next("session/cancel")
        for asked in (early, agent.ask_permission()):
            assert (await agent.answer_to(asked))["result"] == {"outcome": {"outcome": "cancelled"}}
        # The model got to its end before the cancel did, so there is nothing to steer.
        agent.end_turn(prompt)
        assert (await reply).stop_reason == "end_turn"
        assert len(editor.messages("$/cancel_request")) == 1
