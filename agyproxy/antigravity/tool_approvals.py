"""Approving in the user's name what their mode or an earlier "always" covers."""

import json
import os
from pathlib import Path

import attrs

from agyproxy.acp.middleware import CoreStage, Place
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    PermissionResult,
    RequestPermission,
)
from agyproxy.acp.settings_adapter import settings_shown_to
from agyproxy.acp.view import Session, View
from agyproxy.antigravity import phrases
from agyproxy.antigravity.home import conversations_dir
from agyproxy.antigravity.identity import is_engine, is_kernel
from agyproxy.antigravity.tool_always import Permissions, implied, only_option
from agyproxy.antigravity.tool_asking import APPROVES_ALL, APPROVES_EDITS, Asking, plain_mode
from agyproxy.antigravity.tool_identity import Tool
from agyproxy.antigravity.tool_rules import is_guarded
from agyproxy.bus import Forward, on

#: The sign-in methods of accounts that can have an administrator.
_MANAGED = ("oauth-business", "agent-platform")
_WILL_NOT_ASK = "It will run commands and change files without asking."


def _is_managed(view: View) -> bool:
    """Whether the kernel's saved sign-in method is an enterprise's. That file has no secrets."""
    if not is_kernel(view.agent) or view.launch.remote or view.replaying:
        return False
    try:
        saved = json.loads(
            conversations_dir(view.launch.env).with_name("settings.json").read_bytes()
        )
    except (OSError, ValueError):
        return False
    return dig(saved, "auth", "type") in _MANAGED


class ImpliedApprovals(CoreStage):
    place = Place.EDITOR

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        session, call = self.session(request), request.tool_call
        state, once = session.state(Permissions), only_option(request, "allow_once")
        if once and (call.tool_call_id in state.covered or self._mode_approves(session, request)):
            if session.turn and session.turn.cancelled:
                return PermissionResult.cancelled()
            return implied(once)
        if call.tool_call_id in state.unchecked:
            warning = {"type": "content", "content": {"type": "text", "text": _WILL_NOT_ASK}}
            title, content = f"{call.title} ({_WILL_NOT_ASK})", [warning, *(call.content or ())]
            request = attrs.evolve(
                request, tool_call=attrs.evolve(call, title=title, content=content)
            )
        return await forward(request)

    def _mode_approves(self, session: Session, request: RequestPermission) -> bool:
        call = request.tool_call
        if call.tool_call_id.startswith(phrases.QUESTION_ID) or call.kind == "switch_mode":
            return False
        if not request.envelope:
            # Of middleware's own dialogs, a mode covers only those about a command.
            if call.kind != "execute":
                return False
        elif not (session.state(Asking).chosen or is_guarded(self, session)):
            return False  # The agent knows the mode, and has its reasons to ask.
        elif call.kind == "execute" and _is_managed(self.view):
            return False  # A policy may force this request, and it looks like any other.
        elif is_engine(self.view.agent) and not only_option(request, "allow_always"):
            return False  # Only the user may allow this one, as for leaving the sandbox.
        mode = plain_mode(settings_shown_to(self, session).mode)
        if mode in APPROVES_EDITS and (tool := Tool.of(call)).kind == "edit":
            return is_kernel(self.view.agent) or _in_workspace(session, tool.paths)
        return mode in APPROVES_ALL


def _in_workspace(session: Session, paths: tuple[str, ...]) -> bool:
    if not (paths and (opened := session.opened_by)):
        return False
    roots = [os.path.realpath(each) for each in (opened.cwd, *opened.additional_directories)]
    real = [Path(os.path.realpath(os.path.join(opened.cwd, path))) for path in paths]
    return all(any(path.is_relative_to(root) for root in roots) for path in real)
