"""The engine channel's ACP agent: opening sessions, and their settings."""

import re
import uuid
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import ConfigOption, Modes, dig
from agyproxy.acp.requests import (
    NOT_FOUND,
    Cancel,
    CloseSession,
    DeleteSession,
    Done,
    Initialize,
    InitializeResult,
    ListSessions,
    ListSessionsResult,
    LoadSession,
    OpenSession,
    OpenSessionResult,
    Prompt,
    PromptResult,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)
from agyproxy.acp.updates import AvailableCommandsUpdate, UsageUpdate
from agyproxy.antigravity.channels.engine import CHANNEL
from agyproxy.antigravity.channels.engine.api import GEMINI_MODEL, Api, ApiError, Model
from agyproxy.antigravity.channels.engine.config import built_in_tools
from agyproxy.antigravity.channels.engine.engines import Engines
from agyproxy.antigravity.channels.engine.permissions import MODES
from agyproxy.antigravity.channels.engine.session import COMMANDS, Session
from agyproxy.antigravity.channels.engine.store import Record
from agyproxy.antigravity.channels.own_agent.server import (
    OwnAgent,
    check_folders,
    one_of,
    save,
    select,
)
from agyproxy.antigravity.tool_filter import NO_FILTER, ToolFilter
from agyproxy.bus import INVALID_PARAMS, Forward, RpcError, on

_SESSIONS_CAN = ("resume", "list", "close", "delete", "fork", "additionalDirectories")
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {name: {} for name in _SESSIONS_CAN},
}


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ForkSession(OpenSession):
    method = "session/fork"

    session_id: str


class Server(OwnAgent):
    """`model` is the user's choice for new sessions, if any."""

    def __init__(self, api: Api, engines: Engines, model: str | None) -> None:
        self.api, self.engines = api, engines
        self._preferred = model
        self._models: dict[str, Model] = {}
        self._sessions: dict[str, Session] = {}

    async def close_sessions(self) -> None:
        async with trio.open_nursery() as nursery:
            for session in self._sessions.values():
                nursery.start_soon(session.close)

    def model(self, id: str) -> Model:
        return self._models.get(id) or self.api.unlisted(id)

    @on
    async def initialize(self, request: Initialize, forward: Forward[Any, Any]) -> InitializeResult:
        self.greeting = request
        title = "Antigravity (engine)"
        return InitializeResult(
            protocol_version=1,
            agent_capabilities=_CAPABILITIES,
            agent_info={"name": CHANNEL.agent_name, "title": title, "version": __version__},
        )

    @on
    async def open(self, request: OpenSession, forward: Forward[Any, Any]) -> OpenSessionResult:
        return await self._open(request, forward)

    @on
    async def fork(self, request: ForkSession, forward: Forward[Any, Any]) -> OpenSessionResult:
        return await self._open(request, forward)

    async def _open(self, request: OpenSession, forward: Forward[Any, Any]) -> OpenSessionResult:
        check_folders(request)
        self.api.check_key()
        tools, cap = ToolFilter.requested(request) or NO_FILTER, _cap(request)
        earlier = self._sessions.get(id := request.session_id or "")
        if isinstance(request, ForkSession):
            record = await trio.to_thread.run_sync(Record.load(id).fork)
            tools &= ToolFilter.from_json(record.tools) or NO_FILTER
        else:
            if earlier:
                await earlier.close()  # If this opening fails, its next prompt starts it again.
            record = Record.load(id) if id else Record(str(uuid.uuid4()), request.cwd)
        record.cwd, record.cap = request.cwd, record.cap if cap is None else cap
        record.tools = dict(tools.to_json())
        # Approving everything is never inherited: it has to be chosen again.
        record.mode = "default" if record.mode == "yolo" else record.mode
        record.model = await self._model_for(record)
        save(record)
        session = Session(self, record, request, tools)
        if self.api.options.sandbox:
            await session.start()  # Only an engine knows whether it has one.
        self._sessions[record.id] = session
        if isinstance(request, LoadSession):
            await self.replay(record.id, record.replay())
        forward.afterwards(lambda: self._opened(record))
        return OpenSessionResult(
            session_id=None if record.id == id else record.id,
            modes=Modes(current_mode_id=record.mode, available_modes=MODES),
            config_options=self._options(record),
        )

    def _opened(self, record: Record) -> None:
        self.send(AvailableCommandsUpdate(session_id=record.id, available_commands=COMMANDS))
        if record.used:
            size = self.model(record.model).context
            self.send(UsageUpdate(session_id=record.id, used=record.used, size=size))

    async def _model_for(self, record: Record) -> str:
        """The session's own model if the server still has it, or else the best guess."""
        usual = None if self.api.is_openai else GEMINI_MODEL
        wanted = [each for each in (record.model, self._preferred, usual) if each]
        try:
            self._models = {model.id: model for model in await self.api.models()}
        except ApiError as error:
            # A server need not list its models. If it is down, a prompt will say so.
            refused = error.failure.kind is ErrorKind.ACCOUNT and error.failure.code != 403
            if (refused and not record.model) or not (wanted or self._models):
                raise self.api.error(error.failure) from None
        listed = [each for each in wanted if each in self._models]
        if choice := next(iter([*listed, *self._models, *wanted]), None):
            return choice
        raise RpcError("The model's server lists no models. Load one there, or name one with -m.")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Any, Any]) -> PromptResult:
        return await self._session(request.session_id).prompt(request)

    @on
    def cancel(self, cancel: Cancel) -> None:
        if session := self._sessions.get(cancel.session_id):
            session.cancel()

    @on
    async def set_mode(self, request: SetMode, forward: Forward[Any, Any]) -> Done:
        self._choose(request.session_id, "mode", request.mode_id)
        return Done()

    @on
    async def set_model(self, request: SetModel, forward: Forward[Any, Any]) -> Done:
        self._choose(request.session_id, "model", request.model_id)
        return Done()

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[Any, Any]
    ) -> SetConfigOptionResult:
        record = self._choose(request.session_id, request.config_id, request.value)
        return SetConfigOptionResult(config_options=self._options(record))

    @on
    async def list_sessions(
        self, request: ListSessions, forward: Forward[Any, Any]
    ) -> ListSessionsResult:
        records = await trio.to_thread.run_sync(Record.used_ones)
        return ListSessionsResult(
            sessions=[r.listing for r in records if request.cwd in (None, r.cwd)]
        )

    @on
    async def close(self, request: CloseSession, forward: Forward[Any, Any]) -> Done:
        if session := self._sessions.pop(request.session_id, None):
            await session.close()
        if isinstance(request, DeleteSession):
            await trio.to_thread.run_sync(Record.load(request.session_id).erase)
        return Done()

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise RpcError(f"Session {id!r} is not open.", code=NOT_FOUND)
        return self._sessions[id]

    def _choose(self, id: str, option: str, value: object) -> Record:
        """A mode counts at once, and a model or a level from the next turn."""
        record = self._session(id).record
        match one_of("option", option, ["mode", "model", "thought_level"]):
            case "mode":
                change = {"mode": one_of("mode", value, [mode.id for mode in MODES])}
            case "model":
                # Without a list, only the server can judge the id.
                free = not self._models and re.fullmatch(r"\w[\w.:/@-]*", str(value))
                known = [str(value)] if free else [*self._models]
                change = {"model": one_of("model", value, known)}
            case _:
                change = {"level": one_of("thinking level", value, self._levels(record))}
        save(attrs.evolve(record, **change))  # type: ignore[arg-type]
        for name, chosen in change.items():
            setattr(record, name, chosen)
        return record

    def _levels(self, record: Record) -> list[str]:
        return ["default", *self.model(record.model).levels]

    def _options(self, record: Record) -> list[ConfigOption]:
        models = self._models | {record.model: self.model(record.model)}
        names = {id: model.name for id, model in models.items()}
        sizes = {
            id: {
                "description": f"{each.context:,} tokens",
                "_meta": {
                    "contextWindow": each.context,
                    "tools": built_in_tools(each, self.api.options),
                },
            }
            for id, each in models.items()
        }
        options = [select("model", "Model", record.model, names, sizes)]
        if len(levels := self._levels(record)) > 1:
            level = record.level if record.level in levels else "default"
            titles = {each: each.title() for each in levels}
            options.append(select("thought_level", "Thinking Level", level, titles))
        return [*options, select("mode", "Mode", record.mode, {m.id: m.name for m in MODES})]


def _cap(request: OpenSession) -> list[str] | None:
    names = dig(request.meta, "agyproxy", "allowedTools")
    if names is None:
        return None
    if not (isinstance(names, list) and all("/" in str(each) for each in names)):
        raise RpcError("allowedTools must be a list of server/tool.", code=INVALID_PARAMS)
    return list(map(str, names))
