"""The kernel's replay, completed and corrected from the stored conversation."""

import contextlib
import json
from collections.abc import Iterator
from typing import Self

import attrs

from agyproxy import dig
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.bus import JSON, Frame
from antigravity_fix_history.align import TOOL, Key, align
from antigravity_fix_history.spool import Spool
from antigravity_fix_history.updates import stored_updates

_MESSAGES = ("user_message_chunk", "agent_thought_chunk", "agent_message_chunk")


@attrs.define
class _Item:
    """A message or a tool call, without its content, which stays in the spool."""

    position: int
    key: Key
    call_id: str = ""
    last: int = 0
    """The position of a call's last update."""
    status: object = None
    has_result: bool = False
    has_content: bool = False


class Transcript:
    """A spool of updates, indexed so that it can be compared with another."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.items: list[_Item] = []
        self.calls: dict[str, _Item] = {}

    def add(self, frame: Frame) -> None:
        update, position = _update(frame), len(self.spool)
        self.spool.append(frame)
        kind, call_id = update.get("sessionUpdate"), str(update.get("toolCallId"))
        if kind in _MESSAGES:
            content = update.get("content")
            if isinstance(content, dict) and isinstance(text := content.get("text"), str):
                self.items.append(_Item(position, Key(kind, hash(text.strip()))))
            elif data := dig(content, "data"):
                self.items.append(_Item(position, Key("attachment", hash(str(data)))))
        elif kind == TOOL:
            key = Key(TOOL, _fingerprint(update.get("rawInput")))
            self.calls[call_id] = _Item(position, key, call_id)
            self.items.append(self.calls[call_id])
        if kind in (TOOL, "tool_call_update") and (call := self.calls.get(call_id)):
            call.last = position
            call.status = update.get("status", call.status)
            call.has_content |= bool(update.get("content"))
            call.has_result |= call.has_content or bool(update.get("rawOutput"))

    def add_stored(self, session_id: str, reader: Reader) -> None:
        for update in stored_updates(reader.steps()):
            self.add(_frame(session_id, update))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.spool.close()

    def keys(self, other: "Transcript") -> list[Key]:
        """A call is known by its id if both have that id, and else by its arguments."""
        return [
            Key(TOOL, item.call_id) if item.call_id in other.calls else item.key
            for item in self.items
        ]


def _fingerprint(arguments: object) -> int:
    if isinstance(arguments, str):  # As the kernel replays them.
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if isinstance(arguments, dict):
        arguments = {k: v for k, v in arguments.items() if k not in ("toolAction", "toolSummary")}
    return hash(json.dumps(arguments, sort_keys=True))


def _frame(session_id: str, update: JSON) -> Frame:
    params = {"sessionId": session_id, "update": update}
    return Frame.of({"jsonrpc": "2.0", "method": "session/update", "params": params})


def _update(frame: Frame) -> JSON:
    update: JSON = frame.body["params"]["update"]
    return update


def merge(replayed: Transcript, stored: Transcript) -> Iterator[Frame]:
    """Every update to send, in order. Those of the kernel that are right keep their bytes."""
    truths: dict[str, tuple[_Item, JSON]] = {}
    # Updates that are no items go with the item before them.
    starts = [item.position for item in replayed.items] + [len(replayed.spool)]
    yield from (replayed.spool[position] for position in range(starts[0]))
    after_reply = False
    for r, s in align(replayed.keys(stored), stored.keys(replayed)):
        is_reply = s is not None and stored.items[s].key.kind == "agent_message_chunk"
        if s is not None and is_reply and after_reply:
            yield from _paragraph_break(stored.spool[s])
        after_reply = is_reply
        if r is not None:
            item = replayed.items[r]
            if s is not None and item.call_id:
                truths[item.call_id] = item, _update(stored.spool[s])
            for position in range(starts[r], starts[r + 1]):
                yield from _corrected(replayed.spool[position], position, truths)
        elif s is not None:
            yield stored.spool[s]


def _paragraph_break(reply: Frame) -> Iterator[Frame]:
    """An editor joins two replies with nothing between them, as after a background command."""
    if not _update(reply)["content"]["text"].startswith(("\n", "```", "~~~")):
        update = {**_update(reply), "content": {"type": "text", "text": "\n\n"}}
        yield _frame(reply.body["params"]["sessionId"], update)


def _corrected(
    frame: Frame, position: int, truths: dict[str, tuple[_Item, JSON]]
) -> Iterator[Frame]:
    """A frame of the kernel, and after a call's last one whatever the call still lacks."""
    params, update = frame.body["params"], _update(frame)
    call_id = str(update.get("toolCallId"))
    if call_id not in truths:
        yield frame
        return
    call, truth = truths[call_id]
    if truth["status"] == "failed" and update.get("status") == "completed":
        changed = {**params, "update": {**update, "status": "failed"}}
        frame = Frame.of({**frame.body, "params": changed})
    yield frame
    if position == call.last:
        del truths[call_id]
        lacking = [] if call.status in ("completed", "failed") else ["status"]
        lacking += [] if call.has_result else ["content", "rawOutput"]
        lacking += ["content"] if truth["kind"] == "edit" and not call.has_content else []
        if rest := {name: truth[name] for name in lacking if name in truth}:
            closing = {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **rest}
            yield _frame(params["sessionId"], closing)
