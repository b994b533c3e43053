from collections.abc import Sequence

import attrs

from agyproxy import Forward, Prompt, PromptResult, SlashCommands, on, option, slash_command


@attrs.define
class Told:
    already: bool = False


class HouseRules(SlashCommands):
    """Tell the model your rules at the start of each session."""

    @attrs.frozen
    class Options:
        rules: Sequence[str] = option((), "What the model is told")

    options: Options

    @property
    def listing(self) -> str:
        return "\n".join(f"- {rule}" for rule in self.options.rules)

    @slash_command("Show the house rules")
    async def rules(self, request: Prompt, argument: str) -> str:
        return self.listing or "There are none. Set `rules` under [house-rules] in config.toml."

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        told = self.session(request).state(Told)
        if told.already or request.command or not self.options.rules:
            return await forward(request)
        result = await forward(request.appending(f"Follow these rules:\n{self.listing}"))
        # A prompt that failed or was cancelled may never have reached the model.
        told.already = not result.cancelled
        return result
