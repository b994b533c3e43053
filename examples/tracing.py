"""OpenTelemetry spans for turns and tool calls. They hold no prompt, command or file name.

Install `opentelemetry-distro[otlp]` beside agyproxy, and start it as
`opentelemetry-instrument agyproxy --load tracing.py`.
Use no console exporter: stdout is the editor's.
"""

import attrs
from opentelemetry import trace

from agyproxy import (
    Forward,
    Middleware,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    ToolCall,
    ToolUpdate,
    dig,
    on,
)


@attrs.define
class Spans:
    turn: trace.Span = trace.INVALID_SPAN
    calls: dict[str, trace.Span] = attrs.Factory(dict)


class Tracing(Middleware):
    """Make a span for each turn, and within it one for each tool call."""

    # Here the fixes have mended the tool calls, and a turn is what the user waits for.
    place = Place.EDITOR

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("agyproxy")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        spans = self.turn.state(Spans)
        span = spans.turn = self.tracer.start_span("invoke_agent")
        span.set_attribute("gen_ai.conversation.id", request.session_id)
        span.set_attribute("gen_ai.request.model", self.session(request).model or "")
        try:
            result = await forward(request)
        except RpcError as error:
            span.set_attribute("error.type", str(error.detail("kind") or error.code))
            span.set_status(trace.StatusCode.ERROR)
            raise
        else:
            span.set_attribute("gen_ai.response.finish_reasons", [result.stop_reason])
            for side in ("input", "output"):
                if (tokens := dig(result.usage, f"{side}Tokens")) is not None:
                    span.set_attribute(f"gen_ai.usage.{side}_tokens", tokens)
            return result
        finally:
            for call in spans.calls.values():
                call.set_status(trace.StatusCode.ERROR, "unfinished")
                call.end()
            spans.calls.clear()
            span.end()

    @on
    def tool(self, update: ToolUpdate) -> None:
        if not (turn := self.session(update).turn):
            return  # A replay.
        spans = turn.state(Spans)
        if isinstance(update, ToolCall) and update.tool_call_id not in spans.calls:
            name, parent = (
                f"execute_tool {update.kind or 'other'}",
                trace.set_span_in_context(spans.turn),
            )
            spans.calls[update.tool_call_id] = self.tracer.start_span(name, parent)
        if update.finished and (span := spans.calls.pop(update.tool_call_id, None)):
            if update.status == "failed":
                span.set_status(trace.StatusCode.ERROR)
            span.end()
