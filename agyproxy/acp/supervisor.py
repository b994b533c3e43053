"""The agent's process from its start to its end, and the middleware's hooks into it."""

import collections
import contextlib
import functools
import logging
import math
import signal
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import attrs
import trio

from agyproxy.acp.agent_end import AgentEnd
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.requests import AGENT
from agyproxy.acp.view import Session, View
from agyproxy.bus import (
    Bus,
    Frame,
    Link,
    MiddlewareError,
    RpcError,
    UntypedRequest,
    open_background,
)
from agyproxy.errors import UserError
from agyproxy.masking import Masker
from agyproxy.transports.launch import AgentProcess, Launch, Spawn
from agyproxy.transports.log import catch_up, read_log

exit_log = logging.getLogger("agyproxy.exit")

_T = TypeVar("_T")

#: How long a process that has closed a pipe gets to exit by itself, and its pipes to run dry.
_SECONDS_TO_WIND_DOWN = 0.5
#: While a restart waits, this is how often the agent is checked, and how long it has to answer.
SECONDS_TO_ANSWER_PING = 30
#: A request other than a prompt holds up a restart for at most this many checks.
_CHECKS_WITHOUT_A_TURN = 4
#: No agent knows this method, so one that is alive refuses it at once.
PING = "_agyproxy/ping"
_LOG_LINES_KEPT = 8
_LOG_LINE_LENGTH = 400


@attrs.frozen
class Exit:
    """How the agent ended."""

    #: Negative for a signal. None if the agent is no process of ours.
    status: int | None
    #: Its last log lines that the middleware let through, masked.
    log: Sequence[str] = ()
    #: Why agyproxy stopped it, if it did.
    stopped_because: str | None = None
    #: The cause and the remedy, if a middleware knows them.
    explanation: str | None = None

    def to_error(self) -> RpcError:
        data = {"kind": ErrorKind.AGENT_EXITED, "status": self.status}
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
class AgentRun:
    """One run of the agent."""

    process: AgentProcess
    link: Link
    ending: trio.Event = attrs.Factory(trio.Event)
    over: trio.Event = attrs.Factory(trio.Event)
    stopped_because: str | None = None


class Activity:
    """Counts the blocks that are under way, as a context manager."""

    def __init__(self, changed: trio.lowlevel.ParkingLot) -> None:
        self.count = 0
        self._changed = changed

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *exception: object) -> None:
        self.count -= 1
        if self._changed:
            self._changed.unpark_all()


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
        self._by_class: dict[type, list[Any]] = {}
        self._view = view
        self._launch = launch
        self._spawn = spawn
        self._stderr = stderr
        self._log_readers = [m for m in chain[::-1] if type(m).stderr is not Middleware.stderr]
        self._last_lines = collections.deque[str](maxlen=_LOG_LINES_KEPT)
        self._masker = Masker({})
        self._changed = trio.lowlevel.ParkingLot()
        #: A restart waits for keepers without limit, and for work as long as its patience lasts.
        self.keepers, self.work = Activity(self._changed), Activity(self._changed)
        #: For each session that can only go on in a new agent, the end of the present one.
        self.awaited_restarts: dict[str, trio.Event] = {}
        self._run: AgentRun | None = None
        self._ended_for_good = False

    @property
    def run(self) -> AgentRun | None:
        """The present run, unless it has begun to end."""
        run = self._run
        return run if run and not (run.ending.is_set() or run.link.ended.is_set()) else None

    def all_of(self, kind: type[_T]) -> list[_T]:
        """The middleware of a class, in chain order."""
        if kind not in self._by_class:
            self._by_class[kind] = [each for each in self.chain if isinstance(each, kind)]
        return self._by_class[kind]

    async def start(self) -> AgentRun:
        """Start the agent, once the last one is gone. Raises `RpcError` if that can't be done."""
        if self._run:
            await self._run.over.wait()
        try:
            if self._ended_for_good:
                raise UserError("agyproxy is shutting down.")
            run = self._run = await self.nursery.start(self._run_agent)
        except UserError as error:
            raise RpcError(str(error), data={"kind": ErrorKind.AGENT_NOT_STARTED}) from None
        assert isinstance(run, AgentRun)
        return run

    async def stop(self, because: str) -> None:
        if run := self._run:
            if run is self.run:
                run.stopped_because = because
                run.ending.set()
            await run.over.wait()

    async def restart(self, reason: str, patience: float) -> None:
        await self._restart(self._run, reason, patience)

    def restarter(self, reason: str) -> Callable[[], Awaitable[None]]:
        """What restarts the present agent, however late it is called, once its work has ended."""
        return functools.partial(self._restart, self._run, reason, math.inf)

    def restart_for(self, session: Session, reason: str, patience: float) -> None:
        if run := self.run:
            self.awaited_restarts[session.id] = run.over
            self.nursery.start_soon(self._restart, run, reason, patience)

    async def frozen(self, seconds: float) -> bool:
        """Whether the running agent stays wholly silent for `seconds` after a ping."""
        run, end = self.run, self.chain[-1]
        if run is None or self._view.replaying:
            return False
        ping = Frame.of({"jsonrpc": "2.0", "id": PING, "method": PING, "params": {}})
        reads = run.link.reads
        with end.clock.move_on_after(seconds), contextlib.suppress(RpcError):
            await end.request(UntypedRequest.arriving(ping, AGENT))
        return run is self.run and run.link.reads == reads and not self.keepers.count

    async def _restart(self, run: AgentRun | None, reason: str, patience: float) -> None:
        if run is None:
            return
        if self.work.count and patience > 0:
            with self.chain[-1].clock.move_on_after(patience) as waiting:
                async with open_background() as nursery:
                    nursery.start_soon(self._give_up_on_lost_work, waiting)
                    while run is self.run and (self.work.count or self.keepers.count):
                        await self._changed.park()
        while run is self.run and self.keepers.count:
            await self._changed.park()
        if run is self.run:
            await self.stop(f"The agent was restarted: {reason}.")
        await run.over.wait()

    async def _give_up_on_lost_work(self, waiting: trio.CancelScope) -> None:
        without_a_turn = 0
        while without_a_turn < _CHECKS_WITHOUT_A_TURN:
            await self.chain[-1].clock.sleep(SECONDS_TO_ANSWER_PING)
            if await self.frozen(SECONDS_TO_ANSWER_PING):
                break
            has_turn = any(not attempt.abandoned for attempt in self._view.attempts)
            without_a_turn = 0 if has_turn else without_a_turn + 1
        waiting.cancel()

    async def shut_down(self, patience: float) -> None:
        """End the agent's input, and stop it if it hasn't left after `patience` seconds."""
        self._ended_for_good = True
        if run := self.run:
            run.stopped_because = "agyproxy is shutting down."
            with trio.move_on_after(patience):
                await run.link.wait_until(lambda: not run.link.backlog)
                await run.process.close_input()
                await run.ending.wait()
        await self.stop("agyproxy is shutting down.")

    def session_closed(self, session: Session, deleted: bool) -> None:
        for middleware in self.chain:
            with self._bus.isolating(middleware, "closed"):
                middleware.closed(session)
                if deleted:
                    middleware.deleted(session.id)

    async def _run_agent(self, task_status: trio.TaskStatus[AgentRun]) -> None:
        launch = self._launch()
        for middleware in self.chain:
            with self._bus.isolating(middleware, "launch"):
                launch = _expect(Launch, await middleware.launch(launch))
        self._view.launch = launch
        self._last_lines.clear()
        self._masker = Masker(launch.env)
        async with (
            self._spawn(launch) as process,
            self._bus.connect(
                AGENT, process.stdio, self._log_line, functools.partial(catch_up, process.stderr)
            ) as link,
            open_background() as nursery,
        ):
            run, log_ended = AgentRun(process, link), trio.Event()
            nursery.start_soon(read_log, process.stderr, self._log_line, log_ended)
            nursery.start_soon(self._end_after, run, process.wait)
            nursery.start_soon(self._end_after, run, link.ended.wait)
            task_status.started(run)

            await run.ending.wait()
            if not run.stopped_because:
                with trio.move_on_after(_SECONDS_TO_WIND_DOWN):
                    await process.wait()
            status = await process.stop()
            self._bus.stop_throttling(link)
            with trio.move_on_after(_SECONDS_TO_WIND_DOWN):
                await link.exhausted.wait()
                await log_ended.wait()
            await self._report(run, Exit(status, tuple(self._last_lines), run.stopped_because))
        self.awaited_restarts.clear()
        run.over.set()
        self._changed.unpark_all()

    async def _end_after(self, run: AgentRun, event: Callable[[], Awaitable[object]]) -> None:
        await event()
        run.ending.set()

    async def _report(self, run: AgentRun, exit: Exit) -> None:
        for middleware in self.chain[::-1]:
            with self._bus.isolating(middleware, "exited"):
                exit = _expect(Exit, await middleware.exited(exit))
        error = exit.to_error()
        if not exit.stopped_because:
            exit_log.warning("%s", error.message.partition("\n")[0])
        for session in self._view.sessions.values():
            session.lost = True
        # The editor's dialogs and spinners end before the turn that they belong to.
        run.link.cancel_unanswered()
        await run.link.wait_until(lambda: not run.link.unanswered)
        end = self.chain[-1]
        assert isinstance(end, AgentEnd)
        end.agent_gone()
        run.link.close(error)

    def forget_earlier_log(self) -> None:
        """An error quotes the last lines, and those of earlier work would suggest a false cause."""
        if self._last_lines and not self._view.attempts:
            self._last_lines.clear()

    def _log_line(self, raw: bytes) -> None:
        line: str | None = raw.decode(errors="replace").rstrip("\r")
        for middleware in self._log_readers:
            with self._bus.isolating(middleware, "stderr"):
                line = line and _expect(str | None, middleware.stderr(line))
        if line:
            line = self._masker.log_line(line)
            self._last_lines.append(line[:_LOG_LINE_LENGTH])
            self._stderr(line)


def _expect(kind: Any, value: _T) -> _T:
    if not isinstance(value, kind):
        raise MiddlewareError(f"it returned {type(value).__name__}; return what it was given")
    return value
