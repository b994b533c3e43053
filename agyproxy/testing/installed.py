"""The installed fixes, for a test of middleware that must work beside them."""

import contextlib
from collections.abc import Iterator, Sequence

from agyproxy.acp.middleware import Middleware
from agyproxy.bus import loading
from agyproxy.settings import ENTRY_POINT_GROUP, Settings
from agyproxy.testing.scratch import scratch_home

#: The variables that set options of fixes, or lead them to the user's own files.
_SETTINGS = ("AGY", "ANTIGRAVITY_", "GEMINI_", "PASEO_", "REFINED_AGY_", "XDG_")


@contextlib.contextmanager
def beside_installed(own: Sequence[Middleware]) -> Iterator[list[Middleware]]:
    """`own`, and what else is installed, with default options and in a scratch home."""
    with scratch_home("simulate", hiding=_SETTINGS):
        settings, chain = Settings(), list(own)
        for plugin in loading.installed(ENTRY_POINT_GROUP):
            if any(each.name == plugin.name for each in own):
                loading.log.info("The test's own %r replaces the installed one.", plugin.name)
            # An entry point can give the class under test another name.
            elif (fix := settings.instantiate(plugin)) and type(fix) not in map(type, own):
                chain.append(fix)
        yield chain
