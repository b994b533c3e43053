"""The reader, for `loops`."""

from agyproxy.antigravity.conversation.reader import Reader

__all__ = ["Reader"]
