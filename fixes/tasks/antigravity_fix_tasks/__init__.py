"""Subagents, background commands and timers hold a turn open, and the kernel shows none of them."""

import contextlib
import os
from collections.abc import Sequence

import attrs
import trio

from agyproxy import (
    JSON,
    Attempt,
    Forward,
    Place,
    Plan,
    Prompt,
    PromptResult,
    Session,
    TextChunk,
    ToolCall,
    ToolCallUpdate,
    ToolUpdate,
    Turn,
    UsageUpdate,
    on,
)
from agyproxy.antigravity import KernelFix, KernelReader, KernelText
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from antigravity_fix_tasks.rows import StoredBoard

#: The seconds between looks at the database. They grow with the length of a silence.
_SOONEST, _LATEST = 1, 30


class _AgentsPlan:
    entries: Sequence[JSON] = ()


class _Watch:
    begun = False
    #: The present long wait, if any. Activity cuts it short.
    wait: trio.CancelScope | None = None


class Tasks(KernelFix):
    """Show subagents, background commands and timers as a live plan."""

    place = Place.TURN + 1

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, ended_well = self.turn, False
        board = turn.state(StoredBoard)
        try:
            async with turn.attempt() as attempt:
                self._look_soon(_at_work(turn.session) or attempt)
                result = await forward(request)
            if board.tasks:
                failure = turn.attempts[-1].state(KernelReader).failure
                ended_well = result.stop_reason == "end_turn" and not failure
                with turn.until_cancelled() as scope:
                    await self._look(turn)
                if scope.cancelled_caught:
                    return attrs.evolve(result, stop_reason="cancelled")
            return result
        finally:
            board.close(ended_well=ended_well)
            self._publish(turn)

    @on
    def work(self, update: TextChunk | ToolUpdate | UsageUpdate) -> None:
        if isinstance(update, KernelText) or not (attempt := _at_work(self.session(update))):
            return
        self._look_soon(attempt)
        turn, board = attempt.turn, attempt.turn.state(StoredBoard)
        if isinstance(update, ToolUpdate):
            if board.see(update):  # The database has the subagents' roles.
                attempt.start_soon(self._look, turn)
            elif update.finished and board.tasks:
                self._publish(turn)
        elif isinstance(update, TextChunk) and not attempt.cancelled and board.model_spoke():
            self._publish(turn)

    @on
    def agents_plan(self, update: Plan) -> Plan:
        session = self.session(update)
        session.state(_AgentsPlan).entries = update.entries
        if (attempt := _at_work(session)) and (shown := attempt.turn.state(StoredBoard).shown):
            return attrs.evolve(update, entries=[*update.entries, *shown])
        return update

    def _look_soon(self, attempt: Attempt) -> None:
        watch = attempt.state(_Watch)
        if watch.wait:
            watch.wait.cancel()
            watch.wait = None
        elif not watch.begun:
            watch.begun = True
            attempt.start_soon(self._watch, attempt, after=_SOONEST)

    async def _watch(self, attempt: Attempt) -> None:
        looked_at = 0.0
        while True:
            attempt.state(_Watch).wait = wait = trio.CancelScope()
            now, heard_at = trio.current_time(), attempt.heard_at
            # A timer sends no frame: all that shows of one is that the turn falls silent.
            if looked_at <= heard_at < now - _SOONEST / 2 or attempt.turn.state(StoredBoard).busy:
                looked_at = now
                await self._look(attempt.turn)
            with wait:
                await trio.sleep_until(now + min((now - heard_at) / 4, _LATEST) - _SOONEST)
            await trio.sleep(_SOONEST)

    async def _look(self, turn: Turn) -> None:
        # Without the database, the frames still show commands and subagents.
        with contextlib.suppress(UnreadableError):
            if conversation := Conversation.find(turn.session.id, self.view.launch.env):
                await turn.state(StoredBoard).catch_up(conversation)
        self._publish(turn)

    def _publish(self, turn: Turn) -> None:
        board, agents = turn.state(StoredBoard), turn.session.state(_AgentsPlan)
        if self.view.editor.habits.repeats_plans:
            self._publish_cards(turn)
        elif (entries := board.entries()) != board.shown:
            board.shown = entries
            self.send(Plan(session_id=turn.session.id, entries=[*agents.entries, *entries]))

    def _publish_cards(self, turn: Turn) -> None:
        """A tool call changes in place in every editor. A command has one already."""
        for task in turn.state(StoredBoard).tasks:
            if task.kind != "Command" and (entry := task.entry()) != task.on_card:
                kind = ToolCallUpdate if task.on_card else ToolCall
                task.on_card, task.call_id = entry, task.call_id or f"task-{os.urandom(8).hex()}"
                self.send(
                    kind(
                        session_id=turn.session.id,
                        tool_call_id=task.call_id,
                        title=entry["content"],
                        kind="other",
                        status="failed" if entry["status"] == "pending" else entry["status"],
                    )
                )


def _at_work(session: Session) -> Attempt | None:
    """Where prompts overlap, the kernel streams the work of both under the first."""
    for attempt in session.attempts:
        if not attempt.abandoned:
            return attempt
    return None
