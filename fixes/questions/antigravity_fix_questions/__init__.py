"""A question or a permission request blocks the kernel's turn until an option is chosen."""

import attrs
import trio

from agyproxy import (
    Forward,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    ToolCallUpdate,
    Turn,
    on,
)
from agyproxy.antigravity import KernelFix, phrases


@attrs.define(eq=False, repr=False)
class _Dialog:
    request: RequestPermission
    turn: Turn
    #: Whether the kernel announced its tool call first, as it usually does.
    announced: bool
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    @property
    def is_question(self) -> bool:
        return self.request.tool_call.tool_call_id.startswith(phrases.QUESTION_ID)

    def note(self) -> str:
        """What the model needs to know of a message that was typed in this dialog's place."""
        title = self.request.tool_call.title or "untitled"
        if self.is_question:
            return f"The user wrote this instead of choosing an answer to your question: {title}"
        return f"The user wrote this instead of approving a tool call, which did not run: {title}"


@attrs.define(eq=False, repr=False)
class _Dialogs:
    open: list[_Dialog] = attrs.Factory(list)
    #: The tool calls that were closed here, until the kernel has closed them too.
    closed: set[str] = attrs.Factory(set)
    #: Keeps later messages behind the one that waits for a turn to end.
    waiting: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)


@attrs.define(eq=False, repr=False)
class _Asked:
    #: Whether a question of this turn was answered as cancelled.
    skipped: bool = False


class Questions(KernelFix):
    """Let a typed message or a cancel release a pending question or permission request."""

    place = Place.QUEUE
    # It would queue the very message that the running turn is waiting for.
    before = ("steering",)

    @on
    async def ask(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        session = self.session(request)
        if session.turn is None:
            return await forward(request)
        dialogs = session.state(_Dialogs)
        dialog = _Dialog(
            request, session.turn, request.tool_call.tool_call_id in session.tool_calls
        )
        dialogs.open.append(dialog)
        try:
            if not dialog.turn.cancelled:
                # Leaving `forward` withdraws the dialog, and has its late answer discarded.
                with dialog.scope, dialog.turn.until_cancelled():
                    result = await forward(request)
                    if not (dialog.turn.cancelled or dialog.scope.cancel_called):
                        dialog.turn.state(_Asked).skipped |= (
                            dialog.is_question and result.option_id is None
                        )
                        return result
            self._release(dialog)
            return PermissionResult.cancelled()
        finally:
            dialogs.open.remove(dialog)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        dialogs = turn.session.state(_Dialogs)
        blocking = [dialog for dialog in dialogs.open if not dialog.turn.cancelled]
        if blocking:
            what = "question" if blocking[-1].is_question else "permission request"
            self.tell(request.session_id, f"Your message takes the place of the open {what}.")
            # The cancel goes first. Released alone, the model would carry on with no answer.
            for dialog in blocking:
                self.cancel(dialog.turn)
            if not request.command:
                request = request.appending("\n".join(dialog.note() for dialog in blocking))
        if blocking or dialogs.waiting.locked():
            with turn.until_cancelled():
                async with dialogs.waiting:
                    for dialog in blocking:
                        await dialog.turn.finished()
        try:
            return await forward(request)
        finally:
            leftovers = [dialog for dialog in dialogs.open if dialog.turn is turn]
            for dialog in leftovers:
                self._release(dialog)
            # The engine drops its connection when it hears of a question that it has given up.
            if turn.state(_Asked).skipped and (turn.cancelled or leftovers):
                self.reopen(turn.session)

    @on
    def close_once(self, update: ToolCallUpdate) -> ToolCallUpdate | None:
        closed = self.session(update).state(_Dialogs).closed
        if update.status and update.tool_call_id in closed:
            closed.remove(update.tool_call_id)
            # The kernel would call it "Rejected by user". Any other status is news.
            return None if update.status == "failed" else update
        return update

    def _release(self, dialog: _Dialog) -> None:
        if dialog.scope.cancel_called:
            return
        dialog.scope.cancel()
        dialog.turn.state(_Asked).skipped |= dialog.is_question
        session, call_id = dialog.turn.session, dialog.request.tool_call.tool_call_id
        if dialog.announced and call_id not in session.tool_calls:
            return
        session.state(_Dialogs).closed.add(call_id)
        outcome = "Not answered." if dialog.is_question else "Not approved, so it did not run."
        self.send(
            ToolCallUpdate(
                session_id=session.id, tool_call_id=call_id, status="failed", raw_output=outcome
            )
        )
