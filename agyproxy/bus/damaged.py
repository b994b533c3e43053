"""Lines that can't be read: saving what is whole, and answering whoever waits for the rest."""

import contextlib
import json
import re
from collections.abc import Iterator

from agyproxy.bus.frames import JSON, Clipped, Frame, Unreadable, parser_for
from agyproxy.bus.link import Link
from agyproxy.bus.messages import INVALID_REQUEST, RpcError

_SCALAR = rb'(?:"(?:[^"\\]|\\.){0,200}"|[-\w.]{1,40})'
_MEMBER = rb'\s*"\w+"\s*:\s*' + _SCALAR + rb"\s*"
_HEAD = rb"\s*\{((?:" + _MEMBER + rb',)*)\s*(?:"(\w+)")?'
_TAIL = rb"(?:," + _MEMBER + rb")+(?=\}\s*$)"


def unglued(line: bytes) -> tuple[bytes, Frame] | None:
    """For a whole message that was written right behind an unfinished line: both parts."""
    if (start := line.rfind(b'{"jsonrpc"')) > 0 and not isinstance(line, Clipped):
        with contextlib.suppress(Unreadable):
            return line[:start], parser_for(line)(line[start:])
    return None


def salvage(line: bytes) -> Iterator[JSON]:
    """What can be told of the messages in an unreadable line, so that nobody waits in vain.

    Yields the simple members at a message's two ends, such as `id` and `method`. A line holds
    two messages when the first was cut short.
    """
    last = line.rfind(b'{"jsonrpc"')
    for part in (line[:last], line[last:]) if last > 0 else (line,):
        head, tail = re.match(_HEAD, part[:1024]), re.search(_TAIL, part[-256:])
        if head:
            members = head[1] + b'"%s":null' % (head[2] or b"") + (tail[0] if tail else b"")
            try:
                yield json.loads((b"{%s}" % members).decode(errors="replace"))
            except ValueError:
                continue


def refuse(line: bytes, reason: str, link: Link) -> bool:
    """Fail each request that `line` made or answered. Returns whether it held any id."""
    known = [members for members in salvage(line) if "id" in members]
    for members in known:
        if "method" in members:
            link.write(RpcError(reason, code=INVALID_REQUEST).to_frame(members["id"]))
        elif "params" not in members:
            link.answer(members["id"], RpcError(reason))
    return bool(known)
