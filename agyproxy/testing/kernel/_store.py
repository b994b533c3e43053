"""What outlives a process: saved sessions and the chosen sign-in method."""

import json
import re
from pathlib import Path
from typing import Protocol

from ._pipes import Json
from ._steps import Ending


class Conversation(Protocol):
    def read(self) -> list[Json]: ...
    def write(self, step: Json) -> None: ...
    def model_called(self, usage: Json) -> None: ...
    def run_ended(self, ending: Ending) -> None: ...
    def close(self) -> None: ...


class MemoryConversation:
    def __init__(self) -> None:
        self._steps: dict[int, Json] = {}

    def read(self) -> list[Json]:
        return list(self._steps.values())

    def write(self, step: Json) -> None:
        self._steps[step["idx"]] = step

    def model_called(self, usage: Json) -> None:
        """Only a database has a table for this."""

    def run_ended(self, ending: Ending) -> None:
        """Only a database has a table for this."""

    def close(self) -> None:
        """Nothing is held open."""


class MemoryStore:
    def __init__(self) -> None:
        self._metas: dict[str, str] = {}
        self._conversations: dict[str, MemoryConversation] = {}
        self.auth_method: str | None = None

    def ids(self) -> list[str]:
        return list(self._metas)

    def meta(self, session_id: str) -> Json | None:
        return json.loads(self._metas[session_id]) if session_id in self._metas else None

    def save_meta(self, session_id: str, meta: Json) -> None:
        self._metas[session_id] = json.dumps(meta)

    def open(self, session_id: str, cwd: str) -> Conversation:
        return self._conversations.setdefault(session_id, MemoryConversation())


class DiskStore:
    def __init__(self, home: Path) -> None:
        self._settings = home / "antigravity-acp/settings.json"
        self._folder = home / "antigravity-acp/conversations"

    @property
    def auth_method(self) -> str | None:
        method: str | None = _read(self._settings).get("auth", {}).get("type")
        return method

    @auth_method.setter
    def auth_method(self, method: str | None) -> None:
        _write(self._settings, {"auth": {"type": method}} if method else {})

    def ids(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.db"))

    def meta(self, session_id: str) -> Json | None:
        if re.fullmatch(r"[\w-]{1,99}", session_id) and self._path(session_id, "db").exists():
            return _read(self._path(session_id, "meta"))
        return None

    def save_meta(self, session_id: str, meta: Json) -> None:
        _write(self._path(session_id, "meta"), meta)

    def open(self, session_id: str, cwd: str) -> Conversation:
        from ._database import Database

        path = self._path(session_id, "db")
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        return Database(path, cwd)

    def _path(self, session_id: str, extension: str) -> Path:
        return self._folder / f"{session_id}.{extension}"


def _read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _write(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps(content))
    draft.replace(path)
