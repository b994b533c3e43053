"""`steering`, `questions`, `hangs` and `empty-turns` with each other, `cancel` and `errors`."""

import itertools
import random

import pytest
import trio

from agyproxy import without_notes
from agyproxy.testing import Kernel, on_mock_clock, simulate
from agyproxy.testing.kernel import directives
from antigravity_fix_cancel import CancelFix
from antigravity_fix_empty_turns import EmptyTurns
from antigravity_fix_errors import Errors
from antigravity_fix_hangs import Hangs
from antigravity_fix_questions import Questions
from antigravity_fix_steering import Steering

FIXES = (Questions, Steering, EmptyTurns, Errors, Hangs, CancelFix)
SUBSETS = [set(kinds) for n in range(1, 7) for kinds in itertools.combinations(FIXES, n)]
ASK = "session/request_permission"


def chain(kinds, **steering):
    return [
        kind.configured(**steering) if kind is Steering else kind()
        for kind in FIXES
        if kind in kinds
    ]


async def model(turn):
    """Follows directives, and answers a follow-up after a second."""
    if without_notes(turn.text):
        await directives(turn)
    else:
        await turn.say("Followed up.", delay=1)


def names(kinds):
    return "+".join(kind.__name__ for kind in FIXES if kind in kinds)


@pytest.mark.parametrize("kinds", SUBSETS, ids=names)
@on_mock_clock
async def test_each_fix_does_its_job_in_any_company(kinds, scratch_home):
    kernel = Kernel(model=model, home=scratch_home / ".gemini")
    async with simulate(*chain(kinds), agent=kernel) as editor:
        reply = await editor.prompt("think Hm.;;run sleep 60;;background sleep 60")
        assert (reply.text, reply.notices) == ("Done.Started. Done.", [])
        if Steering in kinds:
            editor.prompt("sleep 5")
            assert (await editor.prompt("say two")).text == "Awake.two"
        if EmptyTurns in kinds:
            for prompt in ("empty", "retry"):
                assert (await editor.prompt(prompt)).text == "Followed up."
            sent = len(editor.agent.prompts)
            assert bool((await editor.prompt("fail quota")).error) == (Errors in kinds)
            assert len(editor.agent.prompts) == sent + 1
        if Hangs in kinds:
            for prompt in ("hang harness", "fail engine", "say Done.;;idle", "hang quota"):
                with trio.fail_after(60):
                    reply = await editor.prompt(prompt)
                assert (bool(reply.error), reply.text) == (True, "Done." * ("idle" in prompt))
                assert (await editor.prompt("forget")).text == "Forgotten."
                assert (await editor.prompt("hello")).text == "hello"
            assert len(editor.agent.starts) == 1
        if Questions in kinds:
            editor.permission = None
            asked = len(editor.messages(ASK))
            first = editor.prompt("ask")
            await editor.until(lambda: len(editor.messages(ASK)) > asked)
            second = await editor.prompt("say green")
            assert (first.stop_reason, len(second.notices)) == ("cancelled", 1)
            assert second.text.endswith("green")
            assert second.text == "green" or CancelFix not in kinds


@pytest.mark.parametrize(
    "prompt", ["empty", "retry", "hang harness", "idle", "say a;;stop max_tokens"]
)
@pytest.mark.parametrize("moment", [0, 0.6, 0.61, 0.9, 9.5, 10])
@on_mock_clock
async def test_a_cancel_at_any_moment_of_a_follow_up_or_recovery(prompt, moment):
    async def slow(turn):
        await (directives(turn) if without_notes(turn.text) else turn.stall())

    async with simulate(*chain(FIXES), agent=Kernel(model=slow)) as editor:
        reply = editor.prompt(prompt)
        await trio.sleep(moment)
        editor.cancel()
        await reply
        # At 10 s the cancel races the verdict on a hang.
        assert reply.stop_reason == "cancelled" or (moment == 10 and reply.error)
        assert reply.seconds < moment + 2
        assert (await editor.prompt("hello")).text == "hello"


@pytest.mark.parametrize("typed", ["No! Do not deploy.", "不要部署", "stop"])
@pytest.mark.parametrize("dialog", ["run make", "ask Deploy? | yes | no"])
@pytest.mark.parametrize("seed", range(3))
@on_mock_clock
async def test_a_message_typed_at_a_dialog_hands_the_queue_back(typed, dialog, seed):
    async with simulate(*chain(FIXES)) as editor:
        editor.permission = None
        editor.prompt(first := f"sleep 5;;{dialog}")
        await trio.sleep(1)
        queued = editor.prompt("Then deploy it.")
        await editor.next(ASK)
        assert (await editor.prompt(typed)).stop_reason == "end_turn"
        assert (await queued).stop_reason == "cancelled"
        assert any(each.endswith(":\nThen deploy it.") for each in editor.seen().notices)
        heard = [without_notes(prompt.text) for prompt in editor.agent.prompts]
        assert heard == ([first] if typed == "stop" else [first, typed])


@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_a_free_answer_hands_the_queue_back_and_later_messages_wait_for_it(seed):
    async with simulate(*chain(FIXES), capabilities={"elicitation": {"form": {}}}) as editor:
        first = editor.prompt("sleep 5;;ask Deploy? | yes | no")
        await trio.sleep(1)
        queued, form = editor.prompt("Then deploy it."), await editor.next("elicitation/create")
        await trio.sleep(1)
        editor.answer(form, {"action": "accept", "content": {"other": "Wait.\nsleep 5"}})
        await trio.sleep(1)
        assert (await editor.prompt("say later")).text.endswith("later")
        assert (first.stop_reason, queued.stop_reason) == ("end_turn", "cancelled")
        assert most_prompts_in_flight(editor.traffic) == 1


def most_prompts_in_flight(traffic):
    """The most that one process of the kernel had at once for one session."""
    most, in_flight = 0, {}
    for crossing in traffic.crossings:
        body = crossing.frame.body
        if crossing.side.name != "SERVER":
            continue
        if body.get("method") == "initialize":
            in_flight = {}
        elif body.get("method") == "session/resume":
            in_flight = {k: v for k, v in in_flight.items() if v != body["params"]["sessionId"]}
        elif body.get("method") == "session/prompt":
            in_flight[body["id"]] = session = body["params"]["sessionId"]
            most = max(most, list(in_flight.values()).count(session))
        elif crossing.inbound and "method" not in body:
            in_flight.pop(body["id"], None)
    return most


@pytest.mark.parametrize("seed", range(150))
@on_mock_clock
async def test_no_message_is_lost_or_sent_twice(seed):
    """Prompts, side questions, stop words, cancels and crashes race in two sessions."""
    dice = random.Random(seed)
    kinds = {Steering, *(kind for kind in FIXES if dice.random() < 0.5)}
    fixes = chain(kinds, mode=dice.choice(["queue", "interrupt"]))
    work = ["say hi", "sleep 1", "sleep 5", "run sleep 2", "deaf 3", "empty", "fail model", "crash"]
    # A cancel can overtake the error that `hangs` goes by. Then only `cancel` ends the turn.
    work += ["ask"] * (Questions in kinds) + ["hang harness"] * ({Hangs, CancelFix} <= kinds)
    kernel = Kernel(model=model, profile=dice.choice(["1.5", "1.2.1"]))
    async with simulate(*fixes, agent=kernel) as editor:
        sessions, messages = [editor.session_id, await editor.new_session()], {}
        kernel.delays = {"initialize": dice.choice([0, 1]), "session/resume": dice.choice([0, 1])}
        for number in range(25):
            session, move = dice.choice(sessions), dice.random()
            editor.permission = dice.choice(["allow", "deny"] + [None] * (Questions in kinds))
            if move < 0.7:
                text = f"{'/btw ' * (move < 0.12)}#{number}#\n{dice.choice(work)}"
                messages[text] = editor.prompt(text, session)
            elif move < 0.78:
                editor.prompt("Stop.", session)
            elif move < 0.93:
                editor.cancel(session)
            else:
                await editor.kill_agent()
            if pause := dice.choice([0, 0, 0, 0.013, 1, 2, 8]):
                await trio.sleep(pause)
        editor.permission = "allow"
        for dialog in editor.messages(ASK):
            editor.choose(dialog, None)
        for reply in messages.values():
            await reply

        assert most_prompts_in_flight(editor.traffic) <= 1
        for session in sessions:
            written = [
                without_notes("".join(block["text"] for block in params["prompt"]))
                for crossing in editor.traffic.crossings
                if not crossing.inbound and crossing.frame.body.get("method") == "session/prompt"
                if (params := crossing.frame.body["params"])["sessionId"] == session
            ]
            notices = editor.seen(session).notices
            mine = [text for text, reply in messages.items() if reply.session_id == session]
            for text in mine:
                quoted = sum(each.endswith(f":\n{text}") for each in notices)
                fate = written.count(text) + quoted
                assert fate == 1 or (fate == 0 and messages[text].error), text
                assert not quoted or messages[text].stop_reason == "cancelled"
            in_order = [text for text in mine if text in written and not text.startswith("/btw")]
            assert [text for text in written if text in in_order] == in_order
