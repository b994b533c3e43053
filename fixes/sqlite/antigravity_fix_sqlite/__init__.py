"""Read, repair and clean up Antigravity's conversation databases."""

from agyproxy.antigravity import conversations_dir
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from antigravity_fix_sqlite.middleware import SqliteFix, StorageFix

__all__ = ["Conversation", "SqliteFix", "StorageFix", "UnreadableError", "conversations_dir"]
