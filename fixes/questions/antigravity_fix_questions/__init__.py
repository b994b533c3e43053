"""A question or a permission request blocks the kernel's turn until an option is chosen."""

import contextlib
from typing import Literal, NamedTuple

import attrs
import trio

from agyproxy import (
    AgentMessageChunk,
    ContentBlock,
    Forward,
    PermissionOption,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    Session,
    ToolCall,
    ToolCallUpdate,
    Turn,
    as_note,
    on,
)
from agyproxy.antigravity import KernelFix, phrases
from agyproxy.antigravity.background import has_stored_work, running_commands, starts_subagent
from antigravity_fix_questions import question
from antigravity_fix_questions.question import Answer, is_question

_WAITS = "waits for the running commands, which it would end. Cancel the turn to end them now."
_SUBAGENTS_WAIT = (
    "Your message waits, as it would end the running subagents. Answer the dialog to go on, or "
    "cancel the turn to end them now."
)


class _Answered(NamedTuple):
    question: RequestPermission
    answer: Answer


@attrs.define(eq=False, repr=False)
class _Dialogs:
    #: What the editor shows for a turn, by the scope that withdraws it. `Attempt.dialogs` also
    #: has requests that middleware is deciding on, which no message can answer.
    open: dict[trio.CancelScope, RequestPermission] = attrs.Factory(dict)
    #: The ids of the calls that start a subagent.
    subagents: set[str] = attrs.Factory(set)
    #: Whether a question was answered as cancelled.
    skipped: bool = False
    #: A form's answer in the user's own words, which has yet to reach the model.
    written: _Answered | None = None
    #: The answer that this turn's prompt gives to a question in the chat.
    typed: _Answered | None = None


@attrs.define(eq=False, repr=False)
class _SessionState:
    #: For each dialog's tool call, until the kernel updates its status: whether it was closed here.
    closed: dict[str, bool] = attrs.Factory(dict)
    #: Keeps later messages behind the one that waits for a turn to end.
    waiting: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    #: Woken when a tool call or a dialog ends.
    changed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    #: The question in the chat that the next message answers.
    in_chat: RequestPermission | None = None


class Questions(KernelFix):
    """Show questions in a way that the editor can, and take an answer in the user's own words."""

    place = Place.QUEUE + 1
    # It would queue the very message that the running turn is waiting for.
    before = ("steering",)

    @on
    async def ask(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        if (turn := self.session(request).turn) is None:
            return await forward(request)
        dialogs, state = turn.state(_Dialogs), turn.session.state(_SessionState)
        state.closed[request.tool_call.tool_call_id] = False
        if not turn.cancelled:
            # Leaving `forward` withdraws the dialog, and has its late answer discarded.
            with turn.until_cancelled() as scope:
                dialogs.open[scope] = request
                try:
                    result = await self._question(turn, request) if is_question(request) else None
                    result = result or await forward(request)
                finally:
                    del dialogs.open[scope]
                    state.changed.unpark_all()
                if not scope.cancel_called:
                    dialogs.skipped |= is_question(request) and result.option_id is None
                    return result
        self._close_unanswered(turn, request)
        return PermissionResult.cancelled()

    async def _question(self, turn: Turn, asked: RequestPermission) -> PermissionResult | None:
        """None if the editor's permission dialog is the best that it has."""
        editor, dialogs = self.view.editor, turn.state(_Dialogs)
        typed, dialogs.typed = dialogs.typed, None
        if typed and (choice := typed.answer.choice) and _is_asked_again(typed.question, asked):
            return _selecting(choice)
        needs_chat = editor.habits.hides_choices or editor.habits.picks_by_itself
        # An answer in other words needs a cancel, which would end them.
        if not needs_chat and dialogs.subagents and await self._subagents_work(turn.session):
            return None
        if editor.supports("elicitation", "form"):
            with contextlib.suppress(RpcError):
                answer = question.read_form(asked, await self.request(question.as_form(asked)))
                if not answer.words:
                    return _selecting(answer.choice)
                await self._spare_commands(turn, "Your answer")
                dialogs.written = _Answered(asked, answer)
                return self._leave(turn, asked, f"Answered: {answer.words}")
        if needs_chat:
            turn.session.state(_SessionState).in_chat = asked
            self.send(AgentMessageChunk(session_id=asked.session_id, text=question.as_text(asked)))
            # These editors send nothing while a turn is open, so it has to end.
            await self._spare_commands(turn, "The end of this turn")
            return self._leave(turn, asked, "Asked in the chat.")
        return None

    async def _spare_commands(self, turn: Turn, what: str) -> None:
        if running_commands(turn.session):
            self.tell(turn.session.id, f"{what} {_WAITS}")
        while running_commands(turn.session):
            await turn.session.state(_SessionState).changed.park()

    def _leave(self, turn: Turn, asked: RequestPermission, outcome: str) -> PermissionResult:
        """The kernel's question takes only a choice, so any other answer needs a new prompt."""
        self._close_call(turn, asked, "completed", outcome)
        turn.attempts[-1].stop("its question is answered by a message", by=self)
        return PermissionResult.cancelled()

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, state = self.turn, self.turn.session.state(_SessionState)
        dialogs = turn.state(_Dialogs)
        if _blocked(turn.session) or state.waiting.locked():
            request = await self._replace_dialogs(request)
        elif (asked := state.in_chat) and not request.command:
            dialogs.typed = _Answered(asked, question.read_text(asked, request.text))
            request = request.appending(question.note(asked, dialogs.typed.answer.choice))
        if request.command not in phrases.LOCAL_COMMANDS:
            state.in_chat = None

        result = await self._attempt(request, forward)
        while (written := dialogs.written) and not turn.cancelled:
            dialogs.written = None
            # The note goes first, so that an answer such as "/tmp" is no slash command.
            texts = (
                as_note(question.note(written.question, written.answer.choice)),
                written.answer.words,
            )
            reply = Prompt(session_id=request.session_id, prompt=list(map(ContentBlock.of, texts)))
            result = (await self._attempt(reply, forward)).plus_usage_of(result)
        if result.cancelled and turn.stopped_by(self):
            return attrs.evolve(result, stop_reason="end_turn")
        return result

    async def _replace_dialogs(self, request: Prompt) -> Prompt:
        """End the turns that wait at a dialog, and return the message with a note on each."""
        session, state = self.turn.session, self.turn.session.state(_SessionState)
        blocked: list[Turn] = []
        stops = phrases.is_stop_word(request.text)
        if stops or not (running_commands(session) or _started_subagents(session)):
            request, blocked = self._cancel_blocked(request)
        elif _blocked(session) and running_commands(session):
            self.tell(session.id, f"Your message {_WAITS}")
        with self.turn.until_cancelled():
            async with state.waiting:
                while _blocked(session) and running_commands(session):
                    await state.changed.park()
                if not blocked:
                    await self._spare_subagents(session)
                    request, blocked = self._cancel_blocked(request)
                for each in blocked:
                    await each.finished()
        return request

    async def _subagents_work(self, session: Session) -> bool:
        return await has_stored_work(session, self.view) is not False

    async def _spare_subagents(self, session: Session) -> None:
        """A subagent's end doesn't show while its parent waits, so the user has to decide."""
        if _started_subagents(session) and await self._subagents_work(session):
            self.tell(session.id, _SUBAGENTS_WAIT)
            while _blocked(session):
                await session.state(_SessionState).changed.park()

    @on
    def note_subagent(self, call: ToolCall) -> ToolCall:
        if starts_subagent(call) and (turn := self.session(call).turn):
            turn.state(_Dialogs).subagents.add(call.tool_call_id)
        return call

    def _cancel_blocked(self, request: Prompt) -> tuple[Prompt, list[Turn]]:
        blocked = _blocked(self.turn.session)
        if shown := [dialog for each in blocked for dialog in each.state(_Dialogs).open.values()]:
            what = "question" if is_question(shown[-1]) else "permission request"
            self.tell(request.session_id, f"Your message takes the place of the open {what}.")
            # The cancel goes first. Released alone, the model would carry on with no answer.
            for each in blocked:
                self.cancel(each)
            if not request.command:
                notes = (
                    question.note(d, question.read_text(d, request.text).choice) for d in shown
                )
                request = request.appending("\n".join(notes))
        return request, blocked

    async def _attempt(
        self, request: Prompt, forward: Forward[Prompt, PromptResult]
    ) -> PromptResult:
        turn, dialogs = self.turn, self.turn.state(_Dialogs)
        try:
            return await forward(request)
        finally:
            for scope, dialog in dialogs.open.items():
                scope.cancel()
                self._close_unanswered(turn, dialog)
            # The engine drops its connection when it hears of a question that it has given up.
            if dialogs.skipped and (turn.cancelled or dialogs.open or turn.stopped_by(self)):
                self.reopen(turn.session)
            dialogs.skipped = False

    @on
    def close_once(self, update: ToolCallUpdate) -> ToolCallUpdate | None:
        state = self.session(update).state(_SessionState)
        if update.finished:
            state.changed.unpark_all()
        if update.status and state.closed.pop(update.tool_call_id, False):
            # The kernel would call it "Rejected by user". Any other status is news.
            return None if update.status == "failed" else update
        return update

    def _close_unanswered(self, turn: Turn, dialog: RequestPermission) -> None:
        outcome = "Not answered." if is_question(dialog) else "Not approved, so it did not run."
        self._close_call(turn, dialog, "failed", outcome)

    def _close_call(
        self,
        turn: Turn,
        dialog: RequestPermission,
        status: Literal["completed", "failed"],
        outcome: str,
    ) -> None:
        turn.state(_Dialogs).skipped |= is_question(dialog)
        session, call_id = turn.session, dialog.tool_call.tool_call_id
        if (closed := session.state(_SessionState).closed).get(call_id) is False:
            closed[call_id] = True
            self.send(
                ToolCallUpdate(
                    session_id=session.id, tool_call_id=call_id, status=status, raw_output=outcome
                )
            )


def _blocked(session: Session) -> list[Turn]:
    return [each for each in session.turns if each.state(_Dialogs).open and not each.cancelled]


def _started_subagents(session: Session) -> bool:
    """Whether a turn that waits at a dialog has started one. One that is asked about has not."""
    return any(
        dialogs.subagents - {each.tool_call.tool_call_id for each in dialogs.open.values()}
        for dialogs in (turn.state(_Dialogs) for turn in _blocked(session))
    )


def _is_asked_again(earlier: RequestPermission, asked: RequestPermission) -> bool:
    """The kernel's own questions, such as whether to trust a workspace, return until answered.

    The model's are numbered. It has been told the answer, so one that it repeats is a new one.
    """
    same = earlier.tool_call.title == asked.tool_call.title and earlier.options == asked.options
    return same and not any(each.option_id.isdecimal() for each in asked.options)


def _selecting(choice: PermissionOption | None) -> PermissionResult:
    if choice is None:
        return PermissionResult.cancelled()
    return PermissionResult(outcome={"outcome": "selected", "optionId": choice.option_id})
