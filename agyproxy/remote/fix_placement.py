"""Which end runs which fix, so that none runs twice and no guard is lost."""

import hashlib
from collections.abc import Mapping
from typing import Self

import attrs

from agyproxy.acp.middleware import Middleware
from agyproxy.bus.loading import Plugin
from agyproxy.errors import UserError
from agyproxy.settings import Settings

#: For each fix that a server has, a digest of its options, or None if it is turned off.
Fixes = Mapping[str, str | None]

#: Each end restarts its own agent: a process there, a connection here.
_ON_BOTH_ENDS = "recovery"


def describe(settings: Settings) -> Fixes:
    """What a server with these settings tells its clients."""
    running = {each.name: _digest(each) for each in settings.middleware()}
    return {name: running.get(name) for name in settings.plugins if name != _ON_BOTH_ENDS}


def _digest(middleware: Middleware) -> str:
    return hashlib.sha256(repr(attrs.asdict(middleware.options)).encode()).hexdigest()[:16]


@attrs.frozen
class FixPlacement:
    """Which of a client's fixes are left to its server."""

    _settings: Settings
    #: The fixes that are enabled here, and left to the server.
    left_out: frozenset[str]

    @classmethod
    def between(cls, settings: Settings, theirs: Fixes) -> Self:
        ours = filter(settings.enabled, settings.plugins.values())
        shared = [each for each in ours if each.name in theirs and each.name != _ON_BOTH_ENDS]
        left_out = {each.name for each in shared if not _stays(settings, each, theirs[each.name])}
        return cls(settings, frozenset(left_out))

    @property
    def local_settings(self) -> Settings:
        general = self._settings.general
        without = (*general.without, *self.left_out)
        return attrs.evolve(self._settings, general=attrs.evolve(general, without=without))

    def check(self, theirs: Fixes) -> None:
        """Raise `UserError` unless the chain that we have still suits a server with `theirs`."""
        if changed := self.left_out ^ self.between(self._settings, theirs).left_out:
            raise UserError(
                f"The server's fixes have changed ({', '.join(sorted(changed))}). "
                "Have the editor start the agent again."
            )


def _stays(settings: Settings, plugin: Plugin, digest: str | None) -> bool:
    """Whether a fix that the server has too must run here."""
    # A guard may be marked in its class alone, so the class has to be seen.
    middleware = settings.instantiate(plugin)
    if middleware is None:
        return False
    if digest is None:
        # It was turned off there, and many a fix works only beside the agent.
        asked_for = not plugin.installed or plugin.name in (settings.general.only or ())
        return middleware.guard or asked_for
    if not middleware.guard:
        return False
    if not plugin.installed:
        # A file of the same name may hold other rules.
        return True
    return middleware.options != middleware.Options() and _digest(middleware) != digest
