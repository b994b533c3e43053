"""Letting text chunks that arrive together pass the chain as one.

Only lines that differ in nothing but their text are joined, so never chunks of two messages.
This happens only when the agent is ahead of us, which is when speed matters. A joined chunk keeps
the lines that it was made of, so unless a handler changes it the editor gets the same bytes.
"""

import re
from collections.abc import Iterable, Sequence

import orjson

from agyproxy.acp.middleware import Middleware
from agyproxy.acp.protocol import Acp
from agyproxy.acp.updates import AgentMessageChunk, AgentThoughtChunk, Update
from agyproxy.acp.view import View
from agyproxy.bus import Frame, Misfit
from agyproxy.bus.handlers import signatures

_STREAMED = {kind.topic(): kind for kind in (AgentMessageChunk, AgentThoughtChunk)}
_TEXT = re.compile(rb'"text": ?"((?:[^"\\]++|\\.)*+)"')
_LONGEST_BURST = 128


class BurstingAcp(Acp):
    def __init__(self, view: View) -> None:
        self._view = view
        self._kept_apart: tuple[str, ...] | None = None

    def consult(self, active: Iterable[Middleware]) -> None:
        """Join chunks from now on only as far as all of their handlers allow."""
        allowed = [each.chunks_kept_apart for each in active if _handles_text(each)]
        starts = {start for texts in allowed for start in texts or ()}
        self._kept_apart = None if None in allowed else tuple(starts)

    def join(self, first: Frame, lines: Sequence[bytes], following: int) -> tuple[Frame, int]:
        apart = self._kept_apart
        # Lines that differ only in their text start alike, which is the cheapest thing to test.
        if apart is None or not lines[following].startswith(first.line[:64]):
            return first, 0
        is_update = first.body.get("method") == Update.method and "id" not in first.body
        kind = _STREAMED.get(self.topic(first.body)) if is_update else None
        if kind is None:
            return first, 0
        try:
            chunk = kind.from_frame(first)
        except Misfit:
            return first, 0
        session = self._view.sessions.get(chunk.session_id)
        # In a replay, each chunk is a whole message.
        if not (session and session.turn) or chunk.text.startswith(apart):
            return first, 0
        texts = _texts_of_like_lines(first.line, lines[following : following + _LONGEST_BURST])
        count = next((n for n, text in enumerate(texts) if text.startswith(apart)), len(texts))
        if not count:
            return first, 0
        body = chunk.with_text("".join([chunk.text, *texts[:count]])).frame.body
        return Frame(body, b"\n".join([first.line, *lines[following : following + count]])), count


def _handles_text(middleware: Middleware) -> bool:
    accepted = (signature.accepts for signature in signatures(type(middleware)))
    return any(issubclass(kind, each) for each in accepted for kind in _STREAMED.values())


def _texts_of_like_lines(line: bytes, others: Sequence[bytes]) -> list[str]:
    """The text of each of the leading `others` that differs from `line` in nothing else."""
    found = _TEXT.search(line)
    if not found or line.count(b'"text":') != 1:
        return []
    start, head, tail = found.start(1), line[: found.start(1)], line[found.end(1) :]
    quoted = []
    for other in others:
        if not (other.startswith(head) and other.endswith(tail, start)):
            break
        quoted.append(other[start : -len(tail)])
    try:
        texts: list[str] = orjson.loads(b'["%s"]' % b'","'.join(quoted))
    except orjson.JSONDecodeError:
        return []
    # A quote in what was taken for a text means that its line differs in more than that.
    return texts if len(texts) == len(quoted) and all(type(t) is str for t in texts) else []
