"""The ACP side: a bus whose one peer is the editor, and whose one middleware answers it."""

import contextlib
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import trio

from agyproxy._version import __version__
from agyproxy.acp.editor_end import as_chat
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import ConfigOption, Modes
from agyproxy.acp.protocol import Acp
from agyproxy.acp.requests import (
    EDITOR,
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
from agyproxy.acp.updates import Notice, ToolCall, ToolCallUpdate, Update
from agyproxy.antigravity.channels.stream_json import CHANNEL, cap, process
from agyproxy.antigravity.channels.stream_json.choices import APPROVE_ALL, DEFAULT, Catalog
from agyproxy.antigravity.channels.stream_json.conversation import Conversation, Host
from agyproxy.antigravity.channels.stream_json.store import Record
from agyproxy.antigravity.versions import version_key
from agyproxy.bus import (
    INVALID_PARAMS,
    Bus,
    Forward,
    Middleware,
    RpcError,
    UntypedRequest,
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


class Server(Middleware):
    """`command` starts `agy`, and `stderr` takes the lines of its log."""

    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], stderr: Callable[[str], object]
    ) -> None:
        self._host = Host(
            command, environ, stderr, self._show, self._room, self.start_soon, self._agrees
        )
        self._greeting = Initialize(protocol_version=1)
        self._catalog = Catalog()
        self._conversations: dict[str, Conversation] = {}

    async def serve(self, editor: trio.abc.Stream) -> None:
        """Serve until the editor's stream ends. No `agy` is left afterwards."""
        bus = Bus([self], Acp())
        async with bus.running(), bus.connect(EDITOR, editor) as link:
            await link.ended.wait()
            async with trio.open_nursery() as nursery:
                for conversation in self._conversations.values():
                    nursery.start_soon(conversation.close)
            with trio.move_on_after(0.5):
                await link.drain()

    async def run(self) -> None:
        await trio.to_thread.run_sync(cap.sweep)

    @on
    async def initialize(self, request: Initialize, forward: Forward[Any, Any]) -> InitializeResult:
        self._greeting = request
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
        for folder in (request.cwd, *request.additional_directories):
            if not (os.path.isabs(folder) and await trio.Path(folder).is_dir()):
                message = f"{folder!r} is not the absolute path of a folder."
                raise RpcError(message, code=INVALID_PARAMS)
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
        _save(record)
        self._conversations[record.id] = conversation
        for update in record.history() if isinstance(request, LoadSession) else ():
            self.send(Update.from_json(update, session_id=record.id))
            await self._room()
        # Paseo hides its pickers for the model and the effort if it is given the flat list.
        flat = "paseo" not in self._greeting.name.lower()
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
        sessions = [
            {"sessionId": r.id, "cwd": r.cwd, "title": r.title, "updatedAt": r.updated_at}
            for r in await trio.to_thread.run_sync(Record.all)
            if request.cwd in (None, r.cwd)
        ]
        return ListSessionsResult(sessions=sessions)

    @on
    async def close(self, request: CloseSession, forward: Forward[Any, Any]) -> Done:
        if conversation := self._conversations.pop(request.session_id, None):
            await conversation.close()
        if isinstance(request, DeleteSession):
            Record.load(request.session_id).delete()
        return Done()

    @on
    async def misfit(self, request: UntypedRequest, forward: Forward[Any, Any]) -> Any:
        if any(kind.topic() == request.method for kind in Acp.messages):
            raise RpcError(f"The params of {request.method} are invalid.", code=INVALID_PARAMS)
        return await forward(request)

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
        _save(record)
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

    def _show(self, update: Update) -> None:
        if isinstance(update, Notice) and not self._greeting.supports("session", "notices"):
            update = as_chat(update)
        self.send(update)

    async def _agrees(self, question: RequestPermission) -> bool:
        if self._greeting.habits.picks_by_itself:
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

    async def _room(self) -> None:
        await self.room_toward(EDITOR)


def _save(record: Record) -> None:
    try:
        record.save()
    except OSError as error:
        message = f"Can't save the session in {record.folder}: {error.strerror}."
        raise RpcError(message, data={"kind": ErrorKind.NOT_SAVED}) from None
