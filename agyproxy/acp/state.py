"""What sessions, turns and attempts have in common."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import attrs
import trio

from agyproxy.bus.timers import Clock

_State = TypeVar("_State")


@attrs.define(eq=False, repr=False)
class Stateful:
    _states: dict[type, Any] = attrs.field(factory=dict, init=False)

    def state(self, kind: type[_State]) -> _State:
        """The instance of `kind` that belongs here, made on first use and freed with its owner."""
        try:
            state: _State = self._states[kind]
        except KeyError:
            state = self._states[kind] = kind()
        return state


@attrs.define(eq=False, repr=False)
class Cancellable(Stateful):
    _cancelled: bool = attrs.field(default=False, init=False)
    #: The open scopes, each with its grace.
    _scopes: dict[trio.CancelScope, float] = attrs.field(factory=dict, init=False)

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    @property
    def _clock(self) -> Clock:
        raise NotImplementedError

    @contextlib.contextmanager
    def until_cancelled(self, grace: float = 0) -> Iterator[trio.CancelScope]:
        """A cancel scope that fires `grace` seconds of `clock` after `cancelled` becomes true."""
        with trio.CancelScope() as scope:
            self._scopes[scope] = grace
            if self._cancelled:
                self._begin_grace(scope, grace)
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def _cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            for scope, grace in self._scopes.items():
                self._begin_grace(scope, grace)

    def _begin_grace(self, scope: trio.CancelScope, grace: float) -> None:
        if grace <= 0:
            scope.cancel()
        elif grace < math.inf:
            self._clock._call_later(grace, scope.cancel)
