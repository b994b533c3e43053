"""One turn's background work, as far as frames show it. There is no I/O here."""

import contextlib
import json

import attrs

from agyproxy import JSON, ToolUpdate, dig
from agyproxy.antigravity import phrases

RUNNING, DONE, STOPPED = "running", "done", "stopped"

_LONGEST_LABEL = 200
_MOST_ENTRIES = 10
_LAUNCHES = {f"{verb} {tool}" for verb in ("Run", "Running") for tool in phrases.SUBAGENT_TOOLS}


@attrs.define(eq=False, repr=False)
class Task:
    kind: str
    name: str
    #: `RUNNING`, `DONE`, or else what became of it.
    state: str = RUNNING
    listed: bool = False
    #: The entry that its card last showed, in an editor that gets cards in place of a plan.
    on_card: JSON | None = None
    call_id: str = ""

    def entry(self) -> JSON:
        label = " ".join(f"{self.kind}: {self.name}".removesuffix(": ").split())
        if len(label) > _LONGEST_LABEL:
            label = label[: _LONGEST_LABEL - 1] + "…"
        # A plan has no status for failure, and "completed" would be a lie.
        status = {RUNNING: "in_progress", DONE: "completed"}.get(self.state, "pending")
        content = f"{label} ({self.state})" if status == "pending" else label
        return {"content": content, "priority": "medium", "status": status}


class Board:
    def __init__(self) -> None:
        #: What the plan shows, oldest first, and the entries that the editor last got.
        self.tasks: list[Task] = []
        self.shown: list[JSON] = []
        #: The running commands by their calls' ids. Most never go to the background.
        self.commands: dict[str, Task] = {}
        #: Those that may yet be listed.
        self._unlisted: dict[str, Task] = {}
        #: The subagents that only frames have shown, and by their conversations' ids the others.
        self._unnamed: list[Task] = []
        self._subagents: dict[str, Task] = {}
        self._roles: dict[str, list[str]] = {}

    @property
    def busy(self) -> bool:
        return bool(self.commands) or any(task.state == RUNNING for task in self.tasks)

    def add(self, task: Task) -> Task:
        if not task.listed:
            task.listed = True
            self.tasks.append(task)
        return task

    def entries(self) -> list[JSON]:
        """A plan is always sent whole, so a long one shows only some tasks, and counts the rest."""
        if len(self.tasks) <= _MOST_ENTRIES:
            return [task.entry() for task in self.tasks]
        running = [task for task in self.tasks if task.state == RUNNING]
        failed = [task for task in self.tasks if task.state not in (RUNNING, DONE)]
        shown = (running + failed[::-1])[: _MOST_ENTRIES - 1]
        done = len(self.tasks) - len(running) - len(failed)
        counts = f"{len(running)} running, {done} done, {len(failed)} failed or stopped"
        total = Task("In all", counts, RUNNING if running else DONE).entry()
        if failed and not running:
            total = {**total, "status": "pending"}
        return [*(task.entry() for task in shown), total]

    def see(self, update: ToolUpdate) -> bool:
        """Take in an update. True if it has launched subagents."""
        call_id = update.tool_call_id
        if call_id.rpartition(":")[0] not in ("", update.session_id):
            return False  # A subagent's call.
        if update.kind == "execute" and update.status == "in_progress":
            if call_id not in self.commands:
                self.commands[call_id] = self._unlisted[call_id] = Task(
                    "Command", update.title or ""
                )
        elif update.kind != "execute" and (update.title or "").rstrip("?") in _LAUNCHES:
            self._roles.setdefault(call_id, _roles(update.raw_input))
        if not update.finished:
            return False
        if command := self.commands.pop(call_id, None):
            command.state = _outcome(update)
            self._unlisted.pop(call_id, None)
        roles = self._roles.pop(call_id, None)
        if roles is None or update.status != "completed":
            return False
        if not self._subagents:
            self._unnamed += [self.add(Task("Subagent", role)) for role in roles]
        return True

    def model_spoke(self) -> bool:
        """It goes on only once its commands are over or in the background. True if any is new."""
        shown = len(self.tasks)
        for call_id in list(self._unlisted):
            # An id without the session's may be that of a subagent's command.
            if ":" in call_id or not (self._subagents or self._unnamed):
                self.add(self._unlisted.pop(call_id))
        return len(self.tasks) > shown

    def close(self, *, ended_well: bool) -> None:
        """A turn ends by itself only when its subagents and timers have. Commands report theirs."""
        for task in self.tasks:
            if task.state == RUNNING:
                task.state = DONE if ended_well and task.kind != "Command" else STOPPED


def _roles(raw_input: object) -> list[str]:
    """One empty role if the frame has none, as when the launch needed no permission."""
    specs = dig(raw_input, "Subagents")
    if isinstance(specs, str):
        with contextlib.suppress(ValueError):
            specs = json.loads(specs)
    if not (isinstance(specs, list) and specs):
        return [""]
    return [str(dig(spec, "Role") or dig(spec, "TypeName") or "") for spec in specs]


def _outcome(end: ToolUpdate) -> str:
    if code := dig(end.raw_output, "exitCode"):
        return f"failed with exit code {code}"
    if not end.raw_output:  # The kernel closes a killed command with either status.
        return STOPPED
    return "failed" if end.status == "failed" else DONE
