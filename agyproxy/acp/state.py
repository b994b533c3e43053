"""What sessions, turns and attempts have in common."""

import math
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
        state: _State | None = self._states.get(kind)
        if state is None:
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

    def until_cancelled(self, grace: float = 0) -> "UntilCancelled":
        """A cancel scope that fires `grace` seconds of `clock` after `cancelled` becomes true."""
        return UntilCancelled(grace, self)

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


class UntilCancelled:
    """One cancel scope that any of `owners` can fire."""

    def __init__(self, grace: float, *owners: Cancellable) -> None:
        self._grace, self._owners, self._scope = grace, owners, trio.CancelScope()

    def __enter__(self) -> trio.CancelScope:
        for owner in self._owners:
            owner._scopes[self._scope] = self._grace
            if owner._cancelled:
                owner._begin_grace(self._scope, self._grace)
        return self._scope.__enter__()

    def __exit__(self, *exception: Any) -> bool:
        for owner in self._owners:
            del owner._scopes[self._scope]
        return self._scope.__exit__(*exception)
