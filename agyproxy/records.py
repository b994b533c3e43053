"""What a fix remembers about a session from one run of agyproxy to the next."""

import logging
from pathlib import Path

import orjson

from agyproxy.bus import JSON
from agyproxy.paths import NoHomeError, private_dir, state_dir, writing_whole

log = logging.getLogger("agyproxy")

_VERSION = 1


class SessionRecords:
    """One small JSON object per session, in a private folder of the state directory.

    The calls block, so that no later message overtakes the one that is being handled: use them
    when a session opens or changes, not in each turn. A disk that fails is logged, and acts as if
    it held no record.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, session_id: str) -> JSON:
        """The record, or an empty one."""
        try:
            stored = orjson.loads(self._path(session_id).read_bytes())
        except (FileNotFoundError, NoHomeError):
            return {}
        except (OSError, ValueError):
            stored = None
        if isinstance(stored, dict) and stored.pop("version", None) == _VERSION:
            return stored
        log.warning("Ignoring %s: it is damaged, or of another version.", self._path(session_id))
        return {}

    def write(self, session_id: str, record: JSON) -> None:
        """Replace the record in one step. An empty one leaves no file."""
        try:
            path = self._path(session_id)
            if not record:
                path.unlink(missing_ok=True)
                return
            private_dir(path.parent)
            with writing_whole(path) as file:
                file.write(orjson.dumps({"version": _VERSION, **record}))
        except (OSError, NoHomeError, orjson.JSONEncodeError) as error:
            log.warning("Can't save a session's %s: %s", self._folder, error)

    def _path(self, session_id: str) -> Path:
        import hashlib

        # An id is any text that the editor or the agent likes, so it can't be the file's name.
        name = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]
        return state_dir() / self._folder / f"{name}.json"
