"""One editor, one chain of middleware, and one agent at a time."""

import contextlib
import logging
from collections.abc import Callable, Iterable

import trio

from agyproxy.acp.agent_end import AgentEnd
from agyproxy.acp.bursts import BurstingAcp
from agyproxy.acp.command_list import CommandList
from agyproxy.acp.editor_end import EditorEnd
from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.recovery import Recovery
from agyproxy.acp.requests import EDITOR
from agyproxy.acp.settings_stages import AgentSettings, EditorSettings
from agyproxy.acp.supervisor import Supervisor
from agyproxy.acp.view import Preferences, View
from agyproxy.bus import Bus, Link, Observer, RpcError, in_order, open_background
from agyproxy.transports.launch import Launch, Spawn
from agyproxy.transports.process import spawn_process

_log = logging.getLogger("agyproxy.agent")

#: After the editor has hung up: how long requests in flight and the agent get to finish. With
#: the agent's second between SIGTERM and SIGKILL, nothing is left after five seconds.
_SECONDS_TO_FINISH = 2.8
_SECONDS_FOR_LAST_WORDS = 0.3


class Proxy:
    """Serves one editor. Recovery is added to `middleware` if it isn't there.

    `launch` is asked before each start of the agent, and may raise `UserError`. `spawn` turns its
    answer into a running agent. `stderr` takes the lines of the agent's log.
    """

    def __init__(
        self,
        middleware: Iterable[Middleware],
        launch: Callable[[], Launch],
        *,
        spawn: Spawn = spawn_process,
        preferences: Preferences | None = None,
        observer: Observer | None = None,
        stderr: Callable[[str], object] = _log.info,
    ) -> None:
        given = list(middleware)
        if not any(isinstance(each, Recovery) for each in given):
            given.append(Recovery())
        #: The middleware in chain order, from the editor to the agent.
        self.middleware = in_order(given)
        self.view = View(preferences or Preferences())
        needed = dict.fromkeys(stage for each in self.middleware for stage in each.needs)
        for each in given:
            needed.pop(type(each), None)
        placed = [stage() for stage in needed if Place.EDITOR < stage.place < Place.AGENT]
        for each in placed:
            # Stages are unlisted, so a user can't know which names they have.
            if any(each.name == other.name for other in given):
                each.name = f"{each.name}.stage"
        chain = [
            EditorEnd(self._activate),
            CommandList(),
            EditorSettings(),
            *(stage() for stage in needed if stage.place == Place.EDITOR),
            *in_order([*self.middleware, *placed]),
            AgentSettings(),
            *(stage() for stage in needed if stage.place == Place.AGENT),
            AgentEnd(),
        ]
        self._protocol = BurstingAcp(self.view)
        self._bus = Bus(chain, self._protocol, observer)
        self._supervisor = Supervisor(self._bus, chain, self.view, launch, spawn, stderr)
        self._hung_up = trio.Event()
        for each in chain:
            each.view, each._supervisor = self.view, self._supervisor

    @property
    def active(self) -> list[Middleware]:
        """The middleware that applies to the agent of the last handshake."""
        active = self._bus.active
        return [each for each in self.middleware if each in active]

    async def serve(self, editor: trio.abc.Stream, *, patient: bool = False) -> None:
        """Serve until the editor's stream ends or `hang_up` is called.

        However this returns, the agent's processes are gone. If `patient`, the end of the stream
        is no hang-up: every request in it is answered first.
        """
        async with self._bus.running() as self._supervisor.nursery:
            self._activate()
            # If this fails, the first request tries again and is answered with the reason.
            with contextlib.suppress(RpcError):
                await self._supervisor.start()
            async with self._bus.connect(EDITOR, editor) as link, open_background() as nursery:
                nursery.start_soon(self._hang_up_after, link, patient)
                await self._hung_up.wait()
                await self._wind_down(link)

    def hang_up(self) -> None:
        """Act as if the editor had closed its stream."""
        self._hung_up.set()

    def _activate(self) -> None:
        self._bus.activate(lambda each: isinstance(each, Middleware) and each.applies())
        active = (each for each in self._bus.active if isinstance(each, Middleware))
        self._bus.keep_apart(self._protocol.consult(active))

    async def _hang_up_after(self, link: Link, patient: bool) -> None:
        await link.ended.wait()
        link.fail_calls(RpcError("The editor has disconnected."))
        if patient and link.exhausted.is_set():
            await link.drain()
        self.hang_up()

    async def _wind_down(self, link: Link) -> None:
        deadline = trio.current_time() + _SECONDS_TO_FINISH
        with trio.move_on_at(deadline):
            await link.ended.wait()
            await link.drain()
        await self._supervisor.shut_down(max(deadline - trio.current_time(), 0.1))
        with trio.move_on_after(_SECONDS_FOR_LAST_WORDS / 2):
            await link.drain()
        link.cancel_unanswered()
        with trio.move_on_after(_SECONDS_FOR_LAST_WORDS):
            await link.drain()
