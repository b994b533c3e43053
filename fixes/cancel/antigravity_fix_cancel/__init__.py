"""The kernel answers a cancel with internal text, late, or not at all."""

import attrs
import trio

from agyproxy import (
    AgentMessageChunk,
    Cancel,
    Forward,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    Session,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, phrases

_CANCELLED = PromptResult(stop_reason="cancelled")


@attrs.define(eq=False, repr=False)
class _Prompts:
    in_flight: set[trio.CancelScope] = attrs.Factory(set)
    #: From a cancel that met a running prompt until the next prompt is sent.
    stopping: bool = False
    waiting: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)


class CancelFix(KernelFix):
    """Answer a cancel promptly, without the kernel's internal text."""

    name = "cancel"
    place = Place.OUTCOME

    @attrs.frozen
    class Options:
        # Paseo sends its next prompt 2 s after a cancel, and refuses it if the last is unanswered.
        grace: float = option(1.2, "Seconds to wait for the kernel's own answer to a cancel")
        restart_after: float = option(30, "Restart a kernel that ignores a cancel for this long")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        prompts = session.state(_Prompts)
        if (prompts.stopping and session.busy and not session.lost) or prompts.waiting.locked():
            with self.turn.until_cancelled():
                async with prompts.waiting:
                    await session.settled()
            if self.turn.cancelled:
                return _CANCELLED
        prompts.stopping = False

        with trio.CancelScope() as scope:
            prompts.in_flight.add(scope)
            try:
                result = await forward(request)
            except RpcError:
                if prompts.stopping:
                    return _CANCELLED
                raise
            finally:
                prompts.in_flight.remove(scope)
            if prompts.stopping and not result.cancelled:
                return attrs.evolve(result, stop_reason="cancelled")
            return result
        rest = max(0, self.options.restart_after - self.options.grace)
        forward.when_settled(self.call_later(rest, lambda: self._give_up_on(session)).cancel)
        return _CANCELLED

    @on
    def start_the_clock(self, cancel: Cancel) -> None:
        prompts = self.session(cancel).state(_Prompts)
        for scope in prompts.in_flight:
            prompts.stopping = True
            scope.deadline = min(scope.deadline, trio.current_time() + self.options.grace)

    @on
    def drop_leak(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        if phrases.is_cancel_text(chunk.text):
            session = self.session(chunk)
            if session.state(_Prompts).stopping and session.busy:
                return None
        return chunk

    @on
    async def late_permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        prompts = self.session(request).state(_Prompts)
        if prompts.stopping and not prompts.in_flight:
            # The editor has been told that this turn is over.
            return PermissionResult.cancelled()
        return await forward(request)

    def _give_up_on(self, session: Session) -> None:
        if session.busy and session.state(_Prompts).stopping:
            reason = f"it ignored a cancel for {self.options.restart_after:g} s"
            self.tell(session.id, f"Restarting Antigravity: {reason}.", "warning")
            self.start_soon(self.restart_agent, reason)
