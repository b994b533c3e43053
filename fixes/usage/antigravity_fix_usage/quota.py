"""The answers of the kernel and of `agy` to `/usage`, parsed."""

import contextlib
import re
from datetime import UTC, datetime

import attrs

_GROUP = re.compile(r"\s*[-*] \*\*(?P<name>[^*]+?):?\*\*:?\s*")
_WINDOW = re.compile(
    r"\s*[-*] \*\*(?P<name>[^*]+?)(?: Remaining)?:?\*\*:?\s*(?P<percent>\d+(?:\.\d+)?)%"
    r"[^(]*(?:\(resets (?P<reset>[^)]+)\))?.*"
)
_ROW = re.compile(r"([^\t]+)\t+([^\t]+?)(?: Remaining)?\t+(\d+(?:\.\d+)?)%[^\t]*(?:\t+([^\t]+).*)?")


@attrs.frozen
class Quota:
    group: str
    """The models that share it."""
    window: str
    remaining_percent: float
    resets_at: datetime | None
    resets: str | None
    """In the program's own words."""


def parse_quotas(report: str) -> list[Quota]:
    quotas, group = [], ""
    for line in report.partition("Quota Limits")[2].splitlines():
        if found := _WINDOW.fullmatch(line):
            reset = found["reset"]
            quotas.append(Quota(group, found["name"], float(found["percent"]), _time(reset), reset))
        elif found := _GROUP.fullmatch(line):
            group = found["name"]
    return quotas


def parse_rows(report: str) -> list[Quota]:
    """`agy -p /usage` prints the group, the limit, a percentage and a time, with tabs between."""
    quotas = []
    for line in report.splitlines():
        if found := _ROW.fullmatch(line.strip()):
            group, window, percent, reset = found.groups()
            quotas.append(Quota(group, window, float(percent), _time(reset), reset))
    return quotas


def _time(text: str | None) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.strptime(text or "", "%b %d, %Y, %H:%M UTC").replace(tzinfo=UTC)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text or "")
    return None
