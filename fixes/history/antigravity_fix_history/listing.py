"""An entry of `session/list`, completed from its database."""

import contextlib
from datetime import UTC, datetime

from agyproxy import JSON
from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import StepType
from agyproxy.antigravity.conversation.titles import title_of

#: How many prompts to look at for one with any text.
_PROMPTS = 10


def is_complete(session: JSON) -> bool:
    return _has_title(session) and bool(session.get("updatedAt"))


def _has_title(session: JSON) -> bool:
    return session.get("title") not in (None, "", f"Session {session['sessionId'][:8]}")


def described(session: JSON, reader: Reader) -> JSON:
    entry = dict(session)
    titles = (title_of(step.text) for step in reader.steps(type=StepType.USER, limit=_PROMPTS))
    if not _has_title(session) and (title := next(filter(None, titles), None)):
        entry["title"] = title
    if not session.get("updatedAt") and (last := reader.last()) and last.created:
        with contextlib.suppress(ValueError, OverflowError, OSError):  # No date that exists.
            time = datetime.fromtimestamp(last.created, UTC)
            entry["updatedAt"] = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return entry
