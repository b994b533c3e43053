"""Finding middleware, in entry points and in files, and putting it in order."""

import functools
import graphlib
import importlib.metadata
import importlib.util
import inspect
import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple, TypeVar

import attrs

from agyproxy.bus.chain import describe
from agyproxy.bus.handlers import MiddlewareError
from agyproxy.bus.middleware import Middleware, default_name
from agyproxy.errors import UserError

log = logging.getLogger("agyproxy")

_M = TypeVar("_M", bound=Middleware)


@attrs.frozen
class Plugin:
    """A middleware that could be used. Its code is not imported until `load` is called."""

    name: str
    find: Callable[[], object]
    #: The distribution or file that it comes from.
    origin: Callable[[], str]
    #: `Middleware.guard`, as far as it is known without importing the class.
    guard: bool = False
    #: Whether it comes from an entry point.
    installed: bool = False

    def load(self, base: type[_M], configure: Callable[[type[_M]], object]) -> _M | None:
        """An instance, with the options that `configure` makes for its class.

        Broken code is logged and gives None, but a broken guard raises `UserError`.
        """
        cls = None
        try:
            cls = self.find()
            if not (isinstance(cls, type) and issubclass(cls, base)):
                raise MiddlewareError(f"{cls!r} is no subclass of {base.__module__}.Middleware")
            if not cls._has_handlers() and not _overrides_a_hook(cls, base):
                log.warning("The middleware %r has no handler. Mark each with @on.", self.name)
            if not attrs.has(cls.Options):
                raise MiddlewareError(f"decorate {cls.__name__}.Options with @attrs.frozen")
            middleware = cls()
        except Exception as error:
            if self.guard or getattr(cls, "guard", False):
                reason = f"The guard {self.name!r} can't be loaded: {_describe(error)}"
                raise UserError(reason) from error
            log.error("The middleware %r can't be loaded: %s", self.name, _describe(error))
            return None
        middleware.name = self.name
        middleware.guard |= self.guard
        middleware.options = configure(cls)
        return middleware


def _overrides_a_hook(cls: type, base: type) -> bool:
    own = {key for each in cls.__mro__ if each not in base.__mro__ for key in vars(each)}
    # Special names are no hooks: `__init__`, or what Python 3.14 makes of a class's annotations.
    return any(inspect.isfunction(getattr(base, key, None)) for key in own if key[:2] != "__")


def _describe(error: Exception) -> str:
    # No message has been seen yet, so the text can't quote one.
    return str(error) if isinstance(error, MiddlewareError) else f"{error!r}\n{describe(error)}"


def installed(group: str) -> list[Plugin]:
    """The entry points of a group. `name = "module:Class [guard]"` marks a guard."""

    def origin(entry: importlib.metadata.EntryPoint) -> str:
        return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value

    return [
        Plugin(each.name, each.load, functools.partial(origin, each), "guard" in each.extras, True)
        for each in importlib.metadata.entry_points(group=group)
    ]


def from_file(path: Path) -> list[Plugin]:
    """The middleware classes that a Python file defines.

    A file that doesn't run is an error, since it might have held a guard.
    """
    name = f"agyproxy_loaded_{path.stem}_{len(sys.modules)}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (OSError, SyntaxError) as error:
        raise UserError(f"Can't load {path}: {error}") from error
    except Exception as error:
        raise UserError(f"Can't load {path}: {_describe(error)}") from error
    plugins = [
        plugin_for(cls, str(path))
        for key, cls in vars(module).items()
        if isinstance(cls, type) and issubclass(cls, Middleware)
        if cls.__module__ == name and not key.startswith("_")
    ]
    if not plugins:
        raise UserError(f"{path} defines no subclass of Middleware.")
    return plugins


def plugin_for(cls: type[Middleware], origin: str) -> Plugin:
    name = vars(cls).get("name") or default_name(cls)
    return Plugin(name, lambda: cls, lambda: origin, cls.guard)


def in_order(middleware: Iterable[_M]) -> Sequence[_M]:
    """Sort middleware from the client to the server, whatever order it was found in.

    Places decide, then `before` and `after`, then names. A middleware whose own `before` or
    `after` contradicts its place moves next to the one that it names. If that isn't enough, the
    cycle is a `UserError`.
    """
    named: dict[str, _M] = {}
    for each in sorted(middleware, key=lambda each: (each.place, each.name)):
        if named.setdefault(each.name, each) is not each:
            raise UserError(f"Two middleware are named {each.name!r}. Rename or remove one.")
    ranks = _ranks(named)
    follows = {
        name: [
            other.name
            for other in named.values()
            if ranks[other.name].place < ranks[name].place
            or other.name in each.after
            or name in other.before
        ]
        for name, each in named.items()
    }
    sorter = graphlib.TopologicalSorter(follows)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise UserError(
            f"The order of the middleware has a cycle: {' → '.join(error.args[1])}. "
            "Change the `place`, `before` or `after` of one of them."
        ) from None
    ordered, ready = [], list[str]()
    while sorter.is_active():
        ready += sorter.get_ready()
        ready.sort(key=lambda name: (ranks[name], named[name].place, name))
        ordered.append(named[ready.pop(0)])
        sorter.done(ordered[-1].name)
    return ordered


class _Rank(NamedTuple):
    place: int
    name: str


def _ranks(named: Mapping[str, Middleware]) -> dict[str, _Rank]:
    """Where each stands: at its own place and name, or at those of the one it had to move to."""
    ranks = {name: _Rank(each.place, name) for name, each in named.items()}
    # One move can force another, but no series of them is longer than the list.
    for _ in named:
        previous = dict(ranks)
        for name, each in named.items():
            last = max((ranks[other] for other in each.after if other in ranks), default=None)
            first = min((ranks[other] for other in each.before if other in ranks), default=None)
            if last and last.place > ranks[name].place:
                ranks[name] = last
            elif first and first.place < ranks[name].place:
                ranks[name] = first
        if ranks == previous:
            break
    return ranks
