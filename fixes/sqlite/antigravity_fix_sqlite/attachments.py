"""Taking a prompt whose attachment Google refuses out of a conversation. All of this blocks.

The engine sends the whole conversation with each prompt, so one refused attachment fails them all.
"""

import contextlib
import re
from pathlib import Path

import apsw
import attrs

from agyproxy.antigravity.conversation.reader import Reader
from agyproxy.antigravity.conversation.steps import Step, StepType
from antigravity_fix_sqlite.backups import back_up
from antigravity_fix_sqlite.repair import check_writable, delete_metadata, find_faults, writing


@attrs.frozen
class Unanswered:
    """The rows of a prompt to which the model has said nothing, the prompt's own first."""

    rows: list[Step]

    @property
    def error(self) -> tuple[int, str] | None:
        """The HTTP code and the text, less the counts and ids that differ from call to call."""
        last = self.rows[-1]
        text = re.sub(r"\w+", lambda word: word[0] if word[0].isalpha() else "", last.error)
        return (last.http_code, text) if last.type == StepType.ERROR else None


def unanswered(reader: Reader) -> list[Unanswered]:
    """The prompts since the model's last output, oldest first."""
    prompts: list[Unanswered] = []
    rows: list[Step] = []
    for step in reader.steps(backwards=True):
        rows.insert(0, step)
        # Engine 0.1.16 stores an empty reply before the error.
        empty = step.type in (StepType.ERROR, StepType.REPLY) and step.decoded
        if step.type == StepType.USER:
            prompts.insert(0, Unanswered(rows))
            rows = []
        elif not empty or step.text or step.thought or step.calls or step.call:
            break
    return prompts


def refused(prompts: list[Unanswered]) -> list[Unanswered]:
    """The earlier prompts that have an attachment, and failed as the last one did."""
    error = prompts[-1].error if prompts else None
    return [
        each for each in prompts[:-1] if error and each.error == error and each.rows[0].attachments
    ]


def take_out(path: Path) -> tuple[list[Step], Path] | None:
    """Delete the `refused` prompts, and the last prompt, which is about to be sent again.

    Returns the refused prompts and the backup. Raises `NotWrittenError`.
    """
    with writing(path) as database:
        reader = Reader(database)
        prompts = unanswered(reader)
        if not (culprits := refused(prompts)):
            return None
        check_writable(database, reader)
        backup, start = back_up(database, path.stem), culprits[0].rows[0].idx
        with database:
            delete_metadata(database, find_faults(reader, end=start))
            gone = [(row.idx,) for each in (*culprits, prompts[-1]) for row in each.rows]
            database.executemany("DELETE FROM steps WHERE idx = ?", gone)
            # The engine numbers a new row by counting, and would overwrite those behind a gap.
            kept = database.execute("SELECT idx FROM steps WHERE idx > ? ORDER BY idx", (start,))
            moves = [(new, old) for new, (old,) in enumerate(kept, start)]
            database.executemany("UPDATE steps SET idx = ? WHERE idx = ?", moves)
        return [each.rows[0] for each in culprits], backup


def put_back(path: Path, backup: Path) -> None:
    """Make the database what it was before `take_out`. Raises `NotWrittenError`."""
    with (
        writing(path) as database,
        contextlib.closing(apsw.Connection(str(backup), apsw.SQLITE_OPEN_READWRITE)) as copy,
        database.backup("main", copy, "main") as restore,
    ):
        restore.step()
