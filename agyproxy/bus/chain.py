"""The chain of middleware, and how notifications travel along it.

Notifications are plain function calls from the reader to the far side's outbox. A task and a
channel per middleware would be fifty times slower.
"""

import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

import attrs
import trio

from agyproxy.bus import requests
from agyproxy.bus.frames import Frame, parser_for
from agyproxy.bus.handlers import MiddlewareError, signatures
from agyproxy.bus.holds import Holds
from agyproxy.bus.link import Link
from agyproxy.bus.messages import Message, Notification, Protocol, Request, Side
from agyproxy.bus.middleware import Middleware
from agyproxy.bus.observer import Observer
from agyproxy.bus.timers import Clock, Timer
from agyproxy.errors import UserError

log = logging.getLogger("agyproxy")

_Result = TypeVar("_Result")
_NO_LIST = (Notification, str, bytes, dict)


class Stage:
    """One middleware's position in a running chain."""

    def __init__(self, chain: "Chain", middleware: Middleware) -> None:
        self.chain = chain
        self.middleware = middleware
        self.holds = Holds(self)
        #: Whether the middleware has anything to do with this peer.
        self.active = True
        #: Whether it is out of order for good.
        self.broken = False
        self._reported: set[tuple[str, type]] = set()
        middleware._stage = self

    @property
    def fails_closed(self) -> bool:
        """Whether a message that the middleware can't read or handle is refused, not passed on."""
        return self.middleware.guard and self.middleware.enforcing

    def send(self, message: Notification) -> None:
        if self.chain.observer:
            self.chain.observer.handled(
                self.middleware.name, message.toward, None, [message.frame], 0
            )
        self.pass_on(message)

    def pass_on(self, message: Notification) -> None:
        direction = self.chain.directions[message.toward]
        direction.carry(message, direction.route(type(message), direction.exits[self]))

    async def request(self, request: Request[_Result]) -> _Result:
        return await requests.originate(self, request)

    def start_soon(self, task: Callable[[], Awaitable[object]]) -> None:
        async def isolated() -> None:
            try:
                await task()
            except Exception as error:
                self.fault("a background task", error)
                # A guard can't be trusted without the work of its task.
                self.broken |= self.fails_closed

        self.chain.nursery.start_soon(isolated, name=self.middleware.name)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return self.chain.clock._call_later(seconds, lambda: self.call_back(callback))

    def call_back(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except Exception as error:
            self.fault("a callback", error)

    def fault(self, where: str, error: Exception, frame: Frame | None = None) -> None:
        """Log a fault by the middleware's name, once for each place and kind."""
        name = self.middleware.name
        self.chain.has_faults = True
        if self.chain.observer:
            self.chain.observer.raised(name, where, frame, error)
        if (where, type(error)) not in self._reported:
            self._reported.add((where, type(error)))
            log.error("The middleware %r failed in %s: %s", name, where, describe(error))


def describe(error: BaseException) -> str:
    """An exception for the log. Its text may quote a prompt, so only a trace shows that."""
    if isinstance(error, MiddlewareError | UserError):
        return str(error)
    if log.isEnabledFor(logging.DEBUG):
        return "".join(traceback.format_exception(error))
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{type(error).__name__} (AGYPROXY_TRACE=1 shows its text)\n{frames.rstrip()}"


@attrs.frozen(eq=False, repr=False)
class Handler:
    """One `@on` method, bound to its middleware."""

    stage: Stage
    name: str
    accepts: tuple[type[Message], ...]
    watches: bool
    call: Callable[..., Any]
    #: Its index among the handlers of its direction.
    step: int


class Direction:
    """The chain as seen by a message that travels toward one side."""

    def __init__(self, chain: "Chain", toward: Side, stages: Sequence[Stage]) -> None:
        self.chain = chain
        self.toward = toward
        self.stages = stages
        self.link = Link(toward)
        self.handlers: list[Handler] = []
        #: For each stage, the first step beyond it.
        self.exits: dict[Stage, int] = {}
        self.routes: dict[tuple[type[Message], int], tuple[Handler, ...]] = {}
        #: The stages that get the parts of a joined notification one by one.
        self.apart: frozenset[Stage] = frozenset()
        #: The parts that have passed those unchanged, and the route that lies before them.
        self._passed: list[Notification] = []
        self._onward: Sequence[Handler] = ()
        for stage in stages:
            for name, accepts, watches in signatures(type(stage.middleware)):
                call = getattr(stage.middleware, name)
                handler = Handler(stage, name, accepts, watches, call, len(self.handlers))
                if chain.observer and issubclass(accepts[0], Notification):
                    handler = attrs.evolve(handler, call=_observed(handler, chain.observer))
                self.handlers.append(handler)
            self.exits[stage] = len(self.handlers)

    def route(self, kind: type[Message], step: int) -> tuple[Handler, ...]:
        """The handlers that a message of this kind meets from `step` on."""
        try:
            return self.routes[kind, step]
        except KeyError:
            route = self.routes[kind, step] = tuple(
                handler
                for handler in self.handlers[step:]
                if issubclass(kind, handler.accepts)
                and (handler.stage.active or kind is self.chain.protocol.handshake)
                and (handler.stage.middleware.guard or not handler.stage.broken)
                and self.chain.protocol.reaches(kind, handler.stage.middleware)
            )
            return route

    def carry(self, message: Notification, route: Sequence[Handler]) -> None:
        """Take a notification through the handlers of its route, and on to the peer."""
        if self._passed:
            self._rejoin()
        if self.apart and b"\n" in message.frame.line:
            wanting = [index for index, handler in enumerate(route) if handler.stage in self.apart]
            if wanting:
                self._carry_in_parts(message, route, wanting[0], wanting[-1] + 1)
                return
        if self._through(message, route):
            self.link.write(message.frame)

    def _carry_in_parts(
        self, joined: Notification, route: Sequence[Handler], start: int, end: int
    ) -> None:
        """The parts go one by one from `start` to `end`, and joined before and after."""
        if not self._through(joined, route[:start]):
            return
        stretch, onward = route[start:end], route[end:]
        kind, parse = type(joined), parser_for(joined.frame.line)
        for line in joined.frame.line.split(b"\n"):
            part = kind.from_frame(parse(line))
            if self._through(part, stretch):
                self._passed.append(part)
                self._onward = onward
        if self._passed:
            self._rejoin()

    def _rejoin(self) -> None:
        """Send on the parts that have passed. Whatever is carried next must not overtake them."""
        parts, self._passed = self._passed, []
        self.carry(self.chain.protocol.rejoin(parts), self._onward)

    def _through(self, message: Notification, route: Sequence[Handler]) -> bool:
        """Whether it passes unchanged. If not, what a handler made of it has been carried on."""
        for handler in route:
            try:
                output = handler.call(message)
                if output is message or (output is None and handler.watches):
                    if handler.stage.holds.newest is message:
                        _refuse_to_hold(handler)
                    continue
                outputs = _checked(handler, output)
            except Exception as error:
                handler.stage.fault(handler.name, error, message.frame)
                if handler.stage.fails_closed:
                    return False
                continue
            for each in outputs:
                if each.toward is self.toward:
                    self.carry(each, self.route(type(each), handler.step + 1))
                else:
                    handler.stage.pass_on(each)
            return False
        return True

    def release_overtaken(
        self, lane: str | None, first: Stage | None, beyond: Stage | None
    ) -> None:
        """Release what the stages from `first` up to `beyond` hold. None is the chain's end."""
        start = self.stages.index(first) if first else 0
        for stage in self.stages[start : self.stages.index(beyond) if beyond else None]:
            stage.holds.release_overtaken(lane, self.toward)


def _refuse_to_hold(handler: Handler) -> NoReturn:
    """A message that was both held and passed on would arrive twice."""
    handler.stage.holds.forget_newest()
    cure = "return None after `hold`"
    if handler.watches:
        cure = f"`-> None` only watches, so annotate it `-> {handler.accepts[0].__name__} | None`"
    name = f"{type(handler.stage.middleware).__name__}.{handler.name}"
    raise MiddlewareError(f"{name} held a message that it also passes on; {cure}")


def _checked(handler: Handler, output: Any) -> list[Notification]:
    if output is None:
        return []
    several = not isinstance(output, _NO_LIST) and isinstance(output, Iterable)
    outputs = list(output) if several else [output]
    for each in outputs:
        if not isinstance(each, Notification):
            raise MiddlewareError(
                f"{handler.call.__qualname__} returned a {type(each).__name__}; "
                "return a notification, a list of them, or None"
            )
        # Encoding now makes a value that isn't JSON this handler's fault.
        _ = each.frame
    return outputs


def _observed(handler: Handler, observer: Observer) -> Callable[[Notification], object]:
    middleware = handler.stage.middleware

    def call(message: Notification) -> object:
        started, outputs = time.perf_counter(), [] if handler.stage.fails_closed else [message]
        try:
            output = handler.call(message)
            watched = output is None and handler.watches
            outputs = [message] if watched else _checked(handler, output)
        finally:
            after, seconds = [each.frame for each in outputs], time.perf_counter() - started
            observer.timed(middleware.name, seconds)
            observer.handled(middleware.name, message.toward, message.frame, after, seconds)
        return message if watched or output is message else outputs

    return call


class Chain:
    """What the stages of one bus share."""

    nursery: trio.Nursery

    def __init__(
        self, middleware: Sequence[Middleware], protocol: Protocol, observer: Observer | None
    ) -> None:
        self.protocol = protocol
        self.observer = observer
        self.clock = Clock()
        #: When the messages that are being dispatched were read. Asking Trio's clock for each
        #: would cost a tenth of the throughput.
        self.read_at = 0.0
        #: For each lane, the number of stages that hold some of its notifications.
        self.holding: dict[str | None, int] = {}
        self.has_faults = False
        self.stages = [Stage(self, each) for each in middleware]
        self.directions = (
            Direction(self, Side.CLIENT, self.stages[::-1]),
            Direction(self, Side.SERVER, self.stages),
        )

    def forget_routes(self) -> None:
        for direction in self.directions:
            direction.routes.clear()
