"""Catching one kind of error, changing a setting, and going on within the turn."""

from collections.abc import Sequence

import attrs

from agyproxy import ErrorKind, Forward, Middleware, Prompt, PromptResult, RpcError, on, option

NOTE = "The model was overloaded. Go on with the user's last message, and repeat no finished step."


class FallBack(Middleware):
    """Go on with another model when one is overloaded. The session then stays with that one."""

    @attrs.frozen
    class Options:
        models: Sequence[str] = option((), "What to try, in order. By default, all on offer")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session, tried = self.session(request), set()
        while True:
            try:
                return await forward(request)
            except RpcError as error:
                tried.add(overloaded := session.model)
                offered = session.settings.values("model")
                wanted = self.options.models or offered
                spare = [each for each in wanted if each in offered and each not in tried]
                if error.detail("kind") != ErrorKind.CAPACITY or self.turn.cancelled or not spare:
                    raise
            tried.add(spare[0])
            await self.change_setting(session, "model", spare[0])
            self.tell(session.id, f"{overloaded} is overloaded, so {spare[0]} goes on.", "warning")
            # The agent has the prompt already, and may have acted on it.
            request = request.follow_up(NOTE)
