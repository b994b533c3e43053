"""ACP's requests, their results, and `session/cancel`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import attrs

from agyproxy.acp.habits import Habits, habits_of
from agyproxy.acp.notes import as_note, without_notes
from agyproxy.acp.parts import (
    ConfigOption,
    ContentBlock,
    Modes,
    PermissionOption,
    ToolCallFields,
    dig,
)
from agyproxy.bus import JSON, Model, Notification, Request, Side

_Result = TypeVar("_Result")

EDITOR = Side.CLIENT
AGENT = Side.SERVER

#: The error code that asks the user to sign in. It means nothing else.
AUTH_REQUIRED = -32000
NOT_FOUND = -32002


class Done(Model):
    """A result that says nothing more than that the request succeeded."""


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class InitializeResult(Model):
    protocol_version: int
    agent_capabilities: JSON = attrs.Factory(dict)
    agent_info: JSON = attrs.Factory(dict)
    auth_methods: Sequence[JSON] = ()

    @property
    def name(self) -> str:
        return str(self.agent_info.get("name", ""))

    @property
    def version(self) -> str:
        return str(self.agent_info.get("version", ""))

    def supports(self, *path: str) -> bool:
        """Whether a capability is advertised: `supports("sessionCapabilities", "resume")`."""
        return dig(self.agent_capabilities, *path) not in (None, False)

    @property
    def can_reopen(self) -> bool:
        """Whether a session can be loaded or resumed."""
        return self.supports("loadSession") or self.supports("sessionCapabilities", "resume")


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Initialize(Request[InitializeResult]):
    method = "initialize"
    toward = AGENT

    protocol_version: int
    client_capabilities: JSON = attrs.Factory(dict)
    client_info: JSON = attrs.Factory(dict)

    @property
    def name(self) -> str:
        return str(self.client_info.get("name", ""))

    @property
    def habits(self) -> Habits:
        """What is known of this editor, beyond what it advertises."""
        return habits_of(self.name)

    def supports(self, *path: str) -> bool:
        """Whether a capability is advertised: `supports("elicitation", "url")`."""
        return dig(self.client_capabilities, *path) not in (None, False)


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Authenticate(Request[Done]):
    method = "authenticate"
    toward = AGENT

    method_id: str


class Logout(Request[Done]):
    method = "logout"
    toward = AGENT


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class OpenSessionResult(Model):
    #: Only `session/new` has it. `OpenSession.opened_id` serves all three.
    session_id: str | None = None
    modes: Modes | None = None
    config_options: Sequence[ConfigOption] | None = None
    #: The older, flat list: `currentModelId` and `availableModels`.
    models: JSON | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class OpenSession(Request[OpenSessionResult]):
    """Any of `NewSession`, `LoadSession` and `ResumeSession`."""

    toward = AGENT

    cwd: str
    mcp_servers: Sequence[JSON] = ()
    #: None for a new session.
    session_id: str | None = None
    additional_directories: Sequence[str] = ()
    system_prompt: Any = None

    def to_json(self) -> dict[str, Any]:
        # Some editors leave an empty list out, and agents insist on it.
        return super().to_json() | {"mcpServers": list(self.mcp_servers)}

    def opened_id(self, result: OpenSessionResult) -> str:
        return self.session_id or result.session_id or ""


class NewSession(OpenSession):
    method = "session/new"


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class LoadSession(OpenSession):
    method = "session/load"

    session_id: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ResumeSession(OpenSession):
    method = "session/resume"

    session_id: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class CloseSession(Request[Done]):
    method = "session/close"
    toward = AGENT

    session_id: str


class DeleteSession(CloseSession):
    """It closes the session too, so handlers of `CloseSession` get it."""

    method = "session/delete"


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ListSessionsResult(Model):
    sessions: Sequence[JSON]
    next_cursor: str | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ListSessions(Request[ListSessionsResult]):
    method = "session/list"
    toward = AGENT

    cwd: str | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ChangeSetting(Request[_Result]):
    """Any of `SetMode`, `SetModel` and `SetConfigOption`.

    `session.settings.name_of(request)` says which setting it changes.
    """

    toward = AGENT
    _value_field: ClassVar[str] = "value"

    session_id: str

    if TYPE_CHECKING:

        @property
        def value(self) -> Any: ...

    def with_value(self, value: object) -> Self:
        """This request for another value; itself, and so its own bytes, for the same one."""
        change: dict[str, Any] = {self._value_field: value}
        return self if value == self.value else attrs.evolve(self, **change)


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class SetMode(ChangeSetting[Done]):
    method = "session/set_mode"
    _value_field = "mode_id"

    mode_id: str

    @property
    def value(self) -> str:
        return self.mode_id


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class SetModel(ChangeSetting[Done]):
    """Chooses from the flat `models` list. Not in the stable schema, but in use."""

    method = "session/set_model"
    _value_field = "model_id"

    model_id: str

    @property
    def value(self) -> str:
        return self.model_id


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class SetConfigOptionResult(Model):
    config_options: Sequence[ConfigOption]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class SetConfigOption(ChangeSetting[SetConfigOptionResult]):
    method = "session/set_config_option"

    config_id: str
    value: Any
    #: "boolean" for a switch.
    type: str | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class PromptResult(Model):
    #: "end_turn", "cancelled", "max_tokens", "max_turn_requests" or "refusal".
    stop_reason: str
    usage: JSON | None = None

    @property
    def cancelled(self) -> bool:
        return self.stop_reason == "cancelled"

    def plus_usage_of(self, earlier: "PromptResult") -> Self:
        """This result, for a turn that took more than one prompt: token counts are summed."""
        usage = dict(self.usage or {})
        for key, count in (earlier.usage or {}).items():
            if isinstance(count, int):
                usage[key] = count + (usage.get(key) or 0)
        return attrs.evolve(self, usage=usage) if earlier.usage else self


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Prompt(Request[PromptResult]):
    """A message for the model. One from the editor begins a turn."""

    method = "session/prompt"
    toward = AGENT

    session_id: str
    prompt: Sequence[ContentBlock]

    @classmethod
    def of(cls, session_id: str, text: str) -> Self:
        return cls(session_id=session_id, prompt=[ContentBlock.of(text)])

    @property
    def text(self) -> str:
        """The user's words: the text blocks, without what middleware has appended."""
        return without_notes("".join(block.text or "" for block in self.prompt))

    @property
    def command(self) -> str | None:
        """The slash command that the prompt starts with: "usage" for "/usage now"."""
        start = (self.prompt[0].text or "")[:256].lstrip() if self.prompt else ""
        if not start.startswith("/"):
            return None
        word = start.split(maxsplit=1)[0][1:]
        return word if word and "/" not in word else None

    def appending(self, text: str) -> Self:
        """A copy with a note to the model at its end. A replay won't show it as the user's."""
        return attrs.evolve(self, prompt=[*self.prompt, ContentBlock.of(as_note(text))])

    def follow_up(self, text: str) -> "Prompt":
        """A prompt for the same session that is nothing but a note to the model."""
        return FollowUp.of(self.session_id, as_note(text))

    @property
    def is_follow_up(self) -> bool:
        return isinstance(self, FollowUp)


class FollowUp(Prompt):
    """A prompt of middleware's own. Only guards and the places behind `TURN` see it."""


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Cancel(Notification):
    method = "session/cancel"
    toward = AGENT

    session_id: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class PermissionResult(Model):
    outcome: JSON

    @classmethod
    def cancelled(cls) -> Self:
        return cls(outcome={"outcome": "cancelled"})

    @property
    def option_id(self) -> str | None:
        """The option that the user chose, if any."""
        return self.outcome.get("optionId") if self.outcome.get("outcome") == "selected" else None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class RequestPermission(Request[PermissionResult]):
    method = "session/request_permission"
    toward = EDITOR

    session_id: str
    tool_call: ToolCallFields
    options: Sequence[PermissionOption]

    def denial(self) -> PermissionResult:
        """The answer that refuses this once: its reject option, or else `cancelled`."""
        for option in self.options:
            if option.kind == "reject_once":
                chosen = {"outcome": "selected", "optionId": option.option_id}
                return PermissionResult(outcome=chosen)
        return PermissionResult.cancelled()

    def allowed_by(self, result: PermissionResult) -> bool:
        chosen = [option for option in self.options if option.option_id == result.option_id]
        return any(option.kind.startswith("allow") for option in chosen)


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ReadTextFile(Request[Model]):
    """The result's `raw` has the `content`."""

    method = "fs/read_text_file"
    toward = EDITOR

    session_id: str
    path: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class WriteTextFile(Request[Done]):
    method = "fs/write_text_file"
    toward = EDITOR

    session_id: str
    path: str
    content: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class CreateTerminal(Request[Model]):
    method = "terminal/create"
    toward = EDITOR

    session_id: str
    command: str
    args: Sequence[str] = ()
