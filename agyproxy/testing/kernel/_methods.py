"""The ACP methods. Each acts before the next line is read, and answers then or later."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from ._failures import NAMED
from ._launch import NO_HARNESS, has_harness
from ._profiles import AUTH_METHODS
from ._prompt_run import PromptRun
from ._replay import replay
from ._rpc import Request, RequestError, internal_error, invalid_params
from ._session import Session
from ._signin import sign_in
from ._store import MemoryConversation

if TYPE_CHECKING:
    from ._process import Process


def initialize(process: Process, request: Request) -> None:
    request.require(protocolVersion=int)
    process.client.capabilities = request.params.get("clientCapabilities") or {}
    request.answer(process.kernel.release.handshake(request.params["protocolVersion"]))


def authenticate(process: Process, request: Request) -> None:
    request.require(methodId=str)
    kernel, method = process.kernel, request.params["methodId"]
    if method not in AUTH_METHODS:
        raise invalid_params("methodId")

    async def attempt() -> None:
        await sign_in(process)
        succeed()

    def succeed() -> None:
        kernel.store.auth_method = method
        kernel.expired = process.logged_out = False
        request.answer({})

    if method.startswith("oauth") and (kernel.expired or not _signed_in(process)):
        process.later(request, attempt)
    else:
        succeed()


def logout(process: Process, request: Request) -> None:
    process.log_out()
    request.answer({})


def open_session(process: Process, request: Request) -> None:
    """Serve `session/new`, `session/load` and `session/resume`."""
    _check_setup(request)
    _require_sign_in(process)
    kernel = process.kernel

    async def after_sign_in() -> None:
        await sign_in(process)
        kernel.expired = False
        open_session(process, request)

    if kernel.expired:
        process.later(request, after_sign_in)
        return
    if kernel.check_harness and not has_harness(process.argv, process.env):
        raise internal_error(NO_HARNESS)
    new = request.method == "session/new"
    session = _attach(process, request, str(uuid.uuid4()) if new else request.params["sessionId"])
    if new and kernel.release.idle_usage:
        session.announce_usage()
    updates = []
    if request.method == "session/load":
        updates = list(replay(session.conversation.read(), kernel.release.replay_omits))
    for update in updates[:1]:
        session.update(*update)
    if kernel.release.early_commands:
        session.announce_commands()
    for update in updates[1:]:
        session.update(*update)
    request.answer(({"sessionId": session.id} if new else {}) | session.options.describe())
    if not kernel.release.early_commands:
        session.announce_commands()


def _check_setup(request: Request) -> None:
    request.require(cwd=str)
    if request.method != "session/new":
        request.require(sessionId=str)
    if request.method != "session/resume" or "mcpServers" in request.params:
        request.require(mcpServers=list)
    for server in request.params.get("mcpServers", ()):
        if not isinstance(server, dict) or (
            "url" in server and not isinstance(server.get("headers"), list)
        ):
            raise invalid_params("mcpServers")


def _attach(process: Process, request: Request, session_id: str) -> Session:
    saved = {} if request.method == "session/new" else process.kernel.store.meta(session_id)
    if saved is None:
        raise RequestError(-32002, "Session not found in the current GEMINI_HOME")
    session = Session(process, session_id, request.params, saved)
    if old := process.sessions.get(session_id):
        # Its engine is replaced, so nothing that the old one still does is saved.
        session.options = old.options
        old.conversation.close()
        old.conversation = MemoryConversation()
        if old.run:
            old.run.fail(NAMED["harness"])
    process.sessions[session_id] = session
    process.forgotten.discard(session_id)
    process.log.harness(f"Serving conversation {session_id}")
    session.save()
    session.write_workflow_skill()
    return session


def list_sessions(process: Process, request: Request) -> None:
    store = process.kernel.store
    sessions = [
        {"sessionId": key, "cwd": cwd, "title": f"Session {key[:8]}"}
        for key in store.ids()
        if (cwd := (store.meta(key) or {}).get("cwd")) and request.params.get("cwd") in (None, cwd)
    ]
    request.answer({"sessions": sessions})


def set_mode(process: Process, request: Request) -> None:
    request.require(modeId=str)
    _set(process, request, "mode", request.params["modeId"])
    request.answer({})


def set_model(process: Process, request: Request) -> None:
    request.require(modelId=str)
    _set(process, request, "model", request.params["modelId"])
    request.answer({})


def set_config_option(process: Process, request: Request) -> None:
    request.require(configId=str, value=str)
    session = _set(process, request, request.params["configId"], request.params["value"])
    request.answer({"configOptions": session.options.config_options()})


def _set(process: Process, request: Request, option: str, value: str) -> Session:
    session = _live(process, request)
    session.options.set(option, value)
    if option == "mode":
        session.save()
    elif session.profile.idle_usage:
        session.announce_usage()
    return session


def prompt(process: Process, request: Request) -> None:
    request.require(prompt=list)
    if not all(isinstance(block, dict) for block in request.params["prompt"]):
        raise invalid_params("prompt")
    session = _live(process, request)
    if session.run:
        session.run.overlapping.append(request)
    else:
        session.run = PromptRun(session, request)
        process.later(request, session.run.serve)


def _live(process: Process, request: Request) -> Session:
    request.require(sessionId=str)
    if process.logged_out:
        _require_sign_in(process)
    session_id = request.params["sessionId"]
    if session_id not in process.sessions or session_id in process.forgotten:
        raise internal_error(f"Session not found: {session_id}")
    return process.sessions[session_id]


def _signed_in(process: Process) -> bool:
    return process.kernel.signed_in or process.kernel.store.auth_method is not None


def _require_sign_in(process: Process) -> None:
    if process.logged_out:
        raise RequestError(-32000, "Authentication required", {"reason": "logged_out"})
    if not _signed_in(process):
        hint = "No authentication method selected. Call authenticate with one of the methods."
        raise RequestError(-32000, "Authentication required", {"message": hint})


METHODS: dict[str, Callable[[Process, Request], None]] = {
    "initialize": initialize,
    "authenticate": authenticate,
    "logout": logout,
    "session/new": open_session,
    "session/load": open_session,
    "session/resume": open_session,
    "session/list": list_sessions,
    "session/set_mode": set_mode,
    "session/set_model": set_model,
    "session/set_config_option": set_config_option,
    "session/prompt": prompt,
}
