"""Opening a session in a new agent, as the editor had it in the old one."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from agyproxy.acp.choices import Choice, Choices
from agyproxy.acp.middleware import RESTART_FIRST, Middleware
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    Authenticate,
    LoadSession,
    Logout,
    OpenSession,
    OpenSessionResult,
    ResumeSession,
    SetMode,
)
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import Request, RpcError

_Result = TypeVar("_Result")


@attrs.define(eq=False, repr=False)
class _Memory:
    """A session as the editor's side of the chain knows it."""

    opened: tuple[OpenSession, Choices] | None = None


class Restorer:
    """Learns from the traffic that passes `position`, and sends its own requests from there."""

    def __init__(self, position: Middleware) -> None:
        self._position = position
        self._sign_in: Authenticate | None = None
        #: Whether the running agent has been sent that.
        self._signed_in = False

    def knows(self, session: Session) -> bool:
        return session.state(_Memory).opened is not None

    def note_new_agent(self) -> None:
        self._signed_in = False

    def note_result(self, request: Request[Any], result: Any) -> None:
        if isinstance(request, OpenSession):
            session = self._position.session(request.opened_id(result))
            session.state(_Memory).opened = request, Choices.after_opening(session.id, result)
        elif isinstance(request, Authenticate):
            self._sign_in, self._signed_in = attrs.evolve(request, envelope={}), True
        elif isinstance(request, Logout):
            self._sign_in = None
        elif isinstance(request, Choice) and (choices := self._choices(request.session_id)):
            choices.note(request, result)

    def note_update(self, update: CurrentModeUpdate | ConfigOptionUpdate) -> None:
        if choices := self._choices(update.session_id):
            if isinstance(update, CurrentModeUpdate):
                choices.note(SetMode(session_id=update.session_id, mode_id=update.current_mode_id))
            else:
                choices.note_options(update.config_options)

    async def restore(self, session: Session) -> None:
        opened = session.state(_Memory).opened
        assert opened
        opened_by, wanted = opened
        result = await self.signing_in_again(lambda: self._open(session.id, opened_by))
        actual = Choices.after_opening(session.id, result)
        for setting, choice in wanted.in_order():
            if actual.value(setting) == wanted.value(setting):
                continue
            try:
                request: Request[Any] = choice
                actual.note(choice, await self._position.request(request))
            except RpcError as error:
                if error.detail("kind") in ("agent_exited", RESTART_FIRST):
                    raise
                problem = f"its {setting} could not be set to {wanted.value(setting)} again"
                del wanted.by_setting[setting]
                if setting == "mode":
                    # The message was written for that mode, so it must not run in another.
                    raise RpcError(f"{problem}, and is now {actual.value(setting)}.") from None
                text = f"The session is restored, but {problem}."
                self._position.tell(session.id, text, "warning")

    async def signing_in_again(self, open: Callable[[], Awaitable[_Result]]) -> _Result:
        """Some sign-ins last only one process. Repeat the editor's own, if the agent asks."""
        try:
            return await open()
        except RpcError as error:
            if error.code != AUTH_REQUIRED or not self._sign_in or self._signed_in:
                raise
        self._signed_in = True
        await self._position.request(self._sign_in)
        return await open()

    def _choices(self, session_id: str) -> Choices | None:
        opened = self._position.session(session_id).state(_Memory).opened
        return opened[1] if opened else None

    async def _open(self, session_id: str, opened_by: OpenSession) -> OpenSessionResult:
        params, agent = opened_by.to_json() | {"sessionId": session_id}, self._position.view.agent
        can_load = agent.supports("loadSession")
        if agent.supports("sessionCapabilities", "resume"):
            try:
                return await self._position.request(ResumeSession.from_json(params))
            except RpcError as error:
                if not can_load or error.code == AUTH_REQUIRED or error.detail("kind"):
                    raise
        if not can_load:
            raise RpcError("this agent can neither resume nor load one. Start a new session.")
        return await self._position.request(LoadSession.from_json(params))
