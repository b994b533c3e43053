"""Narrowing a session's built-in tools without losing the filter that the kernel has saved.

The kernel keeps one filter per session, and each new one replaces it. So ours is merged with
*theirs*: the editor's, or else the saved one. Theirs is recorded first, so that it can be put
back even after a kill. The record has a copy beside the kernel's file: without one, our filter
would pass for theirs once the state folder is deleted.
"""

import contextlib
import contextvars
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import attrs
import orjson

from agyproxy.acp.requests import OpenSession, OpenSessionResult
from agyproxy.acp.view import Session, View
from agyproxy.antigravity.home import conversations_dir
from agyproxy.antigravity.identity import is_kernel
from agyproxy.bus import JSON, Forward, RpcError
from agyproxy.paths import writing_whole
from agyproxy.records import SessionRecords

#: Where in `_meta` the kernel looks. Releases before 1.4 know only the second.
_META_KEYS = ("antigravity", "agy")
_LISTS = ("enabledTools", "disabledTools")
_RECORDS = SessionRecords("tool-filter")
_COPY = ".agyproxy-filter"


@attrs.frozen
class ToolFilter:
    """Which built-in tools a session has. The default leaves it all of them."""

    #: None stands for the kernel's usual set.
    enabled: frozenset[str] | None = None
    disabled: frozenset[str] = frozenset()

    def __and__(self, other: Self) -> "ToolFilter":
        """The filter that passes only what both pass."""
        lists = [each.enabled for each in (self, other) if each.enabled is not None]
        enabled = frozenset.intersection(*lists) if lists else None
        return ToolFilter(enabled, self.disabled | other.disabled)

    def passes(self, name: str) -> bool:
        return (self.enabled is None or name in self.enabled) and name not in self.disabled

    def to_json(self) -> JSON:
        # Google's SDK refuses both lists at once. An empty `disabledTools` clears a saved filter.
        if self.enabled is None:
            return {"disabledTools": sorted(self.disabled)}
        return {"enabledTools": sorted(self.enabled - self.disabled)}

    @classmethod
    def from_json(cls, data: object) -> Self | None:
        """Read `enabledTools` and `disabledTools`, in snake case too. None for anything else."""
        if data == []:  # Lua writes an empty table as either a list or an object.
            data = {}
        if not isinstance(data, dict):
            return None
        lists: dict[str, frozenset[str]] = {}
        for key, names in data.items():
            if names is None:
                continue
            which = key.lower().replace("_", "").removesuffix("tools")
            if which not in ("enabled", "disabled") or not _is_list(names):
                return None
            if not all(isinstance(name, str) for name in names):
                return None
            lists[which] = frozenset(names)
        return cls(lists.get("enabled"), lists.get("disabled", frozenset()))

    @classmethod
    def requested(cls, request: OpenSession) -> "ToolFilter | None":
        """The filter in a request, if it has one."""
        found = None
        for key in _META_KEYS:
            if isinstance(meta := request.meta.get(key), dict):
                lists = {name: meta[name] for name in _LISTS if _is_list(meta.get(name))}
                names = {name: list(map(str, each)) for name, each in lists.items()}
                if names and (asked := cls.from_json(names)):
                    found = asked & found if found else asked
        return found

    def put_in(self, request: OpenSession) -> OpenSession:
        meta = dict(request.meta)
        for key in _META_KEYS:
            old = meta[key] if isinstance(meta.get(key), dict) else {}
            meta[key] = {**{k: v for k, v in old.items() if k not in _LISTS}, **self.to_json()}
        return attrs.evolve(request, meta=meta)


NO_FILTER = ToolFilter()
#: Every session has this by default, so it earns no copy, and no refusal on a full disk.
_WITHOUT_WORKFLOWS = ToolFilter(disabled=frozenset({"run_workflow"}))


def _is_list(value: object) -> bool:
    return isinstance(value, list) or value == {}  # Lua may write an empty list as an object.


@attrs.define(eq=False, repr=False)
class _Opening:
    """One request, on its way past all the middleware that narrows tools."""

    request: OpenSession
    ours: ToolFilter = NO_FILTER
    #: None until it is needed, and if it can't be found out.
    theirs: ToolFilter | None = None
    #: Whether the kernel may still have an earlier filter of ours.
    recorded: bool = False


@attrs.define(eq=False, repr=False)
class _OwnFilter:
    """The filter that a session has without ours, for when the kernel's file can't be read."""

    theirs: ToolFilter | None = None


_opening = contextvars.ContextVar[_Opening]("opening")


class SavedFilters:
    """The filters of the kernel in `view`."""

    def __init__(self, view: View) -> None:
        self._view = view

    async def open(
        self,
        request: OpenSession,
        forward: Forward[OpenSession, OpenSessionResult],
        ours: ToolFilter,
    ) -> OpenSessionResult:
        """Forward `request`, with the session's tools narrowed by `ours` until it is next opened.

        Call this for every such request, with `NO_FILTER` too: that is what puts theirs back.
        Several middleware may. If theirs can't be found out it is left alone; see `replaceable`.
        """
        if opening := _opening.get(None):
            return await forward(self._narrow(opening, request, ours))
        session_id = request.session_id
        opening = _Opening(request, recorded=bool(session_id and self._record(session_id)))
        token = _opening.set(opening)
        try:
            result = await forward(self._narrow(opening, request, ours))
        finally:
            _opening.reset(token)
        self._opened(opening, request.opened_id(result))
        return result

    def replaceable(self, session: Session) -> bool:
        """Whether the session's own filter is known, without which `open` can't narrow it."""
        return bool(self.own(session))

    def own(self, session: Session) -> ToolFilter | None:
        """The filter that the session would have without ours."""
        return session.state(_OwnFilter).theirs or self._saved(session.id)

    @contextlib.contextmanager
    def keeping_theirs(self, session_id: str) -> Iterator[None]:
        """For a change of mode, at which the kernel saves the filter that it has in memory.

        If another window has opened the session since, that is an earlier filter of ours. Left
        unrecorded, it would pass for theirs, and plan mode's tools would stay off for good.
        """
        if not is_kernel(self._view.agent):
            yield
            return
        before, theirs = saved_meta(self._view, session_id), self._saved(session_id)
        yield
        after = saved_meta(self._view, session_id)
        if theirs and before and after and after.get("tool_filter") != before.get("tool_filter"):
            record = {"theirs": theirs.to_json(), "left": after.get("tool_filter")}
            with contextlib.suppress(RpcError):
                self._save(session_id, record, NO_FILTER)

    def forget(self, session_id: str) -> None:
        with contextlib.suppress(RpcError):
            _RECORDS.write(session_id, {})
        if copy := _file(self._view, session_id, _COPY):
            with contextlib.suppress(OSError):
                copy.unlink()

    def _record(self, session_id: str) -> JSON:
        return _read(_file(self._view, session_id, _COPY)) or _RECORDS.read(session_id)

    def _save(self, session_id: str, record: JSON, ours: ToolFilter) -> None:
        """Raises `RpcError` if a filter that the user would miss can't be recorded anywhere."""
        copy, missed = _file(self._view, session_id, _COPY), ours != _WITHOUT_WORKFLOWS
        copied = False
        with contextlib.suppress(OSError):
            if copy and copy.with_suffix(".meta").exists() and not self._view.replaying:
                if missed:
                    with writing_whole(copy) as file:
                        file.write(orjson.dumps(record))
                    copied = True
                elif "left" in record:  # The kernel no longer has the filter that earned the copy.
                    copy.unlink()
        try:
            _RECORDS.write(session_id, record)
        except RpcError:
            if missed and not (
                copied or self._record(session_id).get("theirs") == record["theirs"]
            ):
                raise

    def _narrow(self, opening: _Opening, request: OpenSession, ours: ToolFilter) -> OpenSession:
        opening.ours &= ours
        if opening.ours == NO_FILTER and not opening.recorded:
            return request
        if opening.theirs is None:
            opening.theirs = self._theirs(opening.request)
            if opening.theirs is None:
                return request
        if request.session_id and opening.ours != NO_FILTER:
            self._save(request.session_id, {"theirs": opening.theirs.to_json()}, opening.ours)
        return (opening.theirs & opening.ours).put_in(request)

    def _theirs(self, request: OpenSession) -> ToolFilter | None:
        if asked := ToolFilter.requested(request):
            return asked
        return self._saved(request.session_id) if request.session_id else NO_FILTER

    def _saved(self, session_id: str) -> ToolFilter | None:
        record, meta = self._record(session_id), saved_meta(self._view, session_id)
        now = meta and meta.get("tool_filter")
        # Compared as it is, so this holds whatever shape the kernel gives it. If it has changed,
        # another client has chosen a filter since we did.
        if record and (meta is None or record.get("left", now) == now):
            return ToolFilter.from_json(record.get("theirs"))
        if meta is not None and (saved := ToolFilter.from_json({} if now is None else now)):
            return saved
        session = self._view.sessions.get(session_id)
        return session.state(_OwnFilter).theirs if session and not record else None

    def _opened(self, opening: _Opening, session_id: str) -> None:
        request = opening.request
        known = (self._view.sessions.get(session_id) or Session(session_id)).state(_OwnFilter)
        if opening.theirs or opening.recorded or opening.ours != NO_FILTER:
            known.theirs = opening.theirs
        elif not request.session_id or ToolFilter.requested(request):
            known.theirs = self._theirs(request)
        if opening.theirs and opening.ours != NO_FILTER:
            meta = saved_meta(self._view, session_id)
            left = {"left": meta["tool_filter"]} if meta and meta.get("tool_filter") else {}
            self._save(session_id, {"theirs": opening.theirs.to_json(), **left}, opening.ours)
        elif opening.theirs:
            self.forget(session_id)


def saved_meta(view: View, session_id: str) -> JSON | None:
    """What the kernel has saved beside the session's database, if that can be read."""
    return _read(_file(view, session_id, ".meta"))


def replace_meta(view: View, session_id: str, meta: JSON) -> None:
    """Raises `OSError`. A running kernel may not notice the change."""
    if path := _file(view, session_id, ".meta"):
        with writing_whole(path) as file:
            file.write(orjson.dumps(meta))


def _file(view: View, session_id: str, suffix: str) -> Path | None:
    if not re.fullmatch(r"[\w-]+", session_id):
        return None
    return conversations_dir(view.launch.env) / f"{session_id}{suffix}"


def _read(path: Path | None) -> JSON | None:
    try:
        content = orjson.loads(path.read_bytes()) if path else None
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None
