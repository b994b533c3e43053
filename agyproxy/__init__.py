"""Middleware for Agent Client Protocol agents, on Trio."""

from typing import TYPE_CHECKING

from agyproxy._importing import collecting_only_young

with collecting_only_young():
    from agyproxy._version import __version__
    from agyproxy.acp.attempts import Attempt
    from agyproxy.acp.commands import CommandReply, SlashCommands, slash_command
    from agyproxy.acp.editor_end import as_chat
    from agyproxy.acp.error_kinds import ErrorKind
    from agyproxy.acp.habits import Habits
    from agyproxy.acp.middleware import Middleware, Place
    from agyproxy.acp.notes import as_note, without_notes
    from agyproxy.acp.parts import (
        AvailableCommand,
        ConfigOption,
        ContentBlock,
        Mode,
        Modes,
        PermissionOption,
        ToolCallFields,
        dig,
    )
    from agyproxy.acp.proxy import Proxy
    from agyproxy.acp.requests import (
        AGENT,
        AUTH_REQUIRED,
        EDITOR,
        NOT_FOUND,
        Authenticate,
        Cancel,
        ChangeSetting,
        CloseSession,
        CreateTerminal,
        DeleteSession,
        Done,
        Initialize,
        InitializeResult,
        ListSessions,
        ListSessionsResult,
        LoadSession,
        Logout,
        NewSession,
        OpenSession,
        OpenSessionResult,
        PermissionResult,
        Prompt,
        PromptResult,
        ReadTextFile,
        RequestPermission,
        ResumeSession,
        SetConfigOption,
        SetConfigOptionResult,
        SetMode,
        SetModel,
        WriteTextFile,
    )
    from agyproxy.acp.settings import SessionSettings
    from agyproxy.acp.settings_adapter import SettingsAdapter
    from agyproxy.acp.shown_reply import ShownReply
    from agyproxy.acp.supervisor import Exit
    from agyproxy.acp.turns import Turn
    from agyproxy.acp.updates import (
        AgentMessageChunk,
        AgentThoughtChunk,
        AvailableCommandsUpdate,
        ConfigOptionUpdate,
        CurrentModeUpdate,
        Notice,
        Plan,
        SessionInfoUpdate,
        TextChunk,
        ToolCall,
        ToolCallUpdate,
        ToolUpdate,
        Update,
        UsageUpdate,
        UserMessageChunk,
    )
    from agyproxy.acp.view import Preferences, Session, View
    from agyproxy.bus import (
        INVALID_PARAMS,
        JSON,
        Forward,
        Model,
        Notification,
        Request,
        RpcError,
        Timer,
        UntypedNotification,
        UntypedRequest,
        on,
        option,
        parse_bool,
    )
    from agyproxy.errors import UserError
    from agyproxy.transports.launch import Launch

if TYPE_CHECKING:
    from agyproxy.acp.elicitation import Elicit, ElicitResult
else:

    def __getattr__(name: str) -> object:
        """Few turns need these classes, and making them would slow every start."""
        if name not in ("Elicit", "ElicitResult"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agyproxy.acp import elicitation

        return getattr(elicitation, name)


__all__ = [
    "AGENT",
    "AUTH_REQUIRED",
    "EDITOR",
    "INVALID_PARAMS",
    "JSON",
    "NOT_FOUND",
    "AgentMessageChunk",
    "AgentThoughtChunk",
    "Attempt",
    "Authenticate",
    "AvailableCommand",
    "AvailableCommandsUpdate",
    "Cancel",
    "ChangeSetting",
    "CloseSession",
    "CommandReply",
    "ConfigOption",
    "ConfigOptionUpdate",
    "ContentBlock",
    "CreateTerminal",
    "CurrentModeUpdate",
    "DeleteSession",
    "Done",
    "Elicit",
    "ElicitResult",
    "ErrorKind",
    "Exit",
    "Forward",
    "Habits",
    "Initialize",
    "InitializeResult",
    "Launch",
    "ListSessions",
    "ListSessionsResult",
    "LoadSession",
    "Logout",
    "Middleware",
    "Mode",
    "Model",
    "Modes",
    "NewSession",
    "Notice",
    "Notification",
    "OpenSession",
    "OpenSessionResult",
    "PermissionOption",
    "PermissionResult",
    "Place",
    "Plan",
    "Preferences",
    "Prompt",
    "PromptResult",
    "Proxy",
    "ReadTextFile",
    "Request",
    "RequestPermission",
    "ResumeSession",
    "RpcError",
    "Session",
    "SessionInfoUpdate",
    "SessionSettings",
    "SetConfigOption",
    "SetConfigOptionResult",
    "SetMode",
    "SetModel",
    "SettingsAdapter",
    "ShownReply",
    "SlashCommands",
    "TextChunk",
    "Timer",
    "ToolCall",
    "ToolCallFields",
    "ToolCallUpdate",
    "ToolUpdate",
    "Turn",
    "UntypedNotification",
    "UntypedRequest",
    "Update",
    "UsageUpdate",
    "UserError",
    "UserMessageChunk",
    "View",
    "WriteTextFile",
    "__version__",
    "as_chat",
    "as_note",
    "dig",
    "on",
    "option",
    "parse_bool",
    "slash_command",
    "without_notes",
]
