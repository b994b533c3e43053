"""The kinds of `session/update`. Their attributes are the members of `update`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import attrs

from agyproxy.acp.parts import AvailableCommand, ConfigOption, ToolCallFields
from agyproxy.acp.requests import EDITOR
from agyproxy.bus import JSON, Frame, Misfit, Notification

_NO_META: JSON = {}


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Update(Notification):
    """Any update. One of a kind that has no class, or that doesn't fit it, is just this."""

    method = "session/update"
    toward = EDITOR
    #: The value of `sessionUpdate`.
    tag: ClassVar[str | None] = None

    session_id: str = attrs.field(metadata={"member": False})

    @classmethod
    def topic(cls) -> str | None:
        return cls.tag and f"{cls.method} {cls.tag}"

    @classmethod
    def from_params(cls, params: Any) -> Self:
        if type(params) is not dict or type(params.get("sessionId")) is not str:
            raise Misfit("not a valid update")
        return cls.from_json(params.get("update"), session_id=params["sessionId"])

    def to_params(self) -> JSON:
        update = ({"sessionUpdate": self.tag} if self.tag else {}) | self.to_json()
        return {**self.envelope.get("params", {}), "sessionId": self.session_id, "update": update}


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class TextChunk(Update):
    """A piece of streamed text. A chunk of other content, such as an image, is a plain `Update`."""

    text: str = attrs.field(metadata={"member": False})
    #: The same for all chunks of one message, if the agent sends it.
    message_id: str | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        # By hand, because these are nearly all of the traffic and cattrs would cost a third.
        try:
            params = frame.body["params"]
            raw = params["update"]
            session_id, text = params["sessionId"], raw["content"]["text"]
        except (KeyError, TypeError):
            raise Misfit("not a text chunk") from None
        if type(session_id) is not str or type(text) is not str:
            raise Misfit("not a text chunk")
        chunk = object.__new__(cls)
        fields = {
            "session_id": session_id,
            "text": text,
            "message_id": raw.get("messageId"),
            "raw": raw,
            "meta": raw.get("_meta") or _NO_META,
            "envelope": frame.body,
            "frame": frame,
        }
        object.__setattr__(chunk, "__dict__", fields)
        return chunk

    def to_json(self) -> dict[str, Any]:
        raw = self.raw
        only_text = not (self.meta or "_meta" in raw) and self.message_id == raw.get("messageId")
        data = dict(raw) if only_text else super().to_json()
        data["content"] = {"type": "text", **data.get("content", {}), "text": self.text}
        return data

    def with_text(self, text: str) -> Self:
        """This chunk with other text; itself, and so its own bytes, if the text is the same."""
        if text == self.text:
            return self
        chunk = object.__new__(type(self))
        chunk.__dict__.update(self.__dict__, text=text)
        chunk.__dict__.pop("frame", None)
        return chunk

    def in_message(self, message_id: str) -> Self:
        """This chunk with a `message_id`. It is several times faster than `attrs.evolve`."""
        chunk = object.__new__(type(self))
        raw = {**self.raw, "messageId": message_id}
        chunk.__dict__.update(self.__dict__, message_id=message_id, raw=raw)
        chunk.__dict__.pop("frame", None)
        return chunk


class AgentMessageChunk(TextChunk):
    tag = "agent_message_chunk"


class AgentThoughtChunk(TextChunk):
    tag = "agent_thought_chunk"


class UserMessageChunk(TextChunk):
    tag = "user_message_chunk"


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolUpdate(ToolCallFields, Update):
    """Either of `ToolCall` and `ToolCallUpdate`."""


class ToolCall(ToolUpdate):
    """Announces a tool call. Give it a `title`."""

    tag = "tool_call"


class ToolCallUpdate(ToolUpdate):
    tag = "tool_call_update"


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Plan(Update):
    tag = "plan"

    #: Each has `content`, `priority` and `status`.
    entries: Sequence[JSON]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class AvailableCommandsUpdate(Update):
    tag = "available_commands_update"

    available_commands: Sequence[AvailableCommand]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class CurrentModeUpdate(Update):
    tag = "current_mode_update"

    current_mode_id: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ConfigOptionUpdate(Update):
    tag = "config_option_update"

    config_options: Sequence[ConfigOption]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class UsageUpdate(Update):
    tag = "usage_update"

    used: int
    size: int
    cost: JSON | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class SessionInfoUpdate(Update):
    tag = "session_info_update"

    title: str | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Notice(Update):
    """Information for the user. Make one with `Middleware.tell`."""

    tag = "notice"

    severity: str
    title: str
    description: str | None = None
