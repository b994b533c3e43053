"""Deleting old sessions by the limits that the user has set. Without one, nothing happens."""

import math
import time
from pathlib import Path

import attrs
import trio

from agyproxy import Forward, OpenSession, OpenSessionResult, UserError, on, option
from agyproxy.antigravity import KernelFix, conversations_dir

_DAY = 86400


class AutomaticCleanUp(KernelFix):
    """Cleans up in the background when a session has opened, at most once a day."""

    @attrs.frozen
    class Options:
        max_age_days: float = option(0, "Delete sessions that were unused this long; 0: never")
        max_sessions: int = option(0, "Delete the oldest sessions past this number; 0: never")
        max_size_mb: float = option(0, "Delete the oldest sessions past this size; 0: never")

    options: Options
    _cleaned_at = -math.inf

    @on
    async def clean_after_opening(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        limits, view = self.options, self.view
        wanted = limits.max_age_days or limits.max_sessions or limits.max_size_mb
        due = trio.current_time() > self._cleaned_at + _DAY
        if wanted and due and not (view.replaying or view.launch.remote):
            self._cleaned_at = trio.current_time()
            # By then the ledger has this session as in use, and the editor knows it.
            session_id = request.opened_id(result)
            forward.afterwards(lambda: self.start_soon(self._clean_up, session_id))
        return result

    async def _clean_up(self, session_id: str) -> None:
        folder = conversations_dir(self.view.launch.env)
        try:
            deleted = await trio.to_thread.run_sync(self._delete_expendable, folder)
        except (OSError, UserError) as error:
            self.log.warning("Old sessions can't be cleaned up: %s", error)
            return
        if deleted:
            news = f"Deleted {deleted} old session{'s' * (deleted > 1)}, as your limits ask."
            self.log.info("%s", news)
            if session_id in self.view.sessions:
                self.tell(session_id, news)

    def _delete_expendable(self, folder: Path) -> int:
        import apsw

        from agyproxy.antigravity.conversation.files import InUseError
        from antigravity_fix_sqlite import store

        limits, sessions, deleted = self.options, [], 0
        for session in store.our_sessions(folder):
            trio.from_thread.check_cancelled()
            sessions.append(session)
        for session in store.expendable(
            sessions,
            unused_since=time.time() - limits.max_age_days * _DAY if limits.max_age_days else None,
            budget=round(limits.max_size_mb * 1_000_000) if limits.max_size_mb else None,
            count=limits.max_sessions or None,
        ):
            trio.from_thread.check_cancelled()
            try:
                store.delete(session)
                deleted += 1
            except (InUseError, OSError, apsw.Error) as error:
                self.log.info("Session %s was not deleted: %r", session.id, error)
        return deleted
