"""What the session's database adds: timers, subagents' roles, and how each task ended."""

import re
import time

from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.conversation.steps import UNFINISHED, Call, Status, Step, StepType
from antigravity_fix_tasks.board import DONE, RUNNING, STOPPED, Board, Task


class StoredBoard(Board):
    """A board that also follows the rows which are stored after it was made."""

    def __init__(self) -> None:
        super().__init__()
        self._since, self._newest = time.time(), -1
        #: The engine changes a row in place as its tool goes on, so these are read again.
        self._unfinished: set[int] = set()
        self._by_row: dict[int, Task] = {}
        self._with_row: set[Task] = set()

    async def catch_up(self, conversation: Conversation) -> None:
        """Raises `UnreadableError`."""
        for step in await conversation.steps_since(self._since, self._newest, self._unfinished):
            if step.idx > self._newest or step.idx in self._unfinished:
                self._newest = max(step.idx, self._newest)
                self._unfinished.discard(step.idx)
                if step.status in UNFINISHED:
                    self._unfinished.add(step.idx)
                self._take(step)

    def _take(self, step: Step) -> None:
        if step.type == StepType.SUBAGENT:
            self._launch(step)
        elif step.type == StepType.SYSTEM_MESSAGE:
            self._report(step)
        elif step.type == StepType.USER:
            # A follow-up. Subagents that were still at work went with the cancel before it.
            self._move(RUNNING, STOPPED, *self._subagents)
        elif step.call and step.type == StepType.COMMAND:
            self._command(step, step.call)
        elif step.call and step.call.name == "schedule":
            self._timer(step, step.call)
        elif step.call and step.status == Status.DONE:
            self._manage(step.call)

    def _command(self, step: Step, call: Call) -> None:
        if step.task_id and step.idx not in self._by_row and step.status != Status.DONE:
            line = call.arguments.get("CommandLine")
            alike = (task for task in self.commands.values() if task.name == line)
            if task := next((task for task in alike if task not in self._with_row), None):
                self._by_row[step.idx] = self.add(task)
                self._with_row.add(task)
        # A command that is killed gets no frame.
        if step.status == Status.CANCELED and step.idx in self._by_row:
            self._by_row[step.idx].state = STOPPED

    def _timer(self, step: Step, call: Call) -> None:
        if step.idx in self._by_row and step.status not in UNFINISHED:
            self._by_row[step.idx].state = DONE if step.status == Status.DONE else STOPPED
        elif step.idx not in self._by_row and step.status == Status.RUNNING:
            arguments = call.arguments
            when = arguments.get("CronExpression") or f"{arguments.get('DurationSeconds')} s"
            self._by_row[step.idx] = Task(f"Timer ({when})", str(arguments.get("Prompt", "")))
            self.add(self._by_row[step.idx])

    def _launch(self, step: Step) -> None:
        for subagent in step.subagents if step.status == Status.DONE else ():
            if subagent.conversation_id:
                task = self._unnamed.pop(0) if self._unnamed else self.add(Task("Subagent", ""))
                task.name = subagent.role or subagent.type
                self._subagents[subagent.conversation_id] = task

    def _report(self, step: Step) -> None:
        # What a subagent sends in its own name is a message from work that goes on.
        if step.sender != "system":
            return
        if idle := re.match(r"Subagent (\S+) has gone idle", step.text):
            self._move(RUNNING, DONE, idle[1])
        elif error := re.match(r'The subagent .* id "(\S+)" encountered an error', step.text):
            self._move(RUNNING, "failed", error[1])

    def _manage(self, call: Call) -> None:
        arguments = call.arguments
        match call.name, arguments.get("Action"), arguments.get("ConversationIds"):
            case "manage_subagents", "kill_all", _:
                self._move(RUNNING, STOPPED, *self._subagents)
            case "manage_subagents", "kill", list(ids):
                self._move(RUNNING, STOPPED, *ids)
            case "send_message", _, _:
                self._move(DONE, RUNNING, arguments.get("Recipient"))

    def _move(self, old: str, new: str, *subagent_ids: object) -> None:
        for id in subagent_ids:
            if (task := self._subagents.get(str(id))) and task.state == old:
                task.state = new
