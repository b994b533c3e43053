"""An editor that judges each message as it arrives, and keeps only what is still open."""

import collections
import json
import math

import attrs
import trio

from agyproxy.testing.peer import Peer
from tests.soak.messages import MARKER


@attrs.define(eq=False)
class Sent:
    """A request, and its answer once that has come."""

    session: str | None
    marker: str | None = None
    #: The session's text and notices while the request was open.
    text: list = attrs.Factory(list)
    answer: dict | None = None
    began: float = attrs.Factory(trio.current_time)
    ended: float = math.inf
    answered: trio.Event = attrs.Factory(trio.Event)

    @property
    def outcome(self):
        if error := self.answer.get("error"):
            return f"error {(error.get('data') or {}).get('kind', error['code'])}"
        return self.answer["result"].get("stopReason", "result")

    async def done(self):
        await self.answered.wait()
        return self


class Editor(Peer):
    def __init__(self, dice):
        super().__init__()
        self.problems = []
        #: The session that each marker was typed in.
        self.owners = {}
        self.open = {}
        self.requests = 0
        self._dice = dice
        self._by_session = collections.defaultdict(list)

    def ask(self, method, params, marker=None, keep=None):
        """Send a request, or only its first `keep` bytes."""
        self.requests += 1
        # Both types of id, with the same digits.
        id = self.requests // 2 if self.requests % 2 else str(self.requests // 2)
        sent = self.open[repr(id)] = Sent(params.get("sessionId"), marker)
        self._by_session[sent.session].append(sent)
        frame = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        self.write(json.dumps(frame).encode()[:keep] + b"\n")
        return sent

    def prompt(self, session, work, keep=None):
        marker = f"#{len(self.owners)}#"
        self.owners[marker] = session
        blocks = [{"type": "text", "text": f"{marker}\n{work}"}]
        return self.ask("session/prompt", {"sessionId": session, "prompt": blocks}, marker, keep)

    def cancel(self, session):
        self.notify("session/cancel", {"sessionId": session})

    async def talk(self, stream):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_to, stream)
            await self._read_from(stream)
            nursery.cancel_scope.cancel()

    def _take(self, line):
        try:
            frame = json.loads(line.decode())
            assert frame["jsonrpc"] == "2.0"
        except (ValueError, AssertionError, KeyError, TypeError):
            self.problems.append(f"stdout had a line that is no JSON-RPC: {line[:200]}")
            return
        params = frame.get("params") or {}
        if "method" not in frame:
            self._answered(frame)
        elif frame["method"] == "session/request_permission":
            kind = "allow_once" if self._dice.random() < 0.9 else "reject_once"
            options = [each for each in params["options"] if each["kind"] == kind]
            chosen = (options or params["options"])[0]["optionId"]
            self.answer(frame, {"outcome": {"outcome": "selected", "optionId": chosen}})
        elif frame["method"] == "session/update":
            self._updated(params["sessionId"], params["update"], line.decode())

    def _answered(self, frame):
        if frame["id"] is None:  # The refusal of a line of junk.
            return
        if not (sent := self.open.pop(repr(frame["id"]), None)):
            self.problems.append(f"an answer to nothing, or a second one: {frame}")
            return
        self._by_session[sent.session].remove(sent)
        sent.answer, sent.ended = frame, trio.current_time()
        sent.answered.set()

    def _updated(self, session, update, line):
        for marker in MARKER.findall(line):
            if self.owners.get(marker) != session:
                self.problems.append(f"{marker} crossed into another session: {line[:300]}")
        if "agyproxy-note" in line:
            self.problems.append(f"a note to the model was shown: {line[:300]}")
        if update.get("sessionUpdate") == "agent_message_chunk":
            for sent in self._by_session[session]:
                sent.text.append(update["content"]["text"])
