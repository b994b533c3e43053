"""`agy` starts a workspace's hooks and MCP servers unasked, so we ask before it starts."""

import hashlib
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import PermissionOption, ToolCallFields
from agyproxy.acp.requests import RequestPermission
from agyproxy.antigravity import phrases
from agyproxy.bus import RpcError
from agyproxy.records import SessionRecords

_FOLDERS = (".agents", ".agent", "_agents", "_agent")
_FILES = ("hooks.json", "mcp_config.json")
#: One record for each file, by its path.
_TRUSTED = SessionRecords("stream-json-trust")


def untrusted(workspaces: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The digest of each file that the user has not agreed to as it is now, by its path."""
    if environ.get("AGY_ACP_DISABLE_WORKSPACE_TRUST", "").lower() in ("1", "true", "yes"):
        return {}
    found = {}
    for file in (
        Path(w, folder, name) for w in workspaces for folder in _FOLDERS for name in _FILES
    ):
        if os.path.isfile(file) and os.access(file, os.R_OK):
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
            if _TRUSTED.read(str(file)).get("sha256") != digest:
                found[str(file)] = digest
    return found


def remember(files: Mapping[str, str]) -> None:
    for path, digest in files.items():
        _TRUSTED.write(path, {"sha256": digest})


def question(session_id: str, files: Mapping[str, str]) -> RequestPermission:
    call = ToolCallFields(
        tool_call_id=f"{phrases.QUESTION_ID}{uuid.uuid4().hex[:8]}",
        title=f"agy will run the programs that {' and '.join(files)} names. Do you trust them?",
        status="pending",
        locations=[{"path": path} for path in files],
    )
    options = [
        PermissionOption(option_id="trust", name="Trust", kind="allow_once"),
        PermissionOption(option_id="dont_trust", name="Don't trust", kind="reject_once"),
    ]
    return RequestPermission(session_id=session_id, tool_call=call, options=options)


def refusal(files: Mapping[str, str]) -> RpcError:
    return RpcError(
        f"Your message was not sent: agy would run the programs that {' and '.join(files)} names, "
        "and nothing can turn them off. Send `/trust` to agree, or use another channel.",
        data={"kind": ErrorKind.POLICY},
    )
