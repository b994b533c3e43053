"""An ACP agent over the engine in Google's open-source package, for API keys and local models.

The agent runs inside agyproxy's own process (see `spawn`), so the command line is the engine's.
"""

from pathlib import PurePath

from agyproxy.antigravity.channels.channel import Channel

#: The engine's protocol is undocumented, and it hangs up on a field that it doesn't know.
VERSION = "0.1.22"
REQUIREMENT = f"google-antigravity=={VERSION}"

CHANNEL = Channel(
    name="engine",
    needs="engine",
    agent_name="agyproxy-engine",
    command=lambda program, machine: (program,),
    is_started_by=lambda argv: PurePath(argv[0]).stem == "localharness",
)
