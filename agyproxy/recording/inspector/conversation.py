"""Gathering a run's messages into sessions, turns, and the things that the user saw in them."""

from collections.abc import Iterator

import attrs

from agyproxy.acp.parts import dig
from agyproxy.recording.inspector.marks import as_text
from agyproxy.recording.inspector.messages import PROMPT, Message
from agyproxy.recording.inspector.tools import PERMISSION, call_in
from agyproxy.recording.inspector.trace import TracedRun

_UNKNOWN = object()
_TEXT_KINDS = {
    "agent_message_chunk": "reply",
    "agent_thought_chunk": "thought",
    "user_message_chunk": "prompt",
}
_KINDS = {
    PROMPT: "prompt",
    "notice": "notice",
    "plan": "plan",
    "elicitation/create": "form",
    "session/elicitation": "form",
    "failed": "exception",
    "exited": "exit",
    "fs/write_text_file": "request",
    "session/cancel": "request",
    "session/set_mode": "request",
    "session/set_model": "request",
    "session/set_config_option": "request",
    "session/load": "request",
    "session/resume": "request",
}


@attrs.define(eq=False)
class Item:
    kind: str
    messages: list[Message]
    #: Of text, the id that its chunks share.
    message_id: object = _UNKNOWN


@attrs.define(eq=False)
class Turn:
    #: None for what happened between turns, and for a turn that was loaded from history.
    prompt: Message | None
    items: list[Item] = attrs.Factory(list)


class Session:
    def __init__(self, id: str | None) -> None:
        self.id = id
        self.title = ""
        self.folder = ""
        self.turns: list[Turn] = []
        self._by_prompt: dict[Message, Turn] = {}
        self._calls: dict[str, Item] = {}
        self._last_edit: Item | None = None

    def add(self, message: Message) -> None:
        label = message.label
        if label in _TEXT_KINDS:
            self._add_text(message)
        elif label in ("tool_call", "tool_call_update", PERMISSION):
            self._add_to_call(message)
        elif label == "fs/write_text_file" and self._last_edit:
            self._last_edit.messages.append(message)
        elif label == "session_info_update":
            self.title = as_text(call_in(message.last()[0]).get("title")) or self.title
        elif kind := _kind_of(message):
            self._turn(message).items.append(Item(kind, [message]))
        if label in ("session/new", "session/load", "session/resume"):
            self.folder = as_text(dig(message.first(), "params", "cwd"))
        if label == "session/load" or message.turn is message:
            self._last_edit = None
        if label == "session/load":
            self._calls.clear()

    def _turn(self, message: Message) -> Turn:
        if prompt := message.turn:
            if prompt not in self._by_prompt:
                self.turns.append(self._by_prompt.setdefault(prompt, Turn(prompt)))
            return self._by_prompt[prompt]
        if not self.turns or self.turns[-1].prompt:
            self.turns.append(Turn(None))
        return self.turns[-1]

    def _add_text(self, message: Message) -> None:
        update = call_in(message.last()[0])
        kind = _TEXT_KINDS.get(str(update.get("sessionUpdate")), _TEXT_KINDS[message.label])
        items = self._turn(message).items
        # The editor knows nothing of what happened inside the proxy, so that doesn't cut its text.
        seen = (each for each in reversed(items) if each.kind not in ("exception", "request"))
        last = next(seen, None)
        # A chunk that ended in the chain may not have met the middleware that gives out ids.
        id = update.get("messageId") if message.sent else _UNKNOWN
        if (
            last is None
            or last.kind != kind
            or last.messages[0].label == PROMPT
            or (last.message_id != id and _UNKNOWN not in (last.message_id, id))
        ):
            items.append(last := Item(kind, []))
        last.messages.append(message)
        if id is not _UNKNOWN:
            last.message_id = id

    def _add_to_call(self, message: Message) -> None:
        calls = [call_in(frame) for frame in (*message.last(), message.first())]
        # A middleware may have given it the id of another call, to make the two one.
        ids = [as_text(call.get("toolCallId")) for call in calls]
        item = next((self._calls[id] for id in ids if id in self._calls), None)
        if item and message.label == "tool_call" and item.messages[0].turn is not message.turn:
            item = None
        if item is None:
            item = Item("tool", [])
            self._turn(message).items.append(item)
        item.messages.append(message)
        self._calls |= dict.fromkeys(ids, item)
        if calls[0].get("kind") == "edit":
            self._last_edit = item


def _kind_of(message: Message) -> str | None:
    if message.label == "exited" and not message.turn and message.first().get("stopped_because"):
        return None
    if message.label not in ("result", "error"):
        return _KINDS.get(message.label)
    request = message.request
    if request and request.label == PROMPT:
        return "answer"
    return "answer" if message.toward == "editor" and "error" in message.last()[0] else None


def sessions_of(run: TracedRun) -> Iterator[Session]:
    sessions: dict[str | None, Session] = {}
    for message in sorted(run.messages, key=lambda each: each.order):
        if message.session not in sessions:
            sessions[message.session] = Session(message.session)
        sessions[message.session].add(message)
    return (session for session in sessions.values() if session.turns)
