"""The kernel silently drops the text of a prompt past 192,000 bytes."""

import attrs

from agyproxy import ErrorKind, Forward, Place, Prompt, PromptResult, RpcError, on, option
from agyproxy.antigravity import KernelFix, gemini_home
from antigravity_fix_long_prompts.blocks import size_of


class LongPrompts(KernelFix):
    """Move what the kernel would drop of a long prompt to a file that the model can read."""

    place = Place.AGENT - 1

    @attrs.frozen
    class Options:
        limit: int = option(
            192_000,
            "The bytes of prompt text that the kernel accepts",
            validator=attrs.validators.ge(10_000),
        )

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        too_long = sum(map(size_of, request.prompt)) > self.options.limit
        if too_long and self.session(request).opened_by and not self.turn.cancelled:
            request = self._shortened(request)
        return await forward(request)

    def _shortened(self, request: Prompt) -> Prompt:
        from antigravity_fix_long_prompts.excess import pointer, save, split

        limit = self.options.limit
        kept, excess = split(request.prompt, limit)
        try:
            if self.view.launch.remote:
                raise OSError("the agent is on another machine")
            # Not in a thread: while that ran, a later message could overtake the prompt.
            path = save(gemini_home(self.view.launch.env), request.session_id, excess)
        except OSError as error:
            raise RpcError(
                f"This message was not sent: it is over Antigravity's limit of {limit:,} bytes, "
                f"and the rest could not be saved to a file ({error}).",
                data={"kind": ErrorKind.PROMPT_TOO_LONG},
            ) from error
        self.tell(
            request.session_id,
            f"This message is over Antigravity's limit of {limit:,} bytes.\n"
            f"The rest is in `{path}`, and the model has been asked to read it.",
        )
        return attrs.evolve(request, prompt=kept).appending(pointer(path))
