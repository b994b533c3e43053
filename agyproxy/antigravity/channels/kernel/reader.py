"""What the kernel's output means for one attempt. There is no I/O here.

The kernel reports a failed turn as one chunk of reply text, in any words, and then ends the turn
normally. So the question is always who wrote the last chunk:

1. The model did, if a usage update follows it. That settles a healthy turn, at no cost.
2. The model did, if the conversation's database holds it as the end of a reply.
3. It reports a failure if the log has an error line for the session, or if the last step that
   this attempt stored is an error.
4. A lost connection leaves neither sign, and a remote kernel's database is out of reach. Only
   then does wording count.

Kernels before 1.3.0 send no usage updates. There a healthy turn costs one row of the database.
"""

import re
from collections.abc import Sequence

import attrs
import orjson

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.requests import Prompt, PromptResult
from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.antigravity import phrases
from agyproxy.antigravity.channels.kernel.reader_events import EmptyOutput, Retrying
from agyproxy.antigravity.channels.kernel.reader_log import LogSign
from agyproxy.antigravity.conversation.steps import UNFINISHED, Status, Step, StepType
from agyproxy.antigravity.failures import Failure
from agyproxy.bus import Frame

_IDLE = ("STATE_FULLY_IDLE", "STATE_CANCELLED")
_WAITING = ("STATE_WAITING_FOR_TASKS", "STATE_WAITING_FOR_SUBAGENTS")
#: The types of step that leave nothing behind once they are done, unlike a subagent or a timer.
_OVER_WHEN_DONE = {
    *(StepType.USER, StepType.REPLY, StepType.ERROR, StepType.CHECKPOINT, StepType.SYSTEM_MESSAGE),
    *(StepType.COMMAND, StepType.EDIT, StepType.VIEW_FILE, StepType.MCP_TOOL, StepType.QUESTION),
    *(7, 9, 25, 31, 33),  # Search in files, list a folder, find, read a URL, search the web.
    90,  # A passing note to the model.
}


@attrs.define(eq=False, repr=False)
class KernelReader:
    """What is known of one attempt. A `KernelFix` gets it by `attempt.state(KernelReader)`."""

    #: How the attempt failed. It is set by the time that `forward` returns.
    failure: Failure | None = None
    #: The text of the chunk that reported it, if one did.
    report: str | None = None
    #: For how many seconds text that may report a failure is kept back, if nothing follows it.
    #: The answer comes within milliseconds, or never.
    hold_for: float = 2

    #: The Unix time at which the prompt was sent. Older steps belong to earlier attempts.
    sent_at: float = 0
    #: Whether the kernel sends usage updates, by its version.
    kernel_counts: bool = False
    #: Whether the log has the error line, and the exception that ends its traceback.
    logged: bool = False
    exception: str = ""
    #: Whether the session's last attempt may have failed without its line, which may yet come.
    line_overdue: bool = False

    #: The chunk that the output ends with so far, and the one before it.
    _last: AgentMessageChunk | None = None
    _previous: AgentMessageChunk | None = None
    #: The last chunk, even if work has followed it.
    _latest: AgentMessageChunk | None = None
    _worked: bool = False
    _counted: bool = False
    _empty_in_chat: int = 0
    _empty_in_log: int = 0
    _state: str = ""
    _engine_error: str = ""
    _engine_died: bool = False

    @property
    def reached_model(self) -> bool:
        """Whether there is any sign of the model: text, a thought, a tool call or a token count."""
        return self._worked or bool(self._previous or (self._last and self.report is None))

    @property
    def looks_sound(self) -> bool:
        """Whether there is neither an error line nor a last chunk that could report a failure."""
        return not (self.logged or self._last)

    @property
    def waiting_for_tasks(self) -> bool:
        """Whether the log says so, which it does only on kernels before 1.4.0."""
        return self._state in _WAITING

    def saw_text(self, chunk: AgentMessageChunk) -> AgentMessageChunk:
        """Take in a chunk of the reply, and return it, marked if it is the kernel's own."""
        text = chunk.text
        if text.startswith(phrases.EMPTY_OUTPUT):
            self._empty_in_chat += 1
            return EmptyOutput.marking(chunk, in_a_row=max(self._empty_in_chat, self._empty_in_log))
        if text.startswith((phrases.RETRYING, phrases.INVALID_CALL)) and not _introduces(
            self._last
        ):
            self._previous, self._last = self._last, chunk
            return Retrying.marking(chunk, failure=Failure.of(text))
        if text and not text.isspace():
            self._previous, self._last, self._latest = self._last, chunk, chunk
            self._empty_in_chat = self._empty_in_log = 0
        return chunk

    def saw_work(self) -> None:
        """A thought, or a tool call that completed. After a failure, open calls only fail."""
        self._worked, self._last = True, None

    def saw_tool_call(self) -> None:
        self._worked, self._last = True, None
        self._empty_in_chat = self._empty_in_log = 0

    def saw_usage(self) -> None:
        self._worked, self._counted, self._last = True, True, None

    def saw_log(self, sign: LogSign) -> int:
        """Take in a sign. If it is an empty output that the chat lacks, return their count."""
        match sign.kind:
            case "failed":
                self.logged = True
            case "exception":
                self.exception = sign.error
            case "died":
                self._engine_died = True
            case "checkpoint":
                self._engine_error = phrases.CHECKPOINT
            # The log can lag, so an end without a beginning is that of an earlier prompt.
            case "state" if self._state or sign.state == "STATE_RUNNING":
                self._state, self._engine_error = sign.state, sign.error
            case "empty":
                self._empty_in_log += 1
                return self._empty_in_log if self._empty_in_log > self._empty_in_chat else 0
        return 0

    def may_hide_failure(self, prompt: Prompt, result: PromptResult) -> bool:
        """Whether this answer lacks a sign of health, so that the database must be asked."""
        if result.stop_reason != "end_turn" or phrases.OVERLAP in self._ending:
            return False
        return self.logged or bool(self._last and prompt.command not in phrases.LOCAL_COMMANDS)

    def doubts(self, result: PromptResult) -> bool:
        """Whether there is also a reason to expect a failure, and so to wait for the log."""
        return self.logged or self._counts(result) or self._ending.startswith(phrases.FAILURES)

    def stored_as_reply(self, steps: Sequence[Step] | None) -> bool:
        """Whether the database shows that the model wrote the last chunk, and nothing failed."""
        return self._model_wrote(steps) and not self._error_step(steps)

    def judge_answer(
        self, prompt: Prompt, result: PromptResult, steps: Sequence[Step] | None
    ) -> None:
        """Set `failure`. `steps` are those of this attempt, or None if they can't be read."""
        # The kernel uses this stop reason for nothing else.
        if result.stop_reason == "refusal":
            if self.logged or phrases.reads_like_failure(self._ending):
                self.report = self._ending
            self.failure = Failure(ErrorKind.QUOTA, self.report or "")
        elif self.may_hide_failure(prompt, result):
            if self._latest and self._is_logged(self._latest):
                self._last = self._latest
            worded = self._worded(prompt, steps, self._counts(result))
            if not self.stored_as_reply(steps) and (
                self._accused or worded or self._error_step(steps)
            ):
                self._fail(steps)

    def looks_finished(self, steps: Sequence[Step] | None) -> bool:
        """Whether only the database says that the engine has nothing left to do."""
        return bool(steps and _finished(steps)) and self._state not in _IDLE

    def judge_silence(self, prompt: Prompt, steps: Sequence[Step] | None, busy: bool) -> None:
        """Set `failure` if no answer can come. Silence itself shows nothing.

        `busy` is whether a tool call is open.
        """
        idle = self._state in _IDLE
        # The model may have written those words itself, and now be waiting for its work.
        may_wait = steps is None and (busy or self.waiting_for_tasks) and not self._engine_died
        may_go_on = (may_wait and not idle) or self._ending.startswith(phrases.RETRYING)
        worded = not may_go_on and self._worded(prompt, steps, counts=False)
        # After an error step that isn't fatal the engine tries again, which can take minutes.
        fatal = (step := _last_error(steps)) and step.fatal
        if fatal or (self._last and not self._model_wrote(steps) and (self._accused or worded)):
            self._fail(steps)
        elif self._engine_error and (idle or phrases.CHECKPOINT in self._engine_error):
            self.failure = Failure.of(self._engine_error)
        elif idle or (not busy and not self.waiting_for_tasks and self.looks_finished(steps)):
            self.failure = Failure(ErrorKind.HANG, "")

    @property
    def _ending(self) -> str:
        return unjoined(self._last)[-1].text if self._last else ""

    @property
    def _accused(self) -> bool:
        """Whether the log has an error line that is about this attempt, and not an earlier one."""
        if self._last and self._is_logged(self._last):
            return True
        return self.logged and not self.line_overdue

    def _is_logged(self, chunk: AgentMessageChunk) -> bool:
        """Whether this chunk is what the kernel makes of the exception in its log."""
        if not self.logged:
            return False
        text = unjoined(chunk)[-1].text
        # The log has the message's first line, with its punctuation escaped.
        first, more, _ = text.strip().partition("\n")
        said, raised = (re.sub(r"\W", "", each) for each in (first, self.exception))
        quoted = f"Message{said}{'' if more else 'Status'}" in f"{raised}Status"
        return quoted or text == self.exception or phrases.reads_like_failure(text)

    def _counts(self, result: PromptResult) -> bool:
        """Whether a usage update follows each reply. None does for a model of unknown size."""
        return self._counted or (self.kernel_counts and result.usage is None)

    def _model_wrote(self, steps: Sequence[Step] | None) -> bool:
        replies = [step.text for step in steps or () if step.type == StepType.REPLY]
        return bool(replies and self._last) and replies[-1].rstrip().endswith(self._ending.rstrip())

    def _error_step(self, steps: Sequence[Step] | None) -> Step | None:
        # When a stream breaks off, the turn fails but the engine asks again and stores more steps.
        quoted = (step for step in steps or () if self._quotes(step.error))
        return _last_error(steps) or next(quoted, None)

    def _quotes(self, error: str) -> bool:
        """Whether the last chunk is the message that the kernel takes out of this error."""
        return bool(self._last) and f"Message: {self._ending}, Status: " in error

    def _worded(self, prompt: Prompt, steps: Sequence[Step] | None, counts: bool) -> bool:
        text = self._ending
        quoted = _introduces(self._previous) or text.strip() in prompt.text
        return phrases.reads_like_failure(text) and (counts or steps is not None or not quoted)

    def _fail(self, steps: Sequence[Step] | None) -> None:
        step = self._error_step(steps)
        detail = (self.exception if self._accused else "") or (step.error if step else "")
        # Where the traceback is about other words, the kernel's chunk never came.
        unrelated = (
            self._accused and self.exception and not (self._last and self._is_logged(self._last))
        )
        by_model = unrelated or self._model_wrote(steps)
        self.report = self._ending if self._quotes(detail) or not by_model else None
        code = step.http_code if step else None
        self.failure = Failure.of(self.report or "", detail=detail, code=code)


def unjoined(chunk: AgentMessageChunk) -> list[AgentMessageChunk]:
    """The chunks that a burst was joined from."""
    lines = chunk.frame.line.splitlines()
    if len(lines) == 1:
        return [chunk]
    return [AgentMessageChunk.from_frame(Frame(orjson.loads(line), line)) for line in lines]


def _introduces(chunk: AgentMessageChunk | None) -> bool:
    return chunk is not None and phrases.introduces_quotation(chunk.text)


def _last_error(steps: Sequence[Step] | None) -> Step | None:
    # A tool call that was denied has a step of this type too.
    return steps[-1] if steps and steps[-1].type == StepType.ERROR and not steps[-1].call else None


def _finished(steps: Sequence[Step]) -> bool:
    """Whether the model has given its last reply, and nothing is left that could wake it."""
    if any(step.status in UNFINISHED or step.type not in _OVER_WHEN_DONE for step in steps):
        return False
    last = steps[-1]
    replied = last.type == StepType.REPLY and last.status == Status.DONE
    return replied and not (last.calls or last.cut_short)
