"""Which guards of a chain watch a session."""

from typing import ClassVar

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.middleware import Middleware
from agyproxy.acp.view import Session
from agyproxy.bus import RpcError


class Rule(Middleware):
    """What the stages that keep an agent asking need to know of a `ToolGuard`."""

    #: The subject of what the user is told: "Plan mode".
    rule: str = "A guard"
    #: Whether it has the stream-json agent keep its rule. That agent never asks.
    holds_on_stream_json: ClassVar[bool] = False

    def watches(self, session: Session) -> bool:
        """Whether anything is forbidden in this session."""
        return True

    def forked(self, parent: Session, child: Session) -> None:
        """Give a fork what you keep for the session that it was made from."""

    def refusal(self, what: str) -> RpcError:
        """The error that says "`rule` `what`."."""
        return RpcError(f"{self.rule} {what}.", data={"kind": ErrorKind.POLICY})


def rules_in(position: Middleware) -> list[Rule]:
    return [each for each in position._supervisor.all_of(Rule) if each._stage.active]


def guards_of(position: Middleware, session: Session) -> list[Rule]:
    """The guards in the same chain as `position` that watch this session."""
    return [each for each in rules_in(position) if each.watches(session)]


def is_guarded(position: Middleware, session: Session) -> bool:
    return bool(guards_of(position, session))
