"""A conversation database, in the engine's layout."""

from contextlib import suppress
from pathlib import Path

import apsw
from google.protobuf.message import DecodeError

from ._payload import decode, encode
from ._pipes import Json
from ._steps import Ending

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
CREATE TABLE steps (idx integer PRIMARY KEY, step_type integer NOT NULL DEFAULT 0,
    status integer NOT NULL DEFAULT 0, has_subtrajectory numeric NOT NULL DEFAULT false,
    metadata blob, error_details blob, permissions blob, task_details blob, render_info blob,
    step_payload blob, step_format integer NOT NULL DEFAULT 0);
CREATE INDEX idx_steps_status ON steps(status);
CREATE INDEX idx_steps_step_type ON steps(step_type);
CREATE TABLE trajectory_meta (trajectory_id text PRIMARY KEY, cascade_id text,
    trajectory_type integer, source integer);
CREATE TABLE gen_metadata (idx integer PRIMARY KEY, data blob, size integer NOT NULL DEFAULT 0);
CREATE TABLE executor_metadata (idx integer PRIMARY KEY, data blob);
CREATE TABLE trajectory_metadata_blob (id text PRIMARY KEY DEFAULT 'main', data blob);
CREATE TABLE parent_references (idx integer PRIMARY KEY, data blob);
CREATE TABLE battle_mode_infos (idx integer PRIMARY KEY, data blob);
INSERT INTO trajectory_meta VALUES (:id, :id, 4, 0);
INSERT INTO trajectory_metadata_blob VALUES ('main', :workspace);
"""


class Database:
    """Stays open for as long as its session is live. A row that cannot be written is lost."""

    def __init__(self, path: Path, cwd: str) -> None:
        self._path = path
        self._workspace = encode("Trajectory", {"workspace": f"file://{cwd}"})
        self._connection = apsw.Connection(str(path))
        self._ready = False

    def read(self) -> list[Json]:
        """Type and status come from the payload: the engine ignores their columns."""
        query = "SELECT idx, step_payload FROM steps WHERE step_payload NOT NULL ORDER BY idx"
        # The engine waits for a lock. Taking it for an empty history would overwrite the real one.
        self._connection.set_busy_timeout(5000)
        try:
            rows = self._connection.execute(query).fetchall()
            return [
                {"idx": idx, "type": 0, "status": 0, "metadata": {}, **decode("Step", blob)}
                for idx, blob in rows
                if isinstance(blob, bytes)
            ]
        except (apsw.Error, DecodeError):
            return []
        finally:
            self._connection.set_busy_timeout(0)

    def write(self, step: Json) -> None:
        payload = encode("Step", {key: value for key, value in step.items() if key != "idx"})
        self._insert(
            "steps (idx, step_type, status, metadata, step_payload) VALUES (?, ?, ?, ?, ?)",
            step["idx"],
            int(step["type"]),
            int(step["status"]),
            encode("Metadata", step["metadata"]),
            payload,
        )

    def model_called(self, usage: Json) -> None:
        context = {"estimate": usage["input"] + usage["cached"], "limit": 256_000}
        data = encode("Generation", {"chat": {"usage": usage, "start": {"context": context}}})
        self._insert(f"gen_metadata VALUES ({_next('gen_metadata')}, ?, ?)", data, len(data))

    def run_ended(self, ending: Ending) -> None:
        data = encode("Execution", {"ending": ending})
        self._insert(f"executor_metadata VALUES ({_next('executor_metadata')}, ?)", data)

    def close(self) -> None:
        self._connection.close()

    def _insert(self, into: str, *values: int | bytes) -> None:
        with suppress(apsw.Error):
            if not self._ready:
                self._connection.execute("PRAGMA synchronous = OFF")
                if not self._connection.table_exists(None, "steps"):
                    names = {"id": self._path.stem, "workspace": self._workspace}
                    self._connection.execute(_TABLES, names).fetchall()
                self._ready = True
            self._connection.execute(f"INSERT OR REPLACE INTO {into}", values)


def _next(table: str) -> str:
    return f"(SELECT coalesce(max(idx) + 1, 0) FROM {table})"
