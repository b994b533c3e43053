"""The kernel answers a cancel with internal text, late, or not at all."""

import math

import attrs
import trio

from agyproxy import Forward, Place, Prompt, PromptResult, RpcError, Session, on, option
from agyproxy.antigravity import CancelEcho, KernelFix
from agyproxy.bus import open_background

_CANCELLED = PromptResult(stop_reason="cancelled")


@attrs.define(eq=False, repr=False)
class _Queue:
    #: Keeps the prompts that wait for cancelled work in order.
    lock: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)


class CancelFix(KernelFix):
    """Answer a cancel promptly, without the kernel's internal text."""

    name = "cancel"
    place = Place.OUTCOME + 1

    @attrs.frozen
    class Options:
        # Paseo sends its next prompt 2 s after a cancel, and refuses it if the last is unanswered.
        grace: float = option(1.2, "Seconds to wait for the kernel's own answer to a cancel")
        restart_after: float = option(30, "Restart a kernel that ignores a cancel for this long")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, grace = self.turn, self.options.grace
        lock = turn.session.state(_Queue).lock
        if _is_stopping(turn.session) or lock.locked():
            with turn.until_cancelled():
                async with lock:
                    await turn.session.settled()
            if turn.cancelled:
                return _CANCELLED
        async with turn.attempt() as attempt:
            try:
                with attempt.until_cancelled(grace):
                    result = await forward(request)
                    if (attempt.cancelled or turn.cancelled) and not result.cancelled:
                        return attrs.evolve(result, stop_reason="cancelled")
                    return result
            except RpcError:
                if not (attempt.cancelled or turn.cancelled):
                    raise
            finally:
                if turn.attempts and turn.attempts[-1].abandoned:
                    self.start_soon(self._restart_unless_it_stops, turn.session)
        return _CANCELLED

    @on
    def hide(self, echo: CancelEcho) -> CancelEcho | None:
        return None

    async def _restart_unless_it_stops(self, session: Session) -> None:
        async with open_background() as nursery:
            nursery.start_soon(self._restart_later, session)
            await session.settled()

    async def _restart_later(self, session: Session) -> None:
        attempt = session.attempt
        await self.clock.sleep(max(0, self.options.restart_after - self.options.grace))
        if not (attempt is session.attempt and _is_stopping(session)):
            return
        reason = f"it ignored a cancel for {self.options.restart_after:g} s"
        if self.session(session.id) is session:
            waits = any(not each.abandoned for each in self.view.attempts)
            when = " once its other turns have ended" if waits else ""
            self.tell(session.id, f"Restarting Antigravity{when}: {reason}.", "warning")
        await self.restart_agent(reason, patience=math.inf)


def _is_stopping(session: Session) -> bool:
    # A lost session gets a new engine before its next prompt, so the old one's work is no matter.
    return bool(session.attempt and session.attempt.cancelled and not session.lost)
