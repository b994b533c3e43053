"""Read, repair and clean up Antigravity's conversation databases."""

from antigravity_fix_sqlite.conversation import Conversation, UnreadableError, conversations_dir

__all__ = ["Conversation", "UnreadableError", "conversations_dir"]
