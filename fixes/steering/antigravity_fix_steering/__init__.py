"""The kernel garbles a prompt that arrives during a turn. Keep one in flight per session."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import trio

from agyproxy import (
    Forward,
    Place,
    Prompt,
    PromptResult,
    SlashCommands,
    ToolCall,
    Turn,
    on,
    option,
    slash_command,
)
from agyproxy.antigravity import KernelFix, KernelReader, phrases
from agyproxy.antigravity.background import has_stored_work, running_commands, starts_subagent

_ASIDE = "This is a side question. Answer it briefly, change nothing, and do no other work."
_RESUME = (
    "The side question is dealt with. Take up the task that it interrupted, from where you "
    "stopped, unless the user no longer wants it. A tool call that was cancelled may have run in "
    "part: check before you repeat it."
)
#: Zed and Paseo cancel the running turn themselves, and send the message up to 2 s later.
_SECONDS_FROM_CANCEL_TO_MESSAGE = 2.5
_CANCELLED = PromptResult(stop_reason="cancelled")


@attrs.define(eq=False, repr=False)
class _Queue:
    """A session's turns, in the order in which they run. Only the first may use the kernel."""

    turns: list[Turn] = attrs.Factory(list)
    moved: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    #: When the last turn that ran was cut short, if it was.
    interrupted_at: float = -math.inf


@attrs.define(eq=False, repr=False)
class _TurnFlags:
    is_side_question: bool = False
    quoted: bool = False
    #: Ended by a stop word, so no side question takes it up again.
    stopped: bool = False
    #: Cancelled here to let a message in, so that the queue goes on after it.
    made_room: bool = False
    #: Whether another turn was running when the user wrote it.
    met_a_turn: bool = False
    #: The turns that had been cancelled when it was written. It doesn't count on their work.
    written_after: Sequence[Turn] = ()
    started_subagent: bool = False
    why_unsent: str = "Cancelled before it was sent"


class Steering(KernelFix, SlashCommands):
    """Queue a message that is sent during a turn, or let it interrupt or stop that turn."""

    place = Place.QUEUE + 1

    @attrs.frozen
    class Options:
        mode: Literal["queue", "interrupt"] = option(
            "queue", "What a message does during a turn: queue or interrupt"
        )
        stop_words: Sequence[str] = option(
            phrases.STOP_WORDS, "Messages that cancel the running turn"
        )

    options: Options

    @slash_command(
        "Ask a side question. The running task is taken up again afterwards.",
        hint="question",
        gives_way=True,
    )
    async def btw(self, request: Prompt, argument: str) -> str | Prompt:
        if _sole_text(request) == "/btw":
            return "Put your question after the command: /btw QUESTION"
        self.turn.state(_TurnFlags).is_side_question = True
        return request.appending(_ASIDE)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        queue = turn.session.state(_Queue)
        flags = turn.state(_TurnFlags)
        can_stop = (queue.turns or flags.met_a_turn) and not (turn.cancelled or turn.attempts)
        if can_stop and phrases.is_stop_word(_sole_text(request), self.options.stop_words):
            return await self._stop(queue)
        flags.written_after = [each for each in queue.turns if each.cancelled]
        queue.turns.append(turn)
        try:
            if queue.turns[0] is not turn and not turn.cancelled:
                await self._wait_in(queue)
            result = _CANCELLED if turn.cancelled else await self._lead(request, forward, queue)
            if result.cancelled and not turn.attempts:
                self._quote_unsent(queue, turn)
            return result
        finally:
            flags.written_after = ()
            queue.turns.remove(turn)
            queue.moved.unpark_all()

    @on
    def note_subagent(self, call: ToolCall) -> ToolCall:
        if starts_subagent(call) and (turns := self.session(call).state(_Queue).turns):
            turns[0].state(_TurnFlags).started_subagent = True
        return call

    async def _has_background_work(self, turn: Turn) -> bool:
        if (stored := await has_stored_work(turn.session, self.view)) is not None:
            return stored
        # Frames don't say which command is in the background, nor when a subagent ends.
        return turn.state(_TurnFlags).started_subagent or bool(running_commands(turn.session))

    async def _stop(self, queue: _Queue) -> PromptResult:
        turns, queue.interrupted_at = list(queue.turns), -math.inf
        self.tell(self.turn.session.id, "Stopping.")
        for turn in turns:
            turn.state(_TurnFlags).stopped = True
            self.cancel(turn)
        with self.turn.until_cancelled():
            for turn in turns:
                await turn.finished()
        return _CANCELLED if self.turn.cancelled else PromptResult(stop_reason="end_turn")

    async def _wait_in(self, queue: _Queue) -> None:
        turn, running = self.turn, queue.turns[0]
        goes_first = turn.state(_TurnFlags).is_side_question
        why = "Your message is queued until the work before it is done."
        # To cancel a turn that the kernel has yet to get would lose its message.
        if running.attempts and (goes_first or self.options.mode == "interrupt"):
            if goes_first:
                queue.turns.insert(1, queue.turns.pop())
            if goes_first and not running.cancelled and await self._has_background_work(running):
                why = "To interrupt now would end the background work, so your question waits."
            elif not (running.cancelled or turn.cancelled) and running in queue.turns:
                self.tell(turn.session.id, "Interrupting the running turn for your message.")
                running.state(_TurnFlags).made_room = True
                self.cancel(running)
        # A cancelled turn answers within 1.5 s, so waiting for it needs no notice.
        if not all(each.cancelled for each in queue.turns[: queue.turns.index(turn)]):
            self.tell(turn.session.id, why)
        with turn.until_cancelled():
            while queue.turns[0] is not turn:
                await queue.moved.park()

    async def _lead(
        self, request: Prompt, forward: Forward[Prompt, PromptResult], queue: _Queue
    ) -> PromptResult:
        """Run the first turn. Unless it goes well, hand back the messages that counted on it."""
        turn, result = self.turn, None
        try:
            result = await self._run(request, forward, queue)
            return result
        finally:
            for each in turn.session.turns:
                # Middleware nearer to the editor may be keeping a stop word until this turn ends.
                each.state(_TurnFlags).met_a_turn |= each is not turn
            if why := _why_queue_stops(turn, result):
                for each in queue.turns[1:]:
                    flags = each.state(_TurnFlags)
                    if not (each.cancelled or turn in flags.written_after):
                        flags.why_unsent = why
                        self.cancel(each)

    async def _run(
        self, request: Prompt, forward: Forward[Prompt, PromptResult], queue: _Queue
    ) -> PromptResult:
        turn, flags = self.turn, self.turn.state(_TurnFlags)
        pause = trio.current_time() - queue.interrupted_at
        queue.interrupted_at = -math.inf
        result = await forward(request)
        if not turn.attempts:
            return result  # Middleware has answered it, and the model is to get nothing.
        resumes = flags.is_side_question and pause <= _SECONDS_FROM_CANCEL_TO_MESSAGE
        if resumes and result.stop_reason == "end_turn" and not turn.cancelled:
            self.tell(request.session_id, "Going back to the interrupted task.")
            result = (await forward(request.follow_up(_RESUME))).plus_usage_of(result)
        if result.cancelled and not flags.stopped:
            queue.interrupted_at = trio.current_time()
        return result

    def _quote_unsent(self, queue: _Queue, last: Turn) -> None:
        # One cancel wakes the waiting turns in any order, so each quotes those before it too.
        for turn in queue.turns[: queue.turns.index(last) + 1]:
            flags = turn.state(_TurnFlags)
            if (turn.cancelled or turn is last) and not turn.attempts and not flags.quoted:
                flags.quoted = True
                quote = _quote(turn.request)
                self.tell(turn.session.id, f"{flags.why_unsent}:\n{quote}", "warning")


def _why_queue_stops(turn: Turn, result: PromptResult | None) -> str | None:
    if turn.cancelled and turn.state(_TurnFlags).made_room:
        return None
    if turn.cancelled or (result and result.cancelled):
        return "Not sent, because the turn before it was stopped"
    failed = any(each.stopped or each.state(KernelReader).failure for each in turn.attempts[-1:])
    if failed or result is None or result.stop_reason != "end_turn":
        return "Not sent, because the turn before it did not finish"
    return None


def _sole_text(request: Prompt) -> str:
    """The user's words, unless something is attached to them."""
    return request.text.strip() if all(block.type == "text" for block in request.prompt) else ""


def _quote(request: Prompt) -> str:
    return "".join(
        block.text or "" if block.type == "text" else f"[{block.raw.get('name') or block.type}]"
        for block in request.prompt
    )
