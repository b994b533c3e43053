"""Repairing a session's database, at the moments when no engine has it open."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import trio

from agyproxy import (
    Forward,
    NewSession,
    OpenSession,
    OpenSessionResult,
    Place,
    UserError,
    on,
)
from agyproxy.antigravity import KernelFix, conversations_dir
from agyproxy.antigravity.conversation import Conversation, UnknownLayoutError, UnreadableError
from antigravity_fix_sqlite import ledger
from antigravity_fix_sqlite.clean_up import AutomaticCleanUp
from antigravity_fix_sqlite.refusals import RefusedAttachments

_News = tuple[str, Literal["info", "warning"]]


class StorageFix(KernelFix):
    """A fix that reads the databases of the kernel that it stands in front of."""

    def conversation(self, session_id: str) -> Conversation | None:
        """None unless the session has a database."""
        return Conversation.find(session_id, self.view.launch.env)


class SqliteFix(RefusedAttachments, AutomaticCleanUp, StorageFix):
    """Repair a session that a crash or a refused attachment has left unusable."""

    place = Place.SESSION + 1

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        if isinstance(request, NewSession):
            result = await forward(request)
            self._note(ledger.note_created, request.opened_id(result))
            return result
        session_id = request.session_id or ""
        self._note(ledger.note_used, session_id)
        news = None
        # While our own kernel works on a prompt, an unfinished checkpoint is no orphan.
        if (conversation := self.conversation(session_id)) and not self.session(session_id).busy:
            news = await trio.to_thread.run_sync(self._repair, conversation.path)
        try:
            return await forward(request)
        finally:
            if news:  # After the replay, where the user will look.
                self.tell(session_id, *news)

    def _note(self, note: Callable[[Path], None], session_id: str) -> None:
        if conversation := Conversation.of(session_id, conversations_dir(self.view.launch.env)):
            try:
                note(conversation.path)
            except (OSError, UserError) as error:
                self.log.warning("The list of agyproxy's sessions can't be written: %s", error)

    def _repair(self, path: Path) -> _News | None:
        from antigravity_fix_sqlite.repair import repair

        try:
            outcome = repair(path)
        except UnknownLayoutError as error:
            self.log.info("%s was not checked: %s", path.name, error)
            return None
        except UnreadableError as error:
            return (
                f"This session's database can't be checked, and was left as it is.\n{error}",
                "warning",
            )
        if outcome.backup:
            return f"Repaired {outcome.faults} in this session.\nBackup: {outcome.backup}", "info"
        if outcome.skipped:
            return (
                f"This session has {outcome.faults}, and its prompts may fail.\n"
                f"The repair was skipped: {outcome.skipped}. To try again, close the session "
                f"everywhere and run `agyproxy sessions repair {path.stem[:8]}`.",
                "warning",
            )
        return None
