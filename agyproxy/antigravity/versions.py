"""The versions of Google's programs, which stand inside names and sentences."""

import re


def find_version(text: str) -> str | None:
    """The first version in `text`, such as `1.5.2` in `v_1.5.2_9f3a`."""
    found = re.search(r"\d+(?:\.\d+)+", text)
    return found[0] if found else None


def version_key(text: str | None) -> tuple[int, ...]:
    """The first version in `text`, for comparing. With none it is (), the oldest of all."""
    version = find_version(text or "")
    return tuple(map(int, version.split("."))) if version else ()
