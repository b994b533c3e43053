"""Opening a session in a new agent, as the editor had it in the old one."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from agyproxy.acp.middleware import RESTART_FIRST, Middleware
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    Authenticate,
    ChangeSetting,
    LoadSession,
    Logout,
    OpenSession,
    OpenSessionResult,
    ResumeSession,
)
from agyproxy.acp.settings import MODE, SessionSettings
from agyproxy.acp.settings_stages import collecting_changes
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.acp.view import Session
from agyproxy.bus import Request, RpcError

_Result = TypeVar("_Result")


@attrs.define(eq=False, repr=False)
class _Wanted:
    """What to restore. The view won't do: it has the ids of the agent, and soon of the new one."""

    opened_by: OpenSession | None = None
    settings: SessionSettings = attrs.Factory(SessionSettings)


class Restorer:
    """Learns from the traffic that passes `position`, and sends its own requests from there."""

    def __init__(self, position: Middleware) -> None:
        self._position = position
        self._sign_in: Authenticate | None = None
        #: Whether the running agent has been sent that.
        self._signed_in = False

    def knows(self, session: Session) -> bool:
        return session.state(_Wanted).opened_by is not None

    def note_new_agent(self) -> None:
        self._signed_in = False

    def note_result(self, request: Request[Any], result: Any) -> None:
        if isinstance(request, OpenSession):
            wanted = self._position.session(request.opened_id(result)).state(_Wanted)
            wanted.opened_by, wanted.settings = request, SessionSettings.listed_in(result)
        elif isinstance(request, Authenticate):
            self._sign_in, self._signed_in = attrs.evolve(request, envelope={}), True
        elif isinstance(request, Logout):
            self._sign_in = None
        elif isinstance(request, ChangeSetting):
            self._position.session(request).state(_Wanted).settings._note_change(request, result)

    def note_update(self, update: CurrentModeUpdate | ConfigOptionUpdate) -> None:
        self._position.session(update).state(_Wanted).settings._note_update(update)

    async def restore(self, session: Session) -> None:
        opened_by = session.state(_Wanted).opened_by
        assert opened_by
        # The editor already shows what is being set here.
        with collecting_changes(session.id) as changed:
            result = await self.signing_in_again(lambda: self._open(session.id, opened_by))
            await self._set_again(session, SessionSettings.listed_in(result), unsure=set(changed))

    async def _set_again(self, session: Session, actual: SessionSettings, unsure: set[str]) -> None:
        """`unsure` names what middleware changed during the opening, which its result may lack."""
        wanted = session.state(_Wanted).settings
        for name, request in wanted._as_requests(session.id).items():
            if actual.value(name) == request.value and name not in unsure:
                continue
            try:
                actual._note_change(request, await self._position.request(request))
            except RpcError as error:
                if error.detail("kind") in ("agent_exited", RESTART_FIRST):
                    raise
                problem = f"its {name} could not be set to {request.value} again"
                wanted._forget(name)
                if name == MODE:
                    # The message was written for that mode, so it must not run in another.
                    raise RpcError(f"{problem}, and is now {actual.mode}.") from None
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
