"""From a row of the `steps` table to a `Step`."""

from typing import Any

from google.protobuf.message import DecodeError

from agyproxy.antigravity.conversation.schema import StepBlob
from agyproxy.antigravity.conversation.steps import Call, Status, Step, StepType, Subagent, Usage

_CLIENT_CANCELED = 16
_INSERTED, _DELETED = 1, 2


def decode_step(idx: int, step_type: int, status: int, payload: object) -> Step:
    """Where the columns and the payload disagree, the payload counts, as it does for the engine."""
    try:
        blob = StepBlob.FromString(payload)
    except (DecodeError, TypeError):
        return Step(idx, step_type, status, decoded=False)
    meta = blob.metadata
    step_type, status = blob.type or step_type, blob.status or status
    fields = _content(blob, step_type, status)
    if meta.HasField("created"):
        fields["created"] = meta.created.seconds + meta.created.nanos / 1e9
    if meta.HasField("call"):
        fields["call"] = _call(meta.call)
    if meta.HasField("usage"):
        usage = meta.usage
        fields["usage"] = Usage(usage.input, usage.cached, usage.output, usage.thinking)
    if blob.HasField("error") or blob.HasField("failure"):
        error = blob.error if blob.HasField("error") else blob.failure.error
        # For a failed model call, `message` says only "Agent execution terminated due to error."
        cause = error.short if error.http_code or blob.failure.fatal else b""
        fields["error"] = _text(cause or error.message or error.short)
        fields["http_code"], fields["fatal"] = error.http_code, bool(blob.failure.fatal)
    model = meta.model
    return Step(idx, step_type, status, model=_text(model.name), window=model.window, **fields)


def _content(blob: Any, step_type: int, status: int) -> dict[str, Any]:
    match step_type:
        case StepType.USER:
            parts = tuple(_text(part.text) for part in blob.user.parts if part.text)
            text = _text(blob.user.text or blob.user.query) or "".join(parts)
            return {
                "text": text,
                "parts": parts if "".join(parts) == text else (text,),
                "attachments": tuple(_text(media.type) for media in blob.user.media),
                "attachment_data": tuple(media.data for media in blob.user.media),
            }
        case StepType.REPLY:
            reply = blob.reply
            return {
                "text": _text(reply.text),
                "thought": _text(reply.thought),
                "calls": tuple(map(_call, reply.calls)),
                "cut_short": reply.stop_reason == _CLIENT_CANCELED,
            }
        case StepType.COMMAND:
            command = blob.command
            ended = command.HasField("exit_code") or status == Status.DONE
            return {
                "output": _text(command.output.text),
                "exit_code": command.exit_code if ended else None,
                "task_id": _text(blob.task.id),
            }
        case StepType.EDIT if lines := blob.edit.result.file.diff.unified.lines:
            old = b"\n".join(line.text for line in lines if line.change != _INSERTED)
            new = b"\n".join(line.text for line in lines if line.change != _DELETED)
            return {"file_texts": (_text(old), _text(new))}
        case StepType.VIEW_FILE:
            return {"output": _text(blob.view.content)}
        case StepType.MCP_TOOL:
            return {"output": _text(blob.mcp.result)}
        case StepType.QUESTION:
            asked = blob.asked.questions
            answers = (o.text for entry in asked for o in entry.options if o.id in entry.chosen)
            return {"output": _text(b"\n".join(answers))}
        case StepType.CHECKPOINT:
            return {"text": _text(blob.checkpoint.summary)}
        case StepType.SYSTEM_MESSAGE:
            message = blob.system.message
            return {"text": _text(message.content), "sender": _text(message.sender)}
        case StepType.SUBAGENT:
            ids = (started.id for started in blob.launch.started)
            rows = ((s.type, s.role, s.prompt, next(ids, b"")) for s in blob.launch.subagents)
            return {"subagents": tuple(Subagent(*map(_text, row)) for row in rows)}
    return {}


def _call(call: Any) -> Call:
    return Call(_text(call.id), _text(call.name), _text(call.arguments))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
