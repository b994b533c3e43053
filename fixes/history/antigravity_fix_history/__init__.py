"""Give saved sessions their whole history and real titles."""

import contextlib
from collections.abc import Callable, Iterable

import attrs

from agyproxy import (
    EDITOR,
    JSON,
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    ListSessions,
    ListSessionsResult,
    LoadSession,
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
from agyproxy.antigravity import KernelFix
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.bus import Frame, Misfit

_HISTORY = (UserMessageChunk, AgentThoughtChunk, AgentMessageChunk, ToolCall, ToolCallUpdate, Plan)
_CLASSES = {kind.tag: kind for kind in _HISTORY}
_BATCH = 64


class HistoryFix(KernelFix):
    """Restore what a load doesn't replay, and give listed sessions real titles."""

    # To every other fix, what is restored looks like the kernel's own.
    place = Place.AGENT - 1

    def __init__(self) -> None:
        self._collectors: dict[str, Callable[[Frame], None]] = {}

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
        result = await forward(request)
        sessions = [await self._described(session) for session in result.sessions]
        return (
            result if sessions == list(result.sessions) else attrs.evolve(result, sessions=sessions)
        )

    async def _described(self, session: JSON) -> JSON:
        from antigravity_fix_history.listing import described, is_complete

        conversation = Conversation.find(str(session.get("sessionId")), self.view.launch.env)
        if conversation and not is_complete(session):
            with contextlib.suppress(UnreadableError):
                return await conversation.read(lambda reader: described(session, reader))
        return session
