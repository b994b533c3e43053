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
class _Dialogs:
    #: What the editor shows for a turn, by the scope that withdraws it. `Attempt.dialogs` also
    #: has requests that middleware is deciding on, which no message can answer.
    open: dict[trio.CancelScope, RequestPermission] = attrs.Factory(dict)
    #: Whether a question was answered as cancelled.
    skipped: bool = False


@attrs.define(eq=False, repr=False)
class _SessionState:
    #: For each dialog's tool call, until the kernel updates its status: whether it was closed here.
    closed: dict[str, bool] = attrs.Factory(dict)
    #: Keeps later messages behind the one that waits for a turn to end.
    waiting: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)


class Questions(KernelFix):
    """Let a typed message or a cancel release a pending question or permission request."""

    place = Place.QUEUE + 1
    # It would queue the very message that the running turn is waiting for.
    before = ("steering",)

    @on
    async def ask(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if (turn := self.session(request).turn) is None:
            return await forward(request)
        dialogs = turn.state(_Dialogs)
        turn.session.state(_SessionState).closed[request.tool_call.tool_call_id] = False
        if not turn.cancelled:
            # Leaving `forward` withdraws the dialog, and has its late answer discarded.
            with turn.until_cancelled() as scope:
                dialogs.open[scope] = request
                try:
                    result = await forward(request)
                finally:
                    del dialogs.open[scope]
                if not scope.cancel_called:
                    dialogs.skipped |= _is_question(request) and result.option_id is None
                    return result
        self._close_call(turn, request)
        return PermissionResult.cancelled()

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, session = self.turn, self.turn.session
        blocked = [
            each for each in session.turns if each.state(_Dialogs).open and not each.cancelled
        ]
        if shown := [dialog for each in blocked for dialog in each.state(_Dialogs).open.values()]:
            what = "question" if _is_question(shown[-1]) else "permission request"
            self.tell(session.id, f"Your message takes the place of the open {what}.")
            # The cancel goes first. Released alone, the model would carry on with no answer.
            for each in blocked:
                self.cancel(each)
            if not request.command:
                request = request.appending("\n".join(map(_note, shown)))
        if blocked or session.state(_SessionState).waiting.locked():
            with turn.until_cancelled():
                async with session.state(_SessionState).waiting:
                    for each in blocked:
                        await each.finished()
        try:
            return await forward(request)
        finally:
            dialogs = turn.state(_Dialogs)
            for scope, dialog in dialogs.open.items():
                scope.cancel()
                self._close_call(turn, dialog)
            # The engine drops its connection when it hears of a question that it has given up.
            if dialogs.skipped and (turn.cancelled or dialogs.open):
                self.reopen(session)

    @on
    def close_once(self, update: ToolCallUpdate) -> ToolCallUpdate | None:
        closed = self.session(update).state(_SessionState).closed
        if update.status and closed.pop(update.tool_call_id, False):
            # The kernel would call it "Rejected by user". Any other status is news.
            return None if update.status == "failed" else update
        return update

    def _close_call(self, turn: Turn, dialog: RequestPermission) -> None:
        turn.state(_Dialogs).skipped |= _is_question(dialog)
        session, call_id = turn.session, dialog.tool_call.tool_call_id
        if (closed := session.state(_SessionState).closed).get(call_id) is False:
            closed[call_id] = True
            outcome = (
                "Not answered." if _is_question(dialog) else "Not approved, so it did not run."
            )
            self.send(
                ToolCallUpdate(
                    session_id=session.id, tool_call_id=call_id, status="failed", raw_output=outcome
                )
            )


def _is_question(dialog: RequestPermission) -> bool:
    return dialog.tool_call.tool_call_id.startswith(phrases.QUESTION_ID)


def _note(dialog: RequestPermission) -> str:
    """What the model needs to know of a message that was typed in this dialog's place."""
    title = dialog.tool_call.title or "untitled"
    if _is_question(dialog):
        return f"The user wrote this instead of choosing an answer to your question: {title}"
    return f"The user wrote this instead of approving a tool call, which did not run: {title}"
