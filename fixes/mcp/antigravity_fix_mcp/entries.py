"""The entries of `mcpServers`, as editors write them and as ACP defines them."""

from typing import Any
from urllib.parse import urlsplit

from agyproxy import JSON, InitializeResult
from agyproxy.transports.loopback import is_loopback


def normalised(entry: JSON, agent: InitializeResult) -> JSON:
    """The entry in ACP's own shape. What can't be understood is left for the agent to refuse."""
    kind = entry.get("type")
    if "command" in entry and kind in (None, "stdio"):
        return {**entry, "args": entry.get("args") or [], "env": _pairs(entry.get("env"))}
    if "url" not in entry or kind not in (None, "http", "sse"):
        return entry
    if agent.supports("mcpCapabilities", "sse") and not agent.supports("mcpCapabilities", "http"):
        kind = "sse"
    return {**entry, "type": kind or "http", "headers": _pairs(entry.get("headers"))}


def _pairs(given: Any) -> Any:
    if isinstance(given, dict):
        given = list(given.items())
    return [_pair(each) for each in given] if isinstance(given, list) else given or []


def _pair(given: Any) -> Any:
    if isinstance(given, list | tuple) and len(given) == 2:
        given = {"name": given[0], "value": given[1]}
    if not isinstance(given, dict):
        return given
    pair = dict(given)
    if "name" not in pair and "key" in pair:
        pair["name"] = pair.pop("key")
    if isinstance(pair.get("value"), int | float):
        pair["value"] = str(pair["value"]).lower()
    return pair


def is_local(entry: JSON) -> bool:
    """Whether this is a well-formed entry for plain HTTP on this machine.

    HTTPS is never relayed: its traffic would cross loopback in clear.
    """
    try:
        texts = [entry["name"], entry["url"]]
        texts += [header[key] for header in entry["headers"] for key in ("name", "value")]
        if not all(isinstance(text, str) and text.isprintable() for text in texts):
            return False
        url = urlsplit(entry["url"])
        return url.scheme == "http" and is_loopback(url.hostname or "") and url.port != 0
    except (KeyError, TypeError, ValueError):
        return False
