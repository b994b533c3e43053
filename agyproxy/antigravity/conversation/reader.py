"""Blocking, read-only access to one conversation database."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import apsw
from google.protobuf.message import DecodeError

from agyproxy.antigravity.conversation import UnknownLayoutError, UnreadableError
from agyproxy.antigravity.conversation.decode import decode_step
from agyproxy.antigravity.conversation.schema import GenerationBlob
from agyproxy.antigravity.conversation.steps import Step, StepType

BUSY_SECONDS = 2
# The engine creates its tables one by one, so these can exist a moment before `steps` does.
_ENGINE_TABLES = {"trajectory_meta", "trajectory_metadata_blob", "gen_metadata"}
_ENGINE_TABLES |= {"executor_metadata", "parent_references", "battle_mode_infos"}


class Reader:
    """Typed queries on a connection. Rows are decoded one at a time, as they are iterated."""

    def __init__(self, database: apsw.Connection) -> None:
        self._database = database
        columns = self.columns("steps")
        self._empty = not columns
        if columns and "step_payload" not in columns:
            raise UnknownLayoutError("its steps table has an unknown layout")
        if not columns and not set(_tables(database)) <= _ENGINE_TABLES:
            raise UnknownLayoutError("it has no steps table")
        self._idx = next((name for name in ("idx", "step_index") if name in columns), "rowid")
        self._type, self._status, self._format = (
            name if name in columns else "0" for name in ("step_type", "status", "step_format")
        )

    def columns(self, table: str) -> set[str]:
        """Empty if there is no such table."""
        rows = self._database.execute("SELECT name FROM pragma_table_info(?)", (table,))
        return {name for (name,) in rows}

    def steps(
        self, *, after: int = -1, limit: int = -1, type: int | None = None, backwards: bool = False
    ) -> Iterator[Step]:
        """Up to `limit` of the steps whose `idx` is above `after`."""
        if self._empty or limit == 0:
            return
        narrowed = type is not None and self._type != "0"
        rows = self._database.execute(
            f"SELECT {self._idx}, {self._type}, {self._status},"
            f" iif({self._format}, NULL, step_payload) FROM steps WHERE {self._idx} > :after"
            f" {f'AND {self._type} = :type' if narrowed else ''}"
            f" ORDER BY {self._idx} {'DESC' if backwards else 'ASC'}",
            {"after": after, "type": type},
        )
        for row in rows:
            step = decode_step(*row)
            if type is None or step.type == type:
                yield step
                if (limit := limit - 1) == 0:
                    return

    def first(self, type: int | None = None) -> Step | None:
        return next(self.steps(type=type), None)

    def last(self, type: int | None = None) -> Step | None:
        return next(self.steps(type=type, backwards=True), None)

    def last_model(self) -> str:
        """The model that the latest of the last few replies names, if any."""
        replies = self.steps(type=StepType.REPLY, backwards=True, limit=20)
        return next((step.model for step in replies if step.model), "")

    def context_limit(self) -> int:
        """The size in tokens at which the engine compacts this conversation, or 0."""
        _, newest = next(self.metadata("gen_metadata", GenerationBlob), (0, GenerationBlob()))
        return int(newest.call.context.tokens.limit)

    def metadata(self, table: str, blob_class: Any) -> Iterator[tuple[int, Any]]:
        """The rows of a metadata table that can be decoded, newest first."""
        if {"idx", "data"} <= self.columns(table):
            rows = self._database.execute(f"SELECT idx, data FROM {table} ORDER BY idx DESC")
            for idx, data in rows:
                with contextlib.suppress(DecodeError, TypeError):
                    yield idx, blob_class.FromString(data)


def _tables(database: apsw.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT tbl_name FROM sqlite_schema")]


def _has_log(path: Path) -> bool:
    real = os.path.realpath(path)
    return os.path.exists(f"{real}-wal") or os.path.exists(f"{real}-journal")


@contextlib.contextmanager
def open_reader(path: Path, *, at_rest: bool | None = None) -> Iterator[Reader]:
    """One snapshot, including the rows that are still in the write-ahead log.

    The kernel starts a session with a 0-byte file, so that, like no file, is an empty conversation.
    A database with no log is `at_rest`, which a caller may have seen already. It is read without
    locks, which would leave two side files. An engine that starts meanwhile writes to a new log.
    """
    try:
        if not path.is_file():
            name = ":memory:"
        elif at_rest or (at_rest is None and not _has_log(path)):
            # `as_uri` would make a Windows share the URI's host, which SQLite refuses.
            name = f"file:{quote(os.fsencode(path.absolute()), safe='')}?immutable=1"
        else:
            name = str(path.absolute())
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        with contextlib.closing(apsw.Connection(name, flags)) as database:
            database.set_busy_timeout(BUSY_SECONDS * 1000)
            database.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # That would ask for a lock.
            database.execute("BEGIN")
            yield Reader(database)
    except (apsw.Error, OSError) as error:
        raise UnreadableError(str(error)) from error
