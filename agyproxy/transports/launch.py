"""How an agent is to be started, and what a started one offers."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, Self

import attrs
import trio


@attrs.frozen
class Launch:
    """An agent's command line and its whole environment."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    #: Descriptors that stay open until the agent's last process is gone, even if agyproxy is
    #: killed first. The agent does not inherit them. POSIX only.
    keep_open: tuple[int, ...] = ()
    #: Whether the agent runs on another machine, where our files and ports mean nothing.
    remote: bool = False
    #: Its working directory. None leaves it ours.
    cwd: str | None = None

    def with_env(self, **variables: str) -> Self:
        return attrs.evolve(self, env={**self.env, **variables})


class AgentProcess(Protocol):
    """A running agent: a child process, or anything that can stand in for one."""

    @property
    def stdio(self) -> trio.abc.Stream: ...

    @property
    def stderr(self) -> trio.abc.ReceiveStream: ...

    async def close_input(self) -> None:
        """Ask it to leave, by ending its input."""

    async def wait(self) -> object:
        """Wait until it has ended."""

    async def stop(self) -> int | None:
        """End it and all that it started. Returns its exit status, negative for a signal."""


#: Starts an agent, or raises `UserError`. Leaving the block, in any way, stops it.
Spawn = Callable[[Launch], AbstractAsyncContextManager[AgentProcess]]
