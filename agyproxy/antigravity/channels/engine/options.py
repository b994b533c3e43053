"""The table `[engine]` of the settings."""

import urllib.parse
from collections.abc import Mapping
from typing import Literal

import attrs

from agyproxy.bus import option

_ADDRESSES = {
    "gemini": "https://generativelanguage.googleapis.com",
    "vertex": "https://aiplatform.googleapis.com",
    "openai": "http://127.0.0.1:11434",
}
#: OPENAI_API_KEY is not among them: it is for one company, and `base_url` can be anyone's.
KEY_VARIABLES = {"gemini": "GEMINI_API_KEY", "vertex": "GOOGLE_API_KEY"}


#: Local servers take any word for a key, such as their own name, which may also be in PATH.
_SHORTEST_KEY = 16


def _is_address(_: object, __: object, url: str) -> None:
    parts = urllib.parse.urlsplit(url)
    if url and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("base_url must start with http:// or https://, and name a host")


@attrs.frozen
class Options:
    api: Literal["gemini", "vertex", "openai"] = option("gemini", "What the model's server speaks")
    base_url: str = option("", "The server's address", validator=_is_address)
    api_key: str = attrs.field(default="", repr=False, metadata={"help": "The server's key"})
    sandbox: bool = option(False, "Run commands in the engine's sandbox")
    context: int = option(0, "The model's context in tokens, in place of what the server says")
    retries: int = option(3, "How often a request to the model is tried again")

    @property
    def address(self) -> str:
        return (self.base_url or _ADDRESSES[self.api]).rstrip("/")

    def key(self, environ: Mapping[str, str]) -> str:
        return (self.api_key or environ.get(KEY_VARIABLES.get(self.api, ""), "")).strip()

    def without_key(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The environment for the engine, whose commands inherit it."""
        key, ours = self.key(environ), ("GEMINI_API_KEY", KEY_VARIABLES.get(self.api))
        return {
            name: value
            for name, value in environ.items()
            if name not in ours and not _holds(value, key)
        }


def _holds(value: str, key: str) -> bool:
    if len(key) >= _SHORTEST_KEY:
        return key in value
    return len(key) >= _SHORTEST_KEY // 2 and key == value
