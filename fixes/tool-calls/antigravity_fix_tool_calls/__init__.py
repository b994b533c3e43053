"""Antigravity's tool calls name no file, lack output and diffs, and can show twice or never end."""

import contextlib
import time
from typing import Any

import attrs
import trio

from agyproxy import (
    EDITOR,
    Forward,
    Middleware,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    ReadTextFile,
    RequestPermission,
    Session,
    ToolCall,
    ToolCallUpdate,
    ToolUpdate,
    WriteTextFile,
    on,
)
from agyproxy.antigravity import is_antigravity, is_kernel
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.steps import Status
from antigravity_fix_tool_calls.cards import Card
from antigravity_fix_tool_calls.editor_files import EditorFiles
from antigravity_fix_tool_calls.output import text_content
from antigravity_fix_tool_calls.second_ids import SecondIds
from antigravity_fix_tool_calls.stored import StoredCalls

_FileRequest = ReadTextFile | WriteTextFile

_MAX_CLOSED = 16
_NO_RESULT = "The turn ended before this call reported a result."
#: The seconds between looks at running commands. They grow while none has new output.
_SOONEST, _LATEST = 0.5, 5
#: The engine can report an edit a moment before it has stored it.
_SECONDS_BEFORE_EACH_LOOK_FOR_A_DIFF = (0, 0.02, 0.1, 0.3)


@attrs.define(eq=False, repr=False)
class _Calls:
    #: The calls of a turn that the editor shows as unfinished.
    open: dict[str, Card] = attrs.Factory(dict)
    #: The latest calls that may be updated though they have finished, as in a replay.
    closed: dict[str, Card] = attrs.Factory(dict)
    #: The updates that complete an edit, while its diff is being looked up.
    completions: dict[str, ToolUpdate] = attrs.Factory(dict)
    completed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    ids: SecondIds = attrs.Factory(SecondIds)
    files: EditorFiles = attrs.Factory(EditorFiles)
    #: Whether a look at the running commands is due.
    watching: bool = False
    #: When the first of the unanswered turns began, and their rows once those are needed.
    prompted_at: float = 0
    _stored: StoredCalls | None = None

    @property
    def stored(self) -> StoredCalls:
        self._stored = self._stored or StoredCalls(since=self.prompted_at)
        return self._stored

    def forget_rows(self) -> None:
        self.prompted_at, self._stored = 0, None


class ToolCalls(Middleware):
    """Show each tool call once, with a readable title, its output or diff, and its true status."""

    # Other middleware knows a call by the agent's own title and status.
    place = Place.EDITOR + 1
    before = ("ordering",)

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        calls = turn.session.state(_Calls)
        calls.prompted_at = calls.prompted_at or time.time()
        try:
            return await forward(request)
        finally:
            others = [other for other in turn.session.turns if other is not turn]
            if not others:
                calls.forget_rows()
            if (turn.tool_call_count or calls.open) and not any(each.attempts for each in others):
                self._close_all(turn.session)
            while calls.completions and turn.prompts_sent:
                await calls.completed.park()

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        session, call = self.session(request), request.tool_call
        calls = session.state(_Calls)
        card = calls.open.get(call.tool_call_id) or Card(self.view.editor, session.cwd)
        if (shown := card.asked(call)) is not call:
            request = attrs.evolve(request, tool_call=shown)
        result = await forward(request)
        if request.allowed_by(result) and is_kernel(self.view.agent):
            calls.ids.approve(call)
        return result

    @on
    async def file(self, request: _FileRequest, forward: Forward[_FileRequest, Any]) -> Any:
        session, served = self.session(request), False
        files = session.state(_Calls).files
        try:
            result = await forward(request)
            served = True
            return result
        finally:
            kind = "read" if isinstance(request, ReadTextFile) else "edit"
            files.answered(session, kind, request.path, served=served)

    @on
    def update(self, update: ToolUpdate) -> list[ToolUpdate]:
        session = self.session(update)
        calls = session.state(_Calls)
        if update.tool_call_id in calls.ids.ignored:
            return []
        update = calls.ids.under_approved_id(update)
        id = update.tool_call_id
        card = calls.open.get(id) or calls.closed.get(id)
        if card is None:
            card = Card(self.view.editor, session.cwd)
            if isinstance(update, ToolCall):
                if (session.turn or not is_kernel(self.view.agent)) and not update.finished:
                    calls.open[id] = card
                else:
                    _remember(calls.closed, id, card)
        if id not in calls.open:
            return card.show(update)
        if update.finished:
            del calls.open[id]
            return self._finish(session, card, update)
        if update.status == "in_progress":
            calls.files.started(session, session.tool_calls.get(id, update))
        shown = card.show(update)
        if card.is_running_command and not calls.watching:
            calls.watching = True
            self._look_later(session, _SOONEST)
        return shown

    def _finish(self, session: Session, card: Card, update: ToolUpdate) -> list[ToolUpdate]:
        calls = session.state(_Calls)
        # The kernel keeps such a call open until the turn ends, and fails it with the turn.
        if calls.files.ended(update.tool_call_id) and update.status == "failed":
            return card.show(attrs.evolve(update, status="completed", raw_output=None))
        shown = card.show(update)
        is_edit = card.kind == "edit" and update.status == "completed"
        if is_edit and card.path and session.turn and not _is_subagents(update):
            stored = calls.stored
            number = stored.count_edit(card.path)
            if not card.has_content and (conversation := self._conversation(session)):
                [calls.completions[update.tool_call_id]] = shown
                self.start_soon(self._complete, shown[0], conversation, stored, card.path, number)
                return []
        return shown

    async def _complete(
        self,
        update: ToolUpdate,
        conversation: Conversation,
        stored: StoredCalls,
        path: str,
        number: int,
    ) -> None:
        calls = self.session(update).state(_Calls)
        try:
            with contextlib.suppress(UnreadableError), trio.move_on_after(1):
                for seconds in _SECONDS_BEFORE_EACH_LOOK_FOR_A_DIFF:
                    await trio.sleep(seconds)
                    await stored.catch_up(conversation)
                    if diffs := stored.diffs(path, number):
                        update = attrs.evolve(update, content=diffs)
                        break
        finally:
            calls.completions.pop(update.tool_call_id, None)
            self.send(update)
            calls.completed.unpark_all()

    def _look_later(self, session: Session, seconds: float) -> None:
        def due() -> None:
            calls = session.state(_Calls)
            calls.watching = any(card.is_running_command for card in calls.open.values())
            if calls.watching:
                self.start_soon(self._show_output, session, seconds)

        self.call_later(seconds, due)

    async def _show_output(self, session: Session, waited: float) -> None:
        calls, conversation = session.state(_Calls), self._conversation(session)
        if not (conversation and session.turn):
            calls.watching = False
            return
        stored, wait = calls.stored, min(waited * 1.5, _LATEST)
        await self.room_toward(EDITOR)
        with contextlib.suppress(UnreadableError):
            await stored.catch_up(conversation)
        running = {id: card for id, card in calls.open.items() if card.is_running_command}
        for line, rows in stored.commands().items():
            ids = [id for id, card in running.items() if card.title == line]
            if len(rows) != len(ids):  # There is no telling whose row was killed.
                rows = [row for row in rows if row.status != Status.CANCELED]
            for id, row in zip(ids, rows, strict=False):
                card = running[id]
                # Toad ends the reply that is streaming at an update without a status.
                blank = ToolCallUpdate(session_id=session.id, tool_call_id=id, status=card.status)
                if row.output and row.output != card.output:
                    self.send(card.progress(blank, row.output))
                    wait = _SOONEST
                if row.status == Status.CANCELED:
                    self._close_killed(calls, attrs.evolve(blank, status="failed"))
        # Each look reads every running command's row.
        self._look_later(session, max(wait, len(calls.open) / 100))

    def _close_killed(self, calls: _Calls, closing: ToolCallUpdate) -> None:
        """The engine reports no end for it, so the kernel closes it only with the turn."""
        card = calls.open.pop(closing.tool_call_id)
        calls.ids.ignored.add(closing.tool_call_id)
        content = None if card.output else text_content("Stopped.")
        for update in card.show(attrs.evolve(closing, content=content)):
            self.send(update)

    def _conversation(self, session: Session) -> Conversation | None:
        view = self.view
        if view.replaying or view.launch.remote or not is_kernel(view.agent):
            return None
        return Conversation.find(session.id, view.launch.env)

    def _close_all(self, session: Session) -> None:
        if not is_kernel(self.view.agent):  # Elsewhere a command or a question can outlive a turn.
            return
        calls = session.state(_Calls)
        for id, card in calls.open.items():
            if served := calls.files.ended(id):
                calls.ids.ignored.add(id)
            explained = served or card.has_content or card.output
            closing = ToolCallUpdate(
                session_id=session.id,
                tool_call_id=id,
                # ACP has no status for "cancelled" or "unknown".
                status="completed" if served else "failed",
                content=None if explained else text_content(_NO_RESULT),
            )
            for update in card.show(closing):
                self.send(update)
            # The kernel may yet close it, and that must not replace a terminal with text.
            _remember(calls.closed, id, card)
        calls.open.clear()
        calls.ids.approved.clear()
        # After an early answer to a cancel, the kernel's own closing updates are still to come.
        if not session.busy:
            calls.ids, calls.files = SecondIds(), EditorFiles()


def _remember(cards: dict[str, Card], id: str, card: Card) -> None:
    cards[id] = card
    if len(cards) > _MAX_CLOSED:
        del cards[next(iter(cards))]


def _is_subagents(update: ToolUpdate) -> bool:
    """A subagent has no rows in the database."""
    return update.tool_call_id.rpartition(":")[0] not in ("", update.session_id)
