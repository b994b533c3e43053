"""The kernel shows a new file as two calls, hides commands' output, and can leave calls open."""

import attrs

from agyproxy import (
    Forward,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
    Session,
    ToolCall,
    ToolCallFields,
    ToolCallUpdate,
    ToolUpdate,
    on,
)
from agyproxy.antigravity import KernelFix
from antigravity_fix_tool_calls.output import command_output, text_content

_NO_RESULT = "The turn ended before this call reported a result."


@attrs.define(eq=False, repr=False)
class _Calls:
    #: The calls that the editor shows as unfinished, and whether it shows content for each.
    open: dict[str, bool] = attrs.Factory(dict)
    #: The file of each approved edit that hasn't started, oldest first.
    approved: dict[str, str] = attrs.Factory(dict)
    #: For an edit that runs under a second id, the id that was approved.
    approved_as: dict[str, str] = attrs.Factory(dict)
    #: The approved ids that the kernel has forgotten, and will report as never executed.
    forgotten: set[str] = attrs.Factory(set)


class ToolCalls(KernelFix):
    """Show each tool call once, with its output, and close what a turn leaves open."""

    after = ("admission",)
    before = ("tasks", "loops", "empty-turns")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        finally:
            turn = self.turn
            if not any(other.prompts_sent for other in turn.session.turns if other is not turn):
                self._close_all(turn.session)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        result = await forward(request)
        if request.allowed_by(result) and (path := _edited_file(request.tool_call)):
            self.session(request).state(_Calls).approved[request.tool_call.tool_call_id] = path
        return result

    @on
    def update(self, update: ToolUpdate) -> ToolUpdate | None:
        session = self.session(update)
        calls = session.state(_Calls)
        if update.tool_call_id in calls.forgotten:
            return None
        update = _under_approved_id(update, calls)
        call_id = update.tool_call_id
        has_content = bool(update.content) or calls.open.get(call_id, False)
        if update.finished:
            calls.open.pop(call_id, None)
        elif call_id in calls.open or (isinstance(update, ToolCall) and session.turn):
            calls.open[call_id] = has_content
        if not has_content and (output := command_output(update.raw_output)):
            return attrs.evolve(update, content=text_content(output))
        return update

    def _close_all(self, session: Session) -> None:
        calls = session.state(_Calls)
        for call_id, has_content in calls.open.items():
            # ACP has no status for "cancelled" or "unknown", and nothing shows that it succeeded.
            self.send(
                ToolCallUpdate(
                    session_id=session.id,
                    tool_call_id=call_id,
                    status="failed",
                    content=None if has_content else text_content(_NO_RESULT),
                )
            )
        calls.open.clear()
        calls.approved.clear()
        # After an early answer to a cancel, the kernel's own closing updates are still to come.
        if not session.busy:
            calls.approved_as.clear()
            calls.forgotten.clear()


def _under_approved_id(update: ToolUpdate, calls: _Calls) -> ToolUpdate:
    call_id = update.tool_call_id
    calls.approved.pop(call_id, None)
    if isinstance(update, ToolCall) and update.status != "pending":
        path = _edited_file(update)
        if approved := next((id for id, file in calls.approved.items() if file == path), None):
            del calls.approved[approved]
            calls.approved_as[call_id] = approved
            calls.forgotten.add(approved)
    if call_id not in calls.approved_as:
        return update
    # Only the progress is taken over: the approved call has the diff and the whole input.
    return ToolCallUpdate(
        session_id=update.session_id,
        tool_call_id=calls.approved_as[call_id],
        title=update.title,
        status=update.status,
        raw_output=update.raw_output,
        meta=update.meta,
    )


def _edited_file(call: ToolCallFields) -> str | None:
    return call.locations[0].get("path") if call.kind == "edit" and call.locations else None
