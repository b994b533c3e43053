"""The base class of middleware for ACP."""

import contextlib
import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, TypeVar

from agyproxy import bus
from agyproxy.acp.requests import Cancel, Prompt
from agyproxy.acp.turns import Turn, current_turn, taking_turn
from agyproxy.acp.updates import Notice
from agyproxy.acp.view import Session, View
from agyproxy.transports.launch import Launch

if TYPE_CHECKING:
    from agyproxy.acp.settings import SessionSettings
    from agyproxy.acp.supervisor import Exit, Supervisor

_Result = TypeVar("_Result")

RESTART_FIRST = "restart_first"


class Place(enum.IntEnum):
    """The stretches of the chain, from the editor to the agent.

    The fixes stand one step inside their place, as in `Place.QUEUE + 1` or `Place.AGENT - 1`. So
    middleware in a plain place meets the same traffic, whatever it is called.
    """

    #: Has the last word on what the editor sees.
    EDITOR = 10
    #: Decides when a prompt may start.
    QUEUE = 20
    #: Works on a running turn, and sees each of the user's prompts once. The default.
    TURN = 30
    #: Prompts the agent again within a turn, or has to see such follow-ups.
    FOLLOW_UP = 35
    #: Makes each prompt end, and end truthfully, for those nearer to the editor.
    OUTCOME = 40
    RECOVERY = 50
    #: Sets sessions up. It also sees the requests that restore them after a restart.
    SESSION = 60
    #: Has the last word on what the agent gets.
    AGENT = 70


class _InSession(Protocol):
    @property
    def session_id(self) -> str: ...


class Middleware(bus.Middleware):
    """A stage between an editor and an ACP agent. Mark its handlers with `@on`."""

    place: ClassVar[int] = Place.TURN

    #: With None, handlers get each text chunk as it was sent. With a tuple they may get chunks
    #: that arrived together as one, which is much faster, but none that starts with these texts.
    chunks_kept_apart: ClassVar[tuple[str, ...] | None] = None

    #: Stages of the core that this middleware relies on, such as the reader of an agent's words.
    #: The proxy runs one of each, unlisted, in its `place`. A second part of your own can be one.
    needs: ClassVar[Sequence[type["Middleware"]]] = ()

    #: What is known of the agent, the editor and their sessions.
    view: View
    _supervisor: "Supervisor"

    def applies(self) -> bool:
        """Whether the handlers should run, asked anew after each handshake with the editor.

        Handlers of `Initialize` and the process hooks run in any case.
        """
        return self.guard or self.view.protocol_version == 1

    async def launch(self, launch: Launch) -> Launch:
        """Have a say in how the agent is started, each time it is."""
        return launch

    def stderr(self, line: str) -> str | None:
        """See a line of the agent's log on its way to ours, and change or drop it.

        Lines on the agent's stdout that aren't JSON-RPC come here too.
        """
        return line

    async def exited(self, exit: "Exit") -> "Exit":
        """Clean up after the agent, whose processes are all gone, or explain why it ended."""
        return exit

    def closed(self, session: Session) -> None:
        """Free what a session owns beyond its `state`. It has been closed or deleted."""

    def deleted(self, session_id: str) -> None:
        """Forget what is stored of a session. This follows `closed` when one is deleted."""

    def session(self, message: _InSession | str) -> Session:
        """The session of a message, or with this id. An unknown one gets a blank stand-in."""
        session_id = message if isinstance(message, str) else message.session_id
        return self.view.sessions.get(session_id) or Session(session_id)

    @property
    def turn(self) -> Turn:
        """The turn of the prompt that is being handled. Elsewhere, use `session(…).turn`."""
        if turn := current_turn.get(None):
            return turn
        raise bus.MiddlewareError(
            f"{type(self).__name__} used self.turn outside a handler of Prompt; "
            "use self.session(message).turn"
        )

    def tell(
        self, session_id: str, text: str, severity: Literal["info", "warning", "error"] = "info"
    ) -> None:
        """Tell the user something: by a notice where the editor has them, else in the chat."""
        title, _, rest = text.partition("\n")
        self.send(
            Notice(session_id=session_id, severity=severity, title=title, description=rest or None)
        )

    def cancel(self, turn: Turn) -> None:
        """End a turn for good, as the user's cancel would.

        To stop the agent's present work but go on with the turn, use `Attempt.stop`.
        """
        running = turn.session.turn is turn and not turn.cancelled
        turn._cancel()
        if running:
            self._send_cancel(turn.session)

    def _send_cancel(self, session: Session) -> None:
        # The middleware that makes a cancel take effect is on the editor's side of recovery.
        sender = self._supervisor.chain[0] if self.place > Place.RECOVERY else self
        sender.send(Cancel(session_id=session.id))

    def reopen(self, session: Session, *, restart: str | None = None, patience: float = 0) -> None:
        """Have the session restored before its next use, once none of its prompts is in flight.

        With a reason to `restart`, that happens in a new agent: `restart_agent` runs in the
        background, and the session's requests wait for it.
        """
        session.lost = True
        if restart:
            self._supervisor.restart_for(session, restart, patience)

    async def restart_agent(self, reason: str, *, patience: float = 0) -> None:
        """Stop the agent, and return when its processes are gone. The next request starts it.

        Requests in flight get `patience` seconds to end. Those that don't fail with "The agent was
        restarted: `reason`." With `math.inf`, turns get as long as they take, unless the agent
        freezes. If the agent ends meanwhile, its successor is left alone.
        """
        await self._supervisor.restart(reason, patience)

    async def agent_is_frozen(self, seconds: float) -> bool:
        """Whether the agent says nothing at all for `seconds` after a ping."""
        return await self._supervisor.frozen(seconds)

    def restart_first(self, reason: str) -> bus.RpcError:
        """The error to raise, on the agent's side of recovery, if a request needs a new agent.

        Recovery lets running work end, restarts the agent, and sends the request down the chain
        again. So raise it only for a request that has had no effect.
        """
        data = {"kind": RESTART_FIRST, "reason": reason}
        return bus.RpcError(f"The agent has to be restarted: {reason}.", data=data)

    def keeping_agent(self) -> contextlib.AbstractContextManager[None]:
        """A block during which restarts wait."""
        return self._supervisor.keepers

    async def request(self, request: bus.Request[_Result]) -> _Result:
        """Send a request of your own from this position. It behaves like `forward`.

        A prompt is part of the turn that is being handled, or else a turn of its own.
        """
        with contextlib.ExitStack() as stack:
            turn = current_turn.get(None)
            if isinstance(request, Prompt) and turn not in self.session(request).turns:
                session = self.view._enter(request.session_id)
                stack.enter_context(taking_turn(session, request, self))
            return await super().request(request)

    @property
    def active_middleware(self) -> "list[Middleware]":
        """All that applies to the present agent, from the editor to the agent."""
        chain = self._supervisor.chain
        return [each for each in chain if each._stage.active and not isinstance(each, CoreStage)]

    def settings_shown(self, session: Session) -> "SessionSettings":
        """The session's settings, with what the adapters on the agent's side make of them."""
        from agyproxy.acp.settings_adapter import settings_shown_to

        return settings_shown_to(self, session)

    async def change_setting(self, session: Session, name: str, value: object) -> None:
        """Set "mode", "model", "thought_level" or the option with this id, and tell the editor."""
        await self.request(session.settings.request_for(session.id, name, value))


class CoreStage(Middleware):
    """A stage that the proxy itself puts at an end of the chain. Users don't see it listed."""

    place = Place.AGENT
    chunks_kept_apart: ClassVar[tuple[str, ...] | None] = ()
