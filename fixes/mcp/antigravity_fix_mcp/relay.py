"""Tool calls that outlast the kernel's patience: each runs once, and is collected later."""

import contextlib
import secrets
from collections.abc import Callable

import attrs
import trio

from agyproxy import JSON, dig
from antigravity_fix_mcp import WAIT_TOOL
from antigravity_fix_mcp.link import Link
from antigravity_fix_mcp.messages import Answer, Post, ServerError, parse
from antigravity_fix_mcp.upstream import PassOn

#: Of one server's calls in the background. The oldest finished one makes room.
MAX_CALLS = 32
_SECONDS_TO_SAY_CANCELLED = 5

_WAIT_TOOL = {
    "name": WAIT_TOOL,
    "description": "Wait for the result of a call to this server that was reported as still "
    "running. Use it only with a call_id from such a report.",
    "inputSchema": {
        "type": "object",
        "properties": {"call_id": {"type": "string"}},
        "required": ["call_id"],
    },
    "annotations": {"readOnlyHint": True},
}
_NOT_RERUN = {
    "type": "text",
    "text": "\n(This is the result of your earlier, identical call. The tool did not run again.)",
}
_REPLIES = ("inputResponses", "requestState")


class ToolRun:
    """One run of a tool on the server."""

    def __init__(self, post: Post) -> None:
        self.post = post
        self.id = secrets.token_hex(6)
        self.tool = str(post.params.get("name"))
        self.answer = Answer.from_tool(post, "The call was cancelled.", failed=True)
        self.done = trio.Event()
        self.scope = trio.CancelScope()
        self.in_background = False
        #: Whether the model has yet to see its answer, and whether it was reminded of that.
        self.owed = True
        self.reminded = False
        self._interim_sender, self._interim = trio.open_memory_channel[bytes](16)

    @property
    def succeeded(self) -> bool:
        return self.answer.result is not None and not self.answer.result.get("isError")

    def is_repeated_by(self, post: Post) -> bool:
        return self.owed and _work(post) == _work(self.post)

    async def run(self, link: Link) -> None:
        with self._interim_sender, self.scope:
            try:
                self.answer = (await link.ask(self.post, self._queue_interim)).readable()
            except ServerError as error:
                self.answer = Answer.error(self.post, f"The MCP server {error}.")
            finally:
                self.done.set()
        # The kernel tells the server of a cancel itself, unless it takes the call for finished.
        if self.scope.cancelled_caught and self.in_background:
            with trio.move_on_after(_SECONDS_TO_SAY_CANCELLED), contextlib.suppress(ServerError):
                await link.notify(_cancellation(self.post))

    async def _queue_interim(self, data: bytes) -> None:
        # The server's own requests wait for the next listener. Its progress has none any more.
        if not self.in_background or "id" in parse(data):
            await self._interim_sender.send(data)

    async def follow(self, pass_on: PassOn, seconds: float) -> bool:
        """Pass on what the server says meanwhile. Returns whether the call ended in time."""
        deadline = trio.current_time() + seconds
        while True:
            with trio.move_on_at(deadline) as scope:
                data = await anext(self._interim, None)
            if scope.cancelled_caught or data is None:
                return self.done.is_set()
            await pass_on(data)


class Relay:
    """The long calls to one server in one session. They outlive the kernel."""

    def __init__(
        self, name: str, link: Link, seconds: float, start_soon: Callable[..., None]
    ) -> None:
        #: Called just before the kernel is told that a call is still running.
        self.on_unfinished: Callable[[ToolRun], None] = lambda call: None
        self._name = name
        self._link = link
        self._seconds = seconds
        self._start_soon = start_soon
        self._calls: dict[str, ToolRun] = {}

    async def list_tools(self, post: Post, pass_on: PassOn) -> Answer:
        answer = await self._link.ask(post, pass_on)
        result = answer.result or {}
        tools = result.get("tools")
        if not (self._seconds and isinstance(tools, list)) or post.params.get("cursor"):
            return answer
        return answer.changed(result={**result, "tools": [*tools, _WAIT_TOOL]}) if tools else answer

    async def call(self, post: Post, pass_on: PassOn) -> Answer:
        if not self._seconds:
            return (await self._link.ask(post, pass_on)).readable()
        if post.params.get("name") == WAIT_TOOL:
            return await self._collect(post, pass_on)
        call = next((each for each in self._calls.values() if each.is_repeated_by(post)), None)
        if call is None:
            call = ToolRun(post)
            self._start_soon(call.run, self._link)
        try:
            if await call.follow(pass_on, self._seconds):
                return self._hand_over(call, post)
            if not (call.in_background or self._make_room()):
                text = f"The call was cancelled: {MAX_CALLS} long calls are running already."
                return Answer.from_tool(post, text, failed=True)
            self.on_unfinished(call)
            call.in_background, self._calls[call.id] = True, call
            return self._still_running(call, post)
        finally:
            if not call.in_background:
                call.scope.cancel()

    async def _collect(self, post: Post, pass_on: PassOn) -> Answer:
        call = self._calls.get(str(dig(post.params, "arguments", "call_id")))
        if call is None:
            text = "No call has that call_id. It is mistyped, of another server, or expired."
            return Answer.from_tool(post, text, failed=True)
        if replies := {k: v for k, v in post.params.items() if k in _REPLIES}:
            # The tool asked for input, and the kernel takes the wait tool for the one that did.
            return await self.call(
                call.post.changed(id=post.id, params={**call.post.params, **replies}), pass_on
            )
        if await call.follow(pass_on, self._seconds):
            return self._hand_over(call, post)
        return self._still_running(call, post)

    def _hand_over(self, call: ToolRun, post: Post) -> Answer:
        call.owed = False
        if post is call.post:
            return call.answer
        if not (call.answer.status == 200 and call.answer.message):
            text = f"The MCP server answered the call with HTTP {call.answer.status}."
            return Answer.from_tool(post, text, failed=True)
        answer = Answer(call.answer.body).changed(id=post.id)
        result = answer.result or {}
        if post.params.get("name") != WAIT_TOOL and isinstance(result.get("content"), list):
            return answer.changed(result={**result, "content": [*result["content"], _NOT_RERUN]})
        return answer

    def _still_running(self, call: ToolRun, post: Post) -> Answer:
        text = f"{call.tool} is still running, and has no result yet. Do not call it again. "
        return Answer.from_tool(post, text + self._how_to_collect(call), failed=False)

    def _how_to_collect(self, call: ToolRun) -> str:
        return (
            f'To get the result, call the tool {WAIT_TOOL} of the MCP server "{self._name}" with '
            f'{{"call_id": "{call.id}"}}.'
        )

    def _make_room(self) -> bool:
        finished = [call for call in self._calls.values() if call.done.is_set()]
        if len(self._calls) >= MAX_CALLS and finished:
            del self._calls[min(finished, key=lambda call: call.owed).id]
        return len(self._calls) < MAX_CALLS

    def begin_prompt(self) -> list[str]:
        """Forget the results that the model has seen. Returns reminders of the others."""
        self._calls = {id: call for id, call in self._calls.items() if call.owed}
        reminders = []
        for call in self._calls.values():
            if not call.reminded:
                call.reminded = True
                state = "has ended" if call.done.is_set() else "is still running"
                reminders.append(f"Your call to {call.tool} {state}. {self._how_to_collect(call)}")
        return reminders

    def cancel(self) -> None:
        for call in self._calls.values():
            if not call.done.is_set():
                call.owed = False
                call.scope.cancel()


def _work(post: Post) -> JSON:
    return {key: value for key, value in post.params.items() if key != "_meta"}


def _cancellation(post: Post) -> Post:
    headers = {name: value for name, value in post.headers.items() if name != b"mcp-name"}
    if b"mcp-method" in headers:
        headers[b"mcp-method"] = b"notifications/cancelled"
    return attrs.evolve(post, body=b"", headers=headers).changed(
        jsonrpc="2.0", method="notifications/cancelled", params={"requestId": post.id}
    )
