"""Comparing what two runs sent. No I/O happens here."""

import collections
import copy
import difflib
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import attrs

from agyproxy.acp.parts import dig
from agyproxy.recording.file import Event

_Lane = tuple[str, str | None]


@attrs.frozen
class Difference:
    """Where `peer` was sent the messages `recorded`, it is now sent `replayed`."""

    peer: str
    session: str | None
    recorded: Sequence[Any]
    replayed: Sequence[Any]


def session_of(frame: Event) -> str | None:
    session = dig(frame, "params", "sessionId")
    return session if isinstance(session, str) else None


def compare(recorded: Iterable[Event], replayed: Iterable[Event]) -> Iterator[Difference]:
    old, new = _lanes(recorded), _lanes(replayed)
    for lane in dict.fromkeys([*old, *new]):
        keys = [list(map(_key, each[lane])) for each in (old, new)]
        if keys[0] == keys[1]:
            continue
        for tag, i, j, k, m in difflib.SequenceMatcher(None, keys[0], keys[1]).get_opcodes():
            then, now = old[lane][i:j], new[lane][k:m]
            if tag != "equal" and keys[0][i:j] != keys[1][k:m] and not _now_estimated(then, now):
                yield Difference(*lane, then, now)


def _now_estimated(then: list[Event], now: list[Event]) -> bool:
    """A replay has no saved sessions, so it estimates the usage that was read from them."""

    def usage(frame: Event) -> tuple[bool, bool]:
        update = dig(frame, "params", "update")
        estimated = dig(update, "_meta", "agyproxy", "estimated")
        return dig(update, "sessionUpdate") == "usage_update", bool(estimated)

    return {*map(usage, then)} == {(True, False)} and {*map(usage, now)} == {(True, True)}


def without_edits(events: Iterable[Event], idle: Container[str]) -> Iterator[Event]:
    """The events, with the changes undone that the `idle` middleware made to messages last."""
    edits: list[Event] = []
    for event in events:
        if event["event"] == "edited" and event["by"] in idle and event["before"]:
            edits.append(event)
        elif event["event"] == "sent":
            for edit in reversed(edits):
                # A request that middleware makes gets its id only as it is sent.
                id = {"id": event["frame"]["id"]} if "id" in event["frame"] else {}
                if [id | frame for frame in edit["after"]] == [event["frame"]]:
                    event = event | {"frame": id | edit["before"]}
            edits.clear()
        yield event


def without_commands(events: Iterable[Event], names: Container[str]) -> Iterator[Event]:
    for event in events:
        listed = dig(event, "frame", "params", "update", "availableCommands")
        if isinstance(listed, list):
            event = copy.deepcopy(event)
            kept = [each for each in listed if str(dig(each, "name")) not in names]
            event["frame"]["params"]["update"]["availableCommands"] = kept
        yield event


def _lanes(events: Iterable[Event]) -> dict[_Lane, list[Event]]:
    """What each peer was sent, by session, since only that order is promised.

    Request ids and the cuts between text chunks are accidents of timing, and are left out.
    """
    lanes = collections.defaultdict[_Lane, list[Event]](list)
    asked: dict[tuple[str, str], str | None] = {}
    for event in events:
        frame = event.get("frame", {})
        request = (event.get("peer", ""), repr(frame.get("id")))
        if event["event"] == "received" and "method" in frame:
            asked[request] = session_of(frame)
        elif event["event"] == "sent":
            session = session_of(frame) if "method" in frame else asked.pop(request, None)
            accidents = ("jsonrpc", "id") if "method" in frame else ("jsonrpc",)
            lanes[event["peer"], session].append({k: frame[k] for k in frame if k not in accidents})
    for lane, frames in lanes.items():
        lanes[lane] = _joined(frames)
    return lanes


def _joined(frames: list[Event]) -> list[Event]:
    groups: list[tuple[Event, list[str]]] = []
    for frame in frames:
        text = dig(frame, "params", "update", "content", "text")
        if not isinstance(text, str):
            groups.append((frame, []))
        elif groups and groups[-1][1] and groups[-1][0] == _with_text(frame, ""):
            groups[-1][1].append(text)
        else:
            groups.append((_with_text(frame, ""), [text]))
    return [_with_text(frame, "".join(texts)) if texts else frame for frame, texts in groups]


def _with_text(chunk: Event, text: str) -> Event:
    update = chunk["params"]["update"]
    update = update | {"content": update["content"] | {"text": text}}
    return chunk | {"params": chunk["params"] | {"update": update}}


def _key(frame: Event) -> str:
    # A loopback server gets another port each time, and the ids that middleware makes are random.
    random = r'(?<=//127\.0\.0\.1:)\d+|(?<="messageId": ")[^"]+|(?<="toolCallId": "task-)\w+'
    return re.sub(random, "", json.dumps(frame, sort_keys=True))
