"""A start with nothing installed: the editor's sign-in installs Google's program first."""

import contextlib
import os
import sys
import tempfile
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.editor_end import EditorEnd
from agyproxy.acp.elicitation import Elicit
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    EDITOR,
    Authenticate,
    CloseSession,
    Done,
    Initialize,
    InitializeResult,
    NewSession,
)
from agyproxy.antigravity import channels, hardware, install, releases
from agyproxy.antigravity.find import Kind
from agyproxy.antigravity.machine import Machine
from agyproxy.bus import JSON, Forward, Request, RpcError, on
from agyproxy.errors import UserError

METHOD = "agyproxy-install"

#: An editor reads these once, so they are what every kernel and `agy acp` can do.
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {"list": {}, "resume": {}},
}


class FirstStart(Middleware):
    """Answer for the missing agent until it can be started, and then get out of the way.

    `command` is the one of ours that installs and signs in from a terminal.
    """

    place = Place.EDITOR - 2
    chunks_kept_apart = ()

    def __init__(self, kind: Kind, command: str) -> None:
        self._channel = channels.BY_NAME["kernel" if kind == "kernel" else "cli"]
        self._kind = kind
        self._command = command
        #: The editor's handshake, while no agent has had it.
        self._greeting: Initialize | None = None
        self._connecting = trio.StrictFIFOLock()

    def applies(self) -> bool:
        return True

    @on
    async def any_request(self, request: Request[Any], forward: Forward[Any, Any]) -> Any:
        if request.toward is EDITOR:
            return await forward(request)
        if isinstance(request, Initialize):
            return await self._initialize(request, forward)
        if isinstance(request, Authenticate) and request.method_id == METHOD:
            if not await self._connect():
                await self._ask_and_install(request)
            return await self._sign_in(request, forward)
        if not await self._connect():
            raise self._not_installed()
        return await forward(request)

    async def _initialize(self, request: Initialize, forward: Forward[Any, Any]) -> Any:
        try:
            return await forward(request)
        except RpcError as error:
            if error.detail("kind") != ErrorKind.AGENT_NOT_STARTED:
                raise
        self._greeting = attrs.evolve(request, envelope={}, protocol_version=1)
        return InitializeResult(
            protocol_version=1,
            # acpx goes by this name to keep its automatic approval from answering questions.
            agent_info={"name": self._channel.agent_name, "version": __version__},
            agent_capabilities=_CAPABILITIES,
            auth_methods=[self._method(request)],
        )

    def _method(self, editor: Initialize) -> JSON:
        method: dict[str, Any] = {
            "id": METHOD,
            "name": "Install Google Antigravity and sign in",
            "description": "Shows Google's terms before anything is downloaded",
        }
        if editor.supports("auth", "terminal"):
            method |= {"type": "terminal", "args": [self._command]}
        if editor.supports("_meta", "terminal-auth"):
            arguments = ["-P", "-m", "agyproxy", *sys.argv[1:], self._command]
            terminal = {"label": "agyproxy", "command": sys.executable, "args": arguments}
            method["_meta"] = {"terminal-auth": terminal}
        return method

    async def _connect(self) -> bool:
        """Greet the agent, if it has been installed meanwhile. Returns whether there is one."""
        if self._greeting is None and not self._connecting.locked():
            return True
        async with self._connecting:
            if self._greeting:
                try:
                    await self.request(self._greeting)
                except RpcError as error:
                    if error.detail("kind") != ErrorKind.AGENT_NOT_STARTED:
                        raise
                    return False
                self._greeting, end = None, self._supervisor.chain[0]
                assert isinstance(end, EditorEnd)
                end._after_handshake()
        return True

    def _not_installed(self) -> RpcError:
        return RpcError(
            f"Google Antigravity is not installed yet. Run `agyproxy {self._command}` in a "
            "terminal: it shows Google's terms, and installs it if you accept them.",
            code=AUTH_REQUIRED,
            data={"kind": ErrorKind.SIGN_IN},
        )

    async def _ask_and_install(self, request: Authenticate) -> None:
        # Some editors pick a sign-in method by themselves, so choosing it is no consent.
        if not self.view.editor.supports("elicitation", "form"):
            raise self._not_installed()
        accept = {"type": "boolean", "title": "I accept Google's terms", "default": False}
        message = f"{releases.terms_of('Antigravity')}\nThe download takes a few hundred MB."
        form = Elicit.form(message, {"accept": accept}, request_id=request.envelope.get("id"))
        if (await self.request(form)).answer("accept") is not True:
            message = "Nothing was installed, since Google's terms were not accepted."
            raise RpcError(message, data={"kind": ErrorKind.SIGN_IN})
        try:
            await trio.to_thread.run_sync(_install, self._kind, abandon_on_cancel=True)
        except UserError as error:
            raise RpcError(str(error), data={"kind": ErrorKind.AGENT_NOT_STARTED}) from None
        if not await self._connect():
            raise RpcError("It is installed, but can't be started. Run `agyproxy doctor`.")

    async def _sign_in(self, request: Authenticate, forward: Forward[Any, Any]) -> Any:
        """Signing in replaces the saved method, so it is done only if no session opens."""
        with tempfile.TemporaryDirectory(prefix="agyproxy-", ignore_cleanup_errors=True) as cwd:
            try:
                probe = await self.request(NewSession(cwd=cwd, mcp_servers=[]))
            except RpcError as error:
                methods = self.view.agent.auth_methods
                if error.code != AUTH_REQUIRED or not methods:
                    raise
                return await forward(attrs.evolve(request, method_id=str(methods[0].get("id"))))
            with contextlib.suppress(RpcError):
                await self.request(CloseSession(session_id=probe.session_id or ""))
        return Done()


def _install(kind: Kind) -> None:
    version = None
    if kind == "kernel":
        hardware.check_kernel_can_run()
        version = os.environ.get("AGYPROXY_KERNEL_VERSION") or None
    release = releases.resolve(kind, version, mirror=os.environ.get("AGYPROXY_MIRROR") or None)
    if release.digest is None:
        raise UserError(
            f"No hash is known for {kind} {release.version}, so nothing was installed. "
            "Run `agyproxy setup` in a terminal."
        )
    # Reporting progress is where a download notices that it was cancelled.
    install.install(
        release, Machine(os.environ), lambda done, total: trio.from_thread.check_cancelled()
    )
