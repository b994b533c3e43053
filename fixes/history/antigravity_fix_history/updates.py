"""A stored conversation as the `session/update`s that show it."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from agyproxy import Notice, ShownReply, as_chat
from agyproxy.antigravity import Failure
from agyproxy.antigravity.conversation.steps import UNFINISHED, Call, Status, Step, StepType

Update = dict[str, Any]

_KINDS = {
    "execute": ("run_command",),
    "read": ("view_file", "client_view_file", "list_dir"),
    "edit": (
        "write_to_file",
        "replace_file_content",
        "multi_replace_file_content",
        "client_create_file",
        "client_edit_file",
    ),
    "search": ("grep_search", "find_by_name", "search_web"),
    "fetch": ("read_url_content",),
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names}
_PATH_KEYS = ("AbsolutePath", "TargetFile", "absolute_path", "target_file")


def stored_updates(steps: Iterable[Step]) -> Iterator[Update]:
    """One update per message, thought and tool call. A call has its final status and its result."""
    asked: dict[str, Call] = {}
    # A write through the editor is stored with the new text only.
    written: dict[str, str] = {}
    reply = ""
    for step in steps:
        if step.type in (StepType.USER, StepType.REPLY):
            yield from (_tool_call(call, None) for call in asked.values())
            asked = {call.id: call for call in step.calls}
        if step.type == StepType.USER:
            # As one chunk, which is how the kernel replays it, or the two would never match.
            if text := "".join(step.parts):
                yield _chunk("user_message_chunk", text)
            yield from _attachments(step)
        elif step.type == StepType.REPLY:
            if step.thought:
                yield _chunk("agent_thought_chunk", step.thought)
            if step.text:
                yield _chunk("agent_message_chunk", step.text)
        elif step.call:
            asked.pop(step.call.id, None)
            update = _tool_call(step.call, step)
            if update["status"] == "completed" and (diffs := step.diffs()):
                if "code_content" in step.call.arguments:
                    path = diffs[0]["path"]
                    diffs[0]["oldText"], written[path] = written.get(path), diffs[0]["newText"]
                # Without its old text, an edit would pass for a new file.
                if step.call.name != "client_edit_file" or diffs[0]["oldText"] is not None:
                    update["content"] = diffs
            yield update
        elif step.fatal and step.error:
            summary = Failure.of(step.error, code=step.http_code or None).summary
            notice = Notice(session_id="", severity="error", title=summary)
            yield _chunk("agent_message_chunk", ShownReply(reply).ending() + as_chat(notice).text)
        if step.type != StepType.ERROR or step.fatal:
            reply = step.text if step.type == StepType.REPLY else ""
    yield from (_tool_call(call, None) for call in asked.values())


def _attachments(prompt: Step) -> Iterator[Update]:
    for mime_type, data in zip(prompt.attachments, prompt.attachment_data, strict=False):
        kind = mime_type.partition("/")[0]
        if data and kind in ("image", "audio"):
            content = {"type": kind, "mimeType": mime_type, "data": base64.b64encode(data).decode()}
            yield {"sessionUpdate": "user_message_chunk", "content": content}


def _chunk(kind: str, text: str) -> Update:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def _tool_call(call: Call, row: Step | None) -> Update:
    arguments = call.arguments
    update: Update = {
        "sessionUpdate": "tool_call",
        "toolCallId": call.id,
        "title": _title(call.name, arguments),
        "kind": _KIND_OF.get(call.name, "other"),
        "rawInput": arguments,
    }
    path = next(filter(None, map(arguments.get, _PATH_KEYS)), None)
    if isinstance(path, str):
        update["locations"] = [{"path": path}]
    failure = _failure(row)
    update["status"] = "failed" if failure else "completed"
    output = row.output if row else ""
    if text := "\n".join(filter(None, [output, failure])):
        update["content"] = [{"type": "content", "content": {"type": "text", "text": text}}]
        update["rawOutput"] = text
    if row and row.exit_code is not None:
        update["rawOutput"] = {"exitCode": row.exit_code, "combinedOutput": output}
    return update


def _title(name: str, arguments: dict[str, Any]) -> str:
    match name, arguments:
        case "run_command", {"CommandLine": str(line)}:
            return line
        case "call_mcp_tool", {"ServerName": str(server), "ToolName": str(tool)}:
            return f"{server}_{tool}"
    return f"Running {name}"


def _failure(row: Step | None) -> str:
    if row is None:
        return "No result was saved."
    if row.status == Status.CANCELED:
        return "Cancelled."
    if row.status in UNFINISHED or row.status == Status.INTERRUPTED:
        return "Interrupted."
    if row.error or row.status in (Status.ERROR, Status.INVALID) or row.type == StepType.ERROR:
        return row.error or "Failed."
    return ""
