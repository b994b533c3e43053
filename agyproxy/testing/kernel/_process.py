"""One run of the kernel: it reads stdin, and hands each message to its method."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

import trio

from ._failures import Failure
from ._launch import START_FAILURES, start_failure
from ._log import Log
from ._methods import METHODS
from ._pipes import Json, Pipes
from ._recording import Player
from ._rpc import Client, Request, RequestError, internal_error
from ._session import Session

if TYPE_CHECKING:
    from ._kernel import Kernel

# Lets requests that were read from a file be answered, although its end follows at once.
_GRACE = 0.5


class Process:
    def __init__(
        self, kernel: Kernel, pipes: Pipes, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.kernel = kernel
        self.pipes = pipes
        self.argv = argv
        self.env = env
        self.client = Client(pipes)
        self.log = Log(pipes.stderr, glog=kernel.glog, telemetry=kernel.telemetry)
        self.sessions: dict[str, Session] = {}
        self.forgotten: set[str] = set()
        # Failures that a resume does not cure, by session.
        self.stuck: dict[str, Failure] = {}
        self.logged_out = False
        self.browser: trio.MemorySendChannel[bool] | None = None
        self._scope = trio.CancelScope()
        self._status = 0

    async def run(self, received: Callable[[Json], None]) -> int:
        try:
            with self._scope:
                async with trio.open_nursery() as pumps:
                    pumps.start_soon(self.pipes.stdout.pump)
                    pumps.start_soon(self.pipes.stderr.pump)
                    status = await self._serve(received)
                    await self.pipes.drain()
                    self.exit(status)
        finally:
            for session in self.sessions.values():
                session.conversation.close()
        return self._status

    def exit(self, status: int) -> None:
        self._status = status
        self._scope.cancel()

    def log_out(self) -> None:
        self.logged_out = True
        self.kernel.signed_in = False
        self.kernel.store.auth_method = None

    def browser_returned(self, success: bool) -> None:
        if browser := self.browser:
            self.browser = None
            browser.send_nowait(success)

    def later(self, request: Request, work: Callable[[], Awaitable[None]]) -> None:
        """Carry on with a request in a task of its own."""

        async def task() -> None:
            try:
                await work()
            except RequestError as refused:
                request.refuse(refused.error)

        self._tasks.start_soon(task)

    def log_later(self, write: Callable[[], None]) -> None:
        """Write to stderr as if that pipe were slower than stdout."""

        async def task() -> None:
            await trio.sleep(self.kernel.error_log_delay)
            write()

        self._tasks.start_soon(task)

    async def _serve(self, received: Callable[[Json], None]) -> int:
        kernel = self.kernel
        if failure := start_failure(kernel.start_failure, kernel.platform, self.argv):
            status, message = START_FAILURES[failure]
            self.log.plain(message)
            return status
        self.log.info("Starting the Antigravity ACP server")
        handle = Player(kernel.play, self.pipes).hear if kernel.play else self._dispatch
        async with trio.open_nursery() as self._tasks:
            async with aclosing(self.pipes.frames()) as frames:
                async for frame in frames:
                    received(frame)
                    handle(frame)
            if kernel.ignore_eof:
                await trio.sleep_forever()
            self._tasks.cancel_scope.relative_deadline = _GRACE
        for session in self.sessions.values():
            if session.run:
                session.run.close_steps()  # Only a kill orphans a checkpoint.
        return 0

    def _dispatch(self, frame: Json) -> None:
        if "method" not in frame:
            self.client.answered(frame)
        elif "id" in frame:
            self._accept(Request(self.pipes, frame))
        elif frame["method"] == "session/cancel" and isinstance(frame.get("params"), dict):
            session = self.sessions.get(str(frame["params"].get("sessionId")))
            if session and session.run:
                session.run.cancel()

    def _accept(self, request: Request) -> None:
        self.log.info(f"Handling {request.method}")
        if delay := self.kernel.delays.get(request.method):

            async def slowly() -> None:
                await trio.sleep(delay)
                self._handle(request)

            self.later(request, slowly)
        else:
            self._handle(request)

    def _handle(self, request: Request) -> None:
        method = request.method
        try:
            if error := self.kernel.refuse.get(method):
                request.refuse(error)
            elif method in METHODS and (method != "session/resume" or self.kernel.release.resume):
                METHODS[method](self, request)
            else:
                raise RequestError(-32601, "Method not found", {"method": method})
        except RequestError as refused:
            request.refuse(refused.error)
        except OSError as error:
            request.refuse(internal_error(str(error)).error)
