"""The model can end a turn with no reply, or be cut off, and the kernel calls that an end."""

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Attempt,
    ErrorKind,
    Forward,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    ToolCall,
    ToolCallUpdate,
    Turn,
    on,
    option,
)
from agyproxy.antigravity import EmptyOutput, KernelFix, is_cli, is_kernel, phrases
from agyproxy.antigravity.background import has_stored_work, running_commands
from antigravity_fix_empty_turns.output import Output

_REPLY = (
    "This is an automatic note, not a request from the user: your turn ended with no reply. Their "
    "last message still decides what you do. If it asks you to stop, wait or be silent, do no "
    "work, and acknowledge that in a word. If it asks for something, you may finish what is left "
    "of that, or say briefly where things stand."
)
_CALL = (
    "Your reply ended in a tool call written as text, so it did not run. If you meant to call the "
    "tool, call it now. Otherwise say in a few words that you did not."
)
_CONTINUE = (
    "The output limit cut you off. Continue exactly where you stopped, with no introduction and "
    "without repeating anything."
)
_WROTE_CALL = "The model wrote a tool call as text, so it did not run."


@attrs.define(eq=False, repr=False)
class _Count:
    """Kept with the turn, since another fix may prompt more than once within it."""

    follow_ups: int = 0


@attrs.define(eq=False, repr=False)
class _Retries:
    checking: bool = False
    #: How long the present run of empty outputs was when background work was last seen.
    excused: int = 0
    warned: bool = False


class EmptyTurns(KernelFix):
    """Ask again when a turn ends without a reply or is cut off, and stop endless retries."""

    place = Place.FOLLOW_UP + 1

    @attrs.frozen
    class Options:
        follow_ups: int = option(2, "How often to ask for a missing reply")
        continuations: int = option(3, "How often to continue a reply that the output limit cut")
        empty_outputs: int = option(
            5, "Stop the engine's retries after this many empty outputs in a row; 0: never"
        )

    options: Options

    def applies(self) -> bool:
        return super().applies() or (is_cli(self.view.agent) and self.view.protocol_version == 1)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        count, limit = self.turn.state(_Count), self.options.follow_ups
        result = await self._whole_reply(request, forward)
        # On `agy acp`, steering, denials and questions all end a turn with no text.
        while is_kernel(self.view.agent) and (problem := self._problem(self.turn, result)):
            if count.follow_ups == limit or not _may_ask_again(self.turn):
                return self._give_up(problem, result)
            count.follow_ups += 1
            why, note = (
                (problem, _CALL) if problem == _WROTE_CALL else ("The model gave no reply.", _REPLY)
            )
            self.tell(request.session_id, f"{why} Asking again ({count.follow_ups} of {limit}).")
            later = await self._whole_reply(request.follow_up(note), forward)
            result = later.plus_usage_of(result)
        return result

    async def _whole_reply(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        turn, count = self.turn, 0
        result = await forward(request)
        try:
            while result.stop_reason == "max_tokens" and count < self.options.continuations:
                if not (_may_go_on(turn) and turn.attempts[-1].state(Output).can_continue):
                    break
                count += 1
                result = (await forward(request.follow_up(_CONTINUE))).plus_usage_of(result)
        finally:
            # Only now: a line in the chat would have split the reply, perhaps inside a code block.
            if count:
                times = "once" if count == 1 else f"{count} times"
                text = f"The reply met the output limit, so the model was asked {times} to go on."
                self.tell(request.session_id, text)
        return result

    def _problem(self, turn: Turn, result: PromptResult) -> str | None:
        if turn.stopped_by(self) and result.stop_reason in ("cancelled", "end_turn"):
            return "The model kept producing empty output, so the turn was stopped."
        if result.stop_reason != "end_turn" or not _may_go_on(turn):
            return None
        outputs = [attempt.state(Output) for attempt in turn.attempts]
        if next((each.ends_in_written_call for each in outputs[::-1] if each.has_content), False):
            return _WROTE_CALL
        replied = any(each.replied and not each.ends_in_written_call for each in outputs)
        return (
            "The model ended the turn without a reply."
            if not replied and _may_ask_again(turn)
            else None
        )

    def _give_up(self, problem: str, result: PromptResult) -> PromptResult:
        turn = self.turn
        shown = any(attempt.state(Output).shown for attempt in turn.attempts)
        if problem == _WROTE_CALL or not (shown or phrases.is_stop_word(turn.request.text)):
            data = {"kind": ErrorKind.EMPTY_TURN, "usage": result.usage}
            raise RpcError(f"{problem} Try other words, or another model.", data=data)
        self.tell(turn.session.id, problem, "warning")
        return attrs.evolve(result, stop_reason="end_turn")

    @on
    def stop_retries(self, empty: EmptyOutput) -> EmptyOutput | None:
        attempt = self.session(empty).attempt
        if attempt and not attempt.cancelled:
            retries = attempt.state(_Retries)
            if empty.in_a_row <= retries.excused:
                retries.excused = 0
            too_many = 0 < self.options.empty_outputs <= empty.in_a_row - retries.excused
            if too_many and not retries.checking:
                retries.checking = True
                attempt.start_soon(self._stop_unless_at_work, attempt, empty.in_a_row)
        return None

    async def _stop_unless_at_work(self, attempt: Attempt, in_a_row: int) -> None:
        session, retries = attempt.turn.session, attempt.state(_Retries)
        at_work = bool(running_commands(session)) or await has_stored_work(session, self.view)
        retries.checking = False
        if attempt.cancelled:
            return
        if not (attempt.state(Output).has_unseen_work if at_work is None else at_work):
            attempt.stop("the model kept producing empty output", by=self)
            return
        retries.excused = in_a_row
        if not retries.warned:
            retries.warned = True
            text = (
                "The model keeps producing empty output, and each try uses quota.\nStopping it "
                "would end the background work too, so that waits. Cancel the turn to stop both."
            )
            self.tell(session.id, text, "warning")

    @on
    def closed_early(self, update: ToolCallUpdate) -> None:
        # The kernel fails every open call at an empty output, even a command that runs on.
        blamed = update.status == "failed" and phrases.EMPTY_OUTPUT in str(update.raw_output)
        if blamed and (attempt := self.session(update).attempt):
            attempt.state(Output).has_unseen_work = True

    @on
    def watch(self, update: AgentMessageChunk | AgentThoughtChunk | ToolCall) -> None:
        # Where nothing queues prompts, the kernel mixes up their output, so it counts for each.
        for turn in self.session(update).turns:
            if turn.attempts:
                turn.attempts[-1].state(Output).add(update)


def _may_go_on(turn: Turn) -> bool:
    """Whether the agent got the prompt, rather than middleware answering it, and is free again."""
    return bool(turn.attempts) and not (turn.cancelled or turn.session.busy)


def _may_ask_again(turn: Turn) -> bool:
    denied = any(attempt.denied for attempt in turn.attempts)
    return not (denied or turn.request.command or phrases.is_stop_word(turn.request.text))
