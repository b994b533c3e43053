"""Taking secrets out of messages. No I/O happens here.

A secret is known by its place (a header, an `env` value, a member called `apiKey`), by its shape,
or by having been met in such a place before.
"""

import collections
import functools
import itertools
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from agyproxy.acp.parts import dig

MASK = "[masked]"

_WORDS = r"(?:(?:api|access|private|secret)[-_ ]?key|token|secret|passw(?:or)?d|passphrase)"
_NAME = re.compile(
    rf"(?i)(?:{_WORDS}|authorization|auth(?:orization)?[-_]?code|credentials?|cookie|[-_]key)$"
)
_URL_REST = r"""[^\s"'<>)\\]"""
#: What is masked of each is its first group, or else the whole.
_SHAPES = [
    (trigger, re.compile(pattern))
    for trigger, pattern in [
        ("aiza", r"AIza[\w-]{10,}"),
        (".", r"(?<![\w-])(?:ya29\.|AQ\.A|eyJ[\w-]{8,}\.)[\w.-]{10,}"),
        ("/0", r"\b(?:1/|4)/0[\w-]{10,}"),
        ("-", r"\b(?:sk-|GOCSPX-|glpat-|xox[a-z]-)[\w-]{12,}"),
        ("_", r"\b(?:gh[pousr]|github_pat|[sr]k_live|npm|hf)_(?=[A-Za-z]{0,40}\d)\w{16,}"),
        ("ia", r"\bA[KS]IA[A-Z0-9]{12,}"),
        ("private key", r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(.+?)(?:-----END|\Z)"),
        ("bearer", r"(?i)\bBearer +(?=[a-z]{0,40}[\d_=-]|[a-z]{20})([\w.~+/=-]{6,})"),
        ("authorization", r"""(?i)authorization\\?["']?: *\\?["']?\w+ +([\w.~+/=-]+)"""),
        ("://", r"://([^\s/@:]{0,200}:[^\s/@]{1,2000})@"),
        ("://", rf"://accounts\.google\.com/({_URL_REST}+)"),
        (
            "=",
            r"[?&#](?:code|state|key|sig|client_id|redirect_uri|code_challenge|user_code)="
            rf"({_URL_REST}+)",
        ),
        ("=", rf"""(?i:{_WORDS}|(?-i:_KEY))=\\?["']?([^\s"'&\\]{{4,}})"""),
        ('"', rf"""(?i){_WORDS}\\?["']? *[:=] *\\?"([^"\\\n]{{4,}})"""),
        (":", rf"(?i){_WORDS}: +(?=[a-z_-]{{0,40}}\d)([\w.~+/=-]{{8,}})"),
    ]
]
_SHORTEST_REMEMBERED, _MOST_REMEMBERED = 8, 256
_LONGEST_TAIL, _MOST_STREAMS = 1024, 1024
_LONGEST_CACHED = 128


class Masker:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._known: dict[str, None] = {}
        self._learned = False
        #: For each stream of chunks, the word that its last chunk ended in.
        self._tails: dict[Hashable, str] = {}
        #: The later pieces of secrets that were streamed, to be found again in other copies.
        self._pieces = collections.deque[str](maxlen=_MOST_REMEMBERED)
        # The same keys, ids and kinds come in every message.
        self._short_text = functools.lru_cache(1024)(self.text)
        self._is_secret_name = functools.lru_cache(1024)(_NAME.search)
        for name, value in environ.items():
            if _NAME.search(name):
                self._remember(value)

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

    def text(self, text: str) -> str:
        return _without(text, list(self._spans(text)))

    def _chunk(self, text: str, stream: Hashable) -> str:
        tail = self._tails.pop(stream, "")
        whole, cut = tail + text, len(tail)
        spans = [(start - cut, end - cut) for start, end in self._spans(whole) if end > cut]
        self._pieces.extend(
            text[:end] for start, end in spans if start < 0 and text[:end] not in self._pieces
        )
        spans += [(0, len(piece)) for piece in self._pieces if text.startswith(piece)]
        spans += self._spans(text) if tail else ()
        self._tails[stream] = re.split(r"\s", whole[-_LONGEST_TAIL:])[-1]
        if len(self._tails) > _MOST_STREAMS:
            del self._tails[next(iter(self._tails))]
        return _without(text, spans)

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        if len(text) < _SHORTEST_REMEMBERED:
            return
        lower = text.lower()
        for trigger, shape in _SHAPES:
            if trigger in lower:
                yield from (found.span(found.lastindex or 0) for found in shape.finditer(text))
        for secret in self._known:
            if secret in text:
                yield from (found.span() for found in re.finditer(re.escape(secret), text))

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
            self._remember(value)
            return _blank(value)
        return self._value(value)

    def _pairs(self, pairs: Any, always_secret: bool) -> Any:
        """Keep the names and mask the values. A `PATH` is no reason to mask that text elsewhere."""

        def hide(name: object, value: Any) -> Any:
            usual = str(name).lower() in ("accept", "content-type", "user-agent")
            if (always_secret and not usual) or _NAME.search(str(name)):
                self._remember(value)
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
                self._remember(secret)
            server = server | {"url": re.sub(r"(?<=[?&])([^&=]+=)[^&#]+", rf"\1{MASK}", url)}
        if isinstance(args := dig(server, "args"), list):
            hidden = args[:1]
            for flag, value in itertools.pairwise(args):
                is_secret = re.match(r"-H$|--header$", str(flag)) or (
                    str(flag).startswith("-") and _NAME.search(str(flag))
                )
                if is_secret:
                    self._remember(value)
                hidden.append(MASK if is_secret else value)
            server = server | {"args": hidden}
        return self._value(server)

    def _remember(self, value: object) -> None:
        if not isinstance(value, str):
            return
        # Of "Bearer xyz", the last word is what turns up elsewhere.
        secret = value.strip().rpartition(" ")[2]
        if len(secret) >= _SHORTEST_REMEMBERED and secret != MASK and secret not in self._known:
            self._known[secret] = None
            self._learned = True
            self._short_text.cache_clear()
            if len(self._known) > _MOST_REMEMBERED:
                del self._known[next(iter(self._known))]


def _blank(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blank(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_blank(each) for each in value]
    return value if value in (None, "") or isinstance(value, bool) else MASK


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    if not spans:
        return text
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position : max(start, 0)], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])
