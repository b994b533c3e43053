"""The kernel shows a new file as two calls, hides commands' output, and can leave calls open."""

from typing import Any

import attrs

from agyproxy import (
    Forward,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    ReadTextFile,
    RequestPermission,
    Session,
    ToolCall,
    ToolCallFields,
    ToolCallUpdate,
    ToolUpdate,
    WriteTextFile,
    on,
)
from agyproxy.antigravity import KernelFix
from antigravity_fix_tool_calls.editor_files import EditorFiles
from antigravity_fix_tool_calls.output import command_output, text_content

_FileRequest = ReadTextFile | WriteTextFile

_NO_RESULT = "The turn ended before this call reported a result."


@attrs.define(eq=False, repr=False)
class _Calls:
    #: The calls that the editor shows as unfinished, and whether it shows content for each.
    open: dict[str, bool] = attrs.Factory(dict)
    #: The file of each approved edit that hasn't started, oldest first.
    approved: dict[str, str] = attrs.Factory(dict)
    #: For an edit that runs under a second id, the id that was approved.
    approved_as: dict[str, str] = attrs.Factory(dict)
    #: The ids that the kernel will wrongly report as failed.
    ignored: set[str] = attrs.Factory(set)
    files: EditorFiles = attrs.Factory(EditorFiles)


class ToolCalls(KernelFix):
    """Show each tool call once, with its output, and close what a turn leaves open."""

    place = Place.TURN + 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        finally:
            turn = self.turn
            if not any(other.attempts for other in turn.session.turns if other is not turn):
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
    def update(self, update: ToolUpdate) -> ToolUpdate | None:
        session = self.session(update)
        calls = session.state(_Calls)
        if update.tool_call_id in calls.ignored:
            return None
        update = _under_approved_id(update, calls)
        call_id = update.tool_call_id
        has_content = bool(update.content) or calls.open.get(call_id, False)
        if update.finished:
            calls.open.pop(call_id, None)
            # The kernel keeps such a call open until the turn ends, and fails it with the turn.
            if calls.files.ended(call_id) and update.status == "failed":
                return attrs.evolve(update, status="completed", raw_output=None)
        elif call_id in calls.open or (isinstance(update, ToolCall) and session.turn):
            calls.open[call_id] = has_content
            if update.status == "in_progress":
                calls.files.started(session, session.tool_calls.get(call_id, update))
        if not has_content and (output := command_output(update.raw_output)):
            return attrs.evolve(update, content=text_content(output))
        return update

    def _close_all(self, session: Session) -> None:
        calls = session.state(_Calls)
        for call_id, has_content in calls.open.items():
            if served := calls.files.ended(call_id):
                calls.ignored.add(call_id)
            self.send(
                ToolCallUpdate(
                    session_id=session.id,
                    tool_call_id=call_id,
                    # ACP has no status for "cancelled" or "unknown".
                    status="completed" if served else "failed",
                    content=None if has_content or served else text_content(_NO_RESULT),
                )
            )
        calls.open.clear()
        calls.approved.clear()
        # After an early answer to a cancel, the kernel's own closing updates are still to come.
        if not session.busy:
            calls.approved_as.clear()
            calls.ignored.clear()
            calls.files = EditorFiles()


def _under_approved_id(update: ToolUpdate, calls: _Calls) -> ToolUpdate:
    call_id = update.tool_call_id
    calls.approved.pop(call_id, None)
    if isinstance(update, ToolCall) and update.status != "pending":
        path = _edited_file(update)
        if approved := next((id for id, file in calls.approved.items() if file == path), None):
            del calls.approved[approved]
            calls.approved_as[call_id] = approved
            calls.ignored.add(approved)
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
