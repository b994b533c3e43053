"""The stage that feeds each attempt's `KernelReader`, and the base class of fixes that use it."""

import contextlib
import itertools
import time

import trio

from agyproxy.acp.attempts import Attempt
from agyproxy.acp.middleware import CoreStage, Middleware
from agyproxy.acp.requests import EDITOR, Prompt, PromptResult
from agyproxy.acp.supervisor import Exit
from agyproxy.acp.updates import (
    AgentMessageChunk,
    AgentThoughtChunk,
    ToolCall,
    ToolCallUpdate,
    ToolUpdate,
    UsageUpdate,
)
from agyproxy.acp.view import View
from agyproxy.antigravity import phrases
from agyproxy.antigravity.channels.handshake import OfferVersion1
from agyproxy.antigravity.channels.kernel.reader import KernelReader, unjoined
from agyproxy.antigravity.channels.kernel.reader_events import CancelEcho, EmptyOutput, FailureText
from agyproxy.antigravity.channels.kernel.reader_log import LogReader
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.antigravity.conversation.steps import Step, StepType
from agyproxy.antigravity.failures import Failure
from agyproxy.antigravity.identity import is_kernel, kernel_version
from agyproxy.bus import Forward, on
from agyproxy.bus.handlers import signatures

#: The kernel's error line comes before its answer, but the traceback may still be on its way.
_SECONDS_FOR_THE_LOG = 0.2
_SECONDS_FROM_LAST_STEP_TO_ANSWER = 5
_FIRST_WITH_USAGE_UPDATES = (1, 3)


class _ErrorLine:
    #: Whether the session's last attempt may have failed without one.
    overdue = False


class ReadKernel(CoreStage):
    chunks_kept_apart = phrases.OPENINGS

    def __init__(self) -> None:
        self._log = LogReader()
        #: The attempts that have their answer, and wait for the log.
        self._in_doubt: dict[Attempt, trio.Event] = {}
        #: The sessions of which a chunk may be held.
        self._holding: set[str] = set()
        #: Whether a prompt has met the checkpoint error in this process, so that its log will too.
        self._checkpoint_explained = False
        self._counts = False

    def applies(self) -> bool:
        self._counts = kernel_version(self.view.agent) >= _FIRST_WITH_USAGE_UPDATES
        return _is_readable(self.view)

    async def exited(self, exit: Exit) -> Exit:
        self._checkpoint_explained = False
        return exit

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        attempt = self.turn.attempt()
        reader = attempt.state(KernelReader)
        reader.sent_at, reader.kernel_counts = time.time(), self._counts
        line = attempt.turn.session.state(_ErrorLine)
        reader.line_overdue, line.overdue = line.overdue, False
        try:
            result = await forward(request)
            steps = None if reader.looks_sound else await self._gather(attempt, result)
            reader.judge_answer(request, result, steps)
            line.overdue = not (reader.logged or reader.looks_sound)
            return result
        finally:
            if reader.failure:
                self._checkpoint_explained |= phrases.CHECKPOINT in reader.failure.text
                self._mark_held(request.session_id, reader.report, reader.failure)
            self._holding.discard(request.session_id)

    async def _gather(self, attempt: Attempt, result: PromptResult) -> list[Step] | None:
        """Give the log its time, unless the database clears the doubt. Returns the steps."""
        reader = attempt.state(KernelReader)
        if not reader.may_hide_failure(attempt.request, result):
            return None
        complete = self._in_doubt[attempt] = trio.Event()
        try:
            if not (reader.doubts(result) or await _ends_in_error(attempt, self.view)):
                return None
            steps = await _steps_of(attempt, self.view)
            if reader.exception or reader.stored_as_reply(steps):
                return steps
            with trio.move_on_after(_SECONDS_FOR_THE_LOG):
                await complete.wait()
            return await _steps_of(attempt, self.view)
        finally:
            del self._in_doubt[attempt]

    def _mark_held(self, session_id: str, report: str | None, failure: Failure) -> None:
        for held in self.take(session_id):
            assert isinstance(held, AgentMessageChunk)
            for chunk in unjoined(held):
                is_report = chunk.text == report
                self.send(FailureText.marking(chunk, failure=failure) if is_report else chunk)

    @on
    def text(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        session = self.view.sessions.get(chunk.session_id)
        if session is None or not session.attempts:
            return chunk
        if self._holding:
            self._let_go(session.id)
        familiar = chunk.text.startswith(phrases.OPENINGS)
        if familiar and phrases.is_cancel_text(chunk.text):
            for attempt in session.attempts:
                if attempt.cancelled:
                    # The user knows nothing of a stop, and its echo would only puzzle them.
                    return None if attempt.stopped else CancelEcho.marking(chunk)
        for attempt in session.attempts:
            reader = attempt.state(KernelReader)
            marked = reader.saw_text(chunk)
        if marked is chunk and (
            reader.logged or (familiar and phrases.reads_like_failure(chunk.text))
        ):
            self._holding.add(session.id)
            self.hold(chunk, at_most=reader.hold_for)
            return None
        return marked

    @on
    def work(self, update: AgentThoughtChunk | ToolUpdate | UsageUpdate) -> None:
        if isinstance(update, ToolCallUpdate) and update.status != "completed":
            return
        if self._holding:
            self._let_go(update.session_id)
        for attempt in self.session(update).attempts:
            reader = attempt.state(KernelReader)
            if isinstance(update, UsageUpdate):
                reader.saw_usage()
            elif isinstance(update, ToolCall):
                reader.saw_tool_call()
            else:
                reader.saw_work()

    def _let_go(self, session_id: str) -> None:
        self._holding.discard(session_id)
        self.release(session_id)

    def stderr(self, line: str) -> str:
        sign = self._log.read(line)
        if sign is None or not _is_readable(self.view):
            return line
        attempts = [each for each in (*self.view.attempts, *self._in_doubt) if not each.abandoned]
        if sign.session_id:
            attempts = [each for each in attempts if each.turn.session.id == sign.session_id]
        # Such a line can be pinned on a session only while no other is at work.
        elif sign.kind != "died" and len({each.turn.session for each in attempts}) > 1:
            return line
        if sign.kind == "checkpoint" and self._checkpoint_explained:
            return line
        for attempt in attempts:
            if sign.kind in ("state", "checkpoint"):
                attempt.heard_at = trio.current_time()
            if (in_a_row := attempt.state(KernelReader).saw_log(sign)) and self._wants_empty():
                blank = AgentMessageChunk(session_id=attempt.turn.session.id, text="")
                self.send(EmptyOutput.marking(blank, in_a_row=in_a_row))
            if sign.kind == "exception" and attempt in self._in_doubt:
                self._in_doubt[attempt].set()
        return line

    def _wants_empty(self) -> bool:
        """Whether a handler is there to take a chunk that the kernel never sent."""
        handlers = (signatures(type(each)) for each in self._supervisor.chain)
        return any(EmptyOutput in each.accepts for each in itertools.chain(*handlers))


class KernelFix(Middleware):
    """Middleware whose handlers run only for Google's kernel, and only on ACP version 1.

    It gets the kernel's own text as the subclasses of `KernelText`.
    """

    chunks_kept_apart = phrases.OPENINGS
    needs = (ReadKernel, OfferVersion1)

    def applies(self) -> bool:
        return _is_readable(self.view)

    async def why_silent(self, attempt: Attempt) -> Failure | None:
        """The reason why a silent attempt will never be answered, if there is evidence of one.

        This reads the conversation's database.
        """
        reader, heard_at = attempt.state(KernelReader), attempt.heard_at
        # While the editor doesn't read, neither do we, and the answer may be waiting in the pipe.
        await self.room_toward(EDITOR)
        steps = await _steps_of(attempt, self.view)
        if reader.looks_finished(steps):
            # The engine may have finished just now, with its words and the answer on their way.
            await self.clock.sleep(_SECONDS_FROM_LAST_STEP_TO_ANSWER)
            steps = await _steps_of(attempt, self.view)
        if attempt.heard_at == heard_at and not attempt.dialogs:
            reader.judge_silence(attempt.request, steps, bool(attempt.turn.session.tool_calls))
        return reader.failure


def _is_readable(view: View) -> bool:
    return is_kernel(view.agent) and view.protocol_version == 1


def _conversation_of(attempt: Attempt, view: View) -> Conversation | None:
    if view.replaying or view.launch.remote:
        return None
    return Conversation.find(attempt.turn.session.id, view.launch.env)


async def _ends_in_error(attempt: Attempt, view: View) -> bool:
    with contextlib.suppress(UnreadableError):
        if conversation := _conversation_of(attempt, view):
            step = await conversation.last_step()
            return step is not None and step.type == StepType.ERROR
    return False


async def _steps_of(attempt: Attempt, view: View) -> list[Step] | None:
    """What the engine has stored since the prompt was sent. None if that can't be read."""
    with contextlib.suppress(UnreadableError):
        if conversation := _conversation_of(attempt, view):
            steps = await conversation.steps_since(attempt.state(KernelReader).sent_at)
            return steps if all(step.decoded for step in steps) else None
    return None
