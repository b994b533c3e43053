"""The kernel reports a failed turn as a reply that ends normally. Make it an error."""

from agyproxy import Forward, Place, Prompt, PromptResult, on
from agyproxy.antigravity import Failure, FailureText, KernelFix, KernelReader, Retrying, phrases

__all__ = ["Errors", "Failure", "recognise"]


class Errors(KernelFix):
    """Turn failures that arrive as chat text into errors with a readable message."""

    place = Place.OUTCOME + 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        earlier = len(turn.attempts)
        result = await forward(request)
        answered = len(turn.attempts) > earlier and not result.cancelled
        if answered and (failure := turn.attempts[-1].state(KernelReader).failure):
            raise failure.to_error()
        return result

    @on
    def withhold(self, report: FailureText) -> FailureText | None:
        return None

    @on
    def announce(self, retry: Retrying) -> Retrying | None:
        self.tell(retry.session_id, f"Retrying. {retry.failure.summary}", "warning")
        return None


def recognise(text: str) -> Failure | None:
    """The failure that a chunk reports, if it has one of the kernel's known wordings."""
    return Failure.of(text) if phrases.reads_like_failure(text) else None
