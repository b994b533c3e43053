"""Masking whole messages, where a secret is also known by its place, and may span chunks."""

import collections
import functools
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from agyproxy.acp.parts import dig
from agyproxy.masking import MASK, Masker, is_secret_name, without

_LONGEST_TAIL, _MOST_STREAMS, _MOST_PIECES = 1024, 1024, 256
_LONGEST_CACHED = 128
#: After the beginning of a key or a token, this gives it its whole shape.
_ANY_ENDING = "1A" * 16 + "." + "1A" * 8
#: An address's password before its "@" has come. Digits would be a port.
_OPEN_PASSWORD = re.compile(r"://[\w.-]{0,200}:([^\W\d][^\s@/]*)\Z")
#: Fewer characters of a known secret would match the end of too much ordinary text.
_SHORTEST_BEGINNING = 4


class MessageMasker(Masker):
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._learned = False
        #: For each stream of chunks, the words that its last chunk ended in.
        self._tails: dict[Hashable, str] = {}
        #: The later pieces of secrets that were streamed, to be found again in other copies.
        self._pieces = collections.deque[str](maxlen=_MOST_PIECES)
        # The same keys, ids and kinds come in every message.
        self._short_text = functools.lru_cache(1024)(self.text)
        self._is_secret_name = functools.lru_cache(1024)(is_secret_name)
        super().__init__(environ)

    def remember(self, value: object) -> bool:
        if is_new := isinstance(value, str) and super().remember(value):
            self._learned = True
            self._short_text.cache_clear()
        return is_new

    def message(self, body: Mapping[str, Any], site: Hashable) -> dict[str, Any]:
        """A masked copy. `site` says where it was met, since a secret may span its chunks."""
        self._learned = False
        masked: dict[str, Any] = self._value(body)
        if self._learned:
            masked = self._value(body)
        if body.get("method") == "session/prompt":
            self._pieces.clear()
        text = dig(body, "params", "update", "content", "text")
        if isinstance(text, str):
            update = masked["params"]["update"]
            stream = (
                site,
                repr(body["params"].get("sessionId")),
                repr(update.get("sessionUpdate")),
            )
            update["content"]["text"] = self._chunk(text, stream)
        return masked

    def _chunk(self, text: str, stream: Hashable) -> str:
        tail = self._tails.pop(stream, "")
        whole, cut = tail + text, len(tail)
        spans = [(start - cut, end - cut) for start, end in self.spans(whole) if end > cut]
        self._pieces.extend(
            text[:end] for start, end in spans if start < 0 and text[:end] not in self._pieces
        )
        spans += [(0, len(piece)) for piece in self._pieces if text.startswith(piece)]
        spans += self.spans(text) if tail else ()
        if text:
            spans += [(start - cut, len(text)) for start in self._beginnings(whole)]
        # Enough words for `password = x`.
        self._tails[stream] = " ".join(whole[-_LONGEST_TAIL:].rpartition("\n")[2].split(" ")[-3:])
        if len(self._tails) > _MOST_STREAMS:
            del self._tails[next(iter(self._tails))]
        return without(text, spans)

    def _beginnings(self, text: str) -> Iterator[int]:
        """Where a secret starts, if `text` breaks off in it. A written chunk can't be recalled."""
        text_end = len(text)
        yield from (
            start for start, end in self.spans(text + _ANY_ENDING) if start < text_end < end
        )
        if password := _OPEN_PASSWORD.search(text):
            yield password.start(1)
        for secret in self._known:
            start = max(text_end - len(secret), 0) - 1
            while (start := text.find(secret[:_SHORTEST_BEGINNING], start + 1)) >= 0:
                if secret.startswith(text[start:]):
                    yield start

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value) if len(value) > _LONGEST_CACHED else self._short_text(value)
        if isinstance(value, list):
            return [self._value(each) for each in value]
        if isinstance(value, dict):
            return {key: self._member(key, each) for key, each in value.items()}
        return value

    def _member(self, key: str, value: Any) -> Any:
        if not isinstance(value, str | list | dict):
            return value
        if key in ("env", "headers"):
            return self._pairs(value, always_secret=key == "headers")
        if key == "mcpServers" and isinstance(value, list):
            return [self._server(each) for each in value]
        if self._is_secret_name(key):
            self.remember(value)
            return _blank(value)
        return self._value(value)

    def _pairs(self, pairs: Any, always_secret: bool) -> Any:
        """Keep the names and mask the values. A `PATH` is no reason to mask that text elsewhere."""

        def hide(name: object, value: Any) -> Any:
            usual = str(name).lower() in ("accept", "content-type", "user-agent")
            if (always_secret and not usual) or is_secret_name(str(name)):
                self.remember(value)
            return _blank(value)

        if isinstance(pairs, dict):
            return {name: hide(name, value) for name, value in pairs.items()}
        if not isinstance(pairs, list):
            return _blank(pairs)
        return [
            {**self._value(pair), "value": hide(pair.get("name"), pair["value"])}
            if isinstance(pair, dict) and "value" in pair
            else _blank(pair)
            for pair in pairs
        ]

    def _server(self, server: Any) -> Any:
        """Some MCP servers take their key in the address, or as an argument."""
        if isinstance(url := dig(server, "url"), str):
            for secret in re.findall(r"(?<=[^/]/)[\w=-]{20,}|(?<==)[^&#]+|(?<=//)[^/]+(?=@)", url):
                self.remember(secret)
            server = server | {"url": re.sub(r"(?<=[?&])([^&=]+=)[^&#]+", rf"\1{MASK}", url)}
        if isinstance(args := dig(server, "args"), list):
            server = server | {"args": self.arguments(list(map(str, args)))}
        return self._value(server)


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blank(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_blank(each) for each in value]
    return value if value in (None, "") or isinstance(value, bool) else MASK
