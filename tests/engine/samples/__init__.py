"""Databases that the real engine wrote, for tests that run without it.

`steps` is as the engine left it. Its prompts and settings were cut from the metadata tables.
"""

import contextlib
import shutil
from pathlib import Path

import apsw

from antigravity_fix_sqlite import conversations_dir

NAMES = ("chat", "tools", "interrupted", "tasks", "orphan-checkpoint")
SESSION = "11111111-2222-4333-8444-555555555555"


def install(name, session_id=SESSION):
    """Copy a sample to where the kernel would keep this session."""
    conversations_dir().mkdir(parents=True, exist_ok=True)
    sample = Path(__file__).with_name(f"{name}.db")
    return Path(shutil.copyfile(sample, conversations_dir() / f"{session_id}.db"))


def change(path, sql, bindings=None):
    with contextlib.closing(apsw.Connection(str(path))) as database:
        return database.execute(sql, bindings).fetchall()


def contents(path):
    """Every row of every table."""
    with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as database:
        tables = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        return {name: database.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables}


def story(updates):
    """A line for each message, and for each tool call with the status that it ends in."""
    speakers = {
        "user_message_chunk": "user",
        "agent_thought_chunk": "thought",
        "agent_message_chunk": "agent",
    }
    statuses = {
        update.get("toolCallId"): update["status"] for update in updates if "status" in update
    }
    lines = []
    for update in updates:
        if speaker := speakers.get(update["sessionUpdate"]):
            lines.append(f"{speaker}: {update['content']['text']}")
        elif update["sessionUpdate"] == "tool_call":
            lines.append(f"{statuses[update['toolCallId']]}: {update['toolCallId']}")
    return lines
