"""What the session's database adds: timers, subagents' roles, and how each task ended."""

import itertools
import re

from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import UNFINISHED, Call, Status, Step, StepType
from antigravity_fix_tasks.board import DONE, RUNNING, STOPPED, Board, Task

_ROWS_PER_READ = 500


class Rows:
    """Follows the rows that were created from the Unix time `since` on."""

    def __init__(self, conversation: Conversation, board: Board, since: float) -> None:
        self._conversation = conversation
        self._board = board
        self._since = since
        self._newest: int | None = None
        #: The engine changes a row in place as its tool goes on, so these are read again.
        self._unfinished: set[int] = set()
        self._by_row: dict[int, Task] = {}
        self._subagents: dict[str, Task] = {}

    async def catch_up(self) -> None:
        """Raises `UnreadableError`."""
        newest, unfinished = self._newest, sorted(self._unfinished)

        def fetch(reader: Reader) -> list[Step]:
            if newest is None:
                latest = reader.steps(backwards=True, limit=_ROWS_PER_READ)
                return list(itertools.takewhile(self._is_recent, latest))[::-1]
            again = [step for idx in unfinished for step in reader.steps(after=idx - 1, limit=1)]
            return [*again, *reader.steps(after=newest, limit=_ROWS_PER_READ)]

        for step in await self._conversation.read(fetch):
            is_new = self._newest is None or step.idx > self._newest
            if is_new or step.idx in self._unfinished:
                self._newest = max(step.idx, self._newest or 0)
                self._unfinished.discard(step.idx)
                if step.status in UNFINISHED:
                    self._unfinished.add(step.idx)
                self._take(step)

    def _is_recent(self, step: Step) -> bool:
        return step.created is None or step.created >= self._since

    def _take(self, step: Step) -> None:
        if step.type == StepType.SUBAGENT:
            self._launch(step)
        elif step.type == StepType.SYSTEM_MESSAGE:
            self._report(step)
        elif step.type == StepType.USER:
            # A follow-up. Subagents that were still at work went with the cancel before it.
            self._stop_subagents(list(self._subagents))
        elif step.call and step.type == StepType.COMMAND:
            self._command(step, step.call)
        elif step.call and step.call.name == "schedule":
            self._timer(step, step.call)
        elif step.call and step.status == Status.DONE:
            self._manage(step.call)

    def _command(self, step: Step, call: Call) -> None:
        if step.task_id and step.idx not in self._by_row and step.status != Status.DONE:
            line, taken = call.arguments.get("CommandLine"), self._by_row.values()
            for task in self._board.commands.values():
                if task.name == line and task not in taken:
                    self._by_row[step.idx] = task
                    self._board.show(task)
                    break
        # A command that is killed gets no frame.
        if step.status == Status.CANCELED and step.idx in self._by_row:
            self._by_row[step.idx].state = STOPPED

    def _timer(self, step: Step, call: Call) -> None:
        if step.idx in self._by_row and step.status not in UNFINISHED:
            self._by_row[step.idx].state = DONE if step.status == Status.DONE else STOPPED
        elif step.idx not in self._by_row and step.status == Status.RUNNING:
            arguments = call.arguments
            when = arguments.get("CronExpression") or f"{arguments.get('DurationSeconds')} s"
            task = Task(f"Timer ({when})", str(arguments.get("Prompt", "")))
            self._by_row[step.idx] = task
            self._board.show(task)

    def _launch(self, step: Step) -> None:
        board = self._board
        for subagent in step.subagents if step.status == Status.DONE else ():
            if subagent.conversation_id:
                board.tasks = [task for task in board.tasks if task not in board.announced]
                board.subagents_are_stored = True
                task = Task("Subagent", subagent.role or subagent.type)
                self._subagents[subagent.conversation_id] = task
                board.show(task)

    def _report(self, step: Step) -> None:
        # What a subagent sends in its own name is a message from work that goes on.
        if step.sender != "system":
            return
        if idle := re.match(r"Subagent (\S+) has gone idle", step.text):
            self._move(idle[1], RUNNING, DONE)
        elif error := re.match(r'The subagent .* id "(\S+)" encountered an error', step.text):
            self._move(error[1], RUNNING, "failed")

    def _manage(self, call: Call) -> None:
        arguments = call.arguments
        match call.name, arguments.get("Action"), arguments.get("ConversationIds"):
            case "manage_subagents", "kill_all", _:
                self._stop_subagents(list(self._subagents))
            case "manage_subagents", "kill", list(ids):
                self._stop_subagents(ids)
            case "send_message", _, _:
                self._move(arguments.get("Recipient"), DONE, RUNNING)

    def _stop_subagents(self, ids: list[str]) -> None:
        for id in ids:
            self._move(id, RUNNING, STOPPED)

    def _move(self, subagent_id: object, old: str, new: str) -> None:
        task = self._subagents.get(str(subagent_id))
        if task and task.state == old:
            task.state = new
