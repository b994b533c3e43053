"""What an engine is told at its start. It takes no changes later."""

import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from agyproxy.antigravity.channels.engine.api import Model
from agyproxy.antigravity.channels.engine.options import Options
from agyproxy.antigravity.channels.engine.permissions import Gate
from agyproxy.antigravity.home import gemini_home
from agyproxy.bus import JSON

#: The full instructions and tools take about 16,000 tokens, and the light ones about 5,000.
_SMALL_CONTEXT = 64_000
#: Every turn fails if the instructions and tools alone are over the threshold.
_LEAST_THRESHOLD = 8_000
#: Where the engine itself compacts.
_MOST_THRESHOLD = 256_000
#: By default the engine kills every command after ten minutes, a dev server too.
_COMMAND_MS = 30 * 24 * 3600 * 1000
#: Of the full instructions. The engine's own short ones leave out the user's rules and skills.
_LIGHT_SECTIONS = ("identity", "user_information", "user_rules", "skills", "communication_style")
_MCP_OUTPUT_BYTES = 2**20
_LONGEST_SERVER_NAME = 20
#: The tool that agyproxy adds to an MCP server to collect the result of a long call.
_WAIT_TOOL = "agyproxy_wait"

#: The engine's switch for each of its tools, by the name that its policy uses.
_SWITCHES = {
    "list_directory": "listDir",
    "find_file": "find",
    "search_directory": "grepSearch",
    "invoke_subagent": "subagents",
}
_WEB_SWITCHES = {"search_web": "searchWeb", "read_url_content": "readUrlContent"}


def _tool(name: str, description: str, required: int, **properties: str | JSON) -> JSON:
    """The first `required` properties are required. A text is a type and a description."""
    typed = {
        key: dict(zip(("type", "description"), value.split(": ", 1), strict=False))
        if isinstance(value, str)
        else value
        for key, value in properties.items()
    }
    schema = {"type": "object", "properties": typed, "required": list(typed)[:required]}
    return {"name": name, "description": description, "parametersJsonSchema": json.dumps(schema)}


_QUESTION = {
    "question": {"type": "string"},
    "options": {"type": "array", "items": {"type": "string"}},
    "is_multi_select": {"type": "boolean"},
}
#: The tools that we carry out, under the names and arguments that the model knows from the engine.
#: The engine's own `manage_task` can type into a running command, and no policy is asked.
OWN_TOOLS = {
    "view_file": _tool(
        "view_file",
        "Read up to 800 lines of a text file, or take in an image, PDF, sound or video.",
        1,
        AbsolutePath="string",
        StartLine="integer: From 1",
        EndLine="integer",
        ContentOffset="integer: Where to go on when very long lines were cut",
    ),
    "create_file": _tool(
        "write_to_file",
        "Write a whole file, and create its folders. To change a part, use replace_file_content.",
        2,
        TargetFile="string: An absolute path",
        CodeContent="string",
        Overwrite="boolean: Needed if the file exists",
        Append="boolean",
    ),
    "edit_file": _tool(
        "replace_file_content",
        "Replace a piece of text in a file.",
        3,
        TargetFile="string: An absolute path",
        TargetContent="string: The exact text, with its indentation and without line numbers",
        ReplacementContent="string",
        StartLine="integer: With EndLine, where to look if the text occurs more than once",
        EndLine="integer",
        AllowMultiple="boolean: Replace every occurrence",
    ),
    "ask_question": _tool(
        "ask_question",
        "Ask the user to choose. They can always give an answer of their own, too.",
        1,
        questions={"type": "array", "items": {"type": "object", "properties": _QUESTION}},
    ),
    "manage_task": _tool(
        "manage_task",
        "List the background commands, get the output of one, or stop it. They take no input.",
        1,
        Action={"type": "string", "enum": ["list", "status", "kill"]},
        TaskId="string",
    ),
}


@attrs.frozen
class Plan:
    """All that needs a new engine when it changes."""

    model: Model
    level: str | None
    mcp_servers: Sequence[JSON]
    #: MCP tools that the engine can't name to the model, as (server, tool).
    unfit_tools: frozenset[tuple[str, str]] = frozenset()
    #: Seconds for an MCP server to start. The engine holds each of its calls to them too.
    server_seconds: int | None = None

    @property
    def server_names(self) -> dict[str, str]:
        """The editor's name for each MCP server, by the engine's."""
        return {engine_name(each): str(each["name"]) for each in self.mcp_servers}

    @property
    def compact_at(self) -> int:
        return min(max(self.model.context * 3 // 4, _LEAST_THRESHOLD), _MOST_THRESHOLD)


def _switches(model: Model, options: Options) -> dict[str, str]:
    if model.context < _SMALL_CONTEXT:
        return {}
    return _SWITCHES | ({} if options.api == "openai" else _WEB_SWITCHES)


def built_in_tools(model: Model, options: Options) -> list[str]:
    """What this model is given, unless the session turns some off."""
    return [*OWN_TOOLS, "run_command", *_switches(model, options)]


def configuration(plan: Plan, gate: Gate, options: Options, relay_url: str) -> JSON:
    record, light = gate.record, plan.model.context < _SMALL_CONTEXT
    switches = _switches(plan.model, options)
    tools: dict[str, Any] = {
        switch: {"enabled": gate.offers(name)} for name, switch in switches.items()
    }
    tools["runCommand"] = {
        "enabled": gate.offers("run_command"),
        "enableDaemonCommands": True,
        "enableSandbox": options.sandbox,
        "maxTimeoutMs": _COMMAND_MS,
    }
    ask = {"tool": "*", "name": "ask", "ruleId": "ask", "isDynamic": True}
    limit = {"timeoutSeconds": plan.server_seconds} if plan.server_seconds else {}
    config = {
        "cascadeId": record.id,
        "sessionContinuationMode": "CREATE_OR_RESUME",
        "appDataDir": str(record.app_data()),
        "workspaces": [
            {"filesystemWorkspace": {"directory": Path(folder).as_posix()}}
            for folder in gate.workspaces
        ],
        "models": [_model(plan, options, relay_url)],
        "agentBehavior": "AGENT_BEHAVIOR_INTERACTIVE",
        "harnessSideTools": tools,
        "tools": [tool for name, tool in OWN_TOOLS.items() if gate.offers(name)],
        # A hook can be shown the arguments of another call; a policy gets the true ones.
        "policyConfig": {"rules": [ask | {"decision": "POLICY_DECISION_ASK_USER"}]},
        "mcpServers": [
            {**mcp_server(each, record.cap, plan.unfit_tools), **limit} for each in plan.mcp_servers
        ],
        "mcpMaxOutputBytes": _MCP_OUTPUT_BYTES,
        "compactionConfig": {"tokenThreshold": plan.compact_at},
        "retryConfig": {"apiRetry": {"maxRetries": 1}, "modelOutputRetry": {"maxRetries": 3}},
    }
    if light:
        config["systemInstructions"] = {
            "custom": {"part": [{"builtinSection": name} for name in _LIGHT_SECTIONS]}
        }
    if record.cap is None:
        config["rulesConfig"] = {"filenames": ["AGENTS.md", "GEMINI.md"]}
        config["skillsPaths"] = list(gate.readable)
    return config


def skill_folders(workspaces: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A workspace's link can't lead outside it, since what is in these is read unasked."""
    folders = [gemini_home(env) / "config/skills", Path(os.path.expanduser("~/.agents/skills"))]
    for root in map(Path, map(os.path.realpath, workspaces)):
        inside = [Path(os.path.realpath(root / name / "skills")) for name in (".agents", ".gemini")]
        folders[:0] = [folder for folder in inside if folder.is_relative_to(root)]
    return [str(folder) for folder in folders if os.path.isdir(folder)]


def _model(plan: Plan, options: Options, relay_url: str) -> JSON:
    endpoint: dict[str, Any] = {"baseUrl": relay_url}
    if options.api != "openai":
        # Without a key of its own, the engine would look for the user's Google credentials.
        endpoint["apiKey"] = "relay"
        endpoint["options"] = {"thinkingLevel": plan.level} if plan.level else {}
    kind = {"gemini": "geminiApiEndpoint", "vertex": "vertexEndpoint", "openai": "gemmaEndpoint"}
    return {"name": plan.model.id, "types": ["MODEL_TYPE_TEXT"], kind[options.api]: endpoint}


def is_usable(server: JSON) -> bool:
    """Whether the engine takes this entry of `mcpServers`. One that it doesn't would end it."""
    try:
        mcp_server(server)
    except (KeyError, TypeError):
        return False
    return server.get("type") in (None, "stdio", "http")


def engine_name(server: JSON) -> str:
    """The model knows a tool as `mcp_SERVER_TOOL`, which must match `[a-zA-Z0-9_-]{1,64}`."""
    name = str(server["name"])
    plain = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if plain == name and len(name) <= _LONGEST_SERVER_NAME:
        return name
    return f"{plain[: _LONGEST_SERVER_NAME - 5]}_{zlib.crc32(ascii(name).encode()) & 0xFFFF:04x}"


def mcp_server(
    server: JSON, cap: Sequence[str] | None = None, unfit: frozenset[tuple[str, str]] = frozenset()
) -> JSON:
    def pairs(key: str) -> dict[str, str]:
        return {str(each["name"]): str(each["value"]) for each in server.get(key) or ()}

    name = str(server["name"])
    config: dict[str, Any] = {"name": engine_name(server), "forceAllToolsEager": True}
    if server.get("type") == "http":
        config["http"] = {"url": str(server["url"]), "headers": pairs("headers")}
    else:
        arguments = list(map(str, server.get("args") or ()))
        config["stdio"] = {
            "command": str(server["command"]),
            "args": arguments,
            "env": pairs("env"),
        }
    if cap is not None and f"{name}/*" not in cap:
        listed = (each.partition("/") for each in cap)
        capped = [tool for owner, _, tool in listed if owner == name and (name, tool) not in unfit]
        config["enabledTools"] = [*capped, _WAIT_TOOL]
    elif left_out := sorted(tool for owner, tool in unfit if owner == name):
        config["disabledTools"] = left_out
    return config
