"""Which of the kernel's calls the editor itself has carried out."""

import collections
import os

from agyproxy import Session, ToolCallFields
from antigravity_fix_tool_calls.titles import path_of

#: A call's kind, "read" or "edit", and its file.
_Access = tuple[str | None, str]


class EditorFiles:
    """Pairs a session's calls with its `fs/` requests.

    A request names no call, and can arrive before it. So the nth request to read or write a file
    is taken to belong to the nth call that has started to do that.
    """

    def __init__(self) -> None:
        self._started: dict[str, _Access] = {}
        self._answers = collections.defaultdict[_Access, list[bool]](list)

    def started(self, session: Session, call: ToolCallFields) -> None:
        if path := path_of(call):
            self._started.setdefault(call.tool_call_id, _access(session, call.kind, path))

    def answered(self, session: Session, kind: str, path: str, *, served: bool) -> None:
        self._answers[_access(session, kind, path)].append(served)

    def ended(self, call_id: str) -> bool:
        """Forget a call. True if the editor has served it."""
        if (access := self._started.get(call_id)) is None:
            return False
        position = [id for id, other in self._started.items() if other == access].index(call_id)
        del self._started[call_id]
        answers = self._answers.get(access, [])
        return position < len(answers) and answers.pop(position)


def _access(session: Session, kind: str | None, path: str) -> _Access:
    return kind, os.path.normpath(os.path.join(session.cwd or "", path))
