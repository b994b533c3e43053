"""An exact tool cap: `agy` runs in a private home whose rules allow some MCP tools and no more."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs

from agyproxy import paths
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import OpenSession
from agyproxy.bus import INVALID_PARAMS, JSON, RpcError

OLDEST_AGY = (1, 1, 9)

_RUNTIME = Path(".gemini/antigravity-cli")
#: Linked, never read or copied, so that `agy` stays signed in and finds the conversation again.
_SHARED = (
    "antigravity-oauth-token",
    "installation_id",
    "conversations",
    "conversation_summaries.db",
)
_KEYCHAINS = Path("Library/Keychains")
_BUILT_IN = ("read_file", "write_file", "command", "unsandboxed", "read_url", "execute_url")
#: A name with more than this in it could widen the rule that it is written into.
_NAME = r"[\w.-]+"


@attrs.frozen
class Cap:
    #: Each is "server/tool", or "server/*".
    tools: Sequence[str]

    @classmethod
    def asked_by(cls, request: OpenSession) -> Self | None:
        """The cap in a request's `_meta`. Raises `RpcError` for a filter that can't be kept."""
        filters = [dig(request.meta, key) for key in ("antigravity", "agy")]
        enabled = [each for each in (dig(f, "enabledTools") for f in filters) if each is not None]
        if cap := cls.listed_in(request, "allowedTools"):
            return cap
        if any(enabled):
            raise _refusal("agy can't be held to a list of built-in tools")
        names = [str(server.get("name")) for server in request.mcp_servers]
        for name in names if enabled else ():
            if not re.fullmatch(_NAME, name):
                raise _refusal(f"the server name {name!r} can't be written into a rule")
        return cls(tuple(f"{name}/*" for name in names)) if enabled else None

    @classmethod
    def listed_in(cls, request: OpenSession, key: str) -> Self | None:
        if (tools := dig(request.meta, "agyproxy", key)) is None:
            return None
        # Lua may write an empty list as an object.
        if not isinstance(tools, list) and tools != {}:
            raise _refusal(f"{key} must be a list")
        for tool in tools:
            if not (isinstance(tool, str) and re.fullmatch(f"{_NAME}/{_NAME}", tool)):
                raise _refusal(f"{tool!r} is not an MCP tool in the form server/tool")
        return cls(tuple(tools))

    def allows(self, tool: str) -> bool:
        return tool in self.tools or f"{tool.partition('/')[0]}/*" in self.tools

    def mcp_config(self, servers: Sequence[JSON]) -> JSON:
        given = {str(server.get("name")): server for server in servers}
        for name in self._servers():
            if name not in given:
                raise _refusal(f"the session has no MCP server named {name!r}")
        return {"mcpServers": {name: _entry(given[name]) for name in self._servers()}}

    def settings(self) -> JSON:
        denied = _BUILT_IN if self.tools else (*_BUILT_IN, "mcp")
        return {
            "toolPermission": "strict",
            "artifactReviewPolicy": "asks-for-review",
            "mcp": {"allowed": self._servers()},
            "permissions": {
                "allow": [f"mcp({tool})" for tool in self.tools],
                "deny": [f"{action}(*)" for action in denied],
            },
        }

    def _servers(self) -> list[str]:
        return sorted({tool.partition("/")[0] for tool in self.tools})


def _entry(server: JSON) -> JSON:
    def table(key: str) -> JSON:
        pairs = server.get(key) or []
        return (
            pairs if isinstance(pairs, dict) else {dig(p, "name"): dig(p, "value") for p in pairs}
        )

    if "url" in server:
        return {"disabled": False, "serverUrl": server["url"], "headers": table("headers")}
    command = {"command": server.get("command"), "args": server.get("args") or []}
    return {"disabled": False, **command, "env": table("env")}


def _refusal(reason: str) -> RpcError:
    return RpcError(f"The tool cap can't be enforced: {reason}.", code=INVALID_PARAMS)


@contextlib.contextmanager
def private_home(
    cap: Cap, servers: Sequence[JSON], environ: Mapping[str, str]
) -> Iterator[tuple[Path, dict[str, str]]]:
    """An empty workspace, and the environment in which `agy` sees nothing but the cap's rules."""
    real = Path(environ.get("HOME") or Path.home()) / _RUNTIME
    paths.private_dir(real / "conversations")
    homes = paths.private_dir(_homes())
    with tempfile.TemporaryDirectory(prefix=f"{os.getpid()}-", dir=homes) as name:
        home = Path(name)
        _write(home / _RUNTIME / "settings.json", cap.settings())
        _write(home / ".gemini/config/mcp_config.json", cap.mcp_config(servers))
        for entry in _SHARED:
            (home / _RUNTIME / entry).symlink_to(real / entry)
        # macOS looks for the Keychain, where agy's sign-in is, under the home.
        if (keychains := real.parents[1] / _KEYCHAINS).is_dir():
            paths.private_dir((home / _KEYCHAINS).parent)
            (home / _KEYCHAINS).symlink_to(keychains)
        # These two would lead agy back to the user's own rules and servers.
        env = {k: v for k, v in environ.items() if k not in ("GEMINI_HOME", "XDG_CONFIG_HOME")}
        yield paths.private_dir(home / "workspace"), env | {"HOME": name, "USERPROFILE": name}


@contextlib.contextmanager
def folder_with(servers: Sequence[JSON]) -> Iterator[str]:
    """A further workspace folder that offers these MCP servers. `agy` has no flag for them."""
    homes = paths.private_dir(_homes())
    with tempfile.TemporaryDirectory(prefix=f"{os.getpid()}-", dir=homes) as name:
        entries = {str(server.get("name")): _entry(server) for server in servers}
        _write(Path(name, ".agents/mcp_config.json"), {"mcpServers": entries})
        yield name


def sweep() -> None:
    """Remove the homes of agents that were killed. They hold the MCP servers' secrets."""
    for home in _homes().glob("*-*"):
        import psutil

        owner = home.name.partition("-")[0]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(home, ignore_errors=True)


def _homes() -> Path:
    return paths.state_dir() / "stream-json" / "homes"


def _write(file: Path, content: JSON) -> None:
    paths.private_dir(file.parent)
    file.touch(0o600)
    file.write_text(json.dumps(content, indent=2), encoding="utf-8")
