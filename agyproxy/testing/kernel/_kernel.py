"""An installation of the kernel, which outlives its processes."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import attrs
import trio

from ._directives import directives
from ._failures import ErrorLog, Failure
from ._pipes import Json, Pipes
from ._process import Process
from ._profiles import PROFILES, Profile
from ._prompt import Prompt
from ._recording import Recorded
from ._store import DiskStore, MemoryStore
from ._turn import Turn

Model = Callable[[Turn], Awaitable[object]]


@attrs.define
class Start:
    """One process: how it was launched, what it read, and its exit status once it has ended."""

    argv: list[str]
    env: dict[str, str]
    received: list[Json] = attrs.Factory(list)
    status: int | None = None


@attrs.define(eq=False)
class Kernel:
    """The settings may be changed at any time, except `home`."""

    profile: str | Profile = "1.5"
    model: Model = directives
    home: Path | None = attrs.field(default=None, converter=attrs.converters.optional(Path))
    play: Sequence[Recorded] = ()
    signed_in: bool = True
    expired: bool = False
    loopback: bool = False
    check_harness: bool = False
    platform: str | None = None
    start_failure: str | None = None
    ignore_eof: bool = False
    workflow_skill: bool = False
    connect_mcp: bool = False
    glog: bool = True
    telemetry: bool = False
    cancel_delay: float = 0.013
    delays: dict[str, float] = attrs.Factory(dict)
    refuse: dict[str, Json] = attrs.Factory(dict)
    keep_records: bool = True
    fs_overtakes: bool = False
    error_log: ErrorLog = "before"
    error_log_delay: float = 0.02

    received: list[Json] = attrs.field(init=False, factory=list, repr=False)
    prompts: list[Prompt] = attrs.field(init=False, factory=list, repr=False)
    starts: list[Start] = attrs.field(init=False, factory=list, repr=False)
    store: MemoryStore | DiskStore = attrs.field(init=False, repr=False)
    #: The attachments, in base64, that the model's server has refused, and how.
    refused: dict[str, Failure] = attrs.field(init=False, factory=dict, repr=False)
    _running: list[Process] = attrs.field(init=False, factory=list, repr=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.profile, str) and self.profile not in PROFILES:
            raise ValueError(f"no profile {self.profile!r}: choose from {', '.join(PROFILES)}")
        self.store = DiskStore(self.home) if self.home else MemoryStore()

    @property
    def release(self) -> Profile:
        return PROFILES[self.profile] if isinstance(self.profile, str) else self.profile

    async def serve(
        self,
        stdio: trio.abc.Stream,
        stderr: trio.abc.SendStream,
        *,
        argv: Sequence[str] = ("agy_acp_server.par",),
        env: Mapping[str, str] | None = None,
    ) -> int:
        """Be one process, and return its exit status, which is negative for a signal.

        Cancelling this is a SIGKILL. Both streams are closed however it ends.
        """
        start = Start(list(argv), dict(env or {}))
        self.starts.append(start)

        def received(frame: Json) -> None:
            if self.keep_records:
                self.received.append(frame)
                start.received.append(frame)

        process = Process(self, Pipes(stdio, stderr), start.argv, start.env)
        self._running.append(process)
        status = -9
        try:
            status = await process.run(received)
        finally:
            start.status = status
            self._running.remove(process)
            await trio.aclose_forcefully(stderr)
            await trio.aclose_forcefully(stdio)
        return status

    def requests(self, method: str) -> list[Json]:
        """The params of each message of this method that any process has read."""
        return [frame.get("params", {}) for frame in self.received if frame.get("method") == method]

    def crash(self, status: int = -9) -> None:
        """End every running process."""
        for process in self._running:
            process.exit(status)

    def freeze(self, seconds: float = math.inf) -> None:
        for process in self._running:
            process.pipes.freeze(seconds)

    def forget(self, session_id: str) -> None:
        """Make prompts fail with "Session not found", until a load or resume."""
        for process in self._running:
            process.forgotten.add(session_id)

    def finish_sign_in(self, success: bool = True) -> None:
        """Do what the browser's redirect does to a sign-in that is waiting."""
        for process in self._running:
            process.browser_returned(success)
