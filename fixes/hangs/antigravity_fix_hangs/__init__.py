"""The kernel can lose its engine or a session, and then fail every prompt or never answer."""

import math
from typing import Any

import attrs
import trio

from agyproxy import (
    Attempt,
    ChangeSetting,
    ErrorKind,
    Forward,
    ListSessions,
    OpenSession,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    Session,
    ToolCallUpdate,
    on,
    option,
)
from agyproxy.antigravity import FailureText, KernelFix, KernelReader, phrases
from antigravity_fix_hangs import silence
from antigravity_fix_hangs.findings import Finding, Trouble

_CANCELLED = PromptResult(stop_reason="cancelled")
_SECONDS_BEFORE_A_PING = 120
_BEYOND_CURE = (
    "This session's database holds an unfinished checkpoint, which a restart did not cure "
    f"({phrases.CHECKPOINT}). The `sqlite` fix repairs that; otherwise start a new session."
)


@attrs.define(eq=False, repr=False)
class _Tried:
    """The remedies that a session has had since its last sound turn."""

    resume: bool = False
    restart: bool = False


@attrs.define(eq=False, repr=False)
class _Clock:
    started: float = attrs.Factory(trio.current_time)


class Hangs(KernelFix):
    """End a turn that provably can't finish, and bring its session back."""

    place = Place.OUTCOME + 1
    # A failure that a second attempt cures must not have become an error already.
    after = ("errors",)
    # That fix would answer "cancelled" for a turn that is stopped at its time limit.
    before = ("cancel",)

    @attrs.frozen
    class Options:
        grace: float = option(
            10,
            "Seconds to wait for the answer after a fatal message or an idle engine",
            validator=attrs.validators.gt(0),
        )
        restart_wait: float = option(
            math.inf, "Seconds that a restart waits for other sessions' turns"
        )
        # A sign-in can block the kernel for 300 s.
        frozen_after: float = option(
            330, "Replace a kernel that doesn't even answer a ping for this long; 0: never"
        )
        report_after: float = option(
            120, "Say what is still running after this many silent seconds; 0: never"
        )
        time_limit: float = option(0, "End a turn that has run for this many seconds; 0: never")

    options: Options

    @on
    async def other_request(
        self, request: OpenSession | ChangeSetting[Any] | ListSessions, forward: Forward[Any, Any]
    ) -> Any:
        async def watch() -> None:
            with watching:
                await self._replace_if_frozen()

        watching = trio.CancelScope()
        try:
            with self.call_later(_SECONDS_BEFORE_A_PING, lambda: self.start_soon(watch)):
                return await forward(request)
        finally:
            watching.cancel()

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, session, retried = self.turn, self.turn.session, False
        while True:
            async with turn.attempt() as attempt:
                outcome = await self._watch(attempt, request, forward)
            reader, tried = _latest(attempt).state(KernelReader), session.state(_Tried)
            if isinstance(outcome, PromptResult):
                # The engine closes its connection after a failure, though it stays alive. A refused
                # attachment is in the saved conversation, so there a resume would change nothing.
                if reader.failure and reader.failure.kind is not ErrorKind.ATTACHMENT:
                    self.reopen(session)
                elif reader.reached_model:
                    tried.resume = tried.restart = False
                return outcome
            self._fail_tool_calls(session)
            remedy = self._treat(session, outcome.trouble)
            if turn.cancelled:
                return _CANCELLED
            if remedy is None:
                raise RpcError(_BEYOND_CURE, data={"kind": ErrorKind.CHECKPOINT})
            unsent = outcome.trouble in (Trouble.CHECKPOINT, Trouble.NO_SESSION)
            if retried or reader.reached_model or not unsent:
                raise outcome.explained(remedy)
            retried = True
            if outcome.trouble is Trouble.CHECKPOINT and not request.command:
                # The engine stores a prompt before it fails on the checkpoint.
                request = request.appending("If this message appears twice, it is one request.")
            notice = f"Your message did not reach the model, and will be sent again.\n{remedy}"
            self.tell(session.id, notice, "warning")

    @on
    def withhold(self, report: FailureText) -> FailureText | None:
        """Drop the text of a failure that this fix cures, or reports as an error."""
        unanswered = any(attempt.abandoned for attempt in self.session(report).attempts)
        return None if unanswered or report.failure.kind is ErrorKind.ENGINE_LOST else report

    async def _watch(
        self, attempt: Attempt, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult | Finding:
        reader, session, grace = attempt.state(KernelReader), self.turn.session, self.options.grace
        reader.hold_for = grace + 1
        if every := self.options.report_after:
            attempt.start_soon(self._report_silence, attempt, trio.current_time(), after=every)
        try:
            with trio.CancelScope() as waiting:
                attempt.start_soon(self._give_up_on_evidence, attempt, waiting, after=grace)
                result = await self._in_time(attempt, request, forward)
                failure = _latest(attempt).state(KernelReader).failure
                finding = failure and Finding.of_failure(failure)
                return finding if finding and finding.trouble is not Trouble.FAILED else result
        except RpcError as error:
            tried, kind = session.state(_Tried), error.detail("kind")
            resume_failed = kind in (ErrorKind.SESSION_LOST, ErrorKind.TIMEOUT) and not attempt.sent
            tried.resume |= resume_failed and kind == ErrorKind.TIMEOUT
            if resume_failed and tried.resume and not tried.restart:
                return Finding(Trouble.NO_SESSION, error, error.message)
            if session.opened_by and (finding := Finding.of_error(error)):
                return finding
            raise
        assert reader.failure
        return Finding.of_failure(reader.failure)

    async def _give_up_on_evidence(self, attempt: Attempt, waiting: trio.CancelScope) -> None:
        attempt.start_soon(self._replace_if_frozen, attempt, after=_SECONDS_BEFORE_A_PING)
        while True:
            if (rest := attempt.heard_at + self.options.grace - trio.current_time()) > 0.01:
                await self.clock.sleep(rest)
            elif attempt.sent and await self.why_silent(attempt):
                return waiting.cancel()
            else:
                # Each look reads the database, so a long wait gets fewer of them.
                await self.clock.sleep(max(self.options.grace, -rest / 10))

    async def _replace_if_frozen(self, attempt: Attempt | None = None) -> None:
        while seconds := self.options.frozen_after:
            quiet = not attempt or trio.current_time() - attempt.heard_at >= _SECONDS_BEFORE_A_PING
            if quiet and await self.agent_is_frozen(seconds):
                await self.restart_agent(f"it had frozen for {seconds:g} s")
                return
            await self.clock.sleep(_SECONDS_BEFORE_A_PING)

    async def _report_silence(self, attempt: Attempt, began: float) -> None:
        """Tell the user of each long silence, and again each time that it has doubled."""
        every = self.options.report_after
        while True:
            seconds = trio.current_time() - max(began, attempt.heard_at)
            if seconds >= every and not (attempt.dialogs or attempt.cancelled):
                self.tell(attempt.turn.session.id, silence.describe(attempt, seconds))
            await self.clock.sleep(seconds if seconds >= every else max(every - seconds, 0.01))

    async def _in_time(
        self, attempt: Attempt, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        turn, limit = self.turn, self.options.time_limit
        if not limit:
            return await forward(request)
        if (rest := turn.state(_Clock).started + limit - trio.current_time()) > 0:
            stop = self.call_later(rest, lambda: _latest(attempt).stop("time limit", by=self))
            with stop, self.clock.move_on_after(rest + self.options.grace) as ignored:
                result = await forward(request)
                stopped = _latest(attempt).stopped
                if not (result.cancelled and stopped and stopped.by == self.name):
                    return result
            if ignored.cancelled_caught:
                self._fail_tool_calls(turn.session)
                self._restart_for(turn.session)
        if turn.cancelled:
            return _CANCELLED
        message = f"The turn was stopped at its time limit of {limit:g} s (hangs.time_limit)."
        raise RpcError(message, data={"kind": ErrorKind.TIME_LIMIT})

    def _treat(self, session: Session, trouble: Trouble) -> str | None:
        """Set the next remedy in motion and describe it. None if there is none left."""
        tried = session.state(_Tried)
        self.reopen(session)
        if trouble is Trouble.CHECKPOINT:
            if tried.restart:
                return None
        elif trouble is Trouble.FAILED or not tried.resume:
            tried.resume |= trouble is not Trouble.FAILED
            return "The session will be resumed."
        return self._restart_for(session)

    def _restart_for(self, session: Session) -> str:
        patience = self.options.restart_wait
        session.state(_Tried).restart = True
        self.reopen(session, restart="one of its sessions was stuck", patience=patience)
        if any(not attempt.abandoned for attempt in self.view.attempts):
            limit = f", in {patience:g} s at most" if patience < math.inf else ""
            return f"Antigravity restarts when its other turns have ended{limit}."
        return "Antigravity is being restarted."

    def _fail_tool_calls(self, session: Session) -> None:
        for call_id in session.tool_calls:
            self.send(ToolCallUpdate(session_id=session.id, tool_call_id=call_id, status="failed"))


def _latest(attempt: Attempt) -> Attempt:
    """Middleware nearer to the agent can have the same prompt sent once more."""
    return attempt.turn.attempts[-1] if attempt.sent else attempt
