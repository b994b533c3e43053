"""How requests travel along the chain.

A request is one task, and the chain is that task's call stack. Each handler awaits `forward`,
which runs the next handler, and the last `forward` awaits the peer. The answer returns up the same
stack, as a result or an `RpcError`. So a handler's `try`, `with` and cancel scopes cover all that
lies beyond it.

Three objects keep the state:

- A `PendingRequest` lasts from the request's entry until its answer has left. It has the id that
  the asker used, and the cancel scope of the whole stack.
- A `_Forward` lasts for one handler's call. It remembers what forwarding came to.
- A `SentRequest` lasts from a write to the peer until the peer answers or dies. Each forward that
  reaches the peer makes one, so a pending request has none, one or several. It outlives a
  cancelled wait, so that a late answer is recognised and dropped.

They give these guarantees:

- **One answer.** Only `answer` writes to the asker, once, after the stack has unwound. A cancelled
  request is answered with an error.
- **Order.** Nothing here yields between a request's entry and its write to the peer. The reader
  lets a request or answer that is `moving` get ahead before it dispatches the next message. A
  stage's held notifications are released before a request or answer of their lane overtakes them.
- **The peer's bytes.** An answer that no handler changed leaves as it came, but for its id. A
  result that doesn't fit its class passes the handlers as an `_UntypedAnswer` exception.
- **Isolation.** If a handler fails before it has forwarded, the request is forwarded for it. If it
  fails afterwards, the answer that it got is passed back, so a fault never sends a request twice.
  If it fails during the wait, or is a guard, the request is refused.
"""

import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from agyproxy.bus.frames import Frame, Id
from agyproxy.bus.handlers import MiddlewareError
from agyproxy.bus.link import Link, SentRequest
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
    from agyproxy.bus.chain import Direction, Handler, Stage

_Result = TypeVar("_Result")
_NOTHING = object()


class _UntypedAnswer(Exception):
    """Carries a result that doesn't fit its type past the handlers, which can't return it."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


class PendingRequest:
    """One request, from entering the chain until its answer has left it."""

    def __init__(self, direction: "Direction", request: Request[Any], id: Id = None) -> None:
        self.direction = direction
        self.id = id
        self.lane = direction.chain.protocol.lane(request.frame.body)
        self.scope = trio.CancelScope()
        #: Whether it is on its way, as opposed to waiting for the peer. The reader lets a moving
        #: request get ahead before it dispatches the next message.
        self.moving = True
        self.awaited = False
        self.pinned: Link | None = None
        self.sent: SentRequest | None = None
        self.afterwards: list[tuple[Stage, Callable[[], object]]] = []
        self._result: object = _NOTHING
        self._answer: Frame | None = None

    async def ask_peer(self, request: Request[_Result], sender: "Stage | None") -> _Result:
        link = self.pinned or self.direction.link
        sent = self.sent = link.send_request(request.frame, self)
        self.moving, self.awaited = False, True
        try:
            await sent.done.wait()
        finally:
            self.awaited = False
            if sent.outcome is None and self.direction.chain.protocol.withdraws(request):
                self.withdraw(sent)
            self.release_before_answer(None, sender)
        if not isinstance(sent.outcome, Frame):
            assert sent.outcome is not None
            # A copy, since one failure is raised in many tasks.
            raise RpcError(sent.outcome.message, code=sent.outcome.code, data=sent.outcome.data)
        try:
            result = read_result(request, sent.outcome)
        except Misfit:
            raise _UntypedAnswer(sent.outcome) from None
        self._result, self._answer = result, sent.outcome
        return result

    def release_before_answer(self, answerer: "Stage | None", asker: "Stage | None") -> None:
        """Release the held notifications that an answer between these stages would overtake."""
        chain = self.direction.chain
        if self.lane in chain.holding:
            chain.directions[self.direction.toward.other].release_overtaken(
                self.lane, answerer, asker
            )

    def withdraw(self, sent: SentRequest) -> None:
        if cancellation := self.direction.chain.protocol.cancellation:
            method, key = cancellation
            sent.link.write(
                Frame.of({"jsonrpc": "2.0", "method": method, "params": {key: sent.id}})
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
        # An abandoned `SentRequest` keeps this object alive, which mustn't keep a large answer.
        self.afterwards, self._result, self._answer = [], _NOTHING, None


async def answer(pending: PendingRequest, request: Request[Any], asker: Link) -> None:
    """Take a peer's request through the chain, and write exactly one answer."""
    outcome: object = _NOTHING
    with pending.scope:
        try:
            outcome = await _Rest(pending, request, None, 0)(request)
        except (RpcError, _UntypedAnswer) as error:
            outcome = error
    if outcome is _NOTHING:
        outcome = RpcError("The request was cancelled.", code=REQUEST_CANCELLED)
    asker.write_now(pending.frame_for(outcome))
    asker.unanswered.discard(pending)
    asker.changed()
    pending.finish()


async def originate(stage: "Stage", request: Request[_Result]) -> _Result:
    """Take a middleware's own request from its position to the far end."""
    chain = stage.chain
    if chain.observer:
        chain.observer.handled(stage.middleware.name, request.toward, None, [request.frame], 0)
    direction = chain.directions[request.toward]
    pending = PendingRequest(direction, request)
    try:
        result: _Result = await _Rest(pending, request, stage, direction.exits[stage])(request)
    except _UntypedAnswer:
        raise RpcError(f"The answer to {request.method} has the wrong shape.") from None
    finally:
        pending.finish()
    return result


class _Rest:
    """The chain from `step` on, as `sender` sees it. None stands for the asker."""

    __slots__ = ("outcome", "pending", "request", "sender", "step", "used")

    def __init__(
        self, pending: PendingRequest, request: Request[Any], sender: "Stage | None", step: int
    ) -> None:
        self.pending = pending
        self.request = request
        self.sender = sender
        self.step = step
        self.used = False
        self.outcome: object = _NOTHING

    async def __call__(self, request: Request[Any], /) -> Any:
        """Hand a request to the next handler that takes it, or else to the peer.

        A prompt meets some thirty handlers, so all that usually happens is in this one function.
        """
        pending = self.pending
        direction = pending.direction
        chain = direction.chain
        if request is not self.request:
            self._check_request(request)
        self.used, self.outcome = True, _NOTHING
        key = type(request), self.step
        route = direction.routes.get(key) or direction.route(*key)
        if chain.holding and pending.lane in chain.holding:
            direction.release_overtaken(
                pending.lane, self.sender, route[0].stage if route else None
            )
        outcome: Any = _NOTHING
        forward = None
        try:
            if not route:
                outcome = await pending.ask_peer(request, self.sender)
                return outcome
            handler = route[0]
            stage = handler.stage
            kind = _ObservedForward if chain.observer else _Forward
            forward = kind(pending, request, stage, handler.step + 1)
            if stage.broken and stage.middleware.guard:
                raise forward.refusal("is out of order")
            try:
                result = await handler.call(request, forward)
                if result is not forward.outcome:
                    forward.check_result(result)
                outcome = result
                return outcome
            except Exception as raised:
                error = _unwrapped(raised)
            outcome = await forward.after_raising(error)
            return outcome
        except (RpcError, _UntypedAnswer) as answer:
            outcome = answer
            raise
        finally:
            self.outcome = outcome
            if chain.holding and forward:
                pending.release_before_answer(forward.sender, self.sender)
            if chain.observer and type(forward) is _ObservedForward:
                forward.report_answer(outcome)

    @property
    def handler(self) -> "Handler":
        """The one that stands before `step`."""
        return self.pending.direction.handlers[self.step - 1]

    def _check_request(self, request: object) -> None:
        if not isinstance(request, Request) or request.toward is not self.pending.direction.toward:
            raise MiddlewareError(
                f"{self.handler.call.__qualname__} forwarded a {type(request).__name__}; "
                "pass the request, or a changed copy of it"
            )
        # Encoding now makes a value that isn't JSON this handler's fault.
        _ = request.frame


class _Forward(_Rest):
    """One handler's call with one request. The handler knows it as `Forward`."""

    __slots__ = ()

    def afterwards(self, callback: Callable[[], object]) -> None:
        self.pending.afterwards.append((self.handler.stage, callback))

    def when_settled(self, callback: Callable[[], object]) -> None:
        sent, stage = self.pending.sent, self.handler.stage
        if sent and sent.outcome is None:
            sent.when_done.append(lambda: stage.call_back(callback))
        else:
            callback()

    def pin(self) -> None:
        self.pending.pinned = self.pending.direction.link

    async def after_raising(self, error: Exception) -> Any:
        stage = self.handler.stage
        try:
            if isinstance(error, RpcError):
                self.pending.frame_for(error)
        except (TypeError, ValueError) as not_json:
            error = not_json
        if isinstance(error, _UntypedAnswer) and stage.fails_closed:
            raise self.refusal("can't read the answer")
        if isinstance(error, RpcError | _UntypedAnswer):
            raise error
        stage.fault(self.handler.name, error, self.request.frame)
        return await self._bypass()

    def check_result(self, result: object) -> None:
        expected = self.request.result_type
        if expected and not isinstance(result, expected):
            what = "nothing" if result is None else f"a {type(result).__name__}"
            if inspect.iscoroutine(result):
                result.close()
                what += ", for lack of an `await`"
            raise MiddlewareError(
                f"{self.handler.call.__qualname__} returned {what}; return a "
                f"{expected.__name__}, such as the result of `await forward(request)`"
            )
        self.pending.frame_for(result)

    async def _bypass(self) -> Any:
        if self.handler.stage.fails_closed:
            raise self.refusal("failed")
        if not self.used:
            return await self(self.request)
        if self.outcome is _NOTHING:
            raise self.refusal("failed while it was waiting for the answer")
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def refusal(self, what: str) -> RpcError:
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

    __slots__ = ("since", "spent")

    def __init__(
        self, pending: PendingRequest, request: Request[Any], sender: "Stage", step: int
    ) -> None:
        super().__init__(pending, request, sender, step)
        self.since, self.spent = time.perf_counter(), 0.0

    async def __call__(self, request: Request[Any], /) -> Any:
        self.spent += time.perf_counter() - self.since
        if isinstance(request, Request):
            self._report(request.toward, None if self.used else self.request.frame, [request.frame])
        try:
            return await super().__call__(request)
        finally:
            self.since = time.perf_counter()

    def report_answer(self, outcome: object) -> None:
        stage, seconds = self.handler.stage, self.spent + time.perf_counter() - self.since
        assert stage.chain.observer
        stage.chain.observer.timed(stage.middleware.name, seconds)
        if outcome is _NOTHING:
            return
        toward, frame_for = self.pending.direction.toward, self.pending.frame_for
        if not self.used:
            self._report(toward, self.request.frame, [])
        before = None if self.outcome is _NOTHING else frame_for(self.outcome)
        after = before if before and outcome is self.outcome else frame_for(outcome)
        self._report(toward.other, before, [after])

    def _report(self, toward: Side, before: Frame | None, after: list[Frame]) -> None:
        stage, seconds = self.handler.stage, time.perf_counter() - self.since
        assert stage.chain.observer
        stage.chain.observer.handled(stage.middleware.name, toward, before, after, seconds)
