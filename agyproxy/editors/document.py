"""Edit a settings file by splicing its text, so that the rest stays as its owner wrote it."""

import json
import re
from collections.abc import Sequence
from typing import Any, Self

import attrs

from agyproxy.editors.jsonc import Item, Node, ParseError, parse

_LINE_END = re.compile(r"\r\n|\r|\n")
#: Each one that is removed costs a parse of the whole file.
_MAX_DUPLICATES = 10


@attrs.frozen
class Document:
    """The text of a JSON file. Every method raises `ParseError` if it is malformed."""

    text: str
    json5: bool = False

    def get(self, keys: Sequence[str]) -> Any:
        node = self._find(keys)
        return node and node.value

    def set(self, keys: Sequence[str], value: object) -> Self:
        """Set a value, making the objects that lead to it."""
        node = parse(self.text, json5=self.json5)
        if node is None:
            return self._with_root().set(keys, value)
        for depth, key in enumerate(keys):
            if not isinstance(node.value, dict):
                what = f'"{keys[depth - 1]}"' if depth else "the file"
                raise ParseError(f"expected {what} to hold an object", self.text, node.start)
            if (member := node.member(key)) is None:
                for inner in reversed(keys[depth + 1 :]):
                    value = {inner: value}
                return self._insert(node, f"{json.dumps(key)}: ", value)
            node = member.node
        return self if node.value == value else self._splice(node.start, node.end, _dumps(value))

    def delete(self, keys: Sequence[str]) -> Self:
        """Remove a member, and any duplicates of it. The comments around it stay."""
        document = self
        while (parent := document._find(keys[:-1])) and (member := parent.member(keys[-1])):
            if sum(item.key == member.key for item in parent.items) > _MAX_DUPLICATES:
                problem = f'"{member.key}" appears more than {_MAX_DUPLICATES} times'
                raise ParseError(problem, self.text, member.start)
            document = document._cut(parent, member)
        return document

    def add_to_list(self, keys: Sequence[str], value: str) -> Self:
        node = self._find(keys)
        if node and isinstance(node.value, list) and value not in node.value:
            return self._insert(node, "", value)
        return self

    def remove_from_list(self, keys: Sequence[str], value: str) -> Self:
        node = self._find(keys)
        if node and isinstance(node.value, list) and value in node.value:
            return self._cut(node, node.items[node.value.index(value)])
        return self

    def _find(self, keys: Sequence[str]) -> Node | None:
        node = parse(self.text, json5=self.json5)
        for key in keys:
            member = node.member(key) if node else None
            node = member.node if member else None
        return node

    def _with_root(self) -> Self:
        content = self.text.removeprefix("\ufeff")
        gap = self._newline if content and content[-1] not in "\r\n" else ""
        return attrs.evolve(self, text=f"{self.text}{gap}{{}}{self._newline}")

    def _insert(self, parent: Node, label: str, value: object) -> Self:
        """Add a last item to `parent`, laid out like its neighbours."""
        closer = parent.end - 1
        last = parent.items[-1] if parent.items else None
        own_line = self._indent_before(closer)
        if last and own_line is None:
            return self._splice(last.node.end, last.node.end, f", {label}{_dumps(value)}")
        outer = self._line_indent(parent.start)
        indent = (last and self._indent_before(last.start)) or outer + self._step
        lines = f"{label}{_dumps(value, self._step)}".split("\n")
        comma = "," if last and last.comma is not None else ""
        block = self._newline.join(indent + line for line in lines) + comma + self._newline
        if own_line is None:
            return self._splice(closer, closer, self._newline + block + outer)
        document = self._splice(closer - len(own_line), closer - len(own_line), block)
        if last and last.comma is None:
            return document._splice(last.node.end, last.node.end, ",")
        return document

    def _cut(self, parent: Node, item: Item) -> Self:
        # From the end backwards, so that earlier positions stay true.
        document = self if item.comma is None else self._splice(item.comma, item.comma + 1, "")
        start, end = len(self.text[: item.start].rstrip(" \t")), item.node.end
        if self._indent_before(item.start) is not None:
            rest = re.match(r"[ \t]*(?:\r\n|\r|\n)", document.text[end:])
            start, end = (start, end + rest.end()) if rest else (item.start, end)
        document = document._splice(start, end, "")
        if item.comma is None and len(parent.items) > 1:
            comma = parent.items[-2].comma
            assert comma is not None
            return document._splice(comma, comma + 1, "")
        return document

    def _splice(self, start: int, end: int, new: str) -> Self:
        return attrs.evolve(self, text=self.text[:start] + new + self.text[end:])

    def _line_start(self, at: int) -> int:
        return max(self.text.rfind("\n", 0, at), self.text.rfind("\r", 0, at)) + 1

    def _indent_before(self, at: int) -> str | None:
        """The blanks before `at`, if it is the first thing on its line."""
        before = self.text[self._line_start(at) : at]
        return None if before.strip(" \t") else before

    def _line_indent(self, at: int) -> str:
        before = self.text[self._line_start(at) : at]
        return before.removesuffix(before.lstrip(" \t"))

    @property
    def _newline(self) -> str:
        first = _LINE_END.search(self.text)
        return first[0] if first else "\n"

    @property
    def _step(self) -> str:
        """One level of indentation."""
        root = self._find(())
        indents = (self._indent_before(item.start) for item in (root.items if root else ()))
        return next(filter(None, indents), "  ")


def _dumps(value: object, indent: str | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)
