"""When a refused attachment fails a later prompt too: restart, take it out, and try again."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path

import trio

from agyproxy import Exit, Forward, Prompt, PromptResult, Turn, on
from agyproxy.antigravity import FailureText, KernelFix, KernelReader
from agyproxy.antigravity.conversation import Conversation, UnreadableError

#: The HTTP codes that blame what a request holds. Other errors can pass by themselves.
_BAD_CONTENT = (400, 413, 415, 422)
#: Longer than a read of the database can take.
_SECONDS_TO_HOLD = 5
_WAITING = (
    "This session needs a repair, which will start when the other sessions' turns have ended."
)


class _Retry:
    """Of a turn."""

    #: The error that its prompt is sent again for.
    error: tuple[int, str] | None = None
    backup: Path | None = None


class _Cleared:
    """Of a session: the error that came back without its attachments, and so has another cause."""

    error: tuple[int, str] | None = None


class RefusedAttachments(KernelFix):
    def __init__(self) -> None:
        #: By session, what to do to its database once the engine has stopped.
        self._when_stopped: dict[str, Callable[[], str | None]] = {}

    @on
    def report(self, chunk: FailureText) -> FailureText | None:
        if chunk.failure.code not in _BAD_CONTENT:
            return chunk
        self.hold(chunk, at_most=_SECONDS_TO_HOLD)
        return None

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn = self.turn
        reader = turn.attempt().state(KernelReader)
        result = await forward(request)
        if reader.failure and reader.failure.code in _BAD_CONTENT:
            with turn.until_cancelled(), contextlib.suppress(UnreadableError):
                await self._look_for_refusal(turn)
            self.release(turn.session.id)
        return result

    async def _look_for_refusal(self, turn: Turn) -> None:
        from antigravity_fix_sqlite.attachments import refused, unanswered

        session, retry = turn.session, turn.state(_Retry)
        conversation = Conversation.find(session.id, self.view.launch.env)
        if not conversation or session.busy or not (prompts := await conversation.read(unanswered)):
            return
        path, last, cleared = conversation.path, prompts[-1], session.state(_Cleared)
        if backup := retry.backup:
            # With an attachment of its own, the prompt may have been refused in its turn.
            if last.error == retry.error and not last.rows[0].attachments:
                cleared.error = last.error
                self._when_stopped[session.id] = lambda: _put_back(path, backup)
                self.reopen(session, restart="to put a prompt back", patience=math.inf)
        elif refused(prompts) and last.error != cleared.error and not retry.error:
            retry.error = last.error
            self._when_stopped[session.id] = lambda: _take_out(path, turn)
            self.take(session.id)
            if self.view.attempts:
                self.tell(session.id, _WAITING)
            raise self.restart_first("to take a refused attachment out of a session")

    async def exited(self, exit: Exit) -> Exit:
        while self._when_stopped:
            session_id, change = self._when_stopped.popitem()
            if news := await trio.to_thread.run_sync(change):
                self.tell(session_id, news, "warning")
        return exit


def _take_out(path: Path, turn: Turn) -> str | None:
    from agyproxy.antigravity.conversation.titles import title_of
    from antigravity_fix_sqlite.attachments import take_out
    from antigravity_fix_sqlite.repair import NotWrittenError

    try:
        outcome = None if turn.cancelled else take_out(path)
    except NotWrittenError as error:
        return (
            "An attachment that Google refused makes every prompt in this session fail.\n"
            f"It could not be taken out: {error}. Close the session elsewhere, or start a new one."
        )
    if not outcome:
        return None
    retry = turn.state(_Retry)
    prompts, retry.backup = outcome
    names = ", ".join(
        f'"{title_of(each.text)}" ({", ".join(each.attachments)})' for each in prompts
    )
    return (
        "Google refused an attachment, and then your next prompt too.\n"
        f"Taken out of the conversation: {names}. Your last prompt is being sent again.\n"
        f"Backup: {retry.backup}"
    )


def _put_back(path: Path, backup: Path) -> str:
    from antigravity_fix_sqlite.attachments import put_back
    from antigravity_fix_sqlite.repair import NotWrittenError

    try:
        put_back(path, backup)
    except NotWrittenError as error:
        return f"The attachment was not the cause, but could not be put back.\n{error}"
    return "The attachment was not the cause, so it is back in the conversation."
