"""`agyproxy host`: the agent that the plugins for pi, Oh My Pi and OpenClaw start."""

import attrs

from agyproxy.cli._root import serve_stdio
from agyproxy.cli._running import run
from agyproxy.cli._settings import agent_command
from agyproxy.hosts.middleware import HostTools
from agyproxy.settings import Settings
from agyproxy.transports.log import log_to_stderr
from agyproxy.transports.stdio import Stdio


@agent_command
def command(settings: Settings) -> None:
    """Be the agent of the plugin in pi, Oh My Pi or OpenClaw."""
    # The host decides what may run. A mode that the user chose for editors would skip its approval.
    settings = attrs.evolve(settings, general=attrs.evolve(settings.general, mode=None))
    run(serve_stdio, settings.proxy(HostTools(), stderr=log_to_stderr().write), Stdio())


command.hidden = True
