"""A recording on disk: JSON Lines, in which the events of several runs may alternate."""

import codecs
import logging
import os
import stat
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from agyproxy.bus.frames import Frame, Unreadable, parser_for
from agyproxy.errors import UserError

log = logging.getLogger("agyproxy")

FORMAT, VERSION = "agyproxy-recording", 1

Event = dict[str, Any]

#: The members that readers rely on. Events of other kinds are from a later release.
_MEMBERS: dict[str, dict[str, Any]] = {
    "start": {"middleware": list},
    "connected": {"peer": str},
    "received": {"peer": str, "frame": dict},
    "sent": {"peer": str, "frame": dict},
    "edited": {"by": str, "toward": str, "before": dict | None, "after": list},
    "failed": {"by": str, "error": str},
    "logged": {"line": str},
    "exited": {"status": int | None},
}
_COMMON: dict[str, Any] = {"event": str, "run": str, "t": int | float}
_REQUIRED = {event: _COMMON | members for event, members in _MEMBERS.items()}
_HEAD_BYTES = 256


class RecordingFile:
    """Appends each event with one write, so a kill loses nothing and processes can share a file.

    An editor starts its agent again and again with the same flags, hence nothing is overwritten.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.failed = False
        try:
            self._descriptor = open_private(path, os.O_RDWR | os.O_APPEND)
            weakref.finalize(self, os.close, self._descriptor)
            head = os.read(self._descriptor, _HEAD_BYTES)
            if head.strip() and not _is_recording(head):
                raise UserError(f"{path} exists and is no recording. Record to another file.")
            keep_private(self._descriptor)
        except OSError as error:
            raise UserError(f"Can't record to {path}: {error.strerror}.") from None

    def append(self, event: Event) -> None:
        if self.failed:
            return
        data = Frame.of(event).line + b"\n"
        try:
            if event["event"] == "start" and os.fstat(self._descriptor).st_size:
                # The run before may have been cut short in the middle of a line.
                data = b"\n" + data
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.failed = True
            log.error("The recording %s ends here: %s.", self._path, error.strerror)


def open_private(path: Path, flags: int) -> int:
    """Open a regular file. A new one is for this user alone."""
    flags |= os.O_CREAT | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
    descriptor = os.open(path, flags, 0o600)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "it is not a regular file")
    return descriptor


def keep_private(descriptor: int) -> None:
    if sys.platform != "win32":
        os.fchmod(descriptor, 0o600)


def _is_recording(head: bytes) -> bool:
    # A full disk may have cut even the first line short.
    opening = b'{"format":"%s"' % FORMAT.encode()
    return b'"%s"' % FORMAT.encode() in head or opening.startswith(head.split(b"\n")[0] or b"-")


@attrs.define
class Run:
    """What one proxy did for one editor."""

    #: The `start` event.
    header: Event
    events: list[Event] = attrs.Factory(list)


def read(path: str | os.PathLike[str]) -> list[Run]:
    """The runs of a recording, oldest first. Damaged lines are skipped with a warning."""
    runs: dict[str, Run] = {}
    for event in events_in(path):
        if event["event"] == "start":
            runs[event["run"]] = Run(event)
        else:
            runs[event["run"]].events.append(event)
    return list(runs.values())


def events_in(path: str | os.PathLike[str]) -> Iterator[Event]:
    """The events of all runs, one at a time. Each run's `start` comes before its others."""
    started = set()
    damaged = []
    try:
        with open(path, "rb") as file:
            head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UserError(f"Can't read {path}: save it as UTF-8.")
            for number, line in enumerate(file if _is_recording(head) else (), 1):
                if line.isspace():
                    continue
                event = _parse(line, path)
                if event and event["event"] == "start":
                    started.add(event["run"])
                if not event or event["run"] not in started:
                    damaged.append(number)
                elif event["event"] in _MEMBERS:
                    yield event
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from None
    if not started:
        raise UserError(f"{path} holds no recording. Make one with `agyproxy --record FILE`.")
    if damaged:
        log.warning(
            "Skipped %d damaged line(s) of %s, from line %d.", len(damaged), path, damaged[0]
        )


def _parse(line: bytes, path: object) -> Event | None:
    try:
        event = dict(parser_for(line)(line).body)
    except Unreadable:
        return None
    if event.get("format") == FORMAT and event.get("version") != VERSION:
        raise UserError(
            f"{path} has format version {event.get('version')!r}, and this agyproxy reads version "
            f"{VERSION}. Update agyproxy."
        )
    return event if _is_whole(event) else None


def _is_whole(event: Event) -> bool:
    for key, kind in _REQUIRED.get(str(event.get("event")), _COMMON).items():
        if key not in event or not isinstance(event[key], kind):
            return False
    return (
        0 <= event["t"] < 1e9
        and event.get("peer", event.get("toward", "agent")) in ("editor", "agent")
        and (event["event"] != "edited" or all(type(each) is dict for each in event["after"]))
    )
