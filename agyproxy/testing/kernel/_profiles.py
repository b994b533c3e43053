"""How the releases differ, and what each says about itself."""

import attrs

from ._pipes import Json

_LEVELS = ("high", "medium", "low")


def _flash(*versions: str) -> dict[str, str]:
    return {
        f"gemini-{version}-flash-{level}": f"Gemini {version} Flash ({level.title()})"
        for version in versions
        for level in _LEVELS
    }


@attrs.frozen(kw_only=True)
class Profile:
    """One release. Make a variant with `attrs.evolve(PROFILES["1.5"], resume=False)`."""

    version: str
    models: dict[str, str]
    split_models: bool = True
    usage: bool = True
    result_usage: bool = True
    idle_usage: bool = True
    system_prompt: bool = True
    additional_directories: bool = True
    resume: bool = True
    keeps_mode: bool = True
    early_commands: bool = True
    filter_keys: tuple[str, ...] = ("antigravity", "agy")
    link_stream: str = "stderr"
    replay_omits: tuple[str, ...] = ()
    subagent_tool: str = "invoke_subagent"
    subagent_text: bool = False
    unasked_mcp_meta: bool = True
    cancel_releases_question: bool = True
    joined_cancel_text: bool = False
    run_workflow: bool = True
    mcp_options: bool = True

    def handshake(self, protocol_version: object) -> Json:
        offered = {"additionalDirectories": self.additional_directories, "resume": self.resume}
        capabilities: Json = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"list": {}} | {name: {} for name in offered if offered[name]},
            "auth": {"logout": {}},
        }
        if self.system_prompt:
            capabilities["_meta"] = {
                "antigravity": {"tier": True, "systemPrompt": {"append": True}}
            }
        return {
            "protocolVersion": protocol_version,
            "agentCapabilities": capabilities,
            "authMethods": [
                {"id": key, "name": name, "description": description}
                for key, (name, description) in AUTH_METHODS.items()
            ],
            "agentInfo": {
                "name": "antigravity-acp",
                "title": "Google Antigravity",
                "version": self.version,
            },
        }

    def commands(self) -> list[Json]:
        return [
            {"name": name, "description": description}
            for name, description in _COMMANDS.items()
            if self.usage or name != "usage"
        ]


PROFILES = {
    "1.5": Profile(
        version="1.5.0",
        models=_flash("3.8", "3.7", "3.6", "3.5")
        | {
            "gemini-3.1-pro-high": "Gemini 3.1 Pro (High)",
            "gemini-3.1-pro-low": "Gemini 3.1 Pro (Low)",
        },
    ),
    "1.4": Profile(
        version="1.4.0",
        models=_flash("3.8"),
        result_usage=False,
        idle_usage=False,
        additional_directories=False,
        early_commands=False,
        run_workflow=False,
    ),
    "1.2.1": Profile(
        version="1.2.1",
        models=_flash("3.8", "3.7", "3.6")
        | {
            "gemini-pro-agent": "Gemini 3.1 Pro (High)",
            "gemini-3.1-pro-low": "Gemini 3.1 Pro (Low)",
        },
        split_models=False,
        usage=False,
        system_prompt=False,
        additional_directories=False,
        keeps_mode=False,
        early_commands=False,
        filter_keys=("agy",),
        link_stream="stdout",
        replay_omits=("thoughts", "messages"),
        subagent_tool="start_subagent",
        subagent_text=True,
        unasked_mcp_meta=False,
        cancel_releases_question=False,
        joined_cancel_text=True,
        mcp_options=False,
        run_workflow=False,
    ),
}

AUTH_METHODS = {
    "oauth-personal": ("Log in with Google", "Log in with your Google account"),
    "oauth-business": (
        "Log in with Gemini Enterprise",
        "Log in with your Gemini Enterprise account",
    ),
    "gemini-api-key": ("Gemini API key", "Use an API key with Gemini Developer API"),
    "agent-platform": (
        "Gemini Enterprise Agent Platform",
        "Use Gemini Enterprise Agent Platform (formerly Vertex AI) "
        "with Application Default Credentials or an API key",
    ),
}

_COMMANDS = {
    "plan": "Plan carefully before executing a task "
    "(generates an implementation plan artifact and awaits user approval).",
    "logout": "Log out and clear stored credentials.",
    "usage": "Show model token usage and quota limits.",
}
