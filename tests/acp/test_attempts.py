"""Attempts, follow-ups and restarts, as middleware sees them."""

import math

import pytest
import trio

from agyproxy import Forward, Middleware, Place, Prompt, PromptResult, on
from agyproxy.testing import ScriptedAgent, on_mock_clock, simulate


class Probe(Middleware):
    """Runs `during` as a task of each attempt, and keeps what it saw."""

    def __init__(self, name="probe", during=None, after=0):
        self.name, self.during, self.delay = name, during, after
        self.attempts, self.prompts, self.events = [], [], []

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        self.prompts.append(request.text)
        async with self.turn.attempt() as attempt:
            self.attempts.append(attempt)
            attempt.start_soon(self.task, attempt, after=self.delay)
            result = await forward(request)
        self.events.append("block left")
        return result

    async def task(self, attempt):
        self.events.append("task started")
        try:
            if self.during:
                self.during(self, attempt)
            await trio.sleep_forever()
        finally:
            self.events.append("task ended")


class AsksTwice(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        await forward(request)
        self.sent = list(self.turn.attempts)
        result = await forward(request.follow_up("Anything else?"))
        self.sent = list(self.turn.attempts)
        return result


@on_mock_clock
async def test_a_task_starts_when_due_and_is_over_before_the_block_ends():
    probe = Probe(after=10)
    async with simulate(probe) as editor:
        await editor.prompt("sleep 9")
        await trio.sleep(60)
        assert probe.events == ["block left"]
        await editor.prompt("sleep 11")
        assert probe.events[1:] == ["task started", "task ended", "block left"]


@on_mock_clock
async def test_a_failing_task_is_its_middlewares_fault_and_spares_the_turn():
    probe = Probe("broken", during=lambda *_: 1 / 0)
    async with simulate(probe, allow_faults=True) as editor:
        assert (await editor.prompt("sleep 1")).stop_reason == "end_turn"
        assert "broken" in str(editor.traffic.faults)


@on_mock_clock
async def test_all_middleware_shares_one_attempt_for_each_prompt_sent():
    outer, inner, twice = Probe("outer"), Probe("inner"), AsksTwice()
    inner.place = Place.OUTCOME
    async with simulate(outer, inner, twice) as editor:
        await editor.prompt("say hello")
    assert inner.attempts == twice.sent
    assert outer.attempts == twice.sent[:1]
    assert [each.request.is_follow_up for each in twice.sent] == [False, True]
    assert twice.sent[0].replied


@pytest.mark.parametrize("name", ["aaa", "zzz"])
@pytest.mark.parametrize("sender", [Place.QUEUE, Place.TURN, Place.FOLLOW_UP])
@on_mock_clock
async def test_the_default_place_sees_each_prompt_once_under_any_name(name, sender):
    probe, twice = Probe(name), AsksTwice()
    twice.place = sender
    async with simulate(probe, twice) as editor:
        await editor.prompt("say hello")
        assert len(editor.agent.prompts) == 2
    assert probe.prompts == ["say hello"]


@on_mock_clock
async def test_a_guard_sees_follow_ups():
    guard = Probe("zzz")
    guard.guard = True
    async with simulate(guard, AsksTwice()) as editor:
        await editor.prompt("say hello")
    assert guard.prompts == ["say hello", ""]


@on_mock_clock
async def test_a_stop_cancels_withdraws_dialogs_and_keeps_the_turn():
    probe = Probe(during=lambda self, attempt: attempt.stop("too slow", by=self), after=5)
    async with simulate(probe) as editor:
        editor.permission = None
        reply = editor.prompt("run echo hello")
        dialog = await editor.next("session/request_permission")
        [attempt] = probe.attempts
        assert len(attempt.dialogs) == 1
        assert (await reply).stop_reason == "cancelled"
        [withdrawal] = editor.messages("$/cancel_request")
        assert withdrawal["params"] == {"requestId": dialog["id"]}
    assert attempt.stopped == ("probe", "too slow")
    assert (attempt.cancelled, attempt.turn.cancelled, attempt.dialogs) == (True, False, [])


@on_mock_clock
async def test_an_abandoned_attempt_is_owed_until_answered_and_gets_no_permission():
    class Impatient(Middleware):
        @on
        async def prompt(
            self, request: Prompt, forward: Forward[Prompt, PromptResult]
        ) -> PromptResult:
            with trio.move_on_after(1):
                return await forward(request)
            return PromptResult(stop_reason="cancelled")

    agent = ScriptedAgent()
    async with simulate(Impatient(), agent=agent) as editor:
        await editor.prompt("Hello")
        [attempt] = editor.proxy.view.attempts
        assert attempt.abandoned
        agent.ask_permission()
        await editor.idle()
        assert not editor.messages("session/request_permission")
        agent.end_turn(agent.messages("session/prompt")[0])
        await editor.idle()
        assert not editor.proxy.view.attempts


@pytest.mark.parametrize(("patience", "survives"), [(math.inf, True), (30, False)])
@on_mock_clock
async def test_a_session_waits_for_its_restart_which_waits_for_the_others(patience, survives):
    probe = Probe()
    async with simulate(probe) as editor:
        stuck = probe.session(editor.session_id)
        await editor.new_session()
        healthy = editor.prompt("sleep 100")
        await editor.idle()
        probe.reopen(stuck, restart="it is stuck", patience=patience)
        reply = await editor.prompt("say back", stuck.id)
        assert (reply.text, len(editor.agent.starts)) == ("back", 2)
        assert reply.seconds == pytest.approx(100 if survives else 30, abs=2)
        assert ((await healthy).stop_reason == "end_turn") is survives
