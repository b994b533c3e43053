"""The kernel lets the model repeat the same tool calls without end."""

from typing import TYPE_CHECKING

import attrs

from agyproxy import (
    Attempt,
    Forward,
    Model,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    ReadTextFile,
    RequestPermission,
    ToolUpdate,
    Turn,
    dig,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, is_engine
from agyproxy.antigravity.background import has_stored_work, running_commands
from agyproxy.antigravity.conversation import Conversation

if TYPE_CHECKING:
    from antigravity_fix_loops.calls import Calls
    from antigravity_fix_loops.detector import Loop

_NOTE = (
    "You were interrupted by an automatic check, not by the user: the same tool calls have given "
    "the same results many times. If the user asked for that, or each call does get something "
    "done, you may go on; your last call may have been cut short. If not, use the results that you "
    "have, try another way, or stay stopped and tell the user where things stand."
)
#: A model that goes on after the note may have been asked to, so it gets this much more patience.
_PATIENCE_AFTER_NOTE = 4
#: The database can be a row behind the frames, so it gets this many more calls to settle a doubt.
_CALLS_OF_DOUBT = 2


@attrs.define(eq=False, repr=False)
class _Watch:
    calls: "Calls | None" = None
    checking: bool = False
    #: What the user has been told: which calls, and why they go on.
    warned: set[tuple[frozenset[int], str]] = attrs.Factory(set)


class Loops(KernelFix):
    """Point out tool calls that repeat with the same results, and interrupt them in the end."""

    place = Place.FOLLOW_UP + 1

    @attrs.frozen
    class Options:
        repeats: int = option(
            8, "How many identical calls in a row are a loop", validator=attrs.validators.ge(2)
        )
        rounds: int = option(
            5, "How many rounds of 2 to 4 reads or edits are one", validator=attrs.validators.ge(2)
        )
        patience: int = option(
            25,
            "After how many rounds a loop with commands or MCP calls is interrupted",
            validator=attrs.validators.ge(2),
        )

    options: Options

    def applies(self) -> bool:
        return super().applies() or is_engine(self.view.agent)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        result = await forward(request)
        if result.cancelled and turn.stopped_by(self) and not self._has_asked(turn):
            result = (await forward(request.follow_up(_NOTE))).plus_usage_of(result)
        if result.cancelled and turn.stopped_by(self):
            return attrs.evolve(result, stop_reason="max_turn_requests")
        return result

    @on
    def tool(self, update: ToolUpdate) -> None:
        if attempt := self.session(update).attempt:
            calls = self._calls(attempt)
            if loop := calls.see(update):
                self._suspect(attempt, loop, in_subagent=bool(calls.owner(update.tool_call_id)))

    @on
    async def approval(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        result, attempt = await forward(request), self.session(request).attempt
        unasked = dig(result.meta, "agyproxy", "implied") or self.view.editor.habits.picks_by_itself
        if attempt and request.allowed_by(result) and not unasked:
            self._calls(attempt).start_over()  # The user is watching, and wants this call.
        return result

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

    def _has_asked(self, turn: Turn) -> bool:
        return any(each.stopped and each.stopped.by == self.name for each in turn.attempts[:-1])

    def _calls(self, attempt: Attempt) -> "Calls":
        if (watch := attempt.state(_Watch)).calls is None:
            from antigravity_fix_loops.calls import Calls

            watch.calls = Calls(
                attempt.turn.session.id,
                self.options.repeats,
                self.options.rounds,
                is_engine(self.view.agent),
            )
        return watch.calls

    def _suspect(self, attempt: Attempt, loop: "Loop", *, in_subagent: bool) -> None:
        watch = attempt.state(_Watch)
        if watch.checking or attempt.cancelled:
            return
        if not in_subagent:
            watch.checking = True
            # Asked now, since the loop's own next command may have started by the verdict.
            commands = bool(running_commands(attempt.turn.session))
            attempt.start_soon(self._judge, attempt, loop, commands)
        elif loop.overrun >= _CALLS_OF_DOUBT:
            self._warn(attempt, loop, "A subagent can't be stopped alone.")

    async def _judge(self, attempt: Attempt, seen: "Loop", commands_at_work: bool) -> None:
        from antigravity_fix_loops.detector import Detector
        from antigravity_fix_loops.stored import examine

        session, options = attempt.turn.session, self.options
        patience = options.patience * (_PATIENCE_AFTER_NOTE if self._has_asked(attempt.turn) else 1)
        conversation = Conversation.find(session.id, self.view.launch.env)
        most = max(options.repeats, options.rounds, min(patience, seen.calls))
        stored = await examine(conversation, Detector(options.repeats, options.rounds), most)
        attempt.state(_Watch).checking = False
        if stored and not stored.loop and stored.calls >= seen.calls - seen.overrun:
            return  # The calls only look alike.
        real = stored.loop if stored and stored.loop and stored.loop.exact else seen
        if not real.exact:
            if seen.overrun >= _CALLS_OF_DOUBT or seen.has_effects:
                self._warn(attempt, seen, "Its real arguments or results can't be seen.")
        elif real.has_effects and min(seen.calls, real.calls) < patience * len(real.cycle):
            self._warn(attempt, seen, f"That may be intended, so it can go on to {patience}.")
        elif commands_at_work or await self._has_other_work(attempt):
            self._warn(attempt, seen, "Stopping it would end the background work too.")
        elif not attempt.cancelled:
            self._stop(attempt, seen)

    async def _has_other_work(self, attempt: Attempt) -> bool:
        stored = await has_stored_work(attempt.turn.session, self.view)
        return self._calls(attempt).has_subagents if stored is None else stored

    def _warn(self, attempt: Attempt, loop: "Loop", why_not_stopped: str) -> None:
        warning = frozenset(action.fingerprint for action in loop.cycle), why_not_stopped
        if not attempt.cancelled and warning not in (warned := attempt.state(_Watch).warned):
            warned.add(warning)
            text = f"The model may be in a loop: {_describe(loop)}.\n{why_not_stopped}"
            self.tell(attempt.turn.session.id, f"{text} Cancel the turn if it is stuck.", "warning")

    def _stop(self, attempt: Attempt, loop: "Loop") -> None:
        outcome = (
            "This is its second loop, so the turn ends here. Send a message to go on."
            if self._has_asked(attempt.turn)
            else "Asking it whether that is intended."
        )
        text = f"Stopping a loop: {_describe(loop)}, with the same results.\n{outcome}"
        self.tell(attempt.turn.session.id, text, "warning")
        if not attempt.cancelled:  # Middleware may have answered the notice with a cancel.
            attempt.stop("the model was in a loop", by=self)


def _describe(loop: "Loop") -> str:
    titles = (" ".join(action.title[:80].replace("`", "'").split()) for action in loop.cycle)
    calls = ", ".join(f"`{title}`" for title in titles)
    return f"{calls} {loop.calls // len(loop.cycle)} times in a row"
