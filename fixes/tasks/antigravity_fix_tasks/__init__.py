"""Subagents, background commands and timers hold a turn open, and the kernel shows none of them."""

import contextlib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import (
    JSON,
    AgentMessageChunk,
    AgentThoughtChunk,
    Forward,
    Plan,
    Prompt,
    PromptResult,
    Timer,
    ToolUpdate,
    Turn,
    UsageUpdate,
    on,
)
from agyproxy.antigravity import KernelFix, phrases
from agyproxy.antigravity.conversation import Conversation, UnreadableError

if TYPE_CHECKING:
    from antigravity_fix_tasks.board import Board
    from antigravity_fix_tasks.rows import Rows

#: The seconds between looks at the database. They grow with the length of a silence.
_SOONEST, _LATEST = 1, 30


@attrs.define(eq=False, repr=False)
class _AgentsPlan:
    entries: Sequence[JSON] = ()


@attrs.define(eq=False, repr=False)
class _Watch:
    turn: Turn
    started: float = attrs.Factory(time.time)
    board: "Board | None" = None
    rows: "Rows | None" = None
    next_look: Timer | None = None
    looked_at: float = 0
    reading: bool = False
    failed: bool = False
    shown: Sequence[JSON] = attrs.Factory(list)


class Tasks(KernelFix):
    """Show subagents, background commands and timers as a live plan."""

    after = ("tool-calls",)
    before = ("loops", "empty-turns")

    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.session_id in self._watches:
            # It overlaps a turn that is being watched already.
            return await forward(request)
        watch = self._watches[request.session_id] = _Watch(self.turn)
        self._look_in(watch, _SOONEST)
        ended_well = False
        try:
            result = await forward(request)
            ended_well = result.stop_reason == "end_turn" and not watch.failed
            if watch.board and watch.board.tasks and self._has_database(watch):
                with watch.turn.until_cancelled() as scope:
                    await _read(watch)
                if scope.cancelled_caught:
                    return attrs.evolve(result, stop_reason="cancelled")
            return result
        finally:
            del self._watches[request.session_id]
            if watch.next_look:
                watch.next_look.cancel()
            if watch.board:
                watch.board.close(ended_well=ended_well)
                self._publish(watch)

    @on
    def tool(self, update: ToolUpdate) -> None:
        if watch := self._watches.get(update.session_id):
            self._look_in(watch, _SOONEST)
            if not (_board(watch).see(update) and self._start_reading(watch)):
                self._publish(watch)

    @on
    def speech(self, chunk: AgentMessageChunk | AgentThoughtChunk) -> None:
        watch = self._watches.get(chunk.session_id)
        if watch and (board := watch.board) and (board.commands or board.tasks):
            watch.failed = chunk.text.startswith(phrases.OPENINGS)
            if board.commands and not (watch.failed or watch.turn.cancelled):
                known = len(board.tasks)
                board.model_spoke()
                if len(board.tasks) > known:
                    self._publish(watch)

    @on
    def model_call_ended(self, update: UsageUpdate) -> None:
        if watch := self._watches.get(update.session_id):
            self._look_in(watch, _SOONEST)

    @on
    def agents_plan(self, plan: Plan) -> Plan:
        self.session(plan).state(_AgentsPlan).entries = plan.entries
        watch = self._watches.get(plan.session_id)
        if watch and watch.shown:
            return attrs.evolve(plan, entries=[*plan.entries, *watch.shown])
        return plan

    def _look_in(self, watch: _Watch, seconds: float) -> None:
        if watch.next_look:
            if watch.next_look.deadline <= trio.current_time() + seconds:
                return
            watch.next_look.cancel()
        watch.next_look = self.call_later(seconds, lambda: self._look(watch))

    def _look(self, watch: _Watch) -> None:
        now, heard_at = trio.current_time(), watch.turn.heard_at
        watch.next_look = None
        self._look_in(watch, min(max(_SOONEST, (now - heard_at) / 4), _LATEST))
        # A timer sends no frame: all that shows of one is that the turn falls silent.
        fell_silent = watch.looked_at <= heard_at < now - _SOONEST / 2
        if fell_silent or (watch.board and watch.board.busy):
            watch.looked_at = now
            self._start_reading(watch)

    def _start_reading(self, watch: _Watch) -> bool:
        async def read_and_publish() -> None:
            try:
                await _read(watch)
            finally:
                watch.reading = False
            if self._watches.get(watch.turn.session.id) is watch:
                self._publish(watch)

        if not watch.reading and self._has_database(watch):
            watch.reading = True
            self.start_soon(read_and_publish)
        return watch.reading

    def _has_database(self, watch: _Watch) -> bool:
        if watch.rows is None and (
            conversation := Conversation.find(watch.turn.session.id, self.view.launch.env)
        ):
            from antigravity_fix_tasks.rows import Rows

            watch.rows = Rows(conversation, _board(watch), watch.started)
        return watch.rows is not None

    def _publish(self, watch: _Watch) -> None:
        entries = [task.entry() for task in _board(watch).tasks]
        if entries != watch.shown:
            watch.shown, session = entries, watch.turn.session
            own = session.state(_AgentsPlan).entries
            self.send(Plan(session_id=session.id, entries=[*own, *entries]))


def _board(watch: _Watch) -> "Board":
    if watch.board is None:
        from antigravity_fix_tasks.board import Board

        watch.board = Board(watch.turn.session.id)
    return watch.board


async def _read(watch: _Watch) -> None:
    # Without the database, the frames still show commands and subagents.
    with contextlib.suppress(UnreadableError):
        if watch.rows:
            await watch.rows.catch_up()
