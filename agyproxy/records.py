"""What a fix remembers about a session from one run of agyproxy to the next."""

import json
import logging
from pathlib import Path

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.bus import JSON, Frame, RpcError
from agyproxy.paths import NoHomeError, private_dir, state_dir, writing_whole

log = logging.getLogger("agyproxy")

_VERSION = 1


class SessionRecords:
    """One small JSON object per session, in a private folder of the state directory.

    The calls block, so that no later message overtakes the one that is being handled: use them
    when a session opens or changes, not in each turn.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, session_id: str) -> JSON:
        """The record, or an empty one."""
        try:
            stored = json.loads(self._path(session_id).read_bytes())
        except (FileNotFoundError, NotADirectoryError, NoHomeError):
            return {}
        except (OSError, ValueError):
            stored = None
        if isinstance(stored, dict) and stored.pop("version", None) == _VERSION:
            return stored
        log.warning("Ignoring %s: it is damaged, or of another version.", self._path(session_id))
        return {}

    def write(self, session_id: str, record: JSON) -> None:
        """Replace the record in one step. An empty one leaves no file.

        If that fails, the old record stays, and an `RpcError` of the kind `not_saved` names the
        cause. So write before you act: left uncaught, the error refuses the request in hand.
        """
        try:
            path = self._path(session_id)
            if record:
                private_dir(path.parent)
                with writing_whole(path) as file:
                    file.write(Frame.of({"version": _VERSION, **record}).line)
            elif path.exists():
                path.unlink(missing_ok=True)
        except NoHomeError as error:
            if record:
                raise self._not_saved(str(error)) from None
        except OSError as error:
            cause = f"{state_dir()}: {error.strerror or error}. Free some space or mend the folder."
            raise self._not_saved(cause) from None

    def _not_saved(self, cause: str) -> RpcError:
        message = f"agyproxy can't save this session's settings ({self._folder}). {cause}"
        return RpcError(message, data={"kind": ErrorKind.NOT_SAVED})

    def _path(self, session_id: str) -> Path:
        import hashlib

        # An id is any text that the editor or the agent likes, so it can't be the file's name.
        name = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]
        return state_dir() / self._folder / f"{name}.json"
