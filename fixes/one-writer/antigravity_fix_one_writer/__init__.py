"""Two engines can have one conversation open, and the later write silently replaces the other's."""

import contextlib
import math
from pathlib import Path

import attrs
import trio

from agyproxy import (
    ErrorKind,
    Forward,
    Launch,
    LoadSession,
    Middleware,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    ResumeSession,
    RpcError,
    Session,
    on,
    option,
)
from agyproxy.antigravity import gemini_home, is_antigravity
from antigravity_fix_one_writer import leftovers
from antigravity_fix_one_writer.claim import Claim, new_writer, path_of, remove, remove_old

_SECONDS_BETWEEN_TRIES = 0.1
_SECONDS_UNTIL_CLEAN_UP = 600
_BUSY = "Another window or process has a turn running in this session."
_CAUGHT_UP = (
    "This session was opened elsewhere in the meantime, so the agent reads it again first. "
    "Reopen the thread to see any turns that were made there."
)


@attrs.define(eq=False, repr=False)
class _Hold:
    claim: Claim
    #: How many of our requests share the lock.
    users: int = 0
    #: Keeps waiting prompts in order.
    line: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    waiting: int = 0
    #: The previous writer, until we have caught up with it.
    behind: int | None = None
    #: Whether another writer may have had it. Not so for a new session or a fork, until we sign.
    has_past: bool = False
    warned: bool = False


class OneWriter(Middleware):
    """Let one process at a time write to a session, each after catching up with the last."""

    # Behind the queue, so that the lock spans a turn's follow-ups, and no seat is held in vain.
    place = Place.QUEUE + 2
    chunks_kept_apart = ()

    @attrs.frozen
    class Options:
        wait: float = option(math.inf, "Seconds that a prompt waits for another process's turn")

    options: Options

    def __init__(self) -> None:
        self._writer = new_writer()
        #: By session id, since the lock can outlast a session's closing.
        self._holds: dict[str, _Hold] = {}

    def applies(self) -> bool:
        view = self.view
        here = not (view.launch.remote or view.replaying)
        saves = is_antigravity(view.agent) and view.agent.can_reopen
        return here and saves and view.protocol_version == 1

    async def launch(self, launch: Launch) -> Launch:
        return launch.with_env(**{leftovers.VARIABLE: leftovers.mark(self._writer)})

    async def run(self) -> None:
        try:
            await trio.sleep(_SECONDS_UNTIL_CLEAN_UP)
            if self._holds:
                await trio.to_thread.run_sync(remove_old, self._folder)
            await trio.sleep_forever()
        finally:
            for hold in self._holds.values():
                hold.claim.close()

    @on
    async def open(
        self,
        request: LoadSession | ResumeSession,
        forward: Forward[LoadSession | ResumeSession, OpenSessionResult],
    ) -> OpenSessionResult:
        session_id = request.session_id or ""
        hold = self._hold(session_id)
        hold.has_past = True
        if not self._take(session_id, hold):
            # Reading harms nobody. The file keeps the other's name, so our prompt will catch up.
            result = await forward(request)
            self.tell(session_id, f"{_BUSY} What you see may not be all of it.")
            return result
        try:
            if hold.behind:
                await trio.to_thread.run_sync(leftovers.wait_for, hold.behind)
            result = await forward(request)
            hold.behind = None
            return result
        finally:
            self._release(session_id, hold)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        session = turn.session
        if session.opened_by is None:
            return await forward(request)
        hold = self._holds.get(session.id) or self._hold(session.id)
        taken = not hold.waiting and self._take(session.id, hold)
        try:
            if not taken or hold.behind:
                hold.waiting += 1
                try:
                    with turn.until_cancelled():
                        async with hold.line:
                            taken = taken or await self._wait_and_take(session.id, hold)
                            await self._catch_up(session, hold)
                finally:
                    hold.waiting -= 1
                if turn.cancelled:
                    return PromptResult(stop_reason="cancelled")
            return await forward(request)
        finally:
            if taken and session.busy:
                # The agent has ignored a cancel, and is still writing.
                self.start_soon(self._release_when_settled, session, hold)
            elif taken:
                self._release(session.id, hold)

    def closed(self, session: Session) -> None:
        if hold := self._holds.get(session.id):
            self._forget_if_unused(session.id, hold)

    def deleted(self, session_id: str) -> None:
        if self.applies():
            remove(path_of(self._folder, session_id))

    @property
    def _folder(self) -> Path:
        # Beside the conversations, since two editors need not share agyproxy's own folders.
        return gemini_home(self.view.launch.env) / "agyproxy" / "writers"

    def _hold(self, session_id: str) -> _Hold:
        if session_id not in self._holds:
            self._holds[session_id] = _Hold(Claim(path_of(self._folder, session_id)))
        return self._holds[session_id]

    def _take(self, session_id: str, hold: _Hold) -> bool:
        """Share in the session's lock, unless another writer has it."""
        claim = hold.claim
        if not hold.users:
            try:
                last = claim.take()
                if last is None:
                    if not leftovers.started_us(claim.holder()):
                        return False
                elif last != self._writer:
                    if hold.has_past or not claim.created:
                        hold.behind = last
                    claim.sign(self._writer)
                    hold.has_past = True
            except OSError as error:
                claim.close()
                self._warn(session_id, hold, error)
        hold.users += 1
        return True

    def _warn(self, session_id: str, hold: _Hold, error: OSError) -> None:
        if not hold.warned and session_id in self.view.sessions:
            hold.warned = True
            text = "Use this session in one window only: a second would overwrite its turns."
            self.tell(
                session_id, f"{text}\nNo lock in {self._folder}: {error.strerror}.", "warning"
            )

    async def _wait_and_take(self, session_id: str, hold: _Hold) -> bool:
        if self._take(session_id, hold):
            return True
        if self.options.wait:
            self.tell(session_id, f"{_BUSY} Your message will be sent when that has ended.")
        with trio.move_on_after(self.options.wait):
            while True:
                await trio.sleep(_SECONDS_BETWEEN_TRIES)
                if self._take(session_id, hold):
                    return True
        message = f"{_BUSY} Your message was not sent. Send it again when that turn has ended."
        raise RpcError(message, data={"kind": ErrorKind.SESSION_IN_USE})

    async def _catch_up(self, session: Session, hold: _Hold) -> None:
        if hold.behind:
            await trio.to_thread.run_sync(leftovers.wait_for, hold.behind, abandon_on_cancel=True)
            hold.behind = None
            self.reopen(session)
            self.tell(session.id, _CAUGHT_UP)

    async def _release_when_settled(self, session: Session, hold: _Hold) -> None:
        await session.settled()
        self._release(session.id, hold)

    def _release(self, session_id: str, hold: _Hold) -> None:
        hold.users -= 1
        if not hold.users:
            with contextlib.suppress(OSError):
                hold.claim.release()
        if session_id not in self.view.sessions:
            self._forget_if_unused(session_id, hold)

    def _forget_if_unused(self, session_id: str, hold: _Hold) -> None:
        if not (hold.users or hold.waiting) and self._holds.get(session_id) is hold:
            del self._holds[session_id]
            hold.claim.close()
