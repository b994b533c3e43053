"""Telling Antigravity, on whichever channel, from other agents."""

from agyproxy.acp.requests import InitializeResult
from agyproxy.antigravity.identity import is_cli, is_kernel


def is_stream_json(agent: InitializeResult) -> bool:
    """Whether this is agyproxy's own agent over the headless mode of `agy`."""
    return agent.name == "agyproxy-stream-json"


def is_antigravity(agent: InitializeResult) -> bool:
    return is_kernel(agent) or is_cli(agent) or is_stream_json(agent)
