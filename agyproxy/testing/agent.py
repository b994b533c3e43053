"""A scripted agent, for tests that need exact control of every message."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import trio

from agyproxy.acp.supervisor import PING
from agyproxy.bus import open_background
from agyproxy.testing.peer import Frame, Peer


class ScriptedAgent(Peer):
    """Answers the requests in `results` by itself, and leaves the rest to the test.

    Its sessions are "s1", "s2" and so on. Name it "antigravity-acp" to wake the kernel's fixes.
    """

    def __init__(self, name: str = "scripted", **capabilities: Any) -> None:
        super().__init__()
        sessions = itertools.count(1)
        #: For a method, its result or a function from the params to the result.
        self.results: dict[str, Any] = {
            "initialize": {
                "protocolVersion": 1,
                "agentInfo": {"name": name, "version": "1"},
                "agentCapabilities": capabilities
                or {"loadSession": True, "sessionCapabilities": {"resume": {}}},
            },
            "session/new": lambda params: {"sessionId": f"s{next(sessions)}"},
            "session/load": {},
            "session/resume": {},
            "session/set_mode": {},
            PING: {},
        }
        #: How often it has been started.
        self.starts = 0
        self._status: int | None = None
        self._log: list[str] = []

    def update(self, kind: str, /, session_id: str = "s1", **members: Any) -> None:
        update = {"sessionUpdate": kind, **members}
        self.notify("session/update", {"sessionId": session_id, "update": update})

    def say(self, *chunks: str, session_id: str = "s1") -> None:
        for text in chunks:
            self.update("agent_message_chunk", session_id, content={"type": "text", "text": text})

    def ask_permission(self, tool_call_id: str = "t1", session_id: str = "s1") -> int:
        """Request a permission, with the options "allow" and "deny". Returns the request's id."""
        options = [
            {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
            {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
        ]
        params = {"sessionId": session_id, "toolCall": {"toolCallId": tool_call_id}}
        return self.start("session/request_permission", params | {"options": options})

    def end_turn(self, prompt: Frame, reason: str = "end_turn") -> None:
        self.answer(prompt, {"stopReason": reason})

    def crash(self, status: int = 1, *last_words: str) -> None:
        """Exit, once what is queued has been written. `last_words` go to stderr."""
        self._status, self._log = status, list(last_words)
        self._changed.unpark_all()

    async def serve(
        self,
        stdio: trio.abc.Stream,
        stderr: trio.abc.SendStream,
        *,
        argv: Sequence[str],
        env: Mapping[str, str],
    ) -> int:
        async def read() -> None:
            await self._read_from(stdio)
            self.crash(0)

        self._begin()
        self.starts += 1
        self._status = None
        async with open_background() as nursery:
            nursery.start_soon(read)
            nursery.start_soon(self._write_to, stdio)
            await self.until(lambda: self._status is not None and not self._outbox)
        await stderr.send_all("".join(f"{line}\n" for line in self._log).encode())
        return self._status or 0

    def _arrived(self, frame: Frame) -> None:
        if "id" in frame and frame.get("method") in self.results:
            result = self.results[frame["method"]]
            self.answer(frame, result(frame.get("params")) if callable(result) else result)
