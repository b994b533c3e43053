"""Telling Google's servers from other agents, by what they call themselves."""

import re

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.requests import InitializeResult
from agyproxy.antigravity import phrases


def is_kernel(agent: InitializeResult) -> bool:
    """Whether this is `agy_acp_server`."""
    return agent.name == "antigravity-acp"


def is_cli(agent: InitializeResult) -> bool:
    """Whether this is `agy acp`, a different program with different defects."""
    return agent.name == "Antigravity ACP Server"


def is_stream_json(agent: InitializeResult) -> bool:
    """Whether this is agyproxy's own agent over the headless mode of `agy`."""
    return agent.name == "agyproxy-stream-json"


def is_antigravity(agent: InitializeResult) -> bool:
    return is_kernel(agent) or is_cli(agent) or is_stream_json(agent)


def kernel_version(agent: InitializeResult) -> tuple[int, ...]:
    """The kernel's release, or () for the first ones, which give a build's name instead."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", agent.version)
    return tuple(map(int, found.groups())) if found else ()


class KernelFix(Middleware):
    """Middleware whose handlers run only for Google's kernel, and only on ACP version 1."""

    chunks_kept_apart = phrases.OPENINGS

    def applies(self) -> bool:
        return is_kernel(self.view.agent) and self.view.protocol_version == 1
