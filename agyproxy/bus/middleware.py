"""The base class of all middleware."""

import functools
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, TypeVarTuple

import attrs
import trio

from agyproxy.bus.handlers import signatures
from agyproxy.bus.messages import Notification, Request, Side
from agyproxy.bus.timers import Clock, Timer

if TYPE_CHECKING:
    from agyproxy.bus.chain import Stage

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


@attrs.frozen
class _NoOptions:
    pass


class Middleware:
    """A stage of the chain. Mark its handlers with `@on`.

    If a handler raises anything but `RpcError`, the fault is logged and the message goes on as if
    the handler weren't there, but a request that was already forwarded is never sent again.
    """

    #: Lower places are nearer to the client. Within a place, `before` and `after` decide, then
    #: the name. They also move this middleware out of its place, if they must.
    place: ClassVar[int] = 0
    #: The names of middleware that, where installed, must be further from the client.
    before: ClassVar[Sequence[str]] = ()
    #: The names of middleware that, where installed, must be nearer to the client.
    after: ClassVar[Sequence[str]] = ()
    #: A guard fails closed: it refuses what it can't parse or handle, where others are bypassed.
    #: Declare it in the class. `[guard]` on the entry point declares the same, and is known even if
    #: the class can't be imported. It never changes once the middleware is loaded.
    guard: bool = False
    #: A guard clears this while it has nothing to enforce. Its faults are then bypassed too.
    enforcing: bool = True

    _stage: "Stage"

    if TYPE_CHECKING:
        # Declared loosely, so that a subclass can narrow them.
        Options: ClassVar[Any]
        options: Any
        name: str
    else:
        Options = _NoOptions

        @functools.cached_property
        def options(self):
            """An instance of `Options`, the attrs class nested in the middleware."""
            return self.Options()

        @functools.cached_property
        def name(self):
            """The entry point's name, or else the class's: `ToolPolicy` is `tool-policy`."""
            return default_name(type(self))

    @classmethod
    def configured(cls, **options: Any) -> Self:
        """An instance with these options. They are set after `__init__` has run."""
        middleware = cls()
        middleware.options = cls.Options(**options)
        return middleware

    @classmethod
    def _has_handlers(cls) -> bool:
        """Whether any message can reach it. Raises `MiddlewareError` for a mistake in a handler."""
        return bool(signatures(cls))

    @property
    def log(self) -> logging.Logger:
        """This middleware's logger. Keep prompts and secrets out of it."""
        return logging.getLogger(f"agyproxy.{self.name}")

    @functools.cached_property
    def clock(self) -> Clock:
        """For deadlines on the server. It stands still while a slow client stalls our reading."""
        return self._stage.chain.clock

    async def start(self) -> None:
        """Runs before the first message. If it raises, the middleware is left out; a guard
        stops the program instead."""

    async def run(self) -> None:
        """The background task. It is cancelled when the bus stops."""

    def send(self, notification: Notification) -> None:
        """Send a notification of your own. It enters the chain at this middleware's position."""
        self._stage.send(notification)

    async def room_toward(self, side: Side) -> None:
        """Wait until the peer at `side` has taken most of what it was sent. Always a checkpoint.

        `send` never waits, so call this now and then when you send a great deal.
        """
        await trio.lowlevel.checkpoint()
        link = self._stage.chain.directions[side].link
        await link.wait_until(lambda: link.has_room)

    async def request(self, request: Request[_Result]) -> _Result:
        """Send a request of your own from this position. It behaves like `forward`."""
        return await self._stage.request(request)

    def hold(self, notification: Notification, *, at_most: float) -> None:
        """Keep a notification back. Return None from the handler that holds its message.

        That handler can't be annotated `-> None`, since such a one only watches.

        Held messages move on in order: on `release`, when one has waited `at_most` seconds, when
        too many have gathered, or before a request or answer of their lane passes this middleware.
        """
        self._stage.holds.add(notification, at_most)

    def held(self, lane: str | None) -> Sequence[Notification]:
        """What this middleware holds of a lane. In ACP, a lane is a session id."""
        return self._stage.holds.peek(lane)

    def release(self, lane: str | None) -> None:
        """Pass on what this middleware holds of a lane."""
        self._stage.holds.release(lane)

    def take(self, lane: str | None) -> Sequence[Notification]:
        """Remove and return what this middleware holds of a lane."""
        return self._stage.holds.take(lane)

    def start_soon(
        self, task: Callable[[*_Arguments], Awaitable[object]], *arguments: *_Arguments
    ) -> None:
        """Run a task in the bus's nursery. If it raises, that is logged like a handler's fault."""
        self._stage.start_soon(functools.partial(task, *arguments))

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """Call back after a delay on `clock`. This is much cheaper than a task that sleeps."""
        return self._stage.call_later(seconds, callback)


def default_name(cls: type[Middleware]) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower().strip("_")
