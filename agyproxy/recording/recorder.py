"""Turning what the bus does into events."""

import datetime
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.supervisor import Exit
from agyproxy.bus import JSON, Frame, Observer, Side
from agyproxy.bus.frames import Unreadable, parser_for
from agyproxy.recording.file import FORMAT, VERSION, Event
from agyproxy.recording.masking import Masker

PEERS = ("editor", "agent")


class Recorder(Observer):
    """Hands the events of one run to `write`, masked."""

    def __init__(self, write: Callable[[Event], object]) -> None:
        self._write = write
        self._run = os.urandom(4).hex()
        self._masker = Masker(os.environ)
        self._began = 0.0
        #: Microseconds in each stage. They ride on the next event, to keep the file small.
        self._took: dict[str, list[int]] = {}

    def proxy(self, middleware: Iterable[Middleware], **arguments: Any) -> Proxy:
        """A `Proxy` that this recorder watches."""
        witness = _ProcessEvents(self)
        proxy = Proxy([*middleware, witness], observer=self, **arguments)
        self._header = {
            "agyproxy": __version__,
            "platform": sys.platform,
            "middleware": [each.name for each in proxy.middleware if each is not witness],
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
        if before:
            self._took.setdefault(name, []).append(round(seconds * 1e6))
            if len(after) == 1 and after[0].line == before.line:
                return
        self._note(
            "edited",
            by=name,
            toward=PEERS[toward],
            before=before and self._masked(before, (name, "before")),
            after=[self._masked(each, (name, "after")) for each in after],
        )

    def failed(self, name: str, error: Exception) -> None:
        # Its text may quote a secret in a form that can't be recognised.
        self._note("failed", by=name, error=type(error).__name__)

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
