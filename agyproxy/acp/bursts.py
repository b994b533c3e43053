"""Letting text chunks that arrive together pass the chain as one.

Only lines that differ in nothing but their text are joined, so never chunks of two messages.
This happens only when the agent is ahead of us, which is when speed matters. A joined chunk keeps
the lines that it was made of, so unless a handler changes it the editor gets the same bytes.
Middleware that wants each chunk gets those lines one by one, and the rest of the chain the burst.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from agyproxy.acp.middleware import Middleware, Place
from agyproxy.acp.protocol import Acp
from agyproxy.acp.updates import AgentMessageChunk, AgentThoughtChunk, TextChunk, Update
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

    def consult(self, active: Iterable[Middleware]) -> list[Middleware]:
        """Join chunks from now on as far as their handlers allow. Returns those that get parts."""
        handlers = [each for each in active if _handles_text(each)]
        # All middleware of one place meets the same traffic.
        places = {each.place for each in handlers if each.chunks_kept_apart is None}
        first = next((n for n, each in enumerate(handlers) if each.place in places), len(handlers))
        # A burst that was changed can't be taken apart, and at the editor's end most are.
        if any(each.place < Place.QUEUE for each in handlers[first:]):
            self._kept_apart = None
            return []
        self._kept_apart = tuple({s for each in handlers for s in each.chunks_kept_apart or ()})
        return [each for each in handlers[first:] if each.place in places]

    def rejoin(self, parts: Sequence[Any]) -> TextChunk:
        first: TextChunk = parts[0]
        lines = [part.frame.line for part in parts]
        return first.from_frame(_joined(first, [part.text for part in parts], lines))

    def join(self, first: Frame, lines: Sequence[bytes], following: int) -> tuple[Frame, int]:
        apart = self._kept_apart
        # Lines that differ only in their text are alike up to it, which is cheapest to test.
        head = first.line[: first.line.find(b'"text":') + 1]
        if apart is None or not (head and lines[following].startswith(head)):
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
        count = _count_until(apart, texts)
        if not count:
            return first, 0
        taken = [first.line, *lines[following : following + count]]
        return _joined(chunk, [chunk.text, *texts[:count]], taken), count


def _joined(first: TextChunk, texts: list[str], lines: list[bytes]) -> Frame:
    params = first.with_text("".join(texts)).to_params()
    return Frame({**first.envelope, "params": params}, b"\n".join(lines))


def _count_until(starts: tuple[str, ...], texts: list[str]) -> int:
    starting = list(map(str.startswith, texts, itertools.repeat(starts)))
    return starting.index(True) if True in starting else len(texts)


def _handles_text(middleware: Middleware) -> bool:
    accepted = (signature.accepts for signature in signatures(type(middleware)))
    return any(issubclass(kind, each) for each in accepted for kind in _STREAMED.values())


def _texts_of_like_lines(line: bytes, others: Sequence[bytes]) -> list[str]:
    """The text of each of the leading `others` that differs from `line` in nothing else."""
    found = _TEXT.search(line)
    if not found or line.count(b'"text":') != 1:
        return []
    start, head, tail = found.start(1), line[: found.start(1)], line[found.end(1) :]
    quoted, end = [], -len(tail)
    for other in others:
        if not (other.startswith(head) and other.endswith(tail, start)):
            break
        quoted.append(other[start:end])
    try:
        texts: list[str] = orjson.loads(b'["%s"]' % b'","'.join(quoted))
    except orjson.JSONDecodeError:
        return []
    # A quote in what was taken for a text means that its line differs in more than that.
    return texts if len(texts) == len(quoted) and set(map(type, texts)) == {str} else []
