"""Give saved sessions their whole history and real titles, and let the editor delete them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import (
    EDITOR,
    AgentMessageChunk,
    AgentThoughtChunk,
    DeleteSession,
    Done,
    Exit,
    Forward,
    Initialize,
    InitializeResult,
    ListSessions,
    ListSessionsResult,
    LoadSession,
    OpenSession,
    OpenSessionResult,
    Place,
    Plan,
    RpcError,
    ToolCall,
    ToolCallUpdate,
    Update,
    UserMessageChunk,
    on,
)
from agyproxy.antigravity import KernelFix, conversations_dir, is_kernel
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.bus import Frame, Misfit

if TYPE_CHECKING:
    from antigravity_fix_history.listing import Listing

_HISTORY = (UserMessageChunk, AgentThoughtChunk, AgentMessageChunk, ToolCall, ToolCallUpdate, Plan)
_CLASSES = {kind.tag: kind for kind in _HISTORY}
_BATCH = 64


class HistoryFix(KernelFix):
    """Restore what a load doesn't replay, list used sessions by real titles, and delete them."""

    # To every other fix, what is restored looks like the kernel's own.
    place = Place.AGENT - 1

    def __init__(self) -> None:
        self._collectors: dict[str, Callable[[Frame], None]] = {}
        self._listing: Listing | None = None
        self._kernel_deletes = False
        #: Whether the running kernel has opened a session. It keeps each one, even if closed.
        self._kernel_has_sessions = False

    @on
    async def load(
        self, request: LoadSession, forward: Forward[LoadSession, OpenSessionResult]
    ) -> OpenSessionResult:
        session_id = request.session_id
        conversation = Conversation.find(session_id, self.view.launch.env)
        # There would be no telling this replay from a running turn, or from another replay.
        if not conversation or self.session(request).busy or session_id in self._collectors:
            return await forward(request)

        from antigravity_fix_history.merge import Transcript, merge

        with Transcript() as replayed, Transcript() as stored:
            self._collectors[session_id] = replayed.add
            try:
                result = await forward(request)
                await conversation.read(lambda reader: stored.add_stored(session_id, reader))
            except UnreadableError as error:
                self.log.warning("The history of session %s can't be read: %s", session_id, error)
            except RpcError:  # What the kernel did replay is not ours to drop.
                await self._send_all(merge(replayed, stored))
                raise
            finally:
                del self._collectors[session_id]
            await self._send_all(merge(replayed, stored))
        return result

    @on
    def collect(self, update: Update) -> Update | None:
        collector = self._collectors.get(update.session_id)
        if collector and (type(update) is Update or isinstance(update, _HISTORY)):
            collector(update.frame)
            return None
        return update

    async def _send_all(self, frames: Iterable[Frame]) -> None:
        for count, frame in enumerate(frames, 1):
            kind = _CLASSES.get(str(frame.body["params"]["update"].get("sessionUpdate")), Update)
            try:
                self.send(kind.from_frame(frame))
            except Misfit:
                self.send(Update.from_frame(frame))
            if count % _BATCH == 0:
                await self.room_toward(EDITOR)

    @on
    async def list_sessions(
        self, request: ListSessions, forward: Forward[ListSessions, ListSessionsResult]
    ) -> ListSessionsResult:
        from antigravity_fix_history.listing import Listing

        result = await forward(request)
        listing = self._listing = self._listing or Listing()
        sessions = await trio.to_thread.run_sync(
            listing.completed, result.sessions, conversations_dir(self.view.launch.env)
        )
        same = sessions == list(result.sessions)
        return result if same else attrs.evolve(result, sessions=sessions)

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        self._kernel_deletes = result.supports("sessionCapabilities", "delete")
        if self._kernel_deletes or not is_kernel(result) or self.view.launch.remote:
            return result
        capabilities = dict(result.agent_capabilities)
        sessions = capabilities.get("sessionCapabilities") or {}
        capabilities["sessionCapabilities"] = {**sessions, "delete": {}}
        return attrs.evolve(result, agent_capabilities=capabilities)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        self._kernel_has_sessions = True
        return result

    async def exited(self, exit: Exit) -> Exit:
        self._kernel_has_sessions = False
        return exit

    @on
    async def delete(self, request: DeleteSession, forward: Forward[DeleteSession, Done]) -> Done:
        if self._kernel_deletes or self.view.launch.remote:
            return await forward(request)
        session = self.session(request)
        conversation = Conversation.of(session.id, conversations_dir(self.view.launch.env))
        if not conversation or self.view.replaying:
            return Done()
        is_open = self._kernel_has_sessions and session.opened_by and not session.lost
        if not is_open and await trio.to_thread.run_sync(_erase, conversation.path):
            return Done()
        if self._kernel_has_sessions:
            for turn in session.turns:
                self.cancel(turn)
            # The kernel can't let go of one session, and would write its files again.
            raise self.restart_first("a session that it had open is being deleted")
        raise RpcError(
            "This thread is open in another window or program, so it was not deleted. "
            "Close that, and try again."
        )


def _erase(database: Path) -> bool:
    """False if it is in use."""
    import apsw

    from agyproxy.antigravity.conversation.files import InUseError, erase

    try:
        erase(database)
    except InUseError:
        return False
    except (OSError, apsw.Error) as error:
        raise RpcError(f"This thread could not be deleted: {error}") from None
    return True
