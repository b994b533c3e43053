"""What a model is given: replies and tools, and here every way for a turn to go wrong."""

import math
from datetime import UTC, datetime
from pathlib import Path

import attrs
import trio

from ._background import Background
from ._failures import EMPTY_OUTPUT, EMPTY_OUTPUT_STEP, ErrorLog, failure_for
from ._pipes import Json
from ._prompt import attachments
from ._steps import Kind, Source, Status


class Turn(Background):
    """One prompt, from the model's side. The turn ends when the model returns."""

    @property
    def cwd(self) -> str:
        return self._session.cwd

    @property
    def history(self) -> list[str]:
        """Every prompt and reply that the model can see, this prompt included."""
        return self._session.history()

    @property
    def skills(self) -> dict[str, Path]:
        return self._session.skills()

    @property
    def mcp_servers(self) -> list[Json]:
        return self._session.mcp_servers

    @property
    def mcp_tools(self) -> dict[str, list[Json]]:
        """What each connected server answered to `tools/list`, as far as the model can see it."""
        return {
            name: server.tools
            if self.sees_schemas(name)
            else [{"name": tool["name"]} for tool in server.tools]
            for name, server in (self._session.mcp or {}).items()
        }

    def sees_schemas(self, server: str) -> bool:
        """Unless a server is eager, the model reads its tools' schemas with `view_file`."""
        return server in self._session.eager_servers or self.can("view_file")

    async def leak(self, content: str = "Check the task's status", *, size: int = 23) -> None:
        """Echo a notice of the harness as reply text, in chunks of `size` characters."""
        text = (
            "The following is a <SYSTEM_MESSAGE> not actually sent by the user. It is provided by "
            "the system as important information to pay attention to.\n\n<SYSTEM_MESSAGE>\n"
            f"[Message] timestamp={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} "
            f"sender={self._session.id}/task-45 priority=MESSAGE_PRIORITY_HIGH "
            f"content={content}\n</SYSTEM_MESSAGE>"
        )
        await self.say(*(text[start : start + size] for start in range(0, len(text), size)))

    async def stop(self, reason: str) -> None:
        """End the turn with this stop reason. Never returns."""
        self._pause()
        self._run.stop_reason = reason
        self._run.scope.cancel()
        await trio.sleep_forever()

    async def fail(
        self,
        kind: str,
        *,
        stop: str = "end_turn",
        answer: bool = True,
        code: int | None = None,
        log: ErrorLog | None = None,
        step: bool = True,
        blame_attachments: bool = False,
    ) -> None:
        """End with a failure as chat text: a key of FAILURES, or any text. Never returns.

        `code` is the text's HTTP status. `log` overrides the kernel's `error_log`, and without
        `step` the database gets no error step. With `blame_attachments`, or the kind `image`,
        every later prompt fails alike while this one's attachments are in the history.
        """
        failure = failure_for(kind, code)
        if not step:
            failure = attrs.evolve(failure, step=None)
        if kind == "engine":
            self._session.broken = failure
        elif kind == "checkpoint":
            self._process.stuck[self._session.id] = failure
        if blame_attachments or kind == "image":
            for media in attachments(self.prompt.blocks):
                self._session.kernel.refused[media["data"]] = failure
        self._run.stop_reason = stop
        self._run.answers = answer
        self._run.error_log = log or self._run.error_log
        self._run.fail(failure)
        await trio.sleep_forever()

    async def go_idle(self) -> None:
        """Finish in the engine, but never answer the prompt. Never returns."""
        self._run.answers = False
        if not self._run.usage:
            self._open_reply()  # The engine ends a run only after a reply.
        await self.stop("end_turn")

    async def retry_empty(self, every: float = 0.15) -> None:
        """Complain of empty model output until the turn is cancelled."""
        while True:
            error = {"details": EMPTY_OUTPUT_STEP, "retried": 1}
            self._session.record(Kind.ERROR, Source.SYSTEM, error=error)
            self._process.log.line("W", f"System step error (HTTP 0): {EMPTY_OUTPUT}")
            self._run.fail_started_calls(EMPTY_OUTPUT)
            self._session.chunk(EMPTY_OUTPUT)
            await self._process.pipes.drain()
            await trio.sleep(every)

    async def compact(self, seconds: float = 0, *, crash: bool = False) -> None:
        """Write a checkpoint. A kill meanwhile, or `crash`, orphans its row."""
        self._pause()
        step = self._begin(Kind.CHECKPOINT, Status.RUNNING)
        step["metadata"]["source"] = Source.SYSTEM
        self._save(step)
        await trio.sleep(seconds)
        if crash:
            await self.crash(-9)
        step["checkpoint"] = {"summary": "The conversation so far."}
        self._run.compacted = True
        self._finish(step, Status.DONE)

    async def stall(self, seconds: float = math.inf) -> None:
        """Send nothing. A cancel still works."""
        await trio.sleep(seconds)

    def ignore_cancel(self) -> None:
        self._run.hears_cancel = False

    def ignore_policy(self) -> None:
        """From now on, use tools despite the filter and without asking."""
        self._run.obeys_policy = False

    def forget_session(self) -> None:
        """Make later prompts fail with "Session not found", until a load or resume."""
        self._process.forgotten.add(self._session.id)

    async def crash(self, status: int = 1, stderr: str | None = None) -> None:
        """End the process, with a signal if `status` is negative. Never returns."""
        if stderr is not None:
            self._process.log.plain(stderr)
        await self._process.pipes.drain()
        self._process.exit(status)
        await trio.sleep_forever()

    async def freeze(self, seconds: float = math.inf) -> None:
        """Stop the whole process from reading and writing; it misses the end of stdin too."""
        await self._process.pipes.drain()
        self._process.pipes.freeze(seconds)
        await trio.sleep(seconds)

    async def write(self, data: bytes) -> None:
        """Put raw bytes on stdout: junk, or half a line."""
        self._process.pipes.stdout.write(data)
        await self._process.pipes.drain()

    async def stderr(self, line: str, *, level: str | None = None, times: int = 1) -> None:
        """Write a line on stderr, with a glog prefix if it has a `level`: I, W, E or F."""
        for _ in range(times):
            if level:
                self._process.log.line(level, line)
            else:
                self._process.log.plain(line)
            await self._process.pipes.drain()

    async def update(self, update: Json) -> None:
        """Send any `session/update` as it is."""
        self._session.update(update["sessionUpdate"], update)
        await self._process.pipes.drain()

    async def request(self, method: str, params: Json) -> Json:
        """Send any request for this session. The result is empty if the client refuses."""
        return await self._process.client.request(method, {"sessionId": self._session.id, **params})
