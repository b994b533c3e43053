"""Keep keys that were pasted into a prompt, or attached to it, from reaching the model."""

import re
from collections.abc import Sequence
from typing import Any

import attrs

from agyproxy import ContentBlock, Forward, Middleware, Place, Prompt, PromptResult, on, option

KEYS = (
    r"AIza[\w-]{35}",
    r"\bAKIA[A-Z0-9]{16}",
    r"\bgh[pousr]_\w{36,}",
    r"\bsk-[\w-]{20,}",
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)",
)


class RedactSecrets(Middleware):
    """Replace keys in prompts with [redacted]."""

    # If this fails, the prompt must not go on as it was.
    guard = True
    # Ahead of everything that queues, stores or resends a prompt. What a slash command sends on
    # passes here too.
    place = Place.EDITOR

    @attrs.frozen
    class Options:
        patterns: Sequence[str] = option(KEYS, "Regular expressions for what to redact")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        blocks = [block.to_json() for block in request.prompt]
        clean = self.redacted(blocks)
        if clean == blocks:
            return await forward(request)
        self.tell(request.session_id, "A secret was removed from your prompt.", "warning")
        return await forward(attrs.evolve(request, prompt=list(map(ContentBlock.from_json, clean))))

    def redacted(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.redacted(each) for each in value]
        if isinstance(value, dict):
            # These two hold images and other base64, which a match would only corrupt.
            return {k: v if k in ("data", "blob") else self.redacted(v) for k, v in value.items()}
        if isinstance(value, str):
            for pattern in self.options.patterns:
                value = re.sub(pattern, "[redacted]", value)
        return value
