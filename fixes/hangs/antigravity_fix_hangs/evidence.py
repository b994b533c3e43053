"""What is known of one prompt in flight, and what follows from it."""

import enum

import attrs

from agyproxy import Prompt, RpcError
from agyproxy.antigravity import phrases
from antigravity_fix_errors import Failure, recognise
from antigravity_fix_hangs.telemetry import DONE_CH


class Trouble(enum.Enum):
    #: The engine holds a database with an unfinished checkpoint, so it has to go.
    CHECKPOINT = enum.auto()
    #: The kernel has forgotten the session, or can't open it again.
    NO_SESSION = enum.auto()
    #: The engine is gone, or the kernel no longer listens to it.
    STUCK = enum.auto()
    #: The model or a server failed. A restart would do nothing about that.
    FAILED = enum.auto()


@attrs.define(eq=False, repr=False)
class Finding:
    trouble: Trouble
    error: RpcError


@attrs.define(eq=False, repr=False)
class Evidence:
    prompt: Prompt
    #: Whether there was any sign that the prompt reached the model.
    reached_model: bool = False
    #: The failure that the kernel's output ends with so far.
    failure: Failure | None = None
    last_text: str = ""
    #: How many permission requests wait for the user.
    dialogs: int = 0
    #: The engine's state and error by the log, which may have neither.
    state: str | None = None
    logged_error: str = ""
    #: Whether the log says that some session's engine died.
    engine_died: bool = False

    def saw_text(self, text: str) -> bool:
        """Take a chunk of the reply into account. True if it reads like a fatal message."""
        if text.startswith(phrases.FAILURES) and (failure := self._failure_in(text)):
            self.failure = failure
            return True
        if text and not text.isspace():
            self.saw_work()
            self.last_text = text
        return False

    def saw_work(self) -> None:
        self.reached_model, self.failure, self.last_text = True, None, ""

    def saw_state(self, state: str, error: str) -> None:
        # The log can lag, so an end without a beginning is that of an earlier prompt.
        if self.state or state == "STATE_RUNNING":
            self.state, self.logged_error = state, error

    @property
    def idle(self) -> bool:
        return self.state in ("STATE_FULLY_IDLE", "STATE_CANCELLED")

    @property
    def waiting_for_tasks(self) -> bool:
        return self.state in ("STATE_WAITING_FOR_TASKS", "STATE_WAITING_FOR_SUBAGENTS")

    def of_ending(self) -> Finding | None:
        """What the last words of the kernel show."""
        if self.failure is None:
            return None
        trouble = Trouble.STUCK if self.failure.kind == "engine_lost" else Trouble.FAILED
        if DONE_CH in self.failure.text:
            trouble = Trouble.CHECKPOINT
        return Finding(trouble, self.failure.to_error())

    def of_error(self, error: RpcError) -> Finding | None:
        """What an error in place of the result shows."""
        # The errors of agyproxy have a kind, and may quote the log.
        if error.detail("kind"):
            return None
        details = str(error.detail("details") or error.message)
        if DONE_CH in details:
            return Finding(Trouble.CHECKPOINT, Failure("engine_lost", details).to_error())
        return Finding(Trouble.NO_SESSION, error) if "Session not found" in details else None

    def of_silence(self, tools_running: bool) -> Finding | None:
        """Why no answer is coming, if that is certain. Silence itself shows nothing."""
        if self.dialogs:
            return None
        # The model may have written those words itself, and now be waiting for its work.
        could_be_waiting = tools_running or self.waiting_for_tasks
        if self.failure and (self.idle or self.engine_died or not could_be_waiting):
            return self.of_ending()
        if DONE_CH in self.logged_error:
            return Finding(Trouble.CHECKPOINT, Failure("engine_lost", DONE_CH).to_error())
        if self.idle and self.logged_error:
            text = f"Agent execution error: {self.logged_error}"
            return Finding(Trouble.FAILED, (recognise(text) or Failure("model", text)).to_error())
        if self.idle:
            message = "Antigravity's engine finished the turn, but the kernel never answered."
            return Finding(Trouble.STUCK, RpcError(message, data={"kind": "hang"}))
        return None

    def _failure_in(self, text: str) -> Failure | None:
        quoted = phrases.introduces_quotation(self.last_text) or text.strip() in self.prompt.text
        return None if quoted or text.startswith(phrases.RETRYING) else recognise(text)
