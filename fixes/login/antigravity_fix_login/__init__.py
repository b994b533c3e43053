"""The kernel prints its sign-in link where no user looks, and then waits five minutes."""

import contextlib
import itertools
import sys
from typing import Any

import attrs
import trio

from agyproxy import (
    AUTH_REQUIRED,
    EDITOR,
    JSON,
    Authenticate,
    Done,
    ErrorKind,
    Forward,
    Initialize,
    InitializeResult,
    Launch,
    Middleware,
    OpenSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    UntypedNotification,
    on,
    option,
)
from agyproxy.antigravity import is_antigravity, is_engine, phrases
from antigravity_fix_login import browser

TERMINAL_METHOD = "agyproxy-login"
_ANNOUNCEMENT = f"{phrases.SIGN_IN} the ACP server: "
_ELSEWHERE = "Run `agyproxy login` in a terminal on the machine where agyproxy runs."


@attrs.define(eq=False, repr=False)
class _SignIn:
    """A request that may block on a sign-in."""

    request: Authenticate | OpenSession
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    #: What to undo when the request is answered.
    cleanup: contextlib.ExitStack = attrs.Factory(contextlib.ExitStack)
    has_link: bool = False
    given_up_because: str = ""

    def give_up(self, because: str) -> None:
        self.given_up_because = because
        self.scope.cancel()


class Login(Middleware):
    """Bring the sign-in link to the user, and keep the kernel running while they use it."""

    place = Place.AGENT - 1

    @attrs.frozen
    class Options:
        unseen_timeout: float = option(
            20, "Seconds to wait when the link could only be logged, before an error shows it"
        )

    options: Options

    def __init__(self) -> None:
        self._sign_ins: list[_SignIn] = []
        self._numbers = itertools.count(1)
        #: The environment in which to open a browser, if the kernel has been told not to.
        self._desktop: JSON | None = None
        #: Whether the running agent has said "sign in" since it last accepted a sign-in.
        self._refused = False

    def applies(self) -> bool:
        return _signs_in(self.view.agent) and self.view.protocol_version == 1

    async def launch(self, launch: Launch) -> Launch:
        self._refused = False
        if not browser.starts_kernel(launch):
            return launch
        if browser.outlives_kernel(launch.env):
            return launch.with_env(PYTHONUNBUFFERED="1")
        self._desktop = launch.env
        return browser.with_browser_for_commands(launch)

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        if (
            _signs_in(result)
            and not self.view.launch.remote
            and (method := _terminal_method(request))
        ):
            return attrs.evolve(result, auth_methods=[*result.auth_methods, method])
        return result

    @on
    async def authenticate(
        self, request: Authenticate, forward: Forward[Authenticate, Done]
    ) -> Done:
        if request.method_id == TERMINAL_METHOD:
            # The editor has run the command. Opening a session will show whether that worked.
            self._refused = True
            return Done()
        with self.keeping_agent():
            result: Done = await self._forward_watching(request, forward)
        self._refused = False
        return result

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        try:
            result: OpenSessionResult = await self._forward_watching(request, forward)
            return result
        except RpcError as error:
            if error.code == AUTH_REQUIRED and error.detail("reason") != "onboarding_failed":
                # The kernel reads the saved sign-in when it starts, and never again.
                if self._refused and not self._sign_ins:
                    raise self.restart_first("the user may have signed in meanwhile") from None
                self._refused = True
            raise self._with_remedy(error) from None

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        try:
            return await forward(request)
        except RpcError as error:
            raise self._with_remedy(error) from None

    def _with_remedy(self, error: RpcError) -> RpcError:
        """Several editors offer no sign-in, and show only the message."""
        if error.code != AUTH_REQUIRED or "agyproxy login" in error.message:
            return error
        where = "on the agent's machine" if self.view.launch.remote else "in a terminal"
        message = f"{error.message.rstrip('. ')}. To sign in, run `agyproxy login` {where}."
        return RpcError(message, code=error.code, data=error.data)

    def stderr(self, line: str) -> str:
        if self._sign_ins and (link := _link_in(line)):
            waiting = [each for each in self._sign_ins if not each.has_link] or self._sign_ins
            sign_in = min(waiting, key=lambda each: isinstance(each.request, OpenSession))
            sign_in.has_link = True
            sign_in.cleanup.enter_context(self.keeping_agent())
            showing = trio.CancelScope()
            sign_in.cleanup.callback(showing.cancel)
            self.start_soon(self._show, link, sign_in, showing)
        return line

    async def _forward_watching(
        self, request: Authenticate | OpenSession, forward: Forward[Any, Any]
    ) -> Any:
        self._sign_ins.append(sign_in := _SignIn(request))
        with sign_in.cleanup, sign_in.scope:
            sign_in.cleanup.callback(self._sign_ins.remove, sign_in)
            return await forward(request)
        raise RpcError(sign_in.given_up_because, data={"kind": ErrorKind.SIGN_IN})

    async def _show(self, link: str, sign_in: _SignIn, showing: trio.CancelScope) -> None:
        request = sign_in.request
        # Only a session that was open before is one in which the editor can show anything.
        session = self.session(getattr(request, "session_id", None) or "")
        with showing:
            scope = {"session_id": session.id} if session.opened_by else {}
            if not scope and "id" in request.envelope:
                scope = {"request_id": request.envelope["id"]}
            if scope and self.view.editor.supports("elicitation", "url"):
                with contextlib.suppress(RpcError):
                    return await self._elicit(link, scope, sign_in)
            if session.opened_by:
                self.tell(session.id, f"Sign in to Google to go on.\n{link}", "warning")
            if self._desktop is None or await browser.open_link(link, self._desktop):
                return None
            if not session.opened_by:
                await trio.sleep(self.options.unseen_timeout)
                sign_in.give_up(f"No browser could be opened for {link}\n{_ELSEWHERE}")
        return None

    async def _elicit(self, link: str, scope: JSON, sign_in: _SignIn) -> None:
        from agyproxy import Elicit

        id = f"agyproxy-login-{next(self._numbers)}"
        message = "Sign in to Google Antigravity."
        if self._desktop is not None and browser.is_remote(self._desktop):
            message += f" This needs a browser on the agent's machine. Otherwise: {_ELSEWHERE}"
        dialog = Elicit(mode="url", message=message, url=link, elicitation_id=id, **scope)
        if not (await self.request(dialog)).accepted:
            sign_in.give_up("The sign-in was declined.")
        elif sign_in in self._sign_ins:
            complete = UntypedNotification(
                method="elicitation/complete", toward=EDITOR, params={"elicitationId": id}
            )
            sign_in.cleanup.callback(self.send, complete)


def _signs_in(agent: InitializeResult) -> bool:
    """The engine takes a key from the environment instead."""
    return is_antigravity(agent) and not is_engine(agent)


def _link_in(line: str) -> str | None:
    """Older kernels also log the conversation, as JSON, and a model could quote this line in it."""
    prefix, _, link = line.strip().partition(_ANNOUNCEMENT)
    quoted = "{" in prefix or '"' in prefix
    is_link = link.startswith("https://") and link.isprintable() and " " not in link
    return link if is_link and not quoted else None


def _terminal_method(editor: Initialize) -> JSON | None:
    """Has the editor run `agyproxy login`, with the flags that it started us with."""
    arguments = sys.argv[1:]
    method: dict[str, Any] = {
        "id": TERMINAL_METHOD,
        "name": "Log in from a terminal",
        "description": "Also works on a remote machine",
    }
    # An editor that came in over a socket has its terminal on another machine.
    if "serve" in arguments:
        return None
    # After `--`, an appended argument would be the agent's.
    if editor.supports("auth", "terminal") and "--" not in arguments:
        method |= {"type": "terminal", "args": ["login"]}
    if editor.supports("_meta", "terminal-auth"):
        command = {"command": sys.executable, "args": ["-P", "-m", "agyproxy", "login", *arguments]}
        method["_meta"] = {"terminal-auth": {"label": "agyproxy login", **command}}
    return method if "type" in method or "_meta" in method else None
