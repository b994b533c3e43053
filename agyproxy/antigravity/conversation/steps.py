"""The rows of a conversation, decoded."""

import enum
import json
from typing import Any

import attrs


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
    attachments: tuple[str, ...] = ()
    """The MIME types of a prompt's images, sounds and documents."""
    attachment_data: tuple[bytes, ...] = attrs.field(default=(), repr=False)
    """Their contents."""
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
    file_texts: tuple[str, str] | None = None
    """The text of a file before and after the engine has edited it."""
    error: str = ""
    http_code: int = 0
    fatal: bool = False
    """This error ended the turn. The engine tries again after the others."""
    task_id: str = ""
    """Of a command that went to the background."""
    sender: str = ""
    """Of a system message."""
    subagents: tuple[Subagent, ...] = ()
    usage: Usage | None = None
    model: str = ""
    window: int = 0
    """The model's context window, in tokens."""

    def diffs(self) -> list[dict[str, Any]]:
        """An edit as the `content` of an ACP tool call. Empty for any other step."""
        arguments = self.call.arguments if self.call else {}
        path = arguments.get("TargetFile") or arguments.get("target_file")
        if not isinstance(path, str):
            return []
        changes = [self.file_texts] if self.file_texts else _asked_changes(arguments)
        return [
            {"type": "diff", "path": path, "oldText": old or None, "newText": new}
            for old, new in changes
            if isinstance(old, str) and isinstance(new, str)
        ]


def _asked_changes(arguments: dict[str, Any]) -> list[tuple[Any, Any]]:
    if (whole := arguments.get("CodeContent", arguments.get("code_content"))) is not None:
        return [("", whole)]
    chunks = arguments.get("ReplacementChunks")
    return [
        (chunk.get("TargetContent"), chunk.get("ReplacementContent"))
        for chunk in (chunks if isinstance(chunks, list) else [arguments])
        if isinstance(chunk, dict)
    ]
