"""Telling Google's servers from other agents, by what they call themselves."""

from agyproxy.acp.requests import InitializeResult
from agyproxy.antigravity.channels import cli, engine, kernel, stream_json
from agyproxy.antigravity.versions import version_key


def is_kernel(agent: InitializeResult) -> bool:
    """Whether this is `agy_acp_server`."""
    return agent.name == kernel.CHANNEL.agent_name


def is_cli(agent: InitializeResult) -> bool:
    """Whether this is `agy acp`, a different program with different defects."""
    return agent.name == cli.CHANNEL.agent_name


def is_stream_json(agent: InitializeResult) -> bool:
    """Whether this is agyproxy's own agent over the headless mode of `agy`."""
    return agent.name == stream_json.CHANNEL.agent_name


def is_engine(agent: InitializeResult) -> bool:
    """Whether this is agyproxy's own agent over Google's open-source engine."""
    return agent.name == engine.CHANNEL.agent_name


def is_antigravity(agent: InitializeResult) -> bool:
    return is_kernel(agent) or is_cli(agent) or is_stream_json(agent) or is_engine(agent)


def kernel_version(agent: InitializeResult) -> tuple[int, ...]:
    """The kernel's release, or () for the first ones, which give a build's name instead."""
    return version_key(agent.version)
