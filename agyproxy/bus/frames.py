"""JSON-RPC messages as lines of bytes. No I/O happens here."""

import codecs
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs
import orjson

JSON = Mapping[str, Any]
Id = int | float | str | None

MAX_LINE_BYTES = 64 * 2**20
#: Well short of what Python can read, so that whatever was read can be written again too.
MAX_DEPTH = 400

_STRING_OR_INFINITY = re.compile(rb'("(?:[^"\\]++|\\.)*+")|Infinity')


@attrs.define
class Frame:
    """One message: parsed, and as the bytes that carry it, without the line end."""

    body: JSON
    line: bytes

    @classmethod
    def of(cls, body: JSON) -> Self:
        try:
            return cls(body, orjson.dumps(body))
        except TypeError:
            # Lone surrogates, NaN, huge integers and deep nesting, which peers do send.
            line = json.dumps(body, separators=(",", ":"), default=dict).encode()
            # `Infinity` is no JSON, but a number that overflows to it is.
            return cls(body, _STRING_OR_INFINITY.sub(lambda m: m[1] or b"1e999", line))

    def with_id(self, id: Id) -> Self:
        if "id" in self.body and id_key(self.body["id"]) == id_key(id):
            return self
        # The id goes near the front, where `salvage` can find it in a damaged line.
        return self.of({"jsonrpc": "2.0", "id": id, **self.body} | {"id": id})


def id_key(id: object) -> str:
    """A dictionary key for a request id. Python would take 1, 1.0 and true for the same."""
    return repr(id)


class Unreadable(ValueError):
    """A line is not a JSON-RPC message. The reason never quotes it."""


class Clipped(bytes):
    """The two ends of a line that was too long to keep."""


class Lines:
    """Cuts a byte stream into lines, in bounded memory."""

    _KEPT = 4096

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._clipped = False

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. Empty data ends the stream, and its last line."""
        *lines, rest = (data or b"\n").split(b"\n")
        if lines and self._partial:
            self._extend(lines[0])
            lines[0] = (Clipped if self._clipped else bytes)(self._partial)
            self._partial, self._clipped = bytearray(), False
        if len(data) > self._limit:
            lines = [self._clip(line) if len(line) > self._limit else line for line in lines]
        if rest:
            self._extend(rest)
        return lines if data else [line for line in lines if line]

    def _extend(self, data: bytes) -> None:
        self._partial += data
        if len(self._partial) > self._limit:
            self._partial, self._clipped = bytearray(self._clip(self._partial)), True

    def _clip(self, line: bytes | bytearray) -> Clipped:
        # The gap keeps the two ends from ever reading as one message.
        return Clipped(line[: self._KEPT] + b"\0" + line[-self._KEPT :])


def parser_for(data: bytes) -> Callable[[bytes], Frame]:
    """The quickest parser that reads every line in `data` exactly.

    orjson rounds integers beyond 64 bits without a word. One scan of a whole batch for a run
    of digits is far cheaper than a look at each line.
    """
    return _parse_exactly if _LONG_NUMBER in data.translate(_DIGITS_TO_ZERO) else _parse_quickly


_LONG_NUMBER = b"0" * 19
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def _parse_quickly(line: bytes) -> Frame:
    try:
        body = orjson.loads(line)
    except orjson.JSONDecodeError:
        return _parse_exactly(line)
    return _framed(body, line)


class _NotFinite(float):
    """orjson would write NaN as null. It refuses a subclass, so `json` gets to write it."""


def _number(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _NotFinite(number)


def _parse_exactly(line: bytes) -> Frame:
    if isinstance(line, Clipped):
        raise Unreadable(f"it is longer than {MAX_LINE_BYTES // 2**20} MiB")
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        body = json.loads(line.decode(), parse_float=_number, parse_constant=_number)
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    except ValueError:
        raise Unreadable("it is not valid JSON") from None
    return _framed(body, line)


def _framed(body: object, line: bytes) -> Frame:
    if type(body) is not dict:
        raise Unreadable("it is not a JSON object")
    if len(line) > 2 * MAX_DEPTH and _too_deep(body):
        raise Unreadable("it is nested too deeply")
    return Frame(body, line)


def _too_deep(body: JSON) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        members = (each.values() if type(each) is dict else each for each in level)
        level = [value for values in members for value in values if type(value) in (dict, list)]
        if not level:
            return False
    return True
