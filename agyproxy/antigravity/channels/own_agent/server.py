"""The ACP side of an agent: a bus whose one peer is the editor, and whose middleware answers it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import trio

from agyproxy.acp.editor_end import as_chat
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import ConfigOption
from agyproxy.acp.protocol import Acp
from agyproxy.acp.requests import EDITOR, Initialize, OpenSession
from agyproxy.acp.updates import Notice, Update
from agyproxy.antigravity.channels.own_agent.store import SavedSession
from agyproxy.bus import (
    INVALID_PARAMS,
    JSON,
    Bus,
    Forward,
    Middleware,
    RpcError,
    UntypedRequest,
    on,
)


class OwnAgent(Middleware):
    #: The editor's side of the handshake. A subclass sets it.
    greeting = Initialize(protocol_version=1)

    async def serve(self, editor: trio.abc.Stream) -> None:
        """Serve until the editor's stream ends. None of Google's programs is left afterwards."""
        bus = Bus([self], Acp())
        async with bus.running(), bus.connect(EDITOR, editor) as link:
            await link.ended.wait()
            await self.close_sessions()
            with trio.move_on_after(0.5):
                await link.drain()

    async def close_sessions(self) -> None:
        raise NotImplementedError

    @on
    async def misfit(self, request: UntypedRequest, forward: Forward[Any, Any]) -> Any:
        if any(kind.topic() == request.method for kind in Acp.messages):
            raise RpcError(f"The params of {request.method} are invalid.", code=INVALID_PARAMS)
        return await forward(request)

    def show(self, update: Update) -> None:
        if isinstance(update, Notice) and not self.greeting.supports("session", "notices"):
            update = as_chat(update)
        self.send(update)

    async def room(self) -> None:
        """Wait until the editor can take more."""
        await self.room_toward(EDITOR)

    async def replay(self, session_id: str, updates: Iterable[JSON]) -> None:
        for update in updates:
            self.send(Update.from_json(update, session_id=session_id))
            await self.room()


def check_folders(request: OpenSession) -> None:
    for folder in (request.cwd, *request.additional_directories):
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            message = f"{folder!r} is not the absolute path of a folder."
            raise RpcError(message, code=INVALID_PARAMS)


def save(record: SavedSession) -> None:
    try:
        record.save()
    except OSError as error:
        message = f"Can't save the session in {record.folder}: {error.strerror}."
        raise RpcError(message, data={"kind": ErrorKind.NOT_SAVED}) from None


def one_of(what: str, value: object, known: Sequence[str]) -> str:
    if value not in known:
        message = f"Unknown {what} {value!r}. Choose from: {', '.join(known)}."
        raise RpcError(message, code=INVALID_PARAMS)
    return str(value)


def select(
    id: str, name: str, current: str, names: Mapping[str, str], more: Mapping[str, JSON] = {}
) -> ConfigOption:
    """An option whose category is its id. `more` has further members of each choice."""
    options = [{"value": key, "name": label, **more.get(key, {})} for key, label in names.items()]
    return ConfigOption(
        id=id, name=name, category=id, type="select", current_value=current, options=options
    )
