"""Sorting what went wrong with an attempt by the remedy that it needs."""

import enum
from typing import NamedTuple, Self

from agyproxy import ErrorKind, RpcError
from agyproxy.antigravity import Failure, phrases


class Trouble(enum.Enum):
    #: The engine holds a database with an unfinished checkpoint, so it has to go.
    CHECKPOINT = enum.auto()
    #: The kernel has forgotten the session, or can't open it again.
    NO_SESSION = enum.auto()
    #: The engine is gone, or the kernel no longer listens to it.
    STUCK = enum.auto()
    #: The model or a server failed. A restart would do nothing about that.
    FAILED = enum.auto()


class Finding(NamedTuple):
    trouble: Trouble
    error: RpcError
    #: What happened, without advice.
    cause: str

    @classmethod
    def of_failure(cls, failure: Failure) -> Self:
        stuck = failure.kind in (ErrorKind.ENGINE_LOST, ErrorKind.HANG)
        trouble = Trouble.STUCK if stuck else Trouble.FAILED
        if stuck and phrases.CHECKPOINT in failure.text:
            trouble = Trouble.CHECKPOINT
        return cls(trouble, failure.to_error(), failure.summary)

    @classmethod
    def of_error(cls, error: RpcError) -> Self | None:
        # The errors of agyproxy have a kind, and may quote the log.
        if error.detail("kind"):
            return None
        details = str(error.detail("details") or error.message)
        if phrases.CHECKPOINT in details:
            return cls.of_failure(Failure(ErrorKind.ENGINE_LOST, details))
        return cls(Trouble.NO_SESSION, error, details) if "Session not found" in details else None

    def explained(self, remedy: str) -> RpcError:
        if self.trouble is Trouble.FAILED:
            return self.error
        known = self.error.data if isinstance(self.error.data, dict) else {}
        message = f"{self.cause}\n{remedy} Send a message to go on."
        return RpcError(message, data={"kind": ErrorKind.SESSION_LOST} | known)
