"""One turn's background work, as far as frames show it. There is no I/O here."""

import json

import attrs

from agyproxy import JSON, ToolUpdate, dig
from agyproxy.antigravity import phrases

RUNNING, DONE, STOPPED = "running", "done", "stopped"

_LONGEST_LABEL = 200


@attrs.define(eq=False, repr=False)
class Task:
    kind: str
    name: str
    #: `RUNNING`, `DONE`, or else what became of it.
    state: str = RUNNING

    def entry(self) -> JSON:
        label = " ".join(f"{self.kind}: {self.name}".removesuffix(": ").split())
        if len(label) > _LONGEST_LABEL:
            label = label[: _LONGEST_LABEL - 1] + "…"
        # A plan has no status for failure, and "completed" would be a lie.
        status = {RUNNING: "in_progress", DONE: "completed"}.get(self.state, "pending")
        content = f"{label} ({self.state})" if status == "pending" else label
        return {"content": content, "priority": "medium", "status": status}


class Board:
    def __init__(self, session_id: str) -> None:
        #: What the plan shows, oldest first.
        self.tasks: list[Task] = []
        #: The running commands by their calls' ids. Most never go to the background.
        self.commands: dict[str, Task] = {}
        #: The subagents known from frames alone. The database's account replaces them.
        self.announced: list[Task] = []
        self.subagents_are_stored = False
        self._session_id = session_id
        self._roles: dict[str, list[str]] = {}

    @property
    def busy(self) -> bool:
        return bool(self.commands) or any(task.state == RUNNING for task in self.tasks)

    def show(self, task: Task) -> None:
        if task not in self.tasks:
            self.tasks.append(task)

    def see(self, update: ToolUpdate) -> bool:
        """Take in an update. True if it has launched subagents."""
        call_id = update.tool_call_id
        if call_id.rpartition(":")[0] not in ("", self._session_id):
            return False  # A subagent's call.
        if update.kind == "execute" and update.status == "in_progress":
            self.commands.setdefault(call_id, Task("Command", update.title or ""))
        elif update.kind != "execute" and _is_launch(update.title or ""):
            self._roles.setdefault(call_id, _roles(update.raw_input))
        if not update.finished:
            return False
        if command := self.commands.pop(call_id, None):
            command.state = _outcome(update)
        roles = self._roles.pop(call_id, None)
        if roles is None or update.status != "completed":
            return False
        if not self.subagents_are_stored:
            launched = [Task("Subagent", role) for role in roles]
            self.announced += launched
            self.tasks += launched
        return True

    def model_spoke(self) -> None:
        """The model goes on only once its commands have ended or gone to the background."""
        has_subagents = self.announced or self.subagents_are_stored
        for call_id, command in self.commands.items():
            # An id without the session's may be that of a subagent's command.
            if ":" in call_id or not has_subagents:
                self.show(command)

    def close(self, *, ended_well: bool) -> None:
        """A turn ends by itself only when its subagents and timers have. Commands report theirs."""
        for task in self.tasks:
            if task.state == RUNNING:
                task.state = DONE if ended_well and task.kind != "Command" else STOPPED


def _is_launch(title: str) -> bool:
    verb, _, tool = title.rstrip("?").partition(" ")
    return verb in ("Run", "Running") and tool in phrases.SUBAGENT_TOOLS


def _roles(raw_input: object) -> list[str]:
    """One empty role if the frame has none, as when the launch needed no permission."""
    specs = dig(raw_input, "Subagents")
    if isinstance(specs, str):
        try:
            specs = json.loads(specs)
        except ValueError:
            specs = None
    if not (isinstance(specs, list) and specs):
        return [""]
    return [str(dig(spec, "Role") or dig(spec, "TypeName") or "") for spec in specs]


def _outcome(end: ToolUpdate) -> str:
    code = dig(end.raw_output, "exitCode")
    if code:
        return f"failed with exit code {code}"
    if end.status == "failed":
        return "failed" if end.raw_output else STOPPED
    # The kernel also closes a command that was killed as completed, but with no result.
    return DONE if end.raw_output else STOPPED
