"""From events to what the page shows: one row for each message's way through the chain."""

import collections
import json
import statistics
from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy.acp.parts import dig
from agyproxy.recording.differences import session_of
from agyproxy.recording.file import Event, Run

_OTHER = {"editor": "agent", "agent": "editor"}
_SUMMARY_LENGTH = 160


@attrs.define
class Row:
    run: int
    time: float
    #: A peer, or the middleware that made the message.
    sender: str
    toward: str
    label: str
    summary: str
    #: The message as it began. Messages are JSON text, which the page searches as it is.
    frame: str = ""
    session: str | None = None
    #: Counted from 1 in each session. 0 is outside any turn.
    turn: int = 0
    problem: bool = False
    #: Each is a middleware, what it did, and the messages before and after.
    steps: list[tuple[str, str, str | None, list[str]]] = attrs.Factory(list)


@attrs.define
class Turn:
    session: str
    number: int
    prompt: str
    outcome: str = "unanswered"
    seconds: float | None = None


class Timeline:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.rows: list[Row] = []
        self.turns: dict[tuple[str | None, int], Turn] = {}
        self._took = collections.defaultdict[str, list[int]](list)
        self._turn_counts = collections.Counter[str]()
        for self._run, run in enumerate(runs, 1):
            #: The rows of messages that are in the chain, and of those that a middleware took.
            self._moving = collections.defaultdict[object, list[Row]](list)
            self._taken = collections.defaultdict[object, collections.deque[Row]](collections.deque)
            #: Requests by the peer that is to answer them, and their id.
            self._asked: dict[tuple[str, str], Row] = {}
            self._running: dict[str | None, int] = {}
            for event in run.events:
                self._add(event)

    def timings(self) -> list[tuple[str, int, float, int]]:
        """For each stage: its name, its number of calls, and their median and most microseconds."""
        rows = [(k, len(v), statistics.median(v), max(v)) for k, v in self._took.items()]
        return sorted(rows, key=lambda row: -row[3])

    def _add(self, event: Event) -> None:
        took = event.get("took")
        for name, times in took.items() if isinstance(took, dict) else ():
            for time in times if isinstance(times, list) else ():
                if isinstance(time, int):
                    self._took[name].append(time)
        match event["event"]:
            case "received":
                self._received(event, event["frame"], event["peer"])
            case "sent":
                self._sent(event, event["frame"], event["peer"])
            case "edited":
                self._edited(event, event["by"], event["toward"])
            case "failed":
                self._remark(event, event["by"], "fault", f"raised {event['error']}", True)
            case "connected":
                self._remark(event, event["peer"], "connected", "", False)
            case "exited":
                reason = event.get("stopped_because")
                summary = str(reason or f"with status {event['status']}")
                self._remark(event, "agent", "exited", summary, not reason)

    def _received(self, event: Event, frame: Event, peer: str) -> None:
        request = None if "method" in frame else self._asked.pop((peer, _id(frame)), None)
        row = self._begin(event, frame, peer, _OTHER[peer], request)
        if "method" in frame and "id" in frame:
            self._asked["proxy " + peer, _id(frame)] = row
        if frame.get("method") == "session/prompt" and row.session:
            self._turn_counts[row.session] += 1
            row.turn = self._running[row.session] = self._turn_counts[row.session]
            self.turns[row.session, row.turn] = Turn(row.session, row.turn, row.summary)
        self._moving[_key(frame)].append(row)

    def _edited(self, event: Event, name: str, toward: str) -> None:
        before, after = event["before"], event["after"]
        if before is None:
            for frame in after:
                if taken := self._taken.get((name, _key(frame))):
                    row = taken.popleft()
                    index = max(i for i, step in enumerate(row.steps) if step[0] == name)
                    row.steps[index] = (name, "held", None, [])
                else:
                    row = self._begin(event, frame, name, toward)
                    row.steps.append((name, "made", None, []))
                self._moving[_key(frame)].append(row)
            return
        row = self._row_of(event, before, toward)
        verb = "changed" if after else "answered" if "id" in before else "dropped"
        row.steps.append((name, verb, _text(before), list(map(_text, after))))
        if verb == "dropped":
            self._taken[name, _key(before)].append(row)
        for frame in after:
            self._moving[_key(frame)].append(row)

    def _sent(self, event: Event, frame: Event, peer: str) -> None:
        row = self._row_of(event, frame, peer)
        if "method" in frame:
            if "id" in frame:
                self._asked[peer, _id(frame)] = row
        elif request := self._asked.pop(("proxy " + peer, _id(frame)), None):
            row.problem |= "error" in frame
            turn = self.turns.get((request.session, request.turn))
            if turn and request.label == "session/prompt":
                turn.outcome = str(dig(frame, "result", "stopReason") or "error")
                turn.seconds = event["t"] - request.time
                if self._running.get(turn.session) == turn.number:
                    del self._running[turn.session]

    def _row_of(self, event: Event, frame: Event, toward: str) -> Row:
        key = _key(frame)
        rows = self._moving.pop(key, [])
        if len(rows) > 1:
            self._moving[key] = rows
        return rows.pop() if rows else self._begin(event, frame, "agyproxy", toward)

    def _begin(
        self, event: Event, frame: Event, sender: str, toward: str, request: Row | None = None
    ) -> Row:
        label = dig(frame, "params", "update", "sessionUpdate") or frame.get("method")
        summary = " ".join(_summary(frame)[: 2 * _SUMMARY_LENGTH].split())[:_SUMMARY_LENGTH]
        row = Row(self._run, event["t"], sender, toward, str(label), summary, _text(frame))
        row.session = session_of(frame)
        row.turn = self._running.get(row.session, 0)
        if "method" not in frame:
            row.problem = "error" in frame
            row.label = "error" if row.problem else "result"
            if sender not in _OTHER:
                request = self._asked.get(("proxy " + toward, _id(frame)))
            if request:
                opened = dig(frame, "result", "sessionId")
                request.session = request.session or (opened if isinstance(opened, str) else None)
                row.session, row.turn = request.session, request.turn
                row.label += f" of {request.label}"
        self.rows.append(row)
        return row

    def _remark(self, event: Event, who: str, label: str, summary: str, problem: bool) -> None:
        self.rows.append(Row(self._run, event["t"], who, "", label, summary, problem=problem))


def _id(frame: Event) -> str:
    return repr(frame.get("id"))


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _key(frame: Event) -> str:
    """What tells one message from another. Its id may change on the way."""
    return repr([frame.get(member) for member in ("method", "params", "result", "error")])


def _summary(frame: Event) -> str:
    params: Any = frame.get("params")
    match dig(params, "update") or params or frame.get("error") or frame.get("result"):
        case {"content": {"text": str(text)}} | {"message": str(text)} | {"stopReason": str(text)}:
            return text
        case {"prompt": list(blocks)}:
            return "".join(str(dig(b, "text") or f" [{dig(b, 'type')}] ") for b in blocks)
        case {"toolCall": dict(call)} | ({"toolCallId": _} as call):
            status = f" ({dig(call, 'status')})" if dig(call, "status") else ""
            return f"{dig(call, 'title') or dig(call, 'toolCallId')}{status}"
        case {"clientInfo": dict(info)} | {"agentInfo": dict(info)}:
            return f"{dig(info, 'name')} {dig(info, 'version')}"
        case {"cwd": str(text)} | {"outcome": {"optionId": str(text)}}:
            return text
        case {"used": int(used), "size": int(size)}:
            return f"{used:,} of {size:,} tokens"
        case {"availableCommands": list(commands)}:
            return " ".join(f"/{dig(each, 'name')}" for each in commands)
        case {"title": str(text)}:
            return text
        case dict(members):
            shown = {k: v for k, v in members.items() if k not in ("sessionId", "sessionUpdate")}
            return _text(shown) if shown else ""
    return ""
