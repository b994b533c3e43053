"""The kinds of JSON-RPC message, and what a protocol tells the bus about its own."""

import enum
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, get_args

import attrs

from agyproxy.bus.frames import JSON, Frame, Id
from agyproxy.bus.models import Model

if TYPE_CHECKING:
    from agyproxy.bus.middleware import Middleware

R = TypeVar("R")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800


class Side(enum.IntEnum):
    """An end of the chain. Either may send requests."""

    CLIENT = 0
    SERVER = 1

    @property
    def other(self) -> "Side":
        return Side.SERVER if self is Side.CLIENT else Side.CLIENT


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Message(Model):
    """A request or notification. Its attributes are the members of `params`."""

    method: ClassVar[str]
    toward: ClassVar[Side]
    answered: ClassVar[bool] = False

    #: The whole JSON-RPC object as it arrived. Empty for a message that was made here.
    envelope: JSON = attrs.field(factory=dict, repr=False, eq=False)

    @classmethod
    def topic(cls) -> str | None:
        """What `Protocol.topic` says of this class's messages. None for a base class."""
        return getattr(cls, "method", None)

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        message = cls.from_params(frame.body.get("params") or {})
        vars(message).update(envelope=frame.body, frame=frame)
        return message

    @classmethod
    def from_params(cls, params: Any) -> Self:
        return cls.from_json(params)

    def to_params(self) -> Any:
        return self.to_json()

    @functools.cached_property
    def frame(self) -> Frame:
        """The bytes that arrived; only a new or changed message is encoded."""
        body = {"jsonrpc": "2.0", **self.envelope, "method": self.method}
        params = self.to_params()
        return Frame.of(body if params is None else body | {"params": params})


class Notification(Message):
    """A message that gets no answer."""


class Request(Message, Generic[R]):
    """A message that gets exactly one answer: an `R` or an `RpcError`."""

    answered = True
    #: The `R` of `Request[R]`, or None if the result is plain JSON.
    result_type: ClassVar[type[Model] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Model):
                    cls.result_type = argument


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class _Untyped(Message):
    method: str  # type: ignore[misc]
    toward: Side  # type: ignore[misc]
    params: Any = None

    @classmethod
    def topic(cls) -> None:
        return None

    @classmethod
    def arriving(cls, frame: Frame, toward: Side) -> Self:
        body = frame.body
        message = cls(method=body["method"], toward=toward, params=body.get("params"))
        vars(message).update(envelope=body, frame=frame)
        return message

    def to_params(self) -> Any:
        return self.params


class UntypedNotification(_Untyped, Notification):
    """A notification that has no class, or doesn't fit it: `method`, `toward` and `params`."""


class UntypedRequest(_Untyped, Request[Any]):
    """A request that has no class, or doesn't fit it. Its result is plain JSON."""


class RpcError(Exception):
    """An error answer. `forward` raises it, and a handler raises it to refuse a request."""

    def __init__(self, message: str, *, code: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.data = data
        #: The answer as it arrived, if a peer sent it.
        self.frame: Frame | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        error = frame.body["error"]
        error = error if isinstance(error, dict) else {"message": error}
        code = error.get("code", INTERNAL_ERROR)
        self = cls(str(error.get("message")), code=code, data=error.get("data"))
        self.frame = frame
        return self

    def detail(self, key: str) -> Any:
        """A member of `data`, or None."""
        return self.data.get(key) if isinstance(self.data, dict) else None

    def _said(self) -> tuple[object, ...]:
        return self.message, self.code, self.data

    def to_frame(self, id: Id) -> Frame:
        # A handler may have edited the peer's error and raised it again.
        if self.frame and self._said() == RpcError.from_frame(self.frame)._said():
            return self.frame.with_id(id)
        error = {"code": self.code, "message": self.message}
        data = {} if self.data is None else {"data": self.data}
        return Frame.of({"jsonrpc": "2.0", "id": id, "error": error | data})


class Protocol:
    """What the bus needs to know of a protocol. This base class is plain JSON-RPC."""

    #: What to call the client and the server in an error.
    peers: ClassVar[tuple[str, str]] = ("client", "server")
    #: Message classes beyond those that the handlers name.
    messages: ClassVar[Sequence[type[Message]]] = ()
    #: The request that opens a conversation. Nothing is dispatched until it is answered, and it
    #: reaches inactive middleware too.
    handshake: ClassVar[type[Request[Any]] | None] = None
    #: The notification that withdraws a request, and its member that holds the request's id.
    cancellation: ClassVar[tuple[str, str] | None] = None

    def topic(self, body: JSON) -> str:
        """The key under which a message's class is found."""
        method: str = body["method"]
        return method

    def lane(self, body: JSON) -> str | None:
        """The conversation that a message belongs to. Order is kept within each."""
        return None

    def withdraws(self, request: Request[Any]) -> bool:
        """Whether to send the `cancellation` when nobody waits for `request` any more."""
        return True

    def reaches(self, kind: type[Message], middleware: "Middleware") -> bool:
        """Whether this middleware's handlers see messages of this class. The answer is cached."""
        return True

    def join(self, first: Frame, lines: Sequence[bytes], following: int) -> tuple[Frame, int]:
        """One frame that stands for `first` and some `lines` from `following` on, and how many."""
        return first, 0

    def rejoin(self, parts: Sequence[Notification]) -> Notification:
        """One notification for some of those that `join` had joined."""
        raise NotImplementedError

    def untyped(self, frame: Frame, toward: Side) -> Message:
        kind = UntypedRequest if "id" in frame.body else UntypedNotification
        return kind.arriving(frame, toward)


def read_result(request: Request[R], answer: Frame) -> R:
    """The result in `answer`. Raises `RpcError` for an error, `Misfit` for a wrong shape."""
    if answer.body.get("error") is not None:
        raise RpcError.from_frame(answer)
    result: Any = answer.body.get("result")
    if request.result_type is None:
        return result  # type: ignore[no-any-return]
    return request.result_type.from_json({} if result is None else result)  # type: ignore[return-value]


def result_frame(result: object, id: Id, envelope: JSON) -> Frame:
    plain = result.to_json() if isinstance(result, Model) else result
    kept = {key: value for key, value in envelope.items() if key != "error"}
    return Frame.of({"jsonrpc": "2.0", "id": id, **kept} | {"id": id, "result": plain})
