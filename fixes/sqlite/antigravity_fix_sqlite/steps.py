"""The rows of a conversation, decoded."""

import enum
import json
from typing import Any

import attrs
from google.protobuf.message import DecodeError

from antigravity_fix_sqlite.schema import StepBlob

_CLIENT_CANCELED = 16


class StepType(enum.IntEnum):
    """The types that have been seen in real databases. There are many more."""

    EDIT = 5
    VIEW_FILE = 8
    USER = 14
    REPLY = 15
    ERROR = 17
    COMMAND = 21
    CHECKPOINT = 23
    MCP_TOOL = 38
    SYSTEM_MESSAGE = 101
    SUBAGENT = 127
    QUESTION = 138


class Status(enum.IntEnum):
    PENDING = 1
    RUNNING = 2
    DONE = 3
    INVALID = 4
    CLEARED = 5
    CANCELED = 6
    ERROR = 7
    GENERATING = 8
    WAITING = 9
    QUEUED = 11
    INTERRUPTED = 12


UNFINISHED = frozenset(
    {Status.PENDING, Status.RUNNING, Status.GENERATING, Status.WAITING, Status.QUEUED}
)


@attrs.frozen
class Call:
    """A tool call as the model made it."""

    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> dict[str, Any]:
        """Empty if the model wrote anything but a JSON object."""
        try:
            value = json.loads(self.arguments_json)
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}


@attrs.frozen
class Usage:
    """The tokens of one model call. `input` excludes `cached`; `output` includes `thinking`."""

    input: int
    cached: int
    output: int
    thinking: int

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output


@attrs.frozen
class Subagent:
    type: str
    role: str
    prompt: str
    conversation_id: str
    """Empty until it has started."""


@attrs.frozen
class Step:
    """One row. Whatever its type doesn't have is empty."""

    idx: int
    """Rises, but can skip numbers."""
    type: int
    """A `StepType`, or a number that we don't know."""
    status: int
    """A `Status`, or a number that we don't know."""
    decoded: bool = True
    """False if the payload is damaged or in an unknown format, so that nothing below is set."""
    created: float | None = None
    """Seconds since the epoch."""
    text: str = ""
    """A prompt, a reply, a checkpoint's summary or a system message."""
    parts: tuple[str, ...] = ()
    """The text blocks of a prompt."""
    thought: str = ""
    cut_short: bool = False
    """The user cancelled this reply."""
    calls: tuple[Call, ...] = ()
    """What a reply asks for. Each call that is taken up gets a later row of its own."""
    call: Call | None = None
    """On a tool's own row. A call that was denied has a row of type ERROR."""
    output: str = ""
    """A command's output, a viewed file, an MCP result, or the answers to a question."""
    exit_code: int | None = None
    error: str = ""
    http_code: int = 0
    task_id: str = ""
    """Of a command that went to the background."""
    sender: str = ""
    """Of a system message."""
    subagents: tuple[Subagent, ...] = ()
    usage: Usage | None = None
    model: str = ""
    window: int = 0
    """The model's context window, in tokens."""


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
        fields["error"] = _text(error.message or error.short)
        fields["http_code"] = error.http_code
    model = meta.model
    return Step(idx, step_type, status, model=_text(model.name), window=model.window, **fields)


def _content(blob: Any, step_type: int, status: int) -> dict[str, Any]:
    match step_type:
        case StepType.USER:
            parts = tuple(_text(part.text) for part in blob.user.parts if part.text)
            text = _text(blob.user.text or blob.user.query) or "".join(parts)
            return {"text": text, "parts": parts if "".join(parts) == text else (text,)}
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
