"""The kernel lets the model repeat the same tool calls without end."""

from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import (
    Attempt,
    Forward,
    Model,
    Place,
    Prompt,
    PromptResult,
    ReadTextFile,
    ToolUpdate,
    Turn,
    on,
    option,
)
from agyproxy.antigravity import KernelFix
from agyproxy.antigravity.conversation import Conversation

if TYPE_CHECKING:
    from antigravity_fix_loops.calls import Calls
    from antigravity_fix_loops.detector import Loop

_STEERING = (
    "You were interrupted because you kept making the same tool calls and getting the same "
    "results. Do not make them again. Use the results that you have, try a different approach, or "
    "tell the user what is blocking you."
)
#: Commands or MCP calls that come this slowly may be polling.
_SECONDS_PER_POLL = 5
#: The database can be a row behind the frames, so it gets this many more calls to settle a doubt.
_CALLS_OF_DOUBT = 2


@attrs.define(eq=False, repr=False)
class _Watch:
    calls: "Calls | None" = None
    checking: bool = False
    warned: bool = False


class Loops(KernelFix):
    """Stop tool calls that repeat without progress, and steer the model once."""

    place = Place.FOLLOW_UP + 1

    @attrs.frozen
    class Options:
        repeats: int = option(
            8, "How many identical calls in a row are a loop", validator=attrs.validators.ge(2)
        )
        rounds: int = option(
            5, "How many rounds of 2 to 4 calls are a loop", validator=attrs.validators.ge(2)
        )

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        result = await forward(request)
        if result.cancelled and turn.stopped_by(self) and not self._has_steered(turn):
            result = (await forward(request.follow_up(_STEERING))).plus_usage_of(result)
        if result.cancelled and turn.stopped_by(self):
            return attrs.evolve(result, stop_reason="max_turn_requests")
        return result

    @on
    def tool(self, update: ToolUpdate) -> None:
        if attempt := self.session(update).attempt:
            calls = self._calls(attempt)
            if loop := calls.see(update, trio.current_time()):
                self._suspect(attempt, loop, in_subagent=bool(calls.owner(update.tool_call_id)))

    @on
    async def editor_read(
        self, request: ReadTextFile, forward: Forward[ReadTextFile, Model]
    ) -> Model:
        # A read through the editor gets no result in its tool call, so this is the only sign of it.
        result = await forward(request)
        if attempt := self.session(request).attempt:
            from antigravity_fix_loops.actions import other_call

            action = other_call(request.method, request.raw, result.raw, exact=True)
            if loop := self._calls(attempt).add(
                action._replace(title=f"Read {request.path}"), None
            ):
                self._suspect(attempt, loop, in_subagent=False)
        return result

    def _has_steered(self, turn: Turn) -> bool:
        return any(each.stopped and each.stopped.by == self.name for each in turn.attempts[:-1])

    def _calls(self, attempt: Attempt) -> "Calls":
        if (watch := attempt.state(_Watch)).calls is None:
            from antigravity_fix_loops.calls import Calls

            watch.calls = Calls(attempt.turn.session.id, self.options.repeats, self.options.rounds)
        return watch.calls

    def _suspect(self, attempt: Attempt, loop: "Loop", *, in_subagent: bool) -> None:
        from antigravity_fix_loops.actions import asks_for_repeats

        watch = attempt.state(_Watch)
        if watch.checking or attempt.cancelled or asks_for_repeats(attempt.turn.request.text):
            return
        if not in_subagent:
            watch.checking = True
            open_calls = attempt.turn.session.tool_calls.values()
            attempt.start_soon(
                self._judge, attempt, loop, any(c.kind == "execute" for c in open_calls)
            )
        elif loop.overrun >= _CALLS_OF_DOUBT:
            self._warn(attempt, loop, "A subagent can't be stopped alone.")

    async def _judge(self, attempt: Attempt, seen: "Loop", commands_at_work: bool) -> None:
        from antigravity_fix_loops.stored import examine

        conversation = Conversation.find(attempt.turn.session.id, self.view.launch.env)
        stored = await examine(conversation, self.options.repeats, self.options.rounds)
        attempt.state(_Watch).checking = False
        if attempt.cancelled:
            return
        if stored and not stored.loop and stored.calls >= seen.calls - seen.overrun:
            return  # The calls only look alike.
        subagents = stored.subagents_at_work if stored else self._calls(attempt).has_subagents
        if not (seen.exact or (stored and stored.loop and stored.loop.exact)):
            if seen.overrun >= _CALLS_OF_DOUBT:
                self._warn(attempt, seen, "Its real arguments or results can't be seen.")
        elif commands_at_work or subagents:
            self._warn(attempt, seen, "Stopping it would end the background work too.")
        elif seen.seconds_per_call >= _SECONDS_PER_POLL and any(a.external for a in seen.cycle):
            self._warn(attempt, seen, "It may be waiting for something.")
        else:
            self._stop(attempt, seen)

    def _warn(self, attempt: Attempt, loop: "Loop", why_not_stopped: str) -> None:
        if not (watch := attempt.state(_Watch)).warned:
            watch.warned = True
            text = f"The model may be in a loop: {_describe(loop)}.\n{why_not_stopped}"
            self.tell(attempt.turn.session.id, f"{text} Cancel the turn if it is stuck.", "warning")

    def _stop(self, attempt: Attempt, loop: "Loop") -> None:
        outcome = (
            "This is its second loop, so the turn ends here."
            if self._has_steered(attempt.turn)
            else "Asking it to try something else."
        )
        text = f"Stopping a loop: {_describe(loop)}, with the same results.\n{outcome}"
        self.tell(attempt.turn.session.id, text, "warning")
        if not attempt.cancelled:  # Middleware may have answered the notice with a cancel.
            attempt.stop("the model was in a loop", by=self)


def _describe(loop: "Loop") -> str:
    titles = (" ".join(action.title[:80].replace("`", "'").split()) for action in loop.cycle)
    calls = ", ".join(f"`{title}`" for title in titles)
    return f"{calls} {loop.calls // len(loop.cycle)} times in a row"
