"""From a recording's events to the way that each message took through the chain."""

import collections
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from agyproxy.acp.parts import dig
from agyproxy.bus.frames import Frame
from agyproxy.recording.differences import session_of
from agyproxy.recording.file import Event
from agyproxy.recording.inspector.messages import PROMPT, Message, Step, decode, encode
from agyproxy.recording.inspector.timings import OpenCalls, Timings

OTHER_PEER = {"editor": "agent", "agent": "editor"}


def trace(events: Iterable[Event], timings: Timings) -> list["TracedRun"]:
    runs: dict[str, TracedRun] = {}
    indexes = itertools.count()
    for event in events:
        if event["event"] == "start":
            runs[event["run"]] = TracedRun(event, timings)
        else:
            runs[event["run"]].add(event, next(indexes))
    for run in runs.values():
        run.messages = list(_with_notices_whole(run.messages))
        for index, message in enumerate(run.messages):
            message.index = index
            if message.request and not message.sent and not message.steps:
                asker = message.request.sender
                message.steps = (Step("agyproxy" if asker in OTHER_PEER else asker, "consumed"),)
    return list(runs.values())


def _with_notices_whole(messages: list[Message]) -> Iterator[Message]:
    """A stage that keeps a notice, and later says it as chat, has changed one message."""
    kept = collections.defaultdict[object, list[Message]](list)
    for message in messages:
        if message.label == "notice" and message.steps and message.steps[-1].verb == "dropped":
            kept[message.steps[-1].by, message.session].append(message)
        elif message.made and (notices := kept.get((message.sender, message.session))):
            text = str(dig(message.first(), "params", "update", "content", "text"))
            if notice := next((each for each in notices if _title(each) in text), None):
                notices.remove(notice)
                said = notice.steps[-1]._replace(verb="changed", after=(message.frame,))
                notice.steps = (*notice.steps[:-1], said, *message.steps[1:])
                notice.sent, notice.order = message.sent, message.order
                continue
        yield message


def _title(notice: Message) -> str:
    title = dig(decode(notice.steps[-1].before), "params", "update", "title")
    return str(title).partition("\n")[0]


@attrs.define
class _Turns:
    """A session's prompts."""

    #: Those that the editor awaits an answer to, and those that the agent has. Oldest first.
    open: list[Message] = attrs.Factory(list)
    at_agent: list[Message] = attrs.Factory(list)
    #: The turn that the agent worked on last, and its last answer to a prompt.
    latest: Message | None = None
    answer: Message | None = None
    #: For each middleware, the turn of the last text that it edited, and may have kept some of.
    edited: dict[str, Message | None] = attrs.Factory(dict)

    def current(self) -> Message | None:
        for turn in (*(each.turn for each in self.at_agent), self.latest, *self.open):
            if turn in self.open:
                return turn
        return self.latest if self.at_agent else None


class TracedRun:
    def __init__(self, header: Event, timings: Timings) -> None:
        self.header = header
        self.messages: list[Message] = []
        self._timings = timings
        self._open_calls = collections.defaultdict[Message, OpenCalls](dict)
        #: Messages that are in the chain, by their content.
        self._moving = collections.defaultdict[int, list[Message]](list)
        #: The same for those that a middleware took, under its name, their session and label.
        self._taken = collections.defaultdict[object, dict[int, list[Message]]](dict)
        #: Unanswered requests by a peer and their id: those that it got, and those that it sent.
        self._asked: dict[tuple[str, str], Message] = {}
        self._asking: dict[tuple[str, str], Message] = {}
        self._turns = collections.defaultdict[str | None, _Turns](_Turns)
        self._last_received: Message | None = None
        self._order = 0

    def add(self, event: Event, order: int) -> None:
        self._order = order
        message = None
        match event["event"]:
            case "received":
                message = self._received(event, event["frame"], event["peer"])
            case "sent":
                message = self._sent(event, event["frame"], event["peer"])
            case "edited":
                message = self._edited(event, event["by"], event["toward"])
            case "failed":
                self._failed(event)
            case "exited":
                self._exited(event)
            case "logged":
                self._event(event, "agent", None, None)
            case "connected":
                self._event(event, event["peer"], None, None)
        begun = ended = None
        if message and message.id and not self.header.get("whole_calls"):
            if message.request:
                ended = self._open_calls[message.request]
            else:
                begun = self._open_calls[message]
        self._timings.add(event, begun, ended)

    def _received(self, event: Event, frame: Event, peer: str) -> Message:
        request = None if "method" in frame else self._asked.pop((peer, _id(frame)), None)
        message = self._last_received = self._begin(event, frame, peer, OTHER_PEER[peer], request)
        turns = self._turns[message.session]
        if "method" in frame and "id" in frame:
            self._asking[peer, message.id] = message
        if message.label == PROMPT and peer == "editor":
            message.turn = message
            turns.open.append(message)
        if request:
            request.answer = request.answer or message
            if request in turns.at_agent:
                turns.at_agent.remove(request)
                turns.latest, turns.answer = request.turn, message
        self._moving[_key(frame)].append(message)
        return message

    def _edited(self, event: Event, name: str, toward: str) -> Message | None:
        before, after = event["before"], event["after"]
        message = None
        if before is None:
            for frame in after:
                message = self._released(name, frame) or self._made(event, frame, name, toward)
                self._moving[_key(frame)].append(message)
            return message
        message = self._find(event, before, toward)
        verb = "changed" if after else "answered" if "id" in before else "dropped"
        if id := _only_added_id(before, after):
            message.named = sys.intern(name), sys.intern(id)
        elif len(after) != 1 or _key(after[0]) != _key(before):
            old = _shared(encode(before), message)
            message.steps += (Step(name, verb, old, tuple(map(encode, after))),)
        if verb == "dropped":
            self._taken[_taken_as(name, before)].setdefault(_key(before), []).append(message)
        else:
            self._forget_text(name, before)
        if message.label.endswith("_chunk") and message.sender == "agent":
            self._turns[message.session].edited[name] = message.turn
        if verb == "answered" and message.turn is message:
            # What it said meanwhile was its reply, though another turn may have been running.
            for later in self.messages[message.index :]:
                if (later.sender, later.session) == (name, message.session):
                    later.turn = message
        for frame in after:
            self._moving[_key(frame)].append(message)
        return message

    def _released(self, name: str, frame: Event) -> Message | None:
        waiting = self._turns[session_of(frame)].open
        taken = self._taken[_taken_as(name, frame)].get(_key(frame), [])
        # The same words in an earlier turn were dropped for good.
        message = next((m for m in taken if not m.turn or m.turn in waiting), None)
        if message:
            taken.remove(message)
            message.steps = tuple(
                Step(name, "held") if step[:2] == (name, "dropped") else step
                for step in message.steps
            )
        else:
            self._forget_text(name, frame)
        return message

    def _forget_text(self, name: str, frame: Event) -> None:
        """New text from a middleware may hold what it took, which then can't be released too."""
        if _label(frame).endswith("_chunk"):
            self._taken.pop(_taken_as(name, frame), None)

    def _made(self, event: Event, frame: Event, name: str, toward: str) -> Message:
        request = None if "method" in frame else self._asking.get((toward, _id(frame)))
        message = self._begin(event, frame, name, toward, request)
        message.steps = (Step(name, "made"),)
        turns, cause = self._turns[message.session], self._last_received
        if message.label == PROMPT:
            message.turn = next((t for t in turns.open if t.id == message.id), message.turn)
            if (old := turns.answer) and not old.sent and old.turn is message.turn:
                old.steps += (Step(name, "consumed"),)
                turns.answer = None
        elif message.label.endswith("_chunk") and turns.edited.get(name) in turns.open:
            message.turn = turns.edited[name]
        elif not request and toward == "editor" and cause in turns.open and not cause.sent:
            message.turn = cause
        return message

    def _sent(self, event: Event, frame: Event, peer: str) -> Message:
        message = self._find(event, frame, peer)
        message.sent += (_shared(encode(frame), message),)
        turns = self._turns[message.session]
        if "method" in frame:
            if "id" in frame:
                self._asked[peer, _id(frame)] = message
            if message.label == PROMPT:
                turns.at_agent.append(message)
                turns.latest = message.turn
        elif request := self._asking.pop((peer, _id(frame)), None):
            request.answer = message
            if request in (waiting := self._turns[request.session].open):
                waiting.remove(request)
                message.time = event["t"]
        return message

    def _failed(self, event: Event) -> None:
        frame = event.get("message")
        session = self._last_received.session if self._last_received else None
        session = session_of(frame) if isinstance(frame, dict) else session
        turns = self._turns[session]
        is_prompt = dig(frame, "method") == PROMPT
        turn = next((t for t in turns.open if is_prompt and t.id == _id(frame)), None)
        self._event(event, event["by"], session, turn or turns.current())

    def _exited(self, event: Event) -> None:
        running = [(id, turns.current()) for id, turns in self._turns.items() if turns.open]
        used = (each.session for each in reversed(self.messages) if each.session)
        for session, turn in running or [(next(used, None), None)]:
            self._event(event, "agent", session, turn)
        for turns in self._turns.values():
            turns.at_agent.clear()

    def _find(self, event: Event, frame: Event, toward: str) -> Message:
        key = _key(frame)
        alike = self._moving.pop(key, [])
        if not alike:
            request = None if "method" in frame else self._asking.get((toward, _id(frame)))
            return self._begin(event, frame, "agyproxy", toward, request)
        message = alike[-1]
        if "id" in frame:
            message = next((m for m in reversed(alike) if m.id == _id(frame)), message)
        alike.remove(message)
        if alike:
            self._moving[key] = alike
        if message.turn is not message:
            message.order = self._order
        return message

    def _begin(
        self, event: Event, frame: Event, sender: str, toward: str, request: Message | None
    ) -> Message:
        message = self._append(event, sender, toward, _label(frame), frame)
        message.id = _id(frame) if "id" in frame else ""
        message.session = session_of(frame)
        message.turn = self._turns[message.session].current()
        if request:
            opened = dig(frame, "result", "sessionId")
            request.session = request.session or (opened if isinstance(opened, str) else None)
            message.request, message.session, message.turn = request, request.session, request.turn
        return message

    def _event(self, event: Event, who: str, session: str | None, turn: Message | None) -> None:
        members = {k: v for k, v in event.items() if k not in ("run", "t", "took")}
        message = self._append(event, who, "", event["event"], members)
        message.session, message.turn = session, turn

    def _append(self, event: Event, sender: str, toward: str, label: str, frame: Event) -> Message:
        sender, label = sys.intern(sender), sys.intern(label)
        message = Message(len(self.messages), event["t"], sender, toward, label, encode(frame))
        message.order = self._order
        self.messages.append(message)
        return message


def _only_added_id(before: Event, after: list[Event]) -> str | None:
    """The message id that an edit gave a chunk, if it did nothing else."""
    old = dig(before, "params", "update")
    id = dig(after[0], "params", "update", "messageId") if len(after) == 1 else None
    if not isinstance(id, str) or not isinstance(old, dict) or old.get("messageId"):
        return None
    params = before["params"] | {"update": old | {"messageId": id}}
    return id if after[0] == before | {"params": params} else None


def _shared(frame: bytes, message: Message) -> bytes:
    """The message's own copy of these bytes, if it has one."""
    copies = (message.frame, *(each for step in message.steps for each in step.after))
    return next((each for each in copies if each == frame), frame)


def _label(frame: Event) -> str:
    if "method" not in frame:
        return "error" if "error" in frame else "result"
    return str(dig(frame, "params", "update", "sessionUpdate") or frame["method"])


def _taken_as(name: str, frame: Event) -> object:
    return name, session_of(frame), _label(frame)


def _id(frame: Any) -> str:
    return repr(frame.get("id"))


def _key(frame: Event) -> int:
    """What tells one message from another. Its id may change on the way."""
    members = {name: frame.get(name) for name in ("method", "params", "result", "error")}
    return hash(Frame.of(members).line)
