"""Ids for the messages of one session."""

import os

from agyproxy import TextChunk


class Messages:
    """A message is a run of chunks of one kind, until `end` is called."""

    def __init__(self) -> None:
        # Random, because an editor that resumes a session keeps the ids of an earlier process.
        digits = os.urandom(9).hex()
        self._prefix = f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-8{digits[15:]}-"
        self.count = 0
        #: The kind and the id of the message that is being shown.
        self.tag: str | None = None
        self.id = ""

    def identify(self, chunk: TextChunk) -> TextChunk:
        if chunk.tag != self.tag:
            self.count += 1
            self.tag, self.id = chunk.tag, f"{self._prefix}{self.count:012x}"
        if chunk.message_id is None:
            return chunk.in_message(self.id)
        self.id = chunk.message_id
        return chunk

    def end(self) -> None:
        self.tag = None
