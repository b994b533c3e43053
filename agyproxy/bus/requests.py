"""How requests travel along the chain.

A request is one task. Each handler awaits the next, and the last one awaits the peer.
"""

import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from agyproxy.bus.frames import Frame, Id
from agyproxy.bus.handlers import MiddlewareError
from agyproxy.bus.link import Call, Link
from agyproxy.bus.messages import (
    REQUEST_CANCELLED,
    Request,
    RpcError,
    Side,
    read_result,
    result_frame,
)
from agyproxy.bus.models import Misfit

if TYPE_CHECKING:
    from agyproxy.bus.chain import Handler, Stage, Way

_Result = TypeVar("_Result")
_NOTHING = object()


class _UntypedAnswer(Exception):
    """Carries a result that doesn't fit its type past the handlers, which can't return it."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


class Errand:
    """One request, from entering the chain until its answer has left it."""

    def __init__(self, way: "Way", request: Request[Any], id: Id = None) -> None:
        self.way = way
        self.id = id
        self.lane = way.chain.protocol.lane(request.frame.body)
        self.scope = trio.CancelScope()
        #: Whether it is on its way, as opposed to waiting for the peer. The reader lets a moving
        #: errand get ahead before it dispatches the next message.
        self.moving = True
        self.awaited = False
        self.pinned: Link | None = None
        self.call: Call | None = None
        self.afterwards: list[tuple[Stage, Callable[[], object]]] = []
        self._result: object = _NOTHING
        self._answer: Frame | None = None

    async def ask_peer(self, request: Request[_Result], sender: "Stage | None") -> _Result:
        link = self.pinned or self.way.link
        call = self.call = link.call(request.frame, self)
        self.moving, self.awaited = False, True
        try:
            await call.done.wait()
        finally:
            self.awaited = False
            if call.outcome is None and self.way.chain.protocol.withdraws(request):
                self.withdraw(call)
            self.make_way_back(None, sender)
        if not isinstance(call.outcome, Frame):
            assert call.outcome is not None
            # A copy, since one failure is raised in many tasks.
            raise RpcError(call.outcome.message, code=call.outcome.code, data=call.outcome.data)
        try:
            result = read_result(request, call.outcome)
        except Misfit:
            raise _UntypedAnswer(call.outcome) from None
        self._result, self._answer = result, call.outcome
        return result

    def make_way_back(self, answerer: "Stage | None", asker: "Stage | None") -> None:
        chain = self.way.chain
        if self.lane in chain.holding:
            chain.ways[self.way.toward.other].make_way(self.lane, answerer, asker)

    def withdraw(self, call: Call) -> None:
        if cancellation := self.way.chain.protocol.cancellation:
            method, key = cancellation
            call.link.write(
                Frame.of({"jsonrpc": "2.0", "method": method, "params": {key: call.id}})
            )

    def frame_for(self, outcome: object) -> Frame:
        """The answer that carries a result or an error: the peer's own bytes, if unchanged."""
        if isinstance(outcome, RpcError):
            return outcome.to_frame(self.id)
        if isinstance(outcome, _UntypedAnswer):
            return outcome.frame.with_id(self.id)
        if self._answer and outcome is self._result:
            return self._answer.with_id(self.id)
        return result_frame(outcome, self.id, self._answer.body if self._answer else {})

    def finish(self) -> None:
        self.moving = False
        for stage, callback in self.afterwards:
            stage.call_back(callback)
        # An abandoned call keeps its errand alive, and shouldn't keep these too.
        self.afterwards, self._result, self._answer = [], _NOTHING, None


async def answer(errand: Errand, request: Request[Any], asker: Link) -> None:
    """Take a peer's request through the chain, and write exactly one answer."""
    outcome: object = _NOTHING
    with errand.scope:
        try:
            outcome = await _pass(errand, request, None, 0)
        except (RpcError, _UntypedAnswer) as error:
            outcome = error
    if outcome is _NOTHING:
        outcome = RpcError("The request was cancelled.", code=REQUEST_CANCELLED)
    asker.write_now(errand.frame_for(outcome))
    asker.errands.discard(errand)
    asker.changed()
    errand.finish()


async def originate(stage: "Stage", request: Request[_Result]) -> _Result:
    """Take a middleware's own request from its position to the far end."""
    chain = stage.chain
    if chain.observer:
        chain.observer.handled(stage.middleware.name, request.toward, None, [request.frame], 0)
    way = chain.ways[request.toward]
    errand = Errand(way, request)
    try:
        result: _Result = await _pass(errand, request, stage, way.exits[stage])
    except _UntypedAnswer:
        raise RpcError(f"The answer to {request.method} has the wrong shape.") from None
    finally:
        errand.finish()
    return result


def _pass(
    errand: Errand, request: Request[Any], sender: "Stage | None", step: int
) -> Awaitable[Any]:
    """Hand a request to the next handler that takes it, or else to the peer."""
    way = errand.way
    route = way.route(type(request), step)
    if errand.lane in way.chain.holding:
        way.make_way(errand.lane, sender, route[0].stage if route else None)
    if not route:
        return errand.ask_peer(request, sender)
    return (_ObservedForward if way.chain.observer else _Forward)(errand, route[0]).run_handler(
        request, sender
    )


class _Forward:
    """One handler's turn with one request. The handler knows it as `Forward`."""

    __slots__ = ("errand", "handler", "outcome", "used")

    def __init__(self, errand: Errand, handler: "Handler") -> None:
        self.errand = errand
        self.handler = handler
        self.used = False
        self.outcome: object = _NOTHING

    async def __call__(self, request: Request[Any], /) -> Any:
        if not isinstance(request, Request) or request.toward is not self.errand.way.toward:
            raise MiddlewareError(
                f"{self.handler.call.__qualname__} forwarded a {type(request).__name__}; "
                "pass the request, or a changed copy of it"
            )
        # Encoding now makes a value that isn't JSON this handler's fault.
        _ = request.frame
        self.used, self.outcome = True, _NOTHING
        try:
            result = await _pass(self.errand, request, self.handler.stage, self.handler.step + 1)
        except (RpcError, _UntypedAnswer) as error:
            self.outcome = error
            raise
        self.outcome = result
        return result

    def afterwards(self, callback: Callable[[], object]) -> None:
        self.errand.afterwards.append((self.handler.stage, callback))

    def when_settled(self, callback: Callable[[], object]) -> None:
        call, stage = self.errand.call, self.handler.stage
        if call and call.outcome is None:
            call.when_done.append(lambda: stage.call_back(callback))
        else:
            callback()

    def pin(self) -> None:
        self.errand.pinned = self.errand.way.link

    async def run_handler(self, request: Request[Any], sender: "Stage | None") -> Any:
        stage = self.handler.stage
        try:
            if stage.broken and stage.middleware.guard:
                raise self._refusal("is out of order")
            try:
                result = await self.handler.call(request, self)
                if result is not self.outcome:
                    self._check(request, result)
                return result
            except Exception as raised:
                error = _unwrapped(raised)
            return await self._after_raising(error, request)
        finally:
            if stage.chain.holding:
                self.errand.make_way_back(stage, sender)

    async def _after_raising(self, error: Exception, request: Request[Any]) -> Any:
        stage = self.handler.stage
        try:
            if isinstance(error, RpcError):
                self.errand.frame_for(error)
        except (TypeError, ValueError) as not_json:
            error = not_json
        if isinstance(error, _UntypedAnswer) and stage.middleware.guard:
            raise self._refusal("can't read the answer")
        if isinstance(error, RpcError | _UntypedAnswer):
            raise error
        stage.fault(self.handler.name, error)
        return await self._bypass(request)

    def _check(self, request: Request[Any], result: object) -> None:
        expected = request.result_type
        if expected and not isinstance(result, expected):
            what = "nothing" if result is None else f"a {type(result).__name__}"
            if inspect.iscoroutine(result):
                result.close()
                what += ", for lack of an `await`"
            raise MiddlewareError(
                f"{self.handler.call.__qualname__} returned {what}; return a "
                f"{expected.__name__}, such as the result of `await forward(request)`"
            )
        self.errand.frame_for(result)

    async def _bypass(self, request: Request[Any]) -> Any:
        if self.handler.stage.middleware.guard:
            raise self._refusal("failed")
        if not self.used:
            return await self(request)
        if self.outcome is _NOTHING:
            raise self._refusal("failed while it was waiting for the answer")
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def _refusal(self, what: str) -> RpcError:
        name = self.handler.stage.middleware.name
        message = f"The middleware {name!r} {what}, so the request was stopped."
        return RpcError(message, data={"kind": "middleware", "middleware": name})


def _unwrapped(error: Exception) -> Exception:
    """A handler's own nursery wraps what `forward` raises in a group."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


class _ObservedForward(_Forward):
    """Also tells the observer what the handler did to the request and to its answer."""

    __slots__ = ("arrived", "since")

    async def __call__(self, request: Request[Any], /) -> Any:
        if isinstance(request, Request):
            self._report(request.toward, None if self.used else self.arrived, [request.frame])
        try:
            return await super().__call__(request)
        finally:
            self.since = time.perf_counter()

    async def run_handler(self, request: Request[Any], sender: "Stage | None") -> Any:
        self.arrived, self.since = request.frame, time.perf_counter()
        try:
            result = await super().run_handler(request, sender)
        except (RpcError, _UntypedAnswer) as error:
            self._report_answer(error)
            raise
        self._report_answer(result)
        return result

    def _report_answer(self, outcome: object) -> None:
        toward, frame_for = self.errand.way.toward, self.errand.frame_for
        if not self.used:
            self._report(toward, self.arrived, [])
        before = None if self.outcome is _NOTHING else frame_for(self.outcome)
        after = before if before and outcome is self.outcome else frame_for(outcome)
        self._report(toward.other, before, [after])

    def _report(self, toward: Side, before: Frame | None, after: list[Frame]) -> None:
        stage, seconds = self.handler.stage, time.perf_counter() - self.since
        assert stage.chain.observer
        stage.chain.observer.handled(stage.middleware.name, toward, before, after, seconds)
