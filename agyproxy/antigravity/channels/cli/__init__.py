"""The channel to `agy acp`, the ACP server that is built into the `agy` program."""

from collections.abc import Sequence
from pathlib import PurePath

from agyproxy.antigravity.channels.channel import Channel


def _is_started_by(argv: Sequence[str]) -> bool:
    return PurePath(argv[0]).stem.lower() in ("agy", "antigravity") and "acp" in argv[1:]


CHANNEL = Channel(
    name="cli",
    needs="agy",
    agent_name="Antigravity ACP Server",
    command=lambda program, machine: (program, "acp"),
    is_started_by=_is_started_by,
)
