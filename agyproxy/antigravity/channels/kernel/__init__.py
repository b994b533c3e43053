"""The channel to `agy_acp_server`, the server that Google publishes for editors."""

from collections.abc import Sequence
from pathlib import PurePath

from agyproxy.antigravity.channels.channel import Channel
from agyproxy.antigravity.machine import Machine


def _command(program: str, machine: Machine) -> tuple[str, ...]:
    # On Linux the kernel can abort without this flag. Elsewhere it aborts with it.
    return (program, "--uid=") if machine.platform == "linux" else (program,)


def _is_started_by(argv: Sequence[str]) -> bool:
    return PurePath(argv[0]).stem.lower() == "agy_acp_server"


CHANNEL = Channel(
    name="kernel",
    needs="kernel",
    agent_name="antigravity-acp",
    command=_command,
    is_started_by=_is_started_by,
)
