"""The ACP side: a bus whose one peer is the editor, and whose one middleware answers it."""

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.parts import ConfigOption, Modes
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
    RequestPermission,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)
from agyproxy.acp.updates import ToolCall, ToolCallUpdate
from agyproxy.antigravity.channels.own_agent.server import OwnAgent, check_folders, save
from agyproxy.antigravity.channels.stream_json import CHANNEL, cap, process
from agyproxy.antigravity.channels.stream_json.choices import APPROVE_ALL, DEFAULT, Catalog
from agyproxy.antigravity.channels.stream_json.conversation import Conversation, Host
from agyproxy.antigravity.channels.stream_json.store import Record
from agyproxy.antigravity.versions import version_key
from agyproxy.bus import (
    INVALID_PARAMS,
    Forward,
    RpcError,
    on,
)

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {
        name: {} for name in ("resume", "list", "close", "delete", "additionalDirectories")
    },
}


class Server(OwnAgent):
    """`command` starts `agy`, and `stderr` takes the lines of its log."""

    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], stderr: Callable[[str], object]
    ) -> None:
        self._host = Host(
            command, environ, stderr, self.show, self.room, self.start_soon, self._agrees
        )
        self._catalog = Catalog()
        self._conversations: dict[str, Conversation] = {}

    async def close_sessions(self) -> None:
        async with trio.open_nursery() as nursery:
            for conversation in self._conversations.values():
                nursery.start_soon(conversation.close)

    async def run(self) -> None:
        await trio.to_thread.run_sync(cap.sweep)

    @on
    async def initialize(self, request: Initialize, forward: Forward[Any, Any]) -> InitializeResult:
        self.greeting = request
        return InitializeResult(
            protocol_version=1,
            agent_capabilities=_CAPABILITIES,
            agent_info={
                "name": CHANNEL.agent_name,
                "title": "Antigravity (stream-json)",
                "version": __version__,
            },
        )

    @on
    async def open(self, request: OpenSession, forward: Forward[Any, Any]) -> OpenSessionResult:
        check_folders(request)
        asked = cap.Cap.asked_by(request)
        if earlier := self._conversations.get(request.session_id or ""):
            await earlier.close()
        id = request.session_id
        record = Record.load(id) if id else Record(str(uuid.uuid4()), request.cwd)
        record.cwd, record.cap = request.cwd, asked or record.cap
        conversation = Conversation(self._host, record, request)
        if conversation.cap:
            conversation.cap.mcp_config(request.mcp_servers)
            await self._check_version()
        # Approving everything is never inherited: it has to be chosen again.
        if conversation.cap or record.choices.mode == APPROVE_ALL:
            record.choices = attrs.evolve(record.choices, mode=DEFAULT)
        if not self._catalog.names:
            self._catalog = Catalog.parse(await self._report("models"))
        save(record)
        self._conversations[record.id] = conversation
        if isinstance(request, LoadSession):
            await self.replay(record.id, record.history())
        # Paseo hides its pickers for the model and the effort if it is given the flat list.
        flat = "paseo" not in self.greeting.name.lower()
        return OpenSessionResult(
            session_id=None if id else record.id,
            modes=Modes(current_mode_id=record.choices.mode, available_modes=conversation.modes),
            config_options=self._options(conversation),
            models=record.choices.flat_models(self._catalog) if flat else None,
        )

    @on
    async def prompt(self, request: Prompt, forward: Forward[Any, Any]) -> PromptResult:
        return await self._conversation(request.session_id).prompt(request)

    @on
    def cancel(self, cancel: Cancel) -> None:
        if conversation := self._conversations.get(cancel.session_id):
            conversation.cancel()

    @on
    async def set_mode(self, request: SetMode, forward: Forward[Any, Any]) -> Done:
        await self._choose(request.session_id, "mode", request.mode_id)
        return Done()

    @on
    async def set_model(self, request: SetModel, forward: Forward[Any, Any]) -> Done:
        await self._choose(request.session_id, "model", request.model_id)
        return Done()

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[Any, Any]
    ) -> SetConfigOptionResult:
        conversation = await self._choose(request.session_id, request.config_id, request.value)
        return SetConfigOptionResult(config_options=self._options(conversation))

    @on
    async def list_sessions(
        self, request: ListSessions, forward: Forward[Any, Any]
    ) -> ListSessionsResult:
        records = await trio.to_thread.run_sync(Record.all)
        sessions = [record.listing for record in records if request.cwd in (None, record.cwd)]
        return ListSessionsResult(sessions=sessions)

    @on
    async def close(self, request: CloseSession, forward: Forward[Any, Any]) -> Done:
        if conversation := self._conversations.pop(request.session_id, None):
            await conversation.close()
        if isinstance(request, DeleteSession):
            Record.load(request.session_id).delete()
        return Done()

    def _conversation(self, id: str) -> Conversation:
        if id not in self._conversations:
            raise RpcError(f"Session {id!r} is not open.", code=NOT_FOUND)
        return self._conversations[id]

    async def _choose(self, id: str, option: str, value: object) -> Conversation:
        """A change counts from the next turn, except that a stricter mode ends the process."""
        conversation = self._conversation(id)
        record, before = conversation.record, conversation.record.choices
        record.choices = before.choose(option, value, self._catalog, conversation.modes)
        strictness = [APPROVE_ALL, "accept-edits", DEFAULT, "plan"].index
        if strictness(record.choices.mode) > strictness(before.mode):
            await conversation.close()
        save(record)
        return conversation

    def _options(self, conversation: Conversation) -> list[ConfigOption]:
        return conversation.record.choices.options(self._catalog, conversation.modes)

    async def _report(self, argument: str) -> str:
        return await process.report([*self._host.command, argument], self._host.environ)

    async def _check_version(self) -> None:
        version = version_key(await self._report("--version"))
        if version < cap.OLDEST_AGY:
            oldest = ".".join(map(str, cap.OLDEST_AGY))
            raise RpcError(f"A tool cap needs agy {oldest} or newer.", code=INVALID_PARAMS)

    async def _agrees(self, question: RequestPermission) -> bool:
        if self.greeting.habits.picks_by_itself:
            return False
        call = question.tool_call
        self.send(
            ToolCall(
                session_id=question.session_id,
                tool_call_id=call.tool_call_id,
                title=call.title,
                status="pending",
            )
        )
        agreed = False
        try:
            with contextlib.suppress(RpcError):
                agreed = question.allowed_by(await self.request(question))
        finally:
            self.send(
                ToolCallUpdate(
                    session_id=question.session_id,
                    tool_call_id=call.tool_call_id,
                    status="completed" if agreed else "failed",
                )
            )
        return agreed
