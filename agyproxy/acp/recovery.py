"""Starting the agent again after it has died, and restoring its sessions on demand."""

import collections
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple

import attrs
import trio

from agyproxy.acp.crashes import Crashes
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.idle import IdleStop
from agyproxy.acp.middleware import RESTART_FIRST, Middleware, Place
from agyproxy.acp.protocol import Acp
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    EDITOR,
    ChangeSetting,
    CloseSession,
    DeleteSession,
    Initialize,
    OpenSession,
    Prompt,
    PromptResult,
)
from agyproxy.acp.restore import Restorer
from agyproxy.acp.supervisor import SECONDS_TO_ANSWER_PING, AgentRun, Exit
from agyproxy.acp.turns import current_turn
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate, Notice, Update
from agyproxy.acp.view import Session
from agyproxy.bus import Forward, Request, RpcError, on, option

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_RESTARTS_PER_REQUEST = 8


@attrs.define(eq=False, repr=False)
class _Job:
    """Work that several requests wait for. It goes on if one of them is cancelled."""

    done: trio.Event = attrs.Factory(trio.Event)
    error: RpcError | None = None

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        self.error = RpcError("Recovery failed; the log has the details.")
        try:
            await work()
            self.error = None
        except RpcError as error:
            self.error = error
        finally:
            self.done.set()

    async def wait(self) -> None:
        await self.done.wait()
        if error := self.error:
            raise RpcError(error.message, code=error.code, data=error.data)


class Recovery(Middleware):
    """Restart the agent when it dies, and restore each session when it is next used."""

    place = Place.RECOVERY + 1
    chunks_kept_apart = ()

    @attrs.frozen
    class Options:
        start_timeout: float = option(
            120, "Seconds allowed to start the agent or restore a session"
        )
        idle_timeout: float | None = option(
            None, "Stop an agent idle for this many seconds; 0: never; unset: 900 for Google's"
        )

    options: Options

    def __init__(self) -> None:
        self._greeting: Initialize | None = None
        self._greeted: AgentRun | None = None
        self._restorer = Restorer(self)
        #: By session id, and under None the start of the agent.
        self._jobs: dict[str | None, _Job] = {}
        self._queues = collections.defaultdict[str | None, trio.StrictFIFOLock](trio.StrictFIFOLock)
        self._crashes = Crashes()
        self._restart_queue = trio.StrictFIFOLock()

    async def start(self) -> None:
        self._idle = IdleStop(self, self.options.idle_timeout)

    def applies(self) -> bool:
        return True

    async def exited(self, exit: Exit) -> Exit:
        self._idle.agent_exited()
        if not exit.stopped_because:
            self._crashes.add(exit.to_error().message)
        return exit

    def closed(self, session: Session) -> None:
        self._idle.session_closed(session)

    @on
    async def any_request(self, request: Request[Any], forward: Forward[Request[Any], Any]) -> Any:
        if request.toward is EDITOR:
            return await forward(request)
        lane, restarts = _ACP.lane(request.frame.body), 0
        awaited = self._supervisor.awaited_restarts.get(lane or "")
        restart: Callable[[], Awaitable[None]] | None = None
        if awaited is not None and not isinstance(request, CloseSession):
            restart = awaited.wait
        while True:
            if restart and not await self._wait_for(request, self._in_line, restart):
                return PromptResult(stop_reason="cancelled")
            try:
                with self._supervisor.work:
                    return await self._deliver(request, lane, forward)
            except RpcError as error:
                needs_restart = not error.frame and error.detail("kind") == RESTART_FIRST
                if not needs_restart or restarts == _RESTARTS_PER_REQUEST:
                    raise
                restart = self._supervisor.restarter(error.detail("reason"))
                restarts += 1

    async def _deliver(
        self, request: Request[Any], lane: str | None, forward: Forward[Any, Any]
    ) -> Any:
        must_wait = lane in self._queues or self._next_step(request, lane)
        if must_wait and not await self._wait_for(request, self._queue, request, lane):
            return PromptResult(stop_reason="cancelled")
        forward.pin()
        if isinstance(request, Initialize):
            return await self._first_greeting(request, forward)
        if isinstance(request, Prompt) or self.view.protocol_version != 1:
            result = await forward(request)
        else:
            result = await self._forward_and_remember(request, forward)
        self._crashes.in_a_row = 0
        return result

    async def _wait_for(
        self,
        request: Request[Any],
        wait: Callable[[*_Arguments], Awaitable[object]],
        *arguments: *_Arguments,
    ) -> bool:
        """Wait on behalf of `request`. False if it is a prompt, and was cancelled meanwhile."""
        is_prompt = isinstance(request, Prompt) and self.view.protocol_version == 1
        with self.turn.until_cancelled() if is_prompt else trio.CancelScope() as scope:
            await wait(*arguments)
        return not scope.cancelled_caught

    async def _in_line(self, restart: Callable[[], Awaitable[object]]) -> None:
        # Requests that wait for a restart leave in the order in which they came.
        async with self._restart_queue:
            await restart()

    @on
    def any_update(self, update: Update) -> Update | None:
        if self._jobs and update.session_id in self._jobs and not isinstance(update, Notice):
            # A change of setting can be what started the job, and the editor must hear of it.
            is_setting = isinstance(update, CurrentModeUpdate | ConfigOptionUpdate)
            return update if is_setting and not update.envelope else None
        return update

    @on
    def settings_changed(self, update: CurrentModeUpdate | ConfigOptionUpdate) -> None:
        self._restorer.note_update(update)

    async def _first_greeting(self, request: Initialize, forward: Forward[Any, Any]) -> Any:
        run = self._supervisor.run
        result = await self._in_time("start", lambda: forward(request))
        self._greeting = attrs.evolve(request, envelope={})
        self._greeted = run
        self._idle.agent_greeted()
        return result

    async def _forward_and_remember(self, request: Request[Any], forward: Forward[Any, Any]) -> Any:
        if isinstance(request, OpenSession):
            result = await self._restorer.signing_in_again(lambda: forward(request))
        else:
            result = await forward(request)
        self._restorer.note_result(request, result)
        # A setting that needs the session reopened shouldn't have to wait for a prompt.
        is_setting = isinstance(request, ChangeSetting) and self._supervisor.run
        if step := is_setting and self._next_step(request, _ACP.lane(request.frame.body)):
            self._job(*step)
        return result

    async def _queue(self, request: Request[Any], lane: str | None) -> None:
        queue = self._queues[lane]
        try:
            # The next in line wakes a tick after the lock is released, when this one has left.
            async with queue:
                # An agent can die just after it has restored the session. Then both are due again.
                for _ in ("start", "restore") * 2:
                    if step := self._next_step(request, lane):
                        await self._job(*step).wait()
        finally:
            if not queue.locked() and self._queues.get(lane) is queue:
                del self._queues[lane]

    def _next_step(
        self, request: Request[Any], lane: str | None
    ) -> tuple[str | None, Callable[[], Awaitable[None]]] | None:
        """The job that `request` has to wait for, if any."""
        session = self.view.sessions.get(lane) if lane else None
        run = self._supervisor.run
        closing = isinstance(request, CloseSession) and not isinstance(request, DeleteSession)
        if closing and session and session.lost and lane not in self._jobs:
            return None
        if not run or (self._greeting and run is not self._greeted):
            return None, self._start
        if session is None:
            return None
        if lane in self._jobs or (session.lost and self._needs_restoring(request, session)):
            return lane, lambda: self._restore(session)
        return None

    def _needs_restoring(self, request: Request[Any], session: Session) -> bool:
        in_flight = any(not attempt.abandoned for attempt in session.attempts)
        if isinstance(request, OpenSession | CloseSession) or in_flight:
            return False
        return self._restorer.knows(session)

    def _job(self, key: str | None, work: Callable[[], Awaitable[None]]) -> _Job:
        async def work_once() -> None:
            # A job outlives the prompt that caused it, and so does the agent that it starts.
            current_turn.set(None)
            try:
                await work()
            finally:
                del self._jobs[key]

        if key not in self._jobs:
            self._jobs[key] = _Job()
            self.start_soon(self._jobs[key].run, work_once)
        return self._jobs[key]

    async def _start(self) -> None:
        await self._supervisor.stop("The agent was restarted: it could not be initialized.")
        await self._crashes.back_off()
        run = await self._in_time("start", self._supervisor.start)
        self._restorer.note_new_agent()
        if greeting := self._greeting:
            await self._in_time("start", lambda: self.request(greeting))
            self._greeted = run
            self._idle.agent_greeted()

    async def _in_time(self, what: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
        with self.clock.move_on_after(self.options.start_timeout):
            return await work()
        message = f"The agent did not {what} within {self.options.start_timeout:g} s."
        if what == "start":
            self._crashes.add(message)
            await self._supervisor.stop(message)
        elif await self.agent_is_frozen(min(SECONDS_TO_ANSWER_PING, self.options.start_timeout)):
            self._crashes.add(message)
            await self._supervisor.stop("The agent was restarted: it had frozen.")
            raise self.restart_first("it has frozen")
        raise RpcError(message, data={"kind": ErrorKind.TIMEOUT})

    async def _restore(self, session: Session) -> None:
        try:
            await self._in_time("restore the session", lambda: self._restorer.restore(session))
        except RpcError as error:
            self.reopen(session)
            if error.code == AUTH_REQUIRED or error.detail("kind"):
                raise
            reason = error.detail("details") or error.message
            message = f"The session could not be restored: {reason}"
            raise RpcError(
                message, code=error.code, data={"kind": ErrorKind.SESSION_LOST}
            ) from None


_ACP = Acp()
