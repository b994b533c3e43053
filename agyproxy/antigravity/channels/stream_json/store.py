"""What is kept of a session. `agy` itself neither lists nor replays a conversation."""

import contextlib
import datetime
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import attrs
import cattrs

from agyproxy import paths
from agyproxy.acp.requests import NOT_FOUND
from agyproxy.antigravity.channels.stream_json.cap import Cap
from agyproxy.antigravity.channels.stream_json.choices import Choices
from agyproxy.bus import JSON, RpcError

FORMAT = 1


@attrs.define
class Record:
    """A folder for each session, readable only by the user."""

    id: str
    cwd: str
    #: `agy`'s id, once the conversation has a step.
    conversation: str | None = None
    title: str | None = None
    updated_at: str | None = None
    choices: Choices = attrs.Factory(Choices)
    cap: Cap | None = None

    @classmethod
    def load(cls, id: str) -> Self:
        try:
            if not re.fullmatch(r"[0-9a-f-]{36}", id):
                raise FileNotFoundError
            data = json.loads((_root() / id / "session.json").read_bytes())
            if data["format"] != FORMAT:
                raise RpcError(f"Session {id} was saved by another version of agyproxy.")
            return cattrs.structure(data | {"id": id}, cls)
        except FileNotFoundError:
            message = f"There is no session {id!r} on the stream-json channel."
            raise RpcError(message, code=NOT_FOUND) from None
        except (OSError, ValueError, KeyError, TypeError, cattrs.BaseValidationError) as error:
            raise RpcError(f"Session {id} can't be read: {error}") from None

    @classmethod
    def all(cls) -> list[Self]:
        """The readable ones, newest first."""
        records = []
        for folder in _root().glob("*"):
            with contextlib.suppress(RpcError):
                records.append(cls.load(folder.name))
        return sorted(records, key=lambda record: record.updated_at or "", reverse=True)

    @property
    def folder(self) -> Path:
        return _root() / self.id

    @property
    def attachments(self) -> Path:
        return self.folder / "attachments"

    def save(self) -> None:
        self.updated_at = datetime.datetime.now(datetime.UTC).isoformat()
        with paths.writing_whole(paths.private_dir(self.folder) / "session.json") as file:
            file.write(json.dumps({"format": FORMAT, **attrs.asdict(self)}).encode())

    def delete(self) -> None:
        shutil.rmtree(self.folder)

    def attach(self, content: bytes, suffix: str) -> str:
        name = hashlib.sha256(content).hexdigest()[:16] + suffix
        file = paths.private_dir(self.attachments) / name
        with paths.writing_whole(file) as draft:
            draft.write(content)
        return str(file)

    def remember(self, updates: list[JSON]) -> None:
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


def _root() -> Path:
    return paths.state_dir() / "stream-json" / "sessions"
