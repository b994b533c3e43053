"""The soak's own middleware, loaded into the proxy beside the fixes."""

import gc
import sys

from agyproxy import (
    JSON,
    AgentMessageChunk,
    Forward,
    Middleware,
    Prompt,
    PromptResult,
    Request,
    on,
)
from agyproxy.acp.requests import AGENT


class Weigh(Request[JSON]):
    method = "_soak/weigh"
    toward = AGENT


class Scales(Middleware):
    """Counts live allocations, which show a small leak that the process's size would hide."""

    @on
    async def weigh(self, request: Weigh, forward: Forward[Weigh, JSON]) -> JSON:
        gc.collect()
        return {"blocks": sys.getallocatedblocks()}


class Raiser(Middleware):
    """Raises in each kind of hook, for a prompt that says so."""

    def __init__(self) -> None:
        self._raising = 0

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.text.endswith("raise before"):
            raise RuntimeError(request.text)
        if not request.text.endswith("raise after"):
            return await forward(request)
        self._raising += 1
        try:
            await forward(request)
        finally:
            self._raising -= 1
        raise RuntimeError(request.text)

    @on
    def chunk(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        if self._raising:
            raise RuntimeError(chunk.text)
        return chunk

    def stderr(self, line: str) -> str:
        if self._raising:
            raise RuntimeError(line)
        return line
