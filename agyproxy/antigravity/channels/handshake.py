"""Keeping Google's programs on ACP version 1, whichever version the editor asks for."""

import contextlib

import attrs

from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import Initialize, InitializeResult
from agyproxy.antigravity.channels import BY_NAME
from agyproxy.bus import Forward, RpcError, on


class OfferVersion1(CoreStage):
    """The fixes and recovery know only version 1, and the kernel echoes any that it is offered."""

    def __init__(self) -> None:
        self._named_itself = False

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        if request.protocol_version == 1:
            return await forward(request)
        offer, argv = attrs.evolve(request, protocol_version=1), self.view.launch.argv
        channels = BY_NAME.values()
        if self._named_itself or (argv and any(each.is_started_by(argv) for each in channels)):
            return await forward(offer)
        # Behind a wrapper script or a socket, only its answer shows which agent this is.
        result = await forward(request)
        name = result.name or dig(result.raw, "info", "name")  # Version 2 renames `agentInfo`.
        self._named_itself = any(each.agent_name == name for each in channels)
        if self._named_itself and result.protocol_version != 1:
            # An agent that takes only one handshake is left with its first.
            with contextlib.suppress(RpcError):
                return await forward(offer)
        return result
