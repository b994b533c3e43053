"""An agent on another machine, standing in for a child process."""

import contextlib
import functools
import json
import logging
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import attrs
import trio

from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.proxy import Proxy
from agyproxy.acp.requests import Prompt, PromptResult
from agyproxy.acp.supervisor import Exit
from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.bus import Forward, Timer, on, open_background
from agyproxy.errors import UserError
from agyproxy.remote.dialer import Dialed, Dialer, Refused
from agyproxy.remote.fix_placement import FixPlacement
from agyproxy.remote.handshake import Hello, Welcome
from agyproxy.remote.late_reply import read_reply
from agyproxy.remote.streams import PlainStream, RemoteStream, ResumableStream
from agyproxy.settings import Settings
from agyproxy.transports.launch import Launch

log = logging.getLogger("agyproxy")

_FAREWELL = (sys.executable, "-I", "-S", str(Path(__file__).with_name("_farewell.py")))
_OUT_OF_OUR_GROUP: dict[str, Any] = {"start_new_session": True}
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 3.0
#: A shorter outage is not worth a word to the user.
_SECONDS_UNNOTICED = 5
_SECONDS_FOR_A_LATE_REPLY = 5
_MAY_BE_LATE = "If the agent has replied meanwhile, that is shown when the link is back."
_LATE = "The link is back. The agent wrote the following while it was down."
_DOWN = "The link to the agent is down. Reconnecting; what you send, or cancel, waits until then."


@contextlib.asynccontextmanager
async def remote_proxy(
    settings: Settings, dialer: Dialer, stderr: Callable[[str], object] = log.info
) -> AsyncIterator[Proxy]:
    """A proxy whose agent is the server. Raises `UserError` if that can't be reached.

    The server is called first, because its fixes decide which of ours are needed.
    """
    async with open_background() as nursery:
        hello = Hello(model=settings.general.model, effort=settings.general.effort)
        socket = await dialer.dial(nursery, hello)
        welcome = socket.welcome()
        placement = FixPlacement.between(settings, welcome.fixes if welcome else {})
        if names := ", ".join(sorted(placement.left_out)):
            log.info("Left to the server, with its settings: %s.", names)
        remote = Remote(dialer, hello, nursery, placement, socket)
        yield placement.local_settings.proxy(
            remote,
            launch=lambda: Launch(("remote",), remote=True),
            spawn=remote.spawn,
            stderr=stderr,
        )


@attrs.frozen
class _Agent:
    """An `AgentProcess`."""

    stdio: RemoteStream
    stderr: trio.abc.ReceiveStream

    async def close_input(self) -> None:
        self.stdio.finish()

    async def wait(self) -> None:
        await self.stdio.ended()

    async def stop(self) -> None:
        self.stdio.fail("The connection was closed.")


class _NoLog(trio.abc.ReceiveStream):
    """The agent's log stays on its machine."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        return b""

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


class Remote(Middleware):
    """Keep a link to the server, and tell the user when there is none."""

    place = Place.AGENT

    def __init__(
        self,
        dialer: Dialer,
        hello: Hello,
        nursery: trio.Nursery,
        placement: FixPlacement,
        first: Dialed,
    ) -> None:
        self._dialer, self._hello, self._nursery = dialer, hello, nursery
        self._placement = placement
        self._first: Dialed | None = first
        self._stream: RemoteStream | None = None
        self._last_problem = ""
        self._outage: Timer | None = None
        #: The sessions that know of the present outage. None while there is none to speak of.
        self._told: set[str] | None = None
        #: The sessions whose turns failed when a connection lapsed.
        self._cut_off: set[str] = set()
        #: Set when what that connection's agent still said has been shown.
        self._fetched: trio.Event | None = None

    @contextlib.asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[_Agent]:
        socket = self._first or await self._dialer.dial(self._nursery, self._hello)
        self._first, self._last_problem = None, ""
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(socket.abort)
            stack.callback(self._forget_outage)
            if self._fetched is not None:
                with trio.move_on_after(_SECONDS_FOR_A_LATE_REPLY):
                    await self._fetched.wait()
            stack.callback(self._fetch_late_reply)
            nursery = await stack.enter_async_context(open_background())
            if welcome := socket.welcome():
                stream = self._stream = ResumableStream(grace=welcome.grace, ping=welcome.ping)
                stream.on_link = functools.partial(self._link_changed, stream)
                self._hello = attrs.evolve(self._hello, replaces=welcome.key)
                await stack.enter_async_context(self._with_farewell(welcome, stream))
                nursery.start_soon(stream.expire)
                nursery.start_soon(self._stay_linked, stream, socket, Hello(key=welcome.key))
            else:
                self._stream = PlainStream()
                nursery.start_soon(self._stream.carry, socket)
            self._placement.check(welcome.fixes if welcome else {})
            yield _Agent(self._stream, _NoLog())

    def _fetch_late_reply(self) -> None:
        stream, (sessions, self._cut_off) = self._stream, (self._cut_off, set())
        if sessions and isinstance(stream, ResumableStream):
            self._fetched = trio.Event()
            hello = Hello(key=self._hello.replaces, given_up=True)
            self.start_soon(self._show_late_reply, stream.rest(), hello, sessions, self._fetched)

    async def _show_late_reply(
        self, stream: ResumableStream, hello: Hello, sessions: set[str], done: trio.Event
    ) -> None:
        untold = set(sessions)

        def show(chunk: AgentMessageChunk) -> None:
            if chunk.session_id in untold:
                untold.remove(chunk.session_id)
                self.tell(chunk.session_id, _LATE)
            if chunk.session_id in sessions:
                self.send(chunk)

        async with open_background() as nursery:
            nursery.start_soon(self._stay_linked, stream, None, hello)
            await read_reply(stream, show)
        done.set()

    async def _stay_linked(
        self, stream: ResumableStream, socket: Dialed | None, hello: Hello
    ) -> None:
        if socket:
            await stream.carry(socket)
        pause = 0.0
        while stream.ending is None:
            await trio.sleep(pause)
            pause = min(2 * pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            try:
                socket = await self._dialer.dial(self._nursery, hello)
            except UserError as error:
                # Anything else may be the work of a gateway or a hotel's network, and may pass.
                if isinstance(error, Refused) and error.status in (401, 410):
                    self._last_problem = ""
                    stream.fail(str(error))
                else:
                    self._last_problem = str(error)
                continue
            self._last_problem, links = "", stream.links
            if self._resumes(socket, hello):
                await stream.carry(socket)
            else:
                socket.abort()
                stream.fail("Another server has taken the place of the one that had the agent.")
            if stream.links > links:
                pause = 0.0

    def _resumes(self, socket: Dialed, hello: Hello) -> bool:
        try:
            welcome = socket.welcome()
        except UserError:
            return False
        return welcome is not None and welcome.key == hello.key

    @contextlib.asynccontextmanager
    async def _with_farewell(
        self, welcome: Welcome, stream: ResumableStream
    ) -> AsyncIterator[None]:
        """However the block or this process ends, the server hears of it if it can be reached."""
        dialer = self._dialer
        headers = dialer.headers(Hello(key=welcome.key))
        description = attrs.asdict(dialer.address) | {
            "authorities": dialer.authorities and str(dialer.authorities),
            "headers": {name.decode(): value.decode() for name, value in headers},
        }
        try:
            process = await trio.lowlevel.open_process(
                _FAREWELL,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **_OUT_OF_OUR_GROUP,
            )
        except OSError as error:
            raise UserError(f"Can't start {sys.executable}: {error.strerror}.") from None
        assert process.stdin
        self._nursery.start_soon(process.wait)
        async with process.stdin:
            with contextlib.suppress(trio.BrokenResourceError):
                await process.stdin.send_all(json.dumps(description).encode())
            yield
            if stream.finished_there or self._cut_off:
                process.kill()
                await process.wait()

    async def exited(self, exit: Exit) -> Exit:
        stream = self._stream
        if isinstance(stream, ResumableStream) and stream.lapsed and not stream.finished_there:
            self._cut_off = {attempt.turn.session.id for attempt in self.view.attempts}
        parts = [stream and stream.ending, self._last_problem, self._cut_off and _MAY_BE_LATE]
        return attrs.evolve(exit, explanation=" ".join(str(part) for part in parts if part))

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        self._tell_of_outage(request.session_id)
        return await forward(request)

    def _link_changed(self, stream: RemoteStream, linked: bool) -> None:
        if linked:
            for session_id in self._told or ():
                self.tell(session_id, "The link to the agent is back.")
            self._forget_outage()
        elif stream.ending is None:
            self.log.info("The link has dropped. Reconnecting.")
            self._outage = self.call_later(_SECONDS_UNNOTICED, self._announce_outage)

    def _announce_outage(self) -> None:
        self._told = set()
        for session in self.view.sessions.values():
            if session.turn:
                self._tell_of_outage(session.id)

    def _tell_of_outage(self, session_id: str) -> None:
        if self._told is not None:
            self._told.add(session_id)
            self.tell(session_id, _DOWN, "warning")

    def _forget_outage(self) -> None:
        if self._outage:
            self._outage.cancel()
        self._outage = self._told = None
