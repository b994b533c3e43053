"""The kernel can lose its engine or a session, and then fail every prompt or never answer."""

import attrs
import trio

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Cancel,
    Exit,
    Forward,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    ToolCall,
    ToolCallUpdate,
    UsageUpdate,
    on,
    option,
)
from agyproxy.antigravity import KernelFix
from antigravity_fix_hangs import telemetry
from antigravity_fix_hangs.evidence import Evidence, Finding, Trouble
from antigravity_fix_hangs.watch import Watch

_CANCELLED = PromptResult(stop_reason="cancelled")
_BEYOND_CURE = (
    "This session's database holds an unfinished checkpoint, which a restart did not cure "
    f"({telemetry.DONE_CH}). The `sqlite` fix repairs that; otherwise start a new session."
)


@attrs.define(eq=False, repr=False)
class _Health:
    """What has been tried for a session since its last sound turn."""

    reopened: bool = False
    #: Set once the kernel that failed it is gone.
    restart: trio.Event | None = None


@attrs.define(eq=False, repr=False)
class _Clock:
    started: float = attrs.Factory(trio.current_time)


class Hangs(KernelFix):
    """End a turn that provably can't finish, and bring its session back."""

    place = Place.OUTCOME
    after = ("errors",)
    before = ("cancel",)

    @attrs.frozen
    class Options:
        grace: float = option(
            10,
            "Seconds to wait for the answer after a fatal message or an idle engine",
            validator=attrs.validators.gt(0),
        )
        restart_wait: float = option(60, "Seconds that a restart waits for other sessions' turns")
        report_after: float = option(
            120, "Say what is still running after this many silent seconds; 0: never"
        )
        time_limit: float = option(0, "End a turn that has run for this many seconds; 0: never")

    options: Options

    def __init__(self) -> None:
        #: By session id. Prompts overlap where nothing queues them.
        self._watches: dict[str, list[Watch]] = {}
        self._calmer = trio.lowlevel.ParkingLot()
        self._restart: trio.Event | None = None
        #: Whether a prompt has met the checkpoint error in this kernel, so that its log will too.
        self._checkpoint_explained = False

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        health, retried = turn.session.state(_Health), False
        while True:
            if health.restart is not None and not health.restart.is_set():
                with turn.until_cancelled():
                    await health.restart.wait()
                if turn.cancelled:
                    return _CANCELLED
            evidence, outcome = await self._attempt(request, forward)
            if isinstance(outcome, PromptResult):
                if evidence.reached_model and not evidence.failure:
                    health.reopened, health.restart = False, None
                return outcome
            self._clear_away(request.session_id)
            remedy = self._treat(outcome.trouble, health)
            if turn.cancelled:
                return _CANCELLED
            if remedy is None:
                raise RpcError(_BEYOND_CURE, data={"kind": "checkpoint"})
            unsent = outcome.trouble in (Trouble.CHECKPOINT, Trouble.NO_SESSION)
            if retried or evidence.reached_model or not unsent:
                raise _explained(outcome, remedy)
            retried = True
            if outcome.trouble is Trouble.CHECKPOINT and not request.command:
                # The engine stores a prompt before it fails on the checkpoint.
                request = request.appending("If this message appears twice, it is one request.")
            self.tell(
                request.session_id,
                f"Your message did not reach the model, and will be sent again.\n{remedy}",
                "warning",
            )

    async def _attempt(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> tuple[Evidence, PromptResult | Finding]:
        turn, session = self.turn, self.turn.session
        watch = Watch(self, turn, request, self.options.grace)
        evidence, sent = watch.evidence, turn.prompts_sent
        if self.options.report_after:
            watch.report_silence(self.options.report_after)
        watches = self._watches.setdefault(session.id, [])
        watches.append(watch)
        try:
            with watch.scope:
                return evidence, self._judge(evidence, await self._in_time(request, forward))
            assert watch.finding
            return evidence, watch.finding
        except RpcError as error:
            finding = evidence.of_error(error) if session.opened_by else None
            health, kind = session.state(_Health), error.detail("kind")
            resume_failed = kind in ("session_lost", "timeout") and turn.prompts_sent == sent
            if resume_failed and health.reopened and health.restart is None:
                finding = Finding(Trouble.NO_SESSION, error)
            if finding is None:
                raise
            return evidence, finding
        finally:
            watch.stop()
            watches.remove(watch)
            if not watches:
                del self._watches[session.id]
                self._calmer.unpark_all()

    def _judge(self, evidence: Evidence, result: PromptResult) -> PromptResult | Finding:
        finding = evidence.of_ending()
        if finding and finding.trouble is not Trouble.FAILED:
            return finding
        # The engine closes its connection after such an error, though it stays alive.
        if evidence.failure and evidence.failure.text.startswith("Agent execution"):
            self.reopen(self.turn.session)
        return result

    async def _in_time(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        turn, limit = self.turn, self.options.time_limit
        if not limit:
            return await forward(request)
        deadline = turn.state(_Clock).started + limit
        if (rest := deadline - trio.current_time()) > 0:
            stop = self.call_later(rest, lambda: self.send(Cancel(session_id=request.session_id)))
            with stop, trio.move_on_at(deadline + self.options.grace) as ignored:
                result = await forward(request)
                if turn.cancelled or not result.cancelled or trio.current_time() < stop.deadline:
                    return result
            if ignored.cancelled_caught:
                self._clear_away(request.session_id)
                self._restart_for(turn.session.state(_Health))
        if turn.cancelled:
            return _CANCELLED
        message = f"The turn was stopped at its time limit of {limit:g} s (hangs.time_limit)."
        raise RpcError(message, data={"kind": "time_limit"})

    def _treat(self, trouble: Trouble, health: _Health) -> str | None:
        """Set the next remedy in motion and describe it. None if there is none left."""
        session = self.turn.session
        self.reopen(session)
        if trouble is Trouble.CHECKPOINT:
            self._checkpoint_explained = True
            if health.restart is not None and health.restart.is_set():
                return None
        elif trouble is Trouble.FAILED or not health.reopened:
            health.reopened |= trouble is not Trouble.FAILED
            return "The session will be resumed."
        return self._restart_for(health)

    def _restart_for(self, health: _Health) -> str:
        if self._restart is None:
            self._restart = trio.Event()
            self.start_soon(self._restart_when_calm, self._restart)
        health.restart = self._restart
        if self._watches:
            wait = f"{self.options.restart_wait:g} s"
            return f"Antigravity restarts when its other turns have ended, in {wait} at most."
        return "Antigravity is being restarted."

    async def _restart_when_calm(self, done: trio.Event) -> None:
        with trio.move_on_after(self.options.restart_wait):
            while self._watches and not done.is_set():
                await self._calmer.park()
        if not done.is_set():
            await self.restart_agent("one of its sessions was stuck")
        if not done.is_set():
            self._kernel_gone()

    async def exited(self, exit: Exit) -> Exit:
        self._kernel_gone()
        return exit

    def _kernel_gone(self) -> None:
        if self._restart is not None:
            self._restart.set()
        self._restart, self._checkpoint_explained = None, False

    def _clear_away(self, session_id: str) -> None:
        """Drop the fatal text, which the error will give, and end what can no longer finish."""
        self.take(session_id)
        for call_id in self.session(session_id).tool_calls:
            self.send(ToolCallUpdate(session_id=session_id, tool_call_id=call_id, status="failed"))

    @on
    def text(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        fatal = suspected = False
        for watch in self._watches.get(chunk.session_id, ()):
            suspected |= watch.evidence.failure is not None
            if watch.evidence.saw_text(chunk.text):
                fatal = True
                watch.touch()
        if fatal:
            self.hold(chunk, at_most=self.options.grace + 1)
            return None
        if suspected:
            self.release(chunk.session_id)
        return chunk

    @on
    def work(self, update: AgentThoughtChunk | ToolCall | UsageUpdate) -> None:
        # A usage update follows all that the model writes, and none of the kernel's own text.
        for watch in self._watches.get(update.session_id, ()):
            if watch.evidence.failure:
                self.release(update.session_id)
            watch.evidence.saw_work()

    @on
    def cancelled(self, cancel: Cancel) -> None:
        for watch in self._watches.get(cancel.session_id, ()):
            watch.touch()

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        watches = list(self._watches.get(request.session_id, ()))
        for watch in watches:
            watch.evidence.saw_work()
            watch.evidence.dialogs += 1
        try:
            return await forward(request)
        finally:
            for watch in watches:
                watch.evidence.dialogs -= 1
                watch.touch()

    def stderr(self, line: str) -> str:
        if not self._watches:
            return line
        if change := telemetry.state_change(line):
            session_id, state, error = change
            for watch in self._watches.get(session_id, ()):
                watch.evidence.saw_state(state, error)
                if watch.evidence.idle:
                    watch.touch()
        elif telemetry.reports(line, telemetry.ENGINE_DIED):
            for watches in self._watches.values():
                for watch in watches:
                    watch.evidence.engine_died = True
        # This line names no session, so it counts only while a single one is at work.
        elif telemetry.reports(line, telemetry.DONE_CH) and not self._checkpoint_explained:
            [(watch, *_), *others] = self._watches.values()
            if not others:
                watch.evidence.logged_error = telemetry.DONE_CH
                watch.touch()
        return line


def _explained(finding: Finding, remedy: str) -> RpcError:
    error = finding.error
    if finding.trouble is Trouble.FAILED:
        return error
    cause = error.detail("details") or error.message
    data = {"kind": "session_lost"} | (error.data if isinstance(error.data, dict) else {})
    return RpcError(f"{cause}\n{remedy} Send a message to go on.", data=data)
