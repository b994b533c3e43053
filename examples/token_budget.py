"""State that belongs to a session: the tokens that it has used."""

import attrs

from agyproxy import Forward, Middleware, Prompt, PromptResult, RpcError, dig, on, option


@attrs.define
class Spent:
    tokens: int = 0


class TokenBudget(Middleware):
    """Refuse prompts once a session has used its tokens, as the agent reports them."""

    @attrs.frozen
    class Options:
        tokens: int = option(2_000_000, "What a session may use while agyproxy runs")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        spent, budget = self.session(request).state(Spent), self.options.tokens
        if spent.tokens >= budget:
            raise RpcError(f"This session has used its {budget:,} tokens. Start a new one.")
        result = await forward(request)
        spent.tokens += dig(result.usage, "totalTokens") or 0
        if spent.tokens >= budget:
            self.tell(request.session_id, f"That used the last of {budget:,} tokens.", "warning")
        return result
