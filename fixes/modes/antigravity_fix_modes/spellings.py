"""The many ids that editors and agents have for the same few modes."""

from collections.abc import Sequence

from agyproxy import INVALID_PARAMS, RpcError

_SAME = (
    {"autoedit", "acceptedits"},
    {"yolo", "dangerouslyskippermissions", "bypasspermissions"},
    {"plan", "readonly"},
)


def matches(wanted: str, offered: Sequence[str]) -> list[str]:
    """The offered modes that mean the same as `wanted`. A similar one won't do."""
    plain = _plain(wanted)
    spellings = next((group for group in _SAME if plain in group), {plain})
    return [mode for mode in offered if _plain(mode) in spellings]


def find(wanted: str, offered: Sequence[str]) -> str:
    if not (found := matches(wanted, offered)):
        message = f"Unknown mode {wanted!r}. Choose from: {', '.join(offered)}."
        raise RpcError(message, code=INVALID_PARAMS)
    return wanted if wanted in found else found[0]


def _plain(mode: str) -> str:
    return "".join(filter(str.isalnum, mode.lower()))
