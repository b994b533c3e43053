"""`steering`, `questions`, `hangs` and `empty-turns` on the real engine."""

import pytest
import trio

from tests.engine import samples
from tests.engine.model import Call, HttpError, Reply, Stall, Thought, ask_question, run_command
from tests.engine.rig import RpcError

oldest_and_newest = pytest.mark.parametrize("version", ["0.1.16", "0.1.22"])
COMPACTING = ("--compact-at", "8000")
DONE_CH = "could not find doneCh for checkpoint"
MARK = "> **agyproxy:** "


def start(nursery, editor, session, text):
    """Prompt in the background. The list gets the turn when it ends."""
    ended = []

    @nursery.start_soon
    async def prompt():
        ended.append(await editor.prompt(session, text))

    return ended


def asks(frame):
    return frame.get("method") == "session/request_permission"


def reply_of(turn):
    texts = [update["content"]["text"] for update in turn.of("agent_message_chunk")]
    return "".join(text for text in texts if MARK not in text)


async def outcome(editor, session, text):
    """The turn's text, or its error."""
    try:
        return (await editor.prompt(session, text)).text
    except RpcError as error:
        return error.args[0]


async def is_disconnected(editor, session):
    """The first prompts to meet a closing connection may end with nothing, or an earlier error."""
    with trio.move_on_after(30):
        while "received 1000 (OK)" not in await outcome(editor, session, "Again."):
            pass
        return True
    return False


async def test_problem_a_prompt_during_a_turn(rig, model):
    model.script(Reply("One. ", stall := Stall()), "Two.")
    async with rig.direct() as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()
        start(nursery, editor, session, "First.")
        await editor.update(sessionUpdate="agent_message_chunk")
        assert "Concurrent receive_steps()" in (await editor.prompt(session, "Second.")).text
        stall.release()


async def test_a_prompt_during_a_turn_is_queued(rig, model):
    model.script(Reply("One. ", stall := Stall()), "Two.")
    async with rig.proxied("--only", "steering") as editor:
        session = await editor.new_session()
        async with trio.open_nursery() as nursery:
            first = start(nursery, editor, session, "First.")
            await editor.update(sessionUpdate="agent_message_chunk")
            second = start(nursery, editor, session, "Second.")
            await editor.frame(lambda frame: "is queued" in str(frame))
            stall.release()
    assert (reply_of(first[0]), reply_of(second[0])) == ("One. ", "Two.")
    assert model.requests[-1].prompts == ["First.", "Second."]


async def test_a_side_question_and_the_way_back(rig, model):
    model.script(Reply("One. ", Stall()), "Because. ", "Two.")
    async with rig.proxied("--only", "steering,cancel") as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()
        start(nursery, editor, session, "Count.")
        await editor.update(sessionUpdate="agent_message_chunk")
        assert reply_of(await editor.prompt(session, "/btw why?")) == "Because. Two."
    task, question, way_back = model.requests[-1].prompts
    assert (task, question[:9]) == ("Count.", "/btw why?")
    assert "Take up the task" in way_back


async def test_problem_a_typed_answer_does_not_release_a_question(rig, model):
    model.script(ask_question("Which colour?", "red", "blue"), "Green it is.")
    async with rig.direct() as editor, trio.open_nursery() as nursery:
        editor.permission = lambda params: None
        session = await editor.new_session()
        first = start(nursery, editor, session, "Paint.")
        await editor.frame(asks)
        start(nursery, editor, session, "Green.")
        await trio.sleep(2)  # There is no event for nothing happening.
        assert (first, len(model.requests)) == ([], 1)
        nursery.cancel_scope.cancel()


@oldest_and_newest
@pytest.mark.parametrize(
    "fixes", ["questions", "questions,steering,cancel,errors,hangs,empty-turns"]
)
async def test_a_typed_message_answers_a_question_and_refuses_a_command(rig, model, fixes):
    model.script(
        ask_question("Which colour?", "red", "blue"),
        run_command("touch painted", rig.workspace),
        "Not painted.",
    )
    async with rig.proxied("--only", fixes) as editor, trio.open_nursery() as nursery:
        editor.permission = lambda params: None
        session = await editor.new_session()
        first = start(nursery, editor, session, "Paint.")
        await editor.frame(asks)
        second = start(nursery, editor, session, "Green.")
        await editor.frame(lambda frame: asks(frame) and "touch" in str(frame))
        assert reply_of(await editor.prompt(session, "Not yet.")).endswith("Not painted.")
        assert [turn.result["stopReason"] for turn in first + second] == ["cancelled"] * 2
        closings = [u for u in editor.updates(session) if u["sessionUpdate"] == "tool_call_update"]
        assert [update["status"] for update in closings] == ["failed", "failed"]
    assert [request.prompts[-1][:6] for request in model.requests] == ["Paint.", "Green.", "Not ye"]
    assert not (rig.workspace / "painted").exists()


@oldest_and_newest
async def test_problem_answering_a_cancelled_question_ends_the_connection(rig, model):
    model.script(ask_question("Which colour?", "red", "blue"), "Back.")
    async with rig.direct("--no-rebuild") as editor:
        editor.permission = lambda params: None
        session = await editor.new_session()
        async with trio.open_nursery() as nursery:
            start(nursery, editor, session, "Paint.")
            question = await editor.frame(asks)
            await editor.cancel(session)
        await editor.send(id=question["id"], result={"outcome": {"outcome": "cancelled"}})
        with trio.fail_after(30):
            while b"input not registered" not in editor.stderr:  # noqa: ASYNC110 - no event
                await trio.sleep(0.05)
        assert await is_disconnected(editor, session)


@oldest_and_newest
async def test_problem_empty_output_is_retried_without_end(rig, model):
    model.always(Reply())
    async with rig.direct() as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()
        turn = start(nursery, editor, session, "Go.")
        await editor.frame(lambda frame: len(model.requests) > 30)
        assert not turn
        await editor.cancel(session)


@oldest_and_newest
@pytest.mark.parametrize("fixes", ["empty-turns", "empty-turns,cancel,errors,hangs"])
async def test_empty_output_is_stopped(rig, model, fixes):
    model.always(Reply())
    async with rig.proxied("--only", fixes) as editor:
        error = await outcome(editor, await editor.new_session(), "Go.")
    assert error["data"]["kind"] == "empty_turn"
    assert 15 <= len(model.requests) <= 30


async def test_empty_output_does_not_end_a_background_build(rig, model):
    build = {"CommandLine": "sleep 4; touch built", "Cwd": str(rig.workspace)}
    model.script(Call("run_command", **build, WaitMsBeforeAsync=500))
    model.always("Built.", when=lambda request: len(request.prompts) > 1)
    model.always(Reply())
    async with rig.proxied("--only", "empty-turns,cancel,errors") as editor:
        turn = await editor.prompt(await editor.new_session(), "Build.")
    assert (rig.workspace / "built").exists()
    assert "would end the background work" in turn.text
    assert reply_of(turn) == "Built."


async def test_a_free_answer_in_a_form_reaches_the_model(rig, model):
    model.script(ask_question("Which colour?", "red", "blue"), "Green it is.")
    fixes = "questions,steering,cancel,errors,hangs,empty-turns"
    async with rig.proxied("--only", fixes) as editor:
        offer = {"elicitation": {"form": {}}}
        await editor.request("initialize", protocolVersion=1, clientCapabilities=offer)
        session = await editor.new_session()
        async with trio.open_nursery() as nursery:
            turn = start(nursery, editor, session, "Paint.")
            form = await editor.frame(lambda frame: frame.get("method") == "elicitation/create")
            answer = {"action": "accept", "content": {"other": "Grün"}}
            await editor.send(id=form["id"], result=answer)
    assert (reply_of(turn[0]), turn[0].result["stopReason"]) == ("Green it is.", "end_turn")
    assert "Grün" in model.requests[-1].prompts[-1]
    assert len(model.requests) == 2


@pytest.mark.parametrize("empty", [Reply(" "), Reply(Thought("Hm."))], ids=["space", "thought"])
async def test_a_follow_up_gets_the_missing_reply(rig, model, empty):
    model.always("Here.", when=lambda request: len(request.prompts) > 1)
    model.always(empty)
    async with rig.proxied("--only", "empty-turns") as editor:
        turn = await editor.prompt(await editor.new_session(), "Go.")
    assert (reply_of(turn).strip(), turn.result["stopReason"]) == ("Here.", "end_turn")


async def test_a_tool_call_written_as_text_is_made_after_all(rig, model):
    written = "call:default_api:run_command{CommandLine:touch made}"
    model.script(written, written, run_command("touch made", rig.workspace), "Made.")
    async with rig.direct() as editor:
        turn = await editor.prompt(await editor.new_session(), "Make it.")
        assert (turn.text, turn.result["stopReason"]) == (written, "end_turn")
    assert not (rig.workspace / "made").exists()
    async with rig.proxied("--only", "empty-turns") as editor:
        turn = await editor.prompt(await editor.new_session(), "Make it.")
    assert reply_of(turn).endswith("Made.")
    assert (rig.workspace / "made").exists()


async def test_the_engines_own_recoveries_are_left_alone(rig, model):
    slow = HttpError(429, "Slow down.", "RESOURCE_EXHAUSTED")
    model.script(slow, Reply(), Reply(), Reply("Part", finish="MAX_TOKENS"), "Rest.")
    async with rig.proxied("--only", "empty-turns,hangs", "--set", "hangs.grace=1") as editor:
        session = await editor.new_session()
        engines = editor.engines()
        turn = await editor.prompt(session, "Go.")
        assert (turn.text[-5:], MARK in turn.text) == ("Rest.", False)
        assert editor.engines() == engines
    assert model.requests[-1].prompts == ["Go."]


@pytest.mark.parametrize("version", ["0.1.20", "0.1.22"])
async def test_problem_a_fatal_error_ends_the_connection(rig, model):
    model.script(HttpError(400, "No such model."), "Back.")
    async with rig.direct("--no-rebuild") as editor:
        session = await editor.new_session()
        assert "No such model." in await outcome(editor, session, "Fail.")
        assert await is_disconnected(editor, session)


@pytest.mark.parametrize("version", ["0.1.20", "0.1.22"])
@pytest.mark.parametrize("fixes", ["hangs", "hangs,errors,cancel,empty-turns"])
async def test_the_session_works_after_a_fatal_error(rig, model, fixes):
    model.script(HttpError(400, "No such model."), "Back.")
    async with rig.proxied("--only", fixes) as editor:
        session = await editor.new_session()
        [kernel] = {engine.parent() for engine in editor.engines()}
        assert "No such model." in str(await outcome(editor, session, "Fail."))
        assert await outcome(editor, session, "Again.") == "Back."
        assert kernel.is_running()
    assert [request.prompts[-1] for request in model.requests] == ["Fail.", "Again."]


async def test_the_session_works_after_its_engine_is_killed(rig, model):
    model.script(Reply("Half", Stall()), "Back.")
    async with rig.proxied("--only", "hangs") as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()

        @nursery.start_soon
        async def kill():
            await editor.update(sessionUpdate="agent_message_chunk")
            await editor.kill(engine_only=True)

        assert (await outcome(editor, session, "Write."))["data"]["kind"] == "engine_lost"
        assert await outcome(editor, session, "Again.") == "Back."


def filler(number):
    return " ".join(f"r{number}w{word}" for word in range(900))


async def orphan_a_checkpoint(rig, model):
    """Kill the engine during a compaction, and return the session."""
    model.summary = Reply(stall := Stall())
    model.always(lambda request: Reply(filler(len(model.requests)), prompt=6000, output=1500))
    async with rig.direct(*COMPACTING) as editor, trio.open_nursery() as nursery:
        session = await editor.new_session()

        @nursery.start_soon
        async def talk():
            while True:
                await editor.prompt(session, "More.")

        await stall.reached()
        database = rig.conversations / f"{session}.db"
        orphans = "SELECT 1 FROM steps WHERE step_type = 23 AND status = 2"
        while not samples.change(database, orphans):  # noqa: ASYNC110 - SQLite has no event
            await trio.sleep(0.05)
        nursery.cancel_scope.cancel()
        await editor.kill()
    model.summary = "<summary>The conversation so far.</summary>"
    return session


@pytest.mark.parametrize("version", ["0.1.20"])
async def test_done_ch_without_sqlite_is_an_error_that_names_the_cure(rig, model):
    session = await orphan_a_checkpoint(rig, model)
    calls = len(model.requests)
    async with rig.proxied("--only", "hangs", flags=COMPACTING) as editor:
        await editor.resume(session)
        for _ in range(2):
            error = await outcome(editor, session, "Go on.")
            assert DONE_CH in error["message"]
            assert "`sqlite` fix" in error["message"]
        assert str(editor.frames).count("being restarted") == 1
    assert len(model.requests) == calls


@pytest.mark.parametrize("version", ["0.1.20"])
async def test_done_ch_with_sqlite_is_cured_within_the_turn(rig, model):
    session = await orphan_a_checkpoint(rig, model)
    async with rig.proxied("--only", "hangs,sqlite,errors", flags=COMPACTING) as editor:
        # An engine that holds the database keeps it from being repaired when it is opened.
        async with rig.direct(*COMPACTING) as other:
            await other.resume(session)
            await editor.resume(session)
        turn = await editor.prompt(session, "Go on.")
    assert "being restarted" in turn.text
    assert "Repaired" in turn.text
    assert reply_of(turn) == filler(len(model.requests))
    assert "it is one request" in model.requests[-1].prompts[-1]
