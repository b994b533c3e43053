"""The many ids that editors and agents have for the same few modes."""

from collections.abc import Iterable

_SAME = (
    {"default"},
    {"autoedit", "acceptedits"},
    {"yolo", "dangerouslyskippermissions", "bypasspermissions"},
    {"plan", "readonly"},
)


def find(wanted: str, offered: Iterable[str]) -> str | None:
    """The offered mode that means the same as `wanted`. A similar one won't do."""
    plain = _plain(wanted)
    spellings = next((group for group in _SAME if plain in group), {plain})
    matches = [mode for mode in offered if _plain(mode) in spellings]
    return wanted if wanted in matches else next(iter(matches), None)


def _plain(mode: str) -> str:
    return "".join(filter(str.isalnum, mode.lower()))
