"""Playing both peers of a recorded run through another chain."""

import collections
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

import attrs
import trio
import trio.testing

from agyproxy.acp.commands import SlashCommands
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.parts import dig
from agyproxy.acp.view import Preferences
from agyproxy.bus import METHOD_NOT_FOUND, Frame, RpcError, open_background
from agyproxy.recording.differences import (
    Difference,
    compare,
    session_of,
    without_commands,
    without_edits,
)
from agyproxy.recording.file import Event, Run
from agyproxy.recording.recorder import Recorder
from agyproxy.testing import Seen
from agyproxy.testing.simulation import KERNEL_LAUNCH
from agyproxy.transports.launch import Launch

#: A request, by its peer, method, session, and how many such came before it.
_Place = tuple[str, str, str | None, int]
#: Notifications this close together are played in one write, as they probably came.
_BURST_SECONDS = 0.005


@attrs.frozen
class Replay:
    """What came of a replay."""

    #: Empty if both peers were sent what they were sent before.
    differences: Sequence[Difference]
    #: The events of the replay, as a recording would hold them.
    events: Sequence[Event] = attrs.field(repr=False)

    @property
    def faults(self) -> list[str]:
        """What middleware raised."""
        return [f"{e['by']} raised {e['error']}" for e in self.events if e["event"] == "failed"]

    def sent(self, peer: str) -> list[Event]:
        """The messages that "editor" or "agent" was sent."""
        return [e["frame"] for e in self.events if e["event"] == "sent" and e["peer"] == peer]

    def seen(self) -> Seen:
        """What the user would have seen."""
        return Seen(list(filter(None, (dig(f, "params", "update") for f in self.sent("editor")))))


async def replay(
    run: Run, *middleware: Middleware, preferences: Preferences | None = None
) -> Replay:
    """Have both peers say what they said, when they said it. Use the mock clock.

    An answer goes to the request that takes the recorded one's place. A request that the
    recording lacks is refused. `preferences` default to the recorded ones.
    """
    player = _Player(run)
    preferences = preferences or Preferences(
        dig(run.header, "preferences", "model"), dig(run.header, "preferences", "effort")
    )
    proxy = Recorder(player.note).proxy(
        middleware,
        launch=lambda: KERNEL_LAUNCH,
        spawn=player.spawn,
        preferences=preferences,
        stderr=lambda line: None,
    )
    proxy.view.replaying = True
    served = trio.Event()

    async def serve() -> None:
        await proxy.serve(player.ends["editor"].stdio)
        served.set()

    async with open_background() as nursery:
        nursery.start_soon(serve)
        await player.play()
        before_hang_up = list(player.events)
        idle = [each for each in middleware if each not in proxy.active]
        await player.ends["editor"].stop()
        await served.wait()
    # A recording that was cut short says nothing of what the hang-up brought.
    events = player.events if player.hung_up else before_hang_up
    # Middleware that runs a server or a program sits out a replay, which is no difference.
    recorded = without_edits(run.events, {each.name for each in idle})
    owners = [each for each in idle if isinstance(each, SlashCommands)]
    names = {command.listed.name for owner in owners for command in owner._commands.values()}
    differences = compare(without_commands(recorded, names), without_commands(events, names))
    return Replay(list(differences), events)


class _End:
    """A peer that says what it is told to and ignores the rest. It can pass for a process."""

    def __init__(self) -> None:
        async def discard() -> None:
            with contextlib.suppress(trio.WouldBlock):
                heard.get_data_nowait()

        heard = trio.testing.MemorySendStream(send_all_hook=discard)
        self._said = trio.testing.MemoryReceiveStream()
        self.stdio = trio.StapledStream(heard, self._said)
        self.stderr = trio.testing.MemoryReceiveStream()
        self.status: int | None = 0
        self._ended = trio.Event()

    def say(self, frame: Frame) -> None:
        if not self._ended.is_set():
            self._said.put_data(frame.line + b"\n")

    async def close_input(self) -> None:
        await self.stop()

    async def wait(self) -> None:
        await self._ended.wait()

    def log(self, line: object) -> None:
        if not self._ended.is_set():
            self.stderr.put_data(f"{line}\n".encode(errors="replace"))

    async def crash(self, last_words: object) -> None:
        for line in last_words if isinstance(last_words, list) else ():
            self.log(line)
        await self.stop()

    async def stop(self) -> int | None:
        self._said.put_eof()
        self.stderr.put_eof()
        self._ended.set()
        return self.status


class _Player:
    def __init__(self, run: Run) -> None:
        self.events: list[Event] = []
        self.ends = {"editor": _End(), "agent": _End()}
        #: Whether the recording goes on to its editor's hang-up.
        self.hung_up = False
        self._run = run
        self._statuses = iter([e["status"] for e in run.events if e["event"] == "exited"])
        self._place_of = _placer()
        #: Requests that await their answer's time, and answers that await their request.
        self._asked: dict[_Place, tuple[_End, object]] = {}
        self._due: dict[_Place, Event] = {}
        #: For the index of each recorded answer, its request.
        self._answers: dict[int, _Place] = {}
        self._recorded: set[_Place] = set()
        place_of, waiting = _placer(), {}
        for index, event in enumerate(run.events):
            key = (event.get("peer"), repr(dig(event, "frame", "id")))
            if place := place_of(event):
                waiting[key] = place
                self._recorded.add(place)
            elif event["event"] == "received" and "method" not in event["frame"] and key in waiting:
                self._answers[index] = waiting.pop(key)

    @contextlib.asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[_End]:
        end = self.ends["agent"] = _End()
        end.status = next(self._statuses, 0)
        yield end

    def note(self, event: Event) -> None:
        self.events.append(event)
        if place := self._place_of(event):
            end, id = self.ends[event["peer"]], event["frame"]["id"]
            if place in self._recorded:
                self._asked[place] = (end, id)
                self._answer(place)
            else:
                reason = "The recording has no answer to this request."
                end.say(RpcError(reason, code=METHOD_NOT_FOUND).to_frame(id))

    async def play(self) -> None:
        began, streaming = trio.current_time(), None
        last_words = _last_words(self._run.events)
        for index, event in enumerate(self._run.events):
            if event["event"] not in ("received", "logged", "exited") or index in last_words:
                continue
            earlier = streaming
            streaming = None if "id" in event.get("frame", {}) else event.get("peer")
            wait = began + event["t"] - trio.current_time()
            if not streaming or streaming != earlier or wait > _BURST_SECONDS:
                await trio.sleep(max(wait, 0))
                await _settle()
            self.hung_up = bool(event.get("stopped_because"))
            if event["event"] == "logged":
                self.ends["agent"].log(event["line"])
            elif event["event"] == "exited":
                if not self.hung_up:
                    await self.ends["agent"].crash(event.get("log"))
            elif place := self._answers.get(index):
                self._due[place] = event["frame"]
                self._answer(place)
            elif "method" in event["frame"]:
                self.ends[event["peer"]].say(Frame.of(event["frame"]))
        await trio.sleep_until(began + max((e["t"] for e in self._run.events), default=0))
        await _settle()

    def _answer(self, place: _Place) -> None:
        if place in self._asked and place in self._due:
            end, id = self._asked.pop(place)
            end.say(Frame.of(self._due.pop(place) | {"id": id}))


def _last_words(events: Sequence[Event]) -> set[int]:
    """The indexes of the log lines that a crash repeats."""
    lines, repeated = set[int](), set[int]()
    for index, event in enumerate(events):
        if event["event"] == "logged":
            lines.add(index)
        elif event["event"] in ("received", "exited"):
            said = event.get("log")
            repeated |= {i for i in lines if isinstance(said, list) and events[i]["line"] in said}
            lines = set()
    return repeated


def _placer() -> Callable[[Event], _Place | None]:
    """Gives each request to a peer its place, which unlike its id is the same in every run."""
    counts = collections.Counter[object]()

    def place_of(event: Event) -> _Place | None:
        if event["event"] != "sent" or not {"id", "method"} <= event["frame"].keys():
            return None
        kind = (event["peer"], str(event["frame"]["method"]), session_of(event["frame"]))
        counts[kind] += 1
        return (*kind, counts[kind])

    return place_of


async def _settle() -> None:
    await trio.testing.wait_all_tasks_blocked()
    while trio.testing.active_thread_count():
        await trio.testing.wait_all_threads_completed()
        await trio.testing.wait_all_tasks_blocked()
