"""The engine's numbers for the rows of a conversation.

A step is a dict with the field names of `_payload.SCHEMA`, plus its `idx`.
"""

from enum import IntEnum


class Kind(IntEnum):
    CODE_ACTION = 5
    VIEW_FILE = 8
    USER_INPUT = 14
    REPLY = 15
    ERROR = 17
    RUN_COMMAND = 21
    CHECKPOINT = 23
    MCP_TOOL = 38
    SYSTEM_MESSAGE = 101
    SUBAGENT = 127
    GENERIC = 132
    QUESTION = 138


class Status(IntEnum):
    RUNNING = 2
    DONE = 3
    CANCELED = 6
    ERROR = 7
    GENERATING = 8
    WAITING = 9


class Source(IntEnum):
    MODEL = 2
    USER = 4
    SYSTEM = 5


class Ending(IntEnum):
    """How a run of the agent loop ended."""

    ERROR = 1
    CANCELED = 2
    NORMAL = 4


class Stop(IntEnum):
    NORMAL = 2
    CLIENT_CANCELED = 16
