"""What is kept of a session. `agy` itself neither lists nor replays a conversation."""

import hashlib
from pathlib import Path
from typing import ClassVar

import attrs

from agyproxy import paths
from agyproxy.antigravity.channels.own_agent.store import SavedSession
from agyproxy.antigravity.channels.stream_json.cap import Cap
from agyproxy.antigravity.channels.stream_json.choices import Choices


@attrs.define
class Record(SavedSession):
    channel: ClassVar[str] = "stream-json"

    #: `agy`'s id, once the conversation has a step.
    conversation: str | None = None
    choices: Choices = attrs.Factory(Choices)
    cap: Cap | None = None

    @property
    def attachments(self) -> Path:
        return self.folder / "attachments"

    def attach(self, content: bytes, suffix: str) -> str:
        name = hashlib.sha256(content).hexdigest()[:16] + suffix
        file = paths.private_dir(self.attachments) / name
        with paths.writing_whole(file) as draft:
            draft.write(content)
        return str(file)
