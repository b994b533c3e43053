"""A session's folder: our record and history, beside the engine's database."""

import contextlib
import datetime
import logging
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import dig
from agyproxy.acp.updates import Update
from agyproxy.antigravity.channels.own_agent.store import SavedSession
from agyproxy.antigravity.conversation.steps import Status, StepType
from agyproxy.bus import JSON, RpcError

_DAYS_TO_KEEP_UNUSED = 7


@attrs.define
class Record(SavedSession):
    channel: ClassVar[str] = "engine"

    mode: str = "default"
    model: str = ""
    level: str = "default"
    #: The tokens in the model's context after the last reply.
    used: int = 0
    #: The mode that the model was last told of.
    told_mode: str = "default"
    #: If set, the session has these MCP tools, as server/tool, and no other tool.
    cap: list[str] | None = None
    #: The filter that it was last opened with. Only a fork inherits it, which no guard sees opened.
    tools: dict[str, list[str]] = attrs.Factory(dict)

    @classmethod
    def used_ones(cls) -> list[Self]:
        """Those that have had a prompt. Editors open many that never get one; old ones go."""
        records, now = cls.all(), datetime.datetime.now(datetime.UTC)
        oldest = (now - datetime.timedelta(days=_DAYS_TO_KEEP_UNUSED)).isoformat()
        for record in records:
            if not record.title and (record.updated_at or "") < oldest:
                shutil.rmtree(record.folder, ignore_errors=True)
        return [record for record in records if record.title]

    @classmethod
    def app_data(cls) -> Path:
        """The engine's own folder. The model may read it, so the sessions are not inside."""
        return cls.root().parent / "data"

    @property
    def database(self) -> Path:
        return self.folder / f"{self.id}.db"

    @property
    def notes(self) -> Path:
        """Where the engine keeps the model's notes and the logs of background commands."""
        return self.app_data() / "brain" / self.id

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. Two engines would overwrite each other's rows."""
        import apsw

        with contextlib.ExitStack() as stack:
            try:
                lock = apsw.Connection(str(self.folder / "lock"))
                stack.callback(lock.close)
                lock.execute("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").fetchall()
            except apsw.BusyError:
                message = "This session is in use in another window or program. Close it there."
                raise RpcError(message, data={"kind": ErrorKind.SESSION_IN_USE}) from None
            except apsw.Error as error:
                message = f"Can't write in {self.folder}: {error}."
                raise RpcError(message, data={"kind": ErrorKind.NOT_SAVED}) from None
            yield

    @property
    def in_use(self) -> bool:
        with contextlib.suppress(RpcError), self.held():
            return False
        return True

    @property
    def size(self) -> int:
        files = (file for folder in (self.folder, self.notes) for file in folder.rglob("*"))
        return sum(file.lstat().st_size for file in files if file.is_file())

    def erase(self) -> None:
        with self.held():
            shutil.rmtree(self.notes, ignore_errors=True)
        self.delete()

    def fork(self) -> Self:
        import apsw

        copy = attrs.evolve(self, id=str(uuid.uuid4()))
        copy.save()
        copy.remember(list(self.history()))
        if self.database.exists():
            with contextlib.closing(apsw.Connection(str(self.database))) as source:
                source.execute("VACUUM INTO ?", (str(copy.database),))
            with contextlib.closing(apsw.Connection(str(copy.database))) as database:
                # With the old ids in it, the engine answers a prompt with nothing.
                rename = "UPDATE trajectory_meta SET trajectory_id = :id, cascade_id = :id"
                database.execute(rename, {"id": copy.id})
        return copy

    def forget_prompts(self, count: int) -> None:
        """Take the last ones out of the database, with all that followed. No engine may run."""
        last = (
            f"SELECT idx FROM steps WHERE step_type = {StepType.USER} ORDER BY -idx LIMIT {count}"
        )
        with self.held():
            self._cut(f"SELECT min(idx) FROM ({last})")

    def count_prompts(self) -> int:
        query = f"SELECT count(*) FROM steps WHERE step_type = {StepType.USER}"
        return self._execute(query) or 0

    def forget_broken_summary(self) -> None:
        """One that failed would fail every later turn, and one that a kill cut short would make
        the engine drop old turns in place of compacting. The session must be `held`.
        """
        replied = f"SELECT coalesce(max(idx), 0) FROM steps WHERE step_type = {StepType.REPLY}"
        self._cut(
            f"SELECT min(idx) FROM steps WHERE step_type = {StepType.CHECKPOINT}"
            f" AND status IN ({Status.RUNNING}, {Status.ERROR}) AND idx > ({replied})"
        )

    def _cut(self, first: str) -> None:
        """Delete the steps from the one that this query names."""
        self._execute(f"DELETE FROM steps WHERE idx >= ({first})")

    def _execute(self, statement: str) -> int | None:
        import apsw

        try:
            with contextlib.closing(apsw.Connection(str(self.database))) as database:
                has_steps = database.table_exists("main", "steps")
                return database.execute(statement).get if has_steps else None
        except apsw.Error as error:
            raise RpcError(f"Can't use the session's database {self.database}: {error}.") from None

    def replay(self) -> Iterator[JSON]:
        """The history, in which a call that never ended has failed."""
        unfinished: dict[str, None] = {}
        for update in self.history():
            if update.get("status") in ("completed", "failed"):
                unfinished.pop(update["toolCallId"], None)
            elif "status" in update:
                unfinished[update["toolCallId"]] = None
            yield update
        for id in unfinished:
            yield {"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "failed"}


class Claim:
    """One engine's right to write a session. It is given up at rest, so that another window can
    go on with the session. This engine's memory of the conversation is then out of date.
    """

    def __init__(self, record: Record) -> None:
        self._record, self._name = record, ""
        self._lock: contextlib.ExitStack | None = None
        self.outdated = False

    def take(self) -> None:
        """Raises `RpcError` if another process is at work in the session."""
        if self._lock:
            return
        mark = self._record.folder / "writer"
        with contextlib.ExitStack() as lock:
            lock.enter_context(self._record.held())
            try:
                if not self._name:
                    self._name = uuid.uuid4().hex
                    mark.write_text(self._name)
                self.outdated = mark.read_text() != self._name
            except OSError as error:
                message = f"Can't write in {self._record.folder}: {error.strerror}."
                raise RpcError(message, data={"kind": ErrorKind.NOT_SAVED}) from None
            if not self.outdated:
                self._lock = lock.pop_all()

    def release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None


class Journal:
    """Writes what was shown to the history. The chunks of one message become one."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._unsaved: list[dict[str, Any]] = []

    def add(self, shown: Update) -> None:
        update = shown.to_params()["update"]
        last, text = self._unsaved[-1] if self._unsaved else {}, dig(update, "content", "text")
        same = all(last.get(key) == update.get(key) for key in ("sessionUpdate", "messageId"))
        if same and text and update["sessionUpdate"].startswith("agent_"):
            last["content"] = {"type": "text", "text": last["content"]["text"] + text}
        else:
            self._unsaved.append(dict(update))
        if "toolCallId" in update:
            self.write()

    def write(self) -> None:
        try:
            self._record.remember(self._unsaved)
        except OSError as error:
            logging.getLogger("agyproxy").warning("Can't save the session's history: %s", error)
        else:
            self._unsaved = []
