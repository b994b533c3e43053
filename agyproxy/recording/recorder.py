"""Turning what the bus does into events."""

import datetime
import os
import re
import sys
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.supervisor import Exit
from agyproxy.bus import JSON, Frame, Observer, Side
from agyproxy.bus.frames import Unreadable, parser_for
from agyproxy.recording.file import FORMAT, VERSION, Event
from agyproxy.recording.masking import MessageMasker

PEERS = ("editor", "agent")
#: glog's INFO and DEBUG lines. They quote streamed text in pieces too small to mask.
_ROUTINE = re.compile(r"[ID]\d{4} ")


class Recorder(Observer):
    """Hands the events of one run to `write`, masked."""

    def __init__(self, write: Callable[[Event], object]) -> None:
        self._write = write
        self._run = os.urandom(4).hex()
        self._masker = MessageMasker(os.environ)
        self._began = 0.0
        #: Microseconds in each stage. They ride on the next event, to keep the file small.
        self._took: dict[str, list[int]] = {}

    def proxy(self, middleware: Iterable[Middleware], **arguments: Any) -> Proxy:
        """A `Proxy` that this recorder watches."""
        witnesses = [_ProcessEvents(self), _LogLines(self)]
        proxy = Proxy([*middleware, *witnesses], observer=self, **arguments)
        self._header = {
            "agyproxy": __version__,
            "platform": sys.platform,
            "whole_calls": True,
            "middleware": [each.name for each in proxy.middleware if each not in witnesses],
            "preferences": attrs.asdict(proxy.view.preferences),
        }
        return proxy

    def connected(self, side: Side) -> None:
        self._note("connected", peer=PEERS[side])

    def received(self, side: Side, frame: Frame) -> None:
        self._note("received", peer=PEERS[side], frame=self._masked(frame, "received"))

    def sent(self, side: Side, frame: Frame) -> None:
        self._note("sent", peer=PEERS[side], frame=self._masked(frame, "sent"))

    def handled(
        self, name: str, toward: Side, before: Frame | None, after: Sequence[Frame], seconds: float
    ) -> None:
        if before and len(after) == 1 and after[0].line == before.line:
            return
        self._note(
            "edited",
            by=name,
            toward=PEERS[toward],
            before=before and self._masked(before, (name, "before")),
            after=[self._masked(each, (name, "after")) for each in after],
        )

    def timed(self, name: str, seconds: float) -> None:
        self._took.setdefault(name, []).append(round(seconds * 1e6))

    def raised(self, name: str, where: str, frame: Frame | None, error: Exception) -> None:
        # The error's text may quote a secret in a form that can't be recognised.
        stack = [
            f"{os.path.basename(code.f_code.co_filename)}:{line} in {code.f_code.co_qualname}"
            for code, line in traceback.walk_tb(error.__traceback__)
            if not code.f_globals.get("__name__", "").startswith("agyproxy.bus.")
        ]
        self._note(
            "failed",
            by=name,
            error=type(error).__name__,
            handler=where,
            stack=stack[-20:],
            message=frame and self._masked(frame, (name, "failed")),
        )

    def _begin(self) -> None:
        self._began = trio.current_time()
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        opening = {"format": FORMAT, "version": VERSION, "event": "start", "run": self._run, "t": 0}
        self._write(opening | {"started": started} | self._header)

    def _exited(self, exit: Exit) -> None:
        reason = exit.stopped_because and self._masker.text(exit.stopped_because)
        last_words = [] if reason else list(map(self._masker.text, exit.log))
        self._note("exited", status=exit.status, stopped_because=reason, log=last_words)

    def _note(self, kind: str, **members: object) -> None:
        seconds = round(trio.current_time() - self._began, 6)
        event = {"event": kind, "run": self._run, "t": seconds, **members}
        if self._took:
            event["took"], self._took = self._took, {}
        self._write(event)

    def _masked(self, frame: Frame, site: Hashable) -> JSON:
        try:
            # The body of a frame that was made here may hold other types than JSON's own.
            return self._masker.message(parser_for(frame.line)(frame.line).body, site)
        except (RecursionError, Unreadable):
            kept = {k: v for k, v in frame.body.items() if isinstance(v, str | int)}
            return self._masker.message(kept | {"omitted": "nested too deeply"}, site)


class _ProcessEvents(Middleware):
    """Tells the recorder what an observer can't see. It handles no message."""

    name = "agyproxy-recorder"
    place = 0

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def applies(self) -> bool:
        return False

    async def start(self) -> None:
        self._recorder._begin()

    async def exited(self, exit: Exit) -> Exit:
        self._recorder._exited(exit)
        return exit


class _LogLines(Middleware):
    """Sees the agent's log before any fix drops a line. Only the log tells of some failures."""

    name = "agyproxy-log-recorder"
    place = Place.AGENT + 1

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def applies(self) -> bool:
        return False

    def stderr(self, line: str) -> str:
        if not _ROUTINE.match(line):
            masker = self._recorder._masker
            # `log_line` alone would leave a sign-in link, for the user to open.
            self._recorder._note("logged", line=masker.text(masker.log_line(line)))
        return line
