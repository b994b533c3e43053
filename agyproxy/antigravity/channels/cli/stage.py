"""Feeding the reader of `agy acp`, once for all the middleware that needs it."""

from agyproxy.acp.middleware import CoreStage, Middleware
from agyproxy.acp.requests import PermissionResult, Prompt, PromptResult, RequestPermission
from agyproxy.acp.updates import AgentMessageChunk, ToolCall
from agyproxy.antigravity.channels.cli.reader import CliReader
from agyproxy.antigravity.channels.handshake import OfferVersion1
from agyproxy.antigravity.identity import is_cli
from agyproxy.bus import Forward, on


class CliStage(CoreStage):
    # A banner starts so. It must not be joined to other chunks, nor others into its likeness.
    chunks_kept_apart = ("\n",)

    def applies(self) -> bool:
        return is_cli(self.view.agent) and self.view.protocol_version == 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        # A second prompt steers the running work: `agy` answers the first at once, and goes on.
        for earlier in self.session(request).attempts:
            earlier.state(CliReader).went_on()
        return await forward(request)

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        attempt = self.session(request).attempt
        result = await forward(request)
        if attempt:
            attempt.state(CliReader).denied = not request.allowed_by(result)
        return result

    @on
    def read(self, update: AgentMessageChunk | ToolCall) -> AgentMessageChunk | ToolCall:
        # A replay, and the work that `agy` does after `end_turn`, belong to no attempt.
        attempt = self.session(update).attempt
        return attempt.state(CliReader).feed(update) if attempt else update


class CliFix(Middleware):
    """Middleware whose handlers run only for `agy acp`, and get its `Banner`s."""

    needs = (OfferVersion1, CliStage)
    chunks_kept_apart = ()

    def applies(self) -> bool:
        return is_cli(self.view.agent) and (self.guard or self.view.protocol_version == 1)
