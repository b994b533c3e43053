"""Middleware that changes, drops and makes messages. `version-1.jsonl` was recorded with it."""

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    Middleware,
    Prompt,
    PromptResult,
    on,
)


class Brief(Middleware):
    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        return await forward(request.appending("Be brief."))


class Arrows(Middleware):
    @on
    def spell(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        return chunk.with_text(chunk.text.replace("→", "->"))


class Quiet(Middleware):
    @on
    def hide(self, chunk: AgentThoughtChunk) -> AgentThoughtChunk | None:
        self.tell(chunk.session_id, "A thought was hidden.")
        return None
