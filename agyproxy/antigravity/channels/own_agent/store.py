"""What is kept of a session, so that it can be listed and replayed."""

import contextlib
import datetime
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar, Self

import attrs

from agyproxy import paths
from agyproxy.acp.requests import NOT_FOUND
from agyproxy.bus import JSON, RpcError

FORMAT = 1


@attrs.define
class SavedSession:
    """A folder for each session, readable only by the user. A channel adds its own fields."""

    channel: ClassVar[str]

    id: str
    cwd: str
    title: str | None = None
    updated_at: str | None = None

    @classmethod
    def root(cls) -> Path:
        return paths.state_dir() / cls.channel / "sessions"

    @classmethod
    def load(cls, id: str) -> Self:
        import cattrs

        try:
            if not re.fullmatch(r"[0-9a-f-]{36}", id):
                raise FileNotFoundError
            data = json.loads((cls.root() / id / "session.json").read_bytes())
            if data["format"] != FORMAT:
                raise RpcError(f"Session {id} was saved by another version of agyproxy.")
            return cattrs.structure(data | {"id": id}, cls)
        except FileNotFoundError:
            message = f"There is no session {id!r} on the {cls.channel} channel."
            raise RpcError(message, code=NOT_FOUND) from None
        except (OSError, ValueError, KeyError, TypeError, cattrs.BaseValidationError) as error:
            raise RpcError(f"Session {id} can't be read: {error}") from None

    @classmethod
    def all(cls) -> list[Self]:
        """The readable ones, newest first."""
        records = []
        for folder in cls.root().glob("*"):
            with contextlib.suppress(RpcError):
                records.append(cls.load(folder.name))
        return sorted(records, key=lambda record: record.updated_at or "", reverse=True)

    @property
    def folder(self) -> Path:
        return self.root() / self.id

    @property
    def listing(self) -> JSON:
        """Its entry in the answer to `session/list`."""
        named = {"sessionId": self.id, "cwd": self.cwd, "title": self.title}
        return named | {"updatedAt": self.updated_at}

    def save(self) -> None:
        self.updated_at = datetime.datetime.now(datetime.UTC).isoformat()
        with paths.writing_whole(paths.private_dir(self.folder) / "session.json") as file:
            file.write(json.dumps({"format": FORMAT, **attrs.asdict(self)}).encode())

    def delete(self) -> None:
        shutil.rmtree(self.folder)

    def remember(self, updates: Iterable[JSON]) -> None:
        # The line break comes first, so a line that a kill cut short spoils no other.
        with (self.folder / "history.jsonl").open("a", encoding="utf-8") as file:
            file.writelines("\n" + json.dumps(update) for update in updates)

    def history(self) -> Iterator[JSON]:
        with contextlib.suppress(FileNotFoundError), open(self.folder / "history.jsonl", "rb") as f:
            for line in f:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue
