"""An ACP agent over the headless mode of Google's `agy`."""

import sys

from agyproxy.antigravity.channels.channel import Channel

CHANNEL = Channel(
    name="stream-json",
    needs="agy",
    agent_name="agyproxy-stream-json",
    # -P keeps the workspace off sys.path.
    command=lambda program, machine: (sys.executable, "-P", "-m", __name__, program),
    is_started_by=lambda argv: __name__ in argv,
)
