"""Parse JSON with comments and trailing commas, remembering where everything is."""

import functools
import json
import re
from typing import Any

import attrs

_MAX_DEPTH = 200
_BLANK = re.compile(r"(?:[\s\ufeff]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_STRING = r'"(?:[^"\\\r\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_LITERAL = r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_STRING5 = r""""(?:[^"\\\r\n]|\\\r\n|\\(?s:.))*+"|'(?:[^'\\\r\n]|\\\r\n|\\(?s:.))*+'"""
_LITERAL5 = (
    r"true|false|null|[-+]?(?:Infinity|NaN|0[xX][0-9a-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)
_ESCAPE5 = r"""\\x([0-9a-fA-F]{2})|\\u[0-9a-fA-F]{4}|\\\r\n|\\(?s:.)|\""""


class ParseError(ValueError):
    def __init__(self, problem: str, text: str, at: int) -> None:
        lines = re.split(r"\r\n|\r|\n", text[:at].removeprefix("\ufeff"))
        super().__init__(f"line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")


@attrs.define
class Node:
    """A value and its span. `value` is plain Python; a number is kept as its bytes."""

    start: int
    end: int
    value: Any
    items: list["Item"] = attrs.field(factory=list)

    def member(self, key: str) -> "Item | None":
        # Of duplicate keys the last one counts, as it does for the editors.
        return next((item for item in reversed(self.items) if item.key == key), None)


@attrs.define
class Item:
    """A member of an object or, with no key, an element of an array."""

    key: str | None
    start: int
    node: Node
    comma: int | None = None


@functools.lru_cache(maxsize=4)  # An edit looks several things up in one text.
def parse(text: str, *, json5: bool = False) -> Node | None:
    """The document's value, or None if it holds only blanks and comments."""
    parser = _Parser(text, json5)
    if not parser.peek():
        return None
    node = parser.value(depth=0)
    if parser.peek():
        raise parser.expected("the end of the file")
    return node


@attrs.define
class _Parser:
    text: str
    json5: bool
    at: int = 0

    def peek(self) -> str:
        """Move to the next character that counts, and return it."""
        self.take(_BLANK)
        return self.text[self.at : self.at + 1]

    def take(self, pattern: str | re.Pattern[str]) -> str | None:
        match = re.compile(pattern).match(self.text, self.at)
        if match is None:
            return None
        self.at = match.end()
        return match[0]

    def expected(self, what: str) -> ParseError:
        found = self.peek()
        if "\udc80" <= found <= "\udcff" or found == "\0":
            return ParseError("this is not UTF-8 text", self.text, self.at)
        seen = repr(found) if found else "the end of the file"
        return ParseError(f"expected {what}, found {seen}", self.text, self.at)

    def value(self, depth: int) -> Node:
        first, start = self.peek(), self.at
        if depth > _MAX_DEPTH:
            raise ParseError(f"nested more than {_MAX_DEPTH} deep", self.text, start)
        if first in ("{", "["):
            self.at += 1
            items = self.items("}" if first == "{" else "]", depth)
            if first == "[":
                return Node(start, self.at, [item.node.value for item in items], items)
            return Node(start, self.at, {item.key: item.node.value for item in items}, items)
        if (string := self.string()) is not None:
            return Node(start, self.at, string)
        if literal := self.take(_LITERAL5 if self.json5 else _LITERAL):
            words = {"true": True, "false": False, "null": None}
            return Node(start, self.at, words.get(literal, literal.encode()))
        raise self.expected("a value")

    def items(self, closer: str, depth: int) -> list[Item]:
        items: list[Item] = []
        while self.peek() != closer:
            if items and items[-1].comma is None:
                raise self.expected(f"',' or '{closer}'")
            start = self.at
            key = self.key() if closer == "}" else None
            items.append(Item(key, start, self.value(depth + 1)))
            if self.peek() == ",":
                items[-1].comma = self.at
                self.at += 1
        self.at += 1
        return items

    def key(self) -> str:
        key = self.string()
        if key is None and self.json5:
            key = self.take(r"(?!\d)[\w$]+")
        if key is None:
            raise self.expected("a quoted key or '}'")
        if self.peek() != ":":
            raise self.expected("':'")
        self.at += 1
        return key

    def string(self) -> str | None:
        quoted = self.take(_STRING5 if self.json5 else _STRING)
        if quoted is None:
            if self.text.startswith('"', self.at):
                problem = "this string is not closed, or has a stray backslash"
                raise ParseError(problem, self.text, self.at)
            return None
        if self.json5:
            quoted = f'"{re.sub(_ESCAPE5, _as_json_escape, quoted[1:-1])}"'
        string: str = json.loads(quoted, strict=False)
        return string


def _as_json_escape(match: re.Match[str]) -> str:
    escape = match[0]
    if match[1]:
        return f"\\u00{match[1]}"
    if escape == '"':
        return '\\"'
    if len(escape) == len("\\u0000") or escape[1] in '"\\bfnrt':
        return escape
    return {"\r": "", "\n": "", "v": "\v", "0": "\0"}.get(escape[1], escape[1])
