"""The `@on` decorator, and reading from a handler's annotations what it takes."""

import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar, overload

from agyproxy.bus.messages import Message, Notification, Request
from agyproxy.bus.models import cached

_Self = TypeVar("_Self")
_Notification = TypeVar("_Notification", bound=Notification)
_Output = TypeVar("_Output", bound=Notification | Iterable[Notification] | None)
_Request = TypeVar("_Request", bound=Request[Any])
_Result = TypeVar("_Result")


class Forward(typing.Protocol[_Request, _Result]):  # type: ignore[misc]
    """The rest of the chain, as a request handler sees it."""

    def __call__(self, request: _Request, /) -> Awaitable[_Result]:
        """Pass `request` on and wait for its result. An error answer raises `RpcError`.

        Call it once, several times or never. Nothing yields before the request has moved on, so
        requests keep their order. If the call is cancelled, the request is withdrawn from the
        peer and its late answer is discarded.
        """

    def afterwards(self, callback: Callable[[], object]) -> None:
        """Call back as soon as this request's answer, whatever it is, has left the chain."""

    def when_settled(self, callback: Callable[[], object]) -> None:
        """Call back once the peer is no longer working on what was last forwarded.

        That is at once, unless the wait was cancelled and the peer has yet to answer or die.
        """

    def pin(self) -> None:
        """Let the request reach the present peer only, never one that has replaced it."""


class MiddlewareError(TypeError):
    """A mistake in a middleware's code. The message names the handler and the cure."""


@overload
def on(
    handler: Callable[[_Self, _Notification], _Output],
) -> Callable[[_Self, _Notification], _Output]: ...
@overload
def on(
    handler: Callable[[_Self, _Request, Forward[_Request, _Result]], Coroutine[Any, Any, _Result]],
) -> Callable[[_Self, _Request, Forward[_Request, _Result]], Coroutine[Any, Any, _Result]]: ...
def on(handler: Any) -> Any:
    """Make a method the handler of the message that its first parameter is annotated with.

    The annotation may be a union, or a base class that stands for all its kinds.

    A request handler is `async def (self, request, forward)` and returns the result.

    A notification handler is `def (self, message)`. It returns the message or a changed copy,
    several messages, or None to drop it. One that is annotated `-> None` only watches.

    A handler may have any name that `Middleware` itself doesn't use.
    """
    handler.handles_messages = True
    return handler


class Signature(typing.NamedTuple):
    """What one handler takes."""

    name: str
    accepts: tuple[type[Message], ...]
    watches: bool


@cached
def signatures(cls: type) -> list[Signature]:
    """The handlers of a middleware class, in the order of their definition."""
    methods = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    found = []
    for name, method in methods.items():
        if getattr(method, "handles_messages", False):
            try:
                _check_name(cls, name)
                found.append(_read(name, method))
            except NameError as error:
                cure = "import it at the top of the file, not under TYPE_CHECKING"
                raise MiddlewareError(f"{cls.__name__}.{name}: {error}; {cure}") from None
            except MiddlewareError as error:
                raise MiddlewareError(f"{cls.__name__}.{name}: {error}") from None
    return found


def _check_name(cls: type, name: str) -> None:
    """A handler named `send` would be called, with the wrong arguments, in place of ours."""
    for base in cls.__mro__[1:]:
        if base.__module__.partition(".")[0] != "agyproxy":
            continue
        defined = name in vars(base) or name in inspect.get_annotations(base)
        if defined and not hasattr(vars(base).get(name), "handles_messages"):
            cure = f"rename it, say to `on_{name}`"
            raise MiddlewareError(f"this handler hides {base.__name__}.{name}; {cure}")


def _read(name: str, method: Callable[..., Any]) -> Signature:
    hints = typing.get_type_hints(method)
    code = inspect.unwrap(method).__code__
    parameters = code.co_varnames[1 : code.co_argcount]
    if not parameters or parameters[0] not in hints:
        raise MiddlewareError("annotate its first parameter with a message class, such as Prompt")
    accepts = _alternatives(hints[parameters[0]])
    is_async = inspect.iscoroutinefunction(method)

    if all(issubclass(kind, Request) for kind in accepts):
        if not is_async or len(parameters) != 2:
            raise MiddlewareError(f"write it as `async def {name}(self, request, forward)`")
        returns = _alternatives(hints.get("return", Any))
        for kind in accepts:
            if kind.result_type and not {kind.result_type, Any} & set(returns):
                raise MiddlewareError(f"it must return a {kind.result_type.__name__}")
    elif all(issubclass(kind, Notification) for kind in accepts):
        if is_async or len(parameters) != 1:
            raise MiddlewareError(
                f"write it as `def {name}(self, message)`; to wait, use `hold` or `start_soon`"
            )
        if "return" not in hints:
            raise MiddlewareError(
                f"annotate its result: `-> None` to watch, `-> {accepts[0].__name__} | None` to "
                "change or drop"
            )
    else:
        raise MiddlewareError(f"annotate `{parameters[0]}` with requests or notifications alone")
    return Signature(name, accepts, watches=hints.get("return") is type(None))


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    """The classes in an annotation. Anything that is no class counts as `object`."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return tuple(kind for each in typing.get_args(annotation) for kind in _alternatives(each))
    if isinstance(annotation, TypeVar):
        return _alternatives(annotation.__bound__ or Any)
    kind = typing.get_origin(annotation) or annotation
    return (kind if isinstance(kind, type) else object,)
