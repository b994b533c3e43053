"""What the kernel says in the model's voice, marked as its own.

Each is an `AgentMessageChunk` with the bytes that arrived, so it passes unchanged unless a handler
asks for its class.
"""

from typing import Self

from agyproxy.acp.updates import AgentMessageChunk
from agyproxy.antigravity.failures import Failure


class KernelText(AgentMessageChunk):
    """Any text that is known not to be the model's."""

    @classmethod
    def marking(cls, chunk: AgentMessageChunk, **members: object) -> Self:
        marked = object.__new__(cls)
        vars(marked).update(vars(chunk), **members)
        return marked


class CancelEcho(KernelText):
    """The kernel's remark on a cancel, such as "context canceled"."""


class Retrying(KernelText):
    """The model's server failed, and the engine tries again."""

    failure: Failure


class EmptyOutput(KernelText):
    """The model gave neither text nor a tool call, and the engine asks it again, without limit.

    If only the log says so, `text` is empty, and the handler should drop it.
    """

    #: How many there have been in this attempt since the last reply text or tool call.
    in_a_row: int


class FailureText(KernelText):
    """The report of a failed attempt. The answer follows at once, if the kernel gives one."""

    failure: Failure
