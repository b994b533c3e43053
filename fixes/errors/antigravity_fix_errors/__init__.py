"""The kernel reports a failed turn as a reply that ends normally. Make it an error."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    Place,
    Prompt,
    PromptResult,
    ToolCall,
    UsageUpdate,
    on,
)
from agyproxy.antigravity import KernelFix, phrases
from antigravity_fix_errors.failures import Failure, recognise

__all__ = ["Errors", "Failure", "recognise"]

#: The answer follows a failure within milliseconds. If it doesn't, the user gets to see the text.
_SECONDS_TO_HOLD = 2


@attrs.define(eq=False, repr=False)
class _Ending:
    """How the session's text ends so far."""

    last_text: str = ""
    suspect: Failure | None = None
    #: Whether the text before the suspect announces a quotation.
    introduced: bool = False
    #: Whether a usage update followed the suspect, as one follows all that the model writes.
    counted: bool = False
    kernel_counts: bool = False


class Errors(KernelFix):
    """Turn failures that arrive as chat text into errors with a readable message."""

    place = Place.OUTCOME
    before = ("hangs", "cancel")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        ending = self.session(request).state(_Ending)
        ending.last_text, ending.suspect = "", None
        result = await forward(request)
        failure, ending.suspect = ending.suspect, None
        if result.stop_reason == "refusal":
            # This kernel uses it for nothing else.
            failure = failure or Failure("quota", "")
        elif result.stop_reason != "end_turn":
            failure = None
        if failure is None or _is_quotation(failure, ending, request, result):
            return result
        self.take(request.session_id)
        raise failure.to_error()

    @on
    def text(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        session = self.session(chunk)
        ending = session.state(_Ending)
        if ending.suspect:
            self.release(session.id)
            if chunk.text.strip():
                ending.suspect = None
        previous, ending.last_text = ending.last_text, chunk.text
        if session.turn and (failure := recognise(chunk.text)):
            ending.suspect, ending.counted = failure, False
            ending.introduced = phrases.introduces_quotation(previous)
            if chunk.text.startswith(phrases.RETRYING) and not ending.introduced:
                self.tell(session.id, f"Retrying. {failure.to_error().message}", "warning")
            else:
                self.hold(chunk, at_most=_SECONDS_TO_HOLD)
            return None
        return chunk

    @on
    def work_goes_on(self, update: ToolCall | AgentThoughtChunk) -> None:
        ending = self.session(update).state(_Ending)
        ending.last_text = ""
        if ending.suspect:
            ending.suspect = None
            self.release(update.session_id)

    @on
    def model_call_ended(self, update: UsageUpdate) -> None:
        ending = self.session(update).state(_Ending)
        ending.counted = ending.kernel_counts = True
        ending.last_text = ""
        self.release(update.session_id)


def _is_quotation(failure: Failure, ending: _Ending, prompt: Prompt, result: PromptResult) -> bool:
    model_wrote_nothing = ending.kernel_counts and result.usage is None
    if model_wrote_nothing or result.stop_reason == "refusal":
        return False
    return ending.counted or ending.introduced or failure.text.strip() in prompt.text
