"""Finding and mending what an interrupted engine leaves in its database."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import apsw
import attrs
from google.protobuf.message import DecodeError

from agyproxy.antigravity.conversation import UnreadableError
from agyproxy.antigravity.conversation.files import InUseError, open_alone
from agyproxy.antigravity.conversation.reader import BUSY_SECONDS, Reader, open_reader
from agyproxy.antigravity.conversation.schema import GenerationBlob, RunBlob, StepBlob
from agyproxy.antigravity.conversation.steps import UNFINISHED, Status, StepType
from agyproxy.errors import UserError
from antigravity_fix_sqlite.backups import back_up

_STATUS_TAG = 0x20  # Field 4, a varint.


class NotWrittenError(Exception):
    """A database was left as it is. The text is the reason."""


@attrs.frozen
class Faults:
    """The `idx` of each row that needs repair, by table."""

    checkpoints: tuple[int, ...] = ()
    generations: tuple[int, ...] = ()
    runs: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.checkpoints or self.generations or self.runs)

    def __str__(self) -> str:
        found = ["an interrupted compaction"] if self.checkpoints else []
        if self.generations or self.runs:
            found.append("records of steps that don't exist")
        return " and ".join(found)


@attrs.frozen
class Outcome:
    faults: Faults
    backup: Path | None = None
    """Set if the faults were repaired."""
    skipped: str = ""
    """If they were not, the reason."""


def find_faults(reader: Reader, end: int | None = None) -> Faults:
    """In a database that an engine is using, these may just be work in progress.

    With `end`, the steps from that `idx` on count as missing.
    """
    if end is None:
        end = last.idx + 1 if (last := reader.last()) else 0
    checkpoints = reader.steps(type=StepType.CHECKPOINT)
    generations = reader.metadata("gen_metadata", GenerationBlob)
    runs = reader.metadata("executor_metadata", RunBlob)
    return Faults(
        tuple(step.idx for step in checkpoints if step.decoded and step.status in UNFINISHED),
        tuple(
            idx
            for idx, blob in generations
            if max(blob.call.context.first_step, min(blob.steps, default=0)) >= end
        ),
        tuple(idx for idx, blob in runs if blob.last_step >= end),
    )


def repair(path: Path) -> Outcome:
    """Repair the database in one transaction, or leave it as it is. This blocks.

    A healthy one is only ever opened for reading. Raises `UnreadableError` if there is no telling.
    """
    with open_reader(path) as reader:
        faults = find_faults(reader)
    if not faults:
        return Outcome(faults)
    try:
        with writing(path) as database:
            return _repair_alone(database, path.stem)
    except NotWrittenError as error:
        return Outcome(faults, skipped=str(error))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[apsw.Connection]:
    """The only connection to a database. Whatever goes wrong raises `NotWrittenError`."""
    if path.is_symlink():
        raise NotWrittenError("its database is a link to another file")
    try:
        # An engine that was killed a moment ago may not be gone yet.
        with open_alone(path, patience=BUSY_SECONDS) as database:
            yield database
            if database.total_changes():
                database.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
    except InUseError:
        raise NotWrittenError("another program has its database open") from None
    except (apsw.Error, OSError, UnreadableError, UserError) as error:
        raise NotWrittenError(str(error)) from error


def check_writable(database: apsw.Connection, reader: Reader) -> None:
    if not {"idx", "status"} <= reader.columns("steps") or database.pragma("user_version") > 1:
        raise UnreadableError("its database has an unknown layout")
    if database.pragma("quick_check") != "ok":
        raise UnreadableError("its database is damaged")


def delete_metadata(database: apsw.Connection, faults: Faults) -> None:
    for table, rows in ("gen_metadata", faults.generations), ("executor_metadata", faults.runs):
        for idx in rows:
            database.execute(f"DELETE FROM {table} WHERE idx = ?", (idx,))


def _repair_alone(database: apsw.Connection, session_id: str) -> Outcome:
    reader = Reader(database)
    if not (faults := find_faults(reader)):  # It was work in progress after all.
        return Outcome(faults)
    check_writable(database, reader)
    backup = back_up(database, session_id)
    with database:
        for idx in faults.checkpoints:
            payload = database.execute("SELECT step_payload FROM steps WHERE idx = ?", (idx,)).get
            database.execute(
                "UPDATE steps SET status = ?, step_payload = ? WHERE idx = ?",
                (Status.CANCELED, with_status(payload, Status.CANCELED), idx),
            )
        delete_metadata(database, faults)
    return Outcome(faults, backup)


def with_status(payload: bytes, status: Status) -> bytes:
    """Change the one byte of a step that is its status. Encoding it anew would reorder fields."""
    field = bytes([_STATUS_TAG, StepBlob.FromString(payload).status & 0x7F])
    start = -1
    while (start := payload.find(field, start + 1)) >= 0:
        patched = payload[: start + 1] + bytes([status]) + payload[start + 2 :]
        with contextlib.suppress(DecodeError):  # Those two bytes can also lie within another field.
            if StepBlob.FromString(patched).status == status:
                return patched
    raise UnreadableError("its database has an unknown layout")
