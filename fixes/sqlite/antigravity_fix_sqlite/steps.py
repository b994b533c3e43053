"""The types of what `StorageFix.conversation` reads."""

from agyproxy.antigravity.conversation.steps import (
    UNFINISHED,
    Call,
    Status,
    Step,
    StepType,
    Subagent,
    Usage,
)

__all__ = ["UNFINISHED", "Call", "Status", "Step", "StepType", "Subagent", "Usage"]
