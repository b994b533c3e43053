"""The kernel's answer to `/usage`, parsed."""

import contextlib
import re
from datetime import UTC, datetime

import attrs

_GROUP = re.compile(r"\s*[-*] \*\*(?P<name>[^*]+?):?\*\*:?\s*")
_WINDOW = re.compile(
    r"\s*[-*] \*\*(?P<name>[^*]+?)(?: Remaining)?:?\*\*:?\s*(?P<percent>\d+(?:\.\d+)?)%"
    r"[^(]*(?:\(resets (?P<reset>[^)]+)\))?.*"
)


@attrs.frozen
class Quota:
    group: str
    """The models that share it."""
    window: str
    remaining_percent: float
    resets_at: datetime | None
    resets: str | None
    """In the kernel's own words."""


def parse_quotas(report: str) -> list[Quota]:
    quotas, group = [], ""
    for line in report.partition("Quota Limits")[2].splitlines():
        if found := _WINDOW.fullmatch(line):
            reset = found["reset"]
            quotas.append(Quota(group, found["name"], float(found["percent"]), _time(reset), reset))
        elif found := _GROUP.fullmatch(line):
            group = found["name"]
    return quotas


def _time(text: str | None) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.strptime(text or "", "%b %d, %Y, %H:%M UTC").replace(tzinfo=UTC)
    return None
