"""The life of the agent's process, and the middleware's hooks into it."""

import collections
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import trio

from agyproxy.acp.agent_end import AgentEnd
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.requests import AGENT
from agyproxy.acp.view import Session, View, write
from agyproxy.bus import Bus, Link, MiddlewareError, RpcError, open_background
from agyproxy.errors import UserError
from agyproxy.transports.launch import AgentProcess, Launch, Spawn
from agyproxy.transports.log import read_log

log = logging.getLogger("agyproxy")

_T = TypeVar("_T")

#: How long a process that has closed a pipe gets to exit by itself, and its pipes to run dry.
_SECONDS_TO_WIND_DOWN = 0.5
_LOG_LINES_KEPT = 8
_LOG_LINE_LENGTH = 400


@attrs.frozen
class Exit:
    """How the agent ended."""

    #: Negative for a signal. None if the agent is no process of ours.
    status: int | None
    #: Its last log lines that the middleware let through.
    log: Sequence[str] = ()
    #: Why agyproxy stopped it, if it did.
    stopped_because: str | None = None
    #: The cause and the remedy, if a middleware knows them.
    explanation: str | None = None

    def to_error(self) -> RpcError:
        data = {"kind": "agent_exited", "status": self.status}
        if self.stopped_because:
            return RpcError(self.stopped_because, data=data)
        parts = [" ".join(filter(None, [f"The agent {self._how()}.", self.explanation]))]
        if self.log:
            parts += ["Its last output:", *self.log]
        return RpcError("\n".join(parts), data=data)

    def _how(self) -> str:
        if self.status is None:
            return "was disconnected"
        if self.status >= 0:
            return f"exited with status {self.status}"
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-self.status, f'signal {-self.status}')}"


@attrs.define(eq=False)
class Life:
    """One run of the agent."""

    process: AgentProcess
    link: Link
    ending: trio.Event = attrs.Factory(trio.Event)
    over: trio.Event = attrs.Factory(trio.Event)
    stopped_because: str | None = None


class Supervisor:
    """Runs at most one agent at a time. It never starts one unasked: that is recovery's job."""

    nursery: trio.Nursery

    def __init__(
        self,
        bus: Bus,
        chain: Sequence[Middleware],
        view: View,
        launch: Callable[[], Launch],
        spawn: Spawn,
        stderr: Callable[[str], object],
    ) -> None:
        self._bus = bus
        self.chain = chain
        self._view = view
        self._launch = launch
        self._spawn = spawn
        self._stderr = stderr
        self._log_readers = [m for m in chain[::-1] if type(m).stderr is not Middleware.stderr]
        self._last_lines = collections.deque[str](maxlen=_LOG_LINES_KEPT)
        self._keepers = 0
        self._unkept = trio.lowlevel.ParkingLot()
        self._life: Life | None = None
        self._ended_for_good = False

    @property
    def life(self) -> Life | None:
        """The present run, unless it has begun to end."""
        life = self._life
        return life if life and not (life.ending.is_set() or life.link.ended.is_set()) else None

    async def start(self) -> Life:
        """Start the agent, once the last one is gone. Raises `RpcError` if that can't be done."""
        if self._life:
            await self._life.over.wait()
        try:
            if self._ended_for_good:
                raise UserError("agyproxy is shutting down.")
            life = self._life = await self.nursery.start(self._live)
        except UserError as error:
            raise RpcError(str(error), data={"kind": "agent_not_started"}) from None
        assert isinstance(life, Life)
        return life

    async def stop(self, because: str) -> None:
        if life := self._life:
            if life is self.life:
                life.stopped_because = because
                life.ending.set()
            await life.over.wait()

    async def restart(self, reason: str) -> None:
        life = self._life
        while self._keepers:
            await self._unkept.park()
        if life is self._life:
            await self.stop(f"The agent was restarted: {reason}.")

    async def shut_down(self, patience: float) -> None:
        """End the agent's input, and stop it if it hasn't left after `patience` seconds."""
        self._ended_for_good = True
        if life := self.life:
            life.stopped_because = "agyproxy is shutting down."
            with trio.move_on_after(patience):
                await life.link.wait_until(lambda: not life.link.backlog)
                await life.process.close_input()
                await life.ending.wait()
        await self.stop("agyproxy is shutting down.")

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        self._keepers += 1
        try:
            yield
        finally:
            self._keepers -= 1
            self._unkept.unpark_all()

    def session_closed(self, session: Session, deleted: bool) -> None:
        for middleware in self.chain:
            with self._bus.isolating(middleware, "closed"):
                middleware.closed(session)
                if deleted:
                    middleware.deleted(session.id)

    async def _live(self, task_status: trio.TaskStatus[Life]) -> None:
        launch = self._launch()
        for middleware in self.chain:
            with self._bus.isolating(middleware, "launch"):
                launch = _expect(Launch, await middleware.launch(launch))
        write(self._view, launch=launch)
        self._last_lines.clear()
        async with (
            self._spawn(launch) as process,
            self._bus.connect(AGENT, process.stdio, self._log_line) as link,
            open_background() as nursery,
        ):
            life, log_ended = Life(process, link), trio.Event()
            nursery.start_soon(read_log, process.stderr, self._log_line, log_ended)
            nursery.start_soon(self._end_after, life, process.wait)
            nursery.start_soon(self._end_after, life, link.ended.wait)
            task_status.started(life)

            await life.ending.wait()
            if not life.stopped_because:
                with trio.move_on_after(_SECONDS_TO_WIND_DOWN):
                    await process.wait()
            status = await process.stop()
            self._bus.stop_throttling(link)
            with trio.move_on_after(_SECONDS_TO_WIND_DOWN):
                await link.exhausted.wait()
                await log_ended.wait()
            await self._report(life, Exit(status, tuple(self._last_lines), life.stopped_because))
        life.over.set()

    async def _end_after(self, life: Life, event: Callable[[], Awaitable[object]]) -> None:
        await event()
        life.ending.set()

    async def _report(self, life: Life, exit: Exit) -> None:
        for middleware in self.chain[::-1]:
            with self._bus.isolating(middleware, "exited"):
                exit = _expect(Exit, await middleware.exited(exit))
        error = exit.to_error()
        if not exit.stopped_because:
            log.warning("%s", error.message.partition("\n")[0])
        for session in self._view.sessions.values():
            write(session, lost=True)
        # The editor's dialogs and spinners end before the turn that they belong to.
        life.link.cancel_errands()
        await life.link.wait_until(lambda: not life.link.errands)
        end = self.chain[-1]
        assert isinstance(end, AgentEnd)
        end.agent_gone()
        life.link.close(error)

    def _log_line(self, raw: bytes) -> None:
        line: str | None = raw.decode(errors="replace").rstrip("\r")
        for middleware in self._log_readers:
            with self._bus.isolating(middleware, "stderr"):
                line = line and _expect(str | None, middleware.stderr(line))
        if line:
            self._last_lines.append(line[:_LOG_LINE_LENGTH])
            self._stderr(line)


def _expect(kind: Any, value: _T) -> _T:
    if not isinstance(value, kind):
        raise MiddlewareError(f"it returned {type(value).__name__}; return what it was given")
    return value
