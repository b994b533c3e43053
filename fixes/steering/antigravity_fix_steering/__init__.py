"""The kernel garbles a prompt that arrives during a turn. Keep one in flight per session."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import trio

from agyproxy import (
    AvailableCommand,
    AvailableCommandsUpdate,
    Forward,
    Place,
    Prompt,
    PromptResult,
    Turn,
    on,
    option,
)
from agyproxy.antigravity import KernelFix

_BTW = AvailableCommand(
    name="btw",
    description="Ask a side question. The running task is taken up again afterwards.",
    input={"hint": "question"},
)
_ASIDE = "This is a side question. Answer it briefly, change nothing, and do no other work."
_RESUME = (
    "The side question is dealt with. Take up the task that it interrupted, from where you "
    "stopped. A tool call that was cancelled may have run in part: check before you repeat it."
)
#: Zed and Paseo cancel the running turn themselves, and send the message up to 2 s later.
_SECONDS_FROM_CANCEL_TO_MESSAGE = 2.5

_CANCELLED = PromptResult(stop_reason="cancelled")
_HANDLED = PromptResult(stop_reason="end_turn")


@attrs.define(eq=False, repr=False)
class _Line:
    """A session's turns, in the order in which they run. Only the first may use the kernel."""

    turns: list[Turn] = attrs.Factory(list)
    moved: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    #: When the last turn that ran was cut short, if it was.
    interrupted_at: float = -math.inf
    #: Whether a skill has that name.
    btw_is_taken: bool = False

    def waits_behind(self, turn: Turn) -> bool:
        """Whether it has to wait for more than a cancelled turn's last breath."""
        return not all(each.cancelled for each in self.turns[: self.turns.index(turn)])


@attrs.define(eq=False, repr=False)
class _Marks:
    quoted: bool = False
    #: Ended by a stop word, so no side question takes it up again.
    stopped: bool = False


class Steering(KernelFix):
    """Queue a message that is sent during a turn, or let it interrupt or stop that turn."""

    place = Place.QUEUE

    @attrs.frozen
    class Options:
        mode: Literal["queue", "interrupt"] = option(
            "queue", "What a message does during a turn: queue or interrupt"
        )
        stop_words: Sequence[str] = option(
            ("stop", "cancel", "abort", "halt"), "Messages that cancel the running turn"
        )

    options: Options

    @on
    def advertise(self, update: AvailableCommandsUpdate) -> AvailableCommandsUpdate:
        line = self.session(update).state(_Line)
        line.btw_is_taken = any(command.name == _BTW.name for command in update.available_commands)
        if line.btw_is_taken:
            return update
        return attrs.evolve(update, available_commands=[*update.available_commands, _BTW])

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        line = turn.session.state(_Line)
        aside = request.command == _BTW.name and not line.btw_is_taken
        if aside and _sole_text(request) == "/btw":
            self.tell(request.session_id, "Put your question after the command: /btw QUESTION")
            return _HANDLED
        if line.turns and not turn.cancelled and self._is_stop_word(request):
            return await self._stop(line)

        line.turns.append(turn)
        try:
            if line.turns[0] is not turn:
                await self._wait_in(line, aside)
            result = _CANCELLED if turn.cancelled else await self._run(request, forward, aside)
            if result.cancelled and not turn.prompts_sent:
                self._quote_unsent(line, turn)
            return result
        finally:
            line.turns.remove(turn)
            line.moved.unpark_all()

    def _is_stop_word(self, request: Prompt) -> bool:
        word = _sole_text(request).strip("/.! ").casefold()
        return bool(word) and word in map(str.casefold, self.options.stop_words)

    async def _stop(self, line: _Line) -> PromptResult:
        self.tell(self.turn.session.id, "Stopping.")
        stopped = list(line.turns)
        for turn in stopped:
            turn.state(_Marks).stopped = True
            self.cancel(turn)
        with self.turn.until_cancelled():
            for turn in stopped:
                await turn.finished()
        return _CANCELLED if self.turn.cancelled else _HANDLED

    async def _wait_in(self, line: _Line, aside: bool) -> None:
        turn, running = self.turn, line.turns[0]
        if turn.cancelled:
            return
        # To cancel a turn that the kernel has yet to get would lose its message.
        if running.prompts_sent and (aside or self.options.mode == "interrupt"):
            if not running.cancelled:
                self.tell(turn.session.id, "Interrupting the running turn for your message.")
                self.cancel(running)
            if aside:
                line.turns.insert(1, line.turns.pop())
        if line.waits_behind(turn):
            self.tell(turn.session.id, "Your message is queued until the work before it is done.")
        with turn.until_cancelled():
            while line.turns[0] is not turn:
                await line.moved.park()

    async def _run(
        self, request: Prompt, forward: Forward[Prompt, PromptResult], aside: bool
    ) -> PromptResult:
        turn = self.turn
        line = turn.session.state(_Line)
        resumes = trio.current_time() - line.interrupted_at <= _SECONDS_FROM_CANCEL_TO_MESSAGE
        line.interrupted_at = -math.inf
        result = await forward(request.appending(_ASIDE) if aside else request)
        if aside and resumes and result.stop_reason == "end_turn" and not turn.cancelled:
            self.tell(request.session_id, "Going back to the interrupted task.")
            result = (await forward(request.follow_up(_RESUME))).plus_usage_of(result)
        if result.cancelled and turn.prompts_sent and not turn.state(_Marks).stopped:
            line.interrupted_at = trio.current_time()
        return result

    def _quote_unsent(self, line: _Line, last: Turn) -> None:
        # One cancel wakes the waiting turns in any order, so each speaks for those before it.
        for turn in line.turns[: line.turns.index(last) + 1]:
            marks = turn.state(_Marks)
            if (turn.cancelled or turn is last) and not turn.prompts_sent and not marks.quoted:
                marks.quoted = True
                quote = _quote(turn.request)
                self.tell(turn.session.id, f"Cancelled before it was sent:\n{quote}", "warning")


def _sole_text(request: Prompt) -> str:
    """The user's words, unless something is attached to them."""
    return request.text.strip() if all(block.type == "text" for block in request.prompt) else ""


def _quote(request: Prompt) -> str:
    return "".join(
        block.text or "" if block.type == "text" else f"[{block.raw.get('name') or block.type}]"
        for block in request.prompt
    )
