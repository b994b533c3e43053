"""The kernel asks about a new file under one id, and writes it under another."""

from agyproxy import ToolCall, ToolCallFields, ToolCallUpdate, ToolUpdate


class SecondIds:
    def __init__(self) -> None:
        #: The file of each approved edit that hasn't started, oldest first.
        self.approved: dict[str, str] = {}
        #: The ids that the kernel will yet report on, wrongly or too late.
        self.ignored: set[str] = set()
        #: For an edit that runs under a second id, the id that was approved.
        self._approved_as: dict[str, str] = {}

    def approve(self, call: ToolCallFields) -> None:
        if path := _edited_file(call):
            self.approved[call.tool_call_id] = path

    def under_approved_id(self, update: ToolUpdate) -> ToolUpdate:
        call_id = update.tool_call_id
        self.approved.pop(call_id, None)
        if self.approved and isinstance(update, ToolCall) and update.status != "pending":
            path = _edited_file(update)
            if approved := next((id for id, file in self.approved.items() if file == path), None):
                del self.approved[approved]
                self._approved_as[call_id] = approved
                self.ignored.add(approved)
        if call_id not in self._approved_as:
            return update
        # Only the progress is taken over: the approved call has the diff and the whole input.
        return ToolCallUpdate(
            session_id=update.session_id,
            tool_call_id=self._approved_as[call_id],
            status=update.status,
            raw_output=update.raw_output,
            meta=update.meta,
        )


def _edited_file(call: ToolCallFields) -> str | None:
    return call.locations[0].get("path") if call.kind == "edit" and call.locations else None
