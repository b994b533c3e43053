"""A scripted editor."""

import contextlib
from collections.abc import AsyncIterator, Generator, Sequence
from typing import Any, Literal, Self

import trio

from agyproxy.acp.editor_end import MARK
from agyproxy.bus import open_background
from agyproxy.testing.peer import Frame, Peer


class Seen:
    """What the user has seen of some updates."""

    def __init__(self, updates: Sequence[Frame] = ()) -> None:
        #: The `update` object of each, in order.
        self.updates = list(updates)

    def of_kind(self, kind: str) -> list[Frame]:
        return [update for update in self.updates if update.get("sessionUpdate") == kind]

    def _texts(self, kind: str) -> list[str]:
        return [update["content"].get("text", "") for update in self.of_kind(kind)]

    @property
    def text(self) -> str:
        """The agent's reply, without agyproxy's own lines."""
        return "".join(t for t in self._texts("agent_message_chunk") if not _is_marked(t))

    @property
    def thoughts(self) -> str:
        return "".join(self._texts("agent_thought_chunk"))

    @property
    def user_messages(self) -> list[str]:
        return self._texts("user_message_chunk")

    @property
    def notices(self) -> list[str]:
        """What middleware told the user, in either form."""
        notices = [
            "\n".join(filter(None, [update["title"], update.get("description")]))
            for update in self.of_kind("notice")
        ]
        marked = filter(_is_marked, self._texts("agent_message_chunk"))
        return notices + [t.strip().removeprefix(MARK).replace("\n> ", "\n") for t in marked]

    @property
    def tool_calls(self) -> list[Frame]:
        """Each tool call, with its updates merged."""
        calls: dict[str, Frame] = {}
        for update in self.updates:
            if update.get("sessionUpdate") in ("tool_call", "tool_call_update"):
                calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())


def _is_marked(text: str) -> bool:
    return text.startswith("\n\n" + MARK)


class Reply(Seen):
    """A prompt's answer, and its session's updates until then. Await it to wait for the answer."""

    def __init__(self, editor: "Editor", session_id: str, id: int) -> None:
        super().__init__()
        self.session_id = session_id
        self.id = id
        #: The answer's `result` or `error`. Both are None until it arrives.
        self.result: Any = None
        self.error: Any = None
        #: How long the answer took.
        self.seconds = 0.0
        self._editor = editor
        self._sent_at = trio.current_time()

    @property
    def stop_reason(self) -> str | None:
        return self.result["stopReason"] if self.result else None

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._editor.answer_to(self.id).__await__()
        return self

    def _end(self, answer: Frame) -> None:
        self.result, self.error = answer.get("result"), answer.get("error")
        self.seconds = trio.current_time() - self._sent_at


class Editor(Peer):
    """Methods that take a `session_id` default to the session that was opened last."""

    def __init__(self, cwd: str = "/work") -> None:
        super().__init__()
        self.cwd = cwd
        self.session_id = ""
        #: The results of `initialize`, and of the last new, load or resume.
        self.handshake: Any = None
        self.opened: Any = None
        #: How permission requests are answered. With None they wait for `choose`.
        self.permission: Literal["allow", "deny"] | None = "allow"
        #: The text of each file, by path. With None, `fs` requests wait for the test to answer.
        self.files: dict[str, str] | None = None
        #: The lines that the editor would show in its log: the stderr of what it started.
        self.log: list[str] = []
        self._replies: dict[object, Reply] = {}

    async def initialize(self, client: str = "test-editor", **capabilities: Any) -> Any:
        info = {"name": client, "version": "1"}
        params = {"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": info}
        self.handshake = await self.request("initialize", params)
        return self.handshake

    async def new_session(self, **params: Any) -> str:
        self.opened = await self.request("session/new", self._opening(params))
        self.session_id = str(self.opened["sessionId"])
        return self.session_id

    async def load(self, session_id: str = "", **params: Any) -> Seen:
        """Load a session and return its replay."""
        return await self._reopen("session/load", session_id, params)

    async def resume(self, session_id: str = "", **params: Any) -> Seen:
        return await self._reopen("session/resume", session_id, params)

    async def _reopen(self, method: str, session_id: str, params: Frame) -> Seen:
        self.session_id = session_id or self.session_id
        before = len(self.seen().updates)
        self.opened = await self.request(method, self._in(session_id, **self._opening(params)))
        return Seen(self.seen().updates[before:])

    def prompt(self, content: str | Sequence[Frame], session_id: str = "") -> Reply:
        """Send a prompt at once."""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        id = self.start("session/prompt", self._in(session_id, prompt=blocks))
        reply = self._replies[id] = Reply(self, session_id or self.session_id, id)
        return reply

    def cancel(self, session_id: str = "") -> None:
        self.notify("session/cancel", self._in(session_id))

    async def set_mode(self, mode: str, session_id: str = "") -> Any:
        return await self.request("session/set_mode", self._in(session_id, modeId=mode))

    async def set_option(self, id: str, value: object, session_id: str = "") -> Any:
        params = self._in(session_id, configId=id, value=value)
        return await self.request("session/set_config_option", params)

    async def close_session(self, session_id: str = "") -> Any:
        return await self.request("session/close", self._in(session_id))

    def choose(self, request: Frame, option_id: str | None) -> None:
        """Answer a permission request with an option, or with None as cancelled."""
        selected = {"outcome": "selected", "optionId": option_id}
        self.answer(request, {"outcome": selected if option_id else {"outcome": "cancelled"}})

    def seen(self, session_id: str = "") -> Seen:
        """Everything that has arrived for a session."""
        params = [frame.get("params", {}) for frame in self.messages("session/update")]
        wanted = session_id or self.session_id
        return Seen([each["update"] for each in params if each.get("sessionId") == wanted])

    @contextlib.asynccontextmanager
    async def talking(self, stream: trio.abc.HalfCloseableStream) -> AsyncIterator[Self]:
        """Use `stream`. Leaving the block closes it, and waits until the other side has too."""

        async def read() -> None:
            await self._read_from(stream)
            self._ended = True
            self._changed.unpark_all()

        async with open_background() as nursery:
            nursery.start_soon(read)
            nursery.start_soon(self._write_to, stream)
            yield self
            self.pause_reading(False)
            with trio.move_on_after(1), contextlib.suppress(EOFError):
                await self.until(lambda: not self._outbox)
            with contextlib.suppress(trio.BrokenResourceError):
                await stream.send_eof()
            await self.until(lambda: self._ended)

    def _logged(self, line: str) -> None:
        self.log.append(line)
        self._changed.unpark_all()

    def _in(self, session_id: str, **params: Any) -> Frame:
        return {"sessionId": session_id or self.session_id, **params}

    def _opening(self, params: Frame) -> Frame:
        return {"cwd": self.cwd, "mcpServers": [], **params}

    def _arrived(self, frame: Frame) -> None:
        method, params = frame.get("method"), frame.get("params") or {}
        if method is None:
            if reply := self._replies.pop(frame["id"], None):
                reply._end(frame)
        elif method == "session/update" and "update" in params:
            for reply in self._replies.values():
                if reply.session_id == params.get("sessionId"):
                    reply.updates.append(params["update"])
        elif method == "session/request_permission" and self.permission:
            kind = "allow_once" if self.permission == "allow" else "reject_once"
            ids = [option["optionId"] for option in params["options"] if option["kind"] == kind]
            self.choose(frame, ids[0] if ids else None)
        elif method == "fs/write_text_file" and self.files is not None:
            self.files[params["path"]] = params["content"]
            self.answer(frame, {})
        elif method == "fs/read_text_file" and self.files is not None:
            if params["path"] in self.files:
                self.answer(frame, {"content": self.files[params["path"]]})
            else:
                self.refuse(frame, "Resource not found", -32002)
