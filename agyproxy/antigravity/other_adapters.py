"""Keep the settings of people who come from other Antigravity adapters."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agyproxy.bus import parse_bool
from agyproxy.errors import UserError


def _program(value: str) -> str | None:
    """The path, unless it is one that agyproxy must pass over in favour of its own search.

    These variables are also how the other adapter is told to launch agyproxy, or its own patched
    kernel. A relative path would be looked up in the workspace.
    """
    from agyproxy.antigravity.find import unfit

    path = Path(os.path.expanduser(value))
    return str(path) if path.is_absolute() and not unfit(path) else None


def _seconds(milliseconds: str) -> str:
    if not milliseconds.isdecimal():
        raise ValueError("a whole number of milliseconds")
    return str(float(milliseconds) / 1000)


def _switch(value: str) -> str | None:
    return "1" if parse_bool(value, default=False) else None


#: Their variable, ours, and how the value carries over. An earlier row wins over a later one.
VARIABLES: tuple[tuple[str, str, Callable[[str], str | None]], ...] = (
    ("REFINED_AGY_ACP_BIN", "AGYPROXY_BINARY_PATH", _program),
    ("PASEO_AGY_ACP_OFFICIAL_BIN", "AGYPROXY_BINARY_PATH", _program),
    ("AGY_PATH", "AGYPROXY_AGY_PATH", _program),
    ("REFINED_AGY_OFFICIAL_ACP_VERSION", "AGYPROXY_KERNEL_VERSION", str),
    ("REFINED_AGY_VERSION", "AGYPROXY_KERNEL_VERSION", str),
    ("REFINED_AGY_RECYCLE_TIMEOUT_MS", "AGYPROXY_RECOVERY_START_TIMEOUT", _seconds),
    ("REFINED_AGY_TRACE", "AGYPROXY_TRACE", _switch),
    ("REFINED_AGY_DATA_DIR", "AGYPROXY_HOME", str),
)

#: Flags that ask for what agyproxy does anyway.
_NEEDLESS_FLAGS = ("--no-skip-permissions", "--uid=")


def translate_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """A copy of `environ` in which their variables have set those of ours that were unset."""
    translated = dict(environ)
    for theirs, ours, convert in VARIABLES:
        value = environ.get(theirs, "").strip()
        if not value or translated.get(ours):
            continue
        try:
            converted = convert(value)
        except ValueError as expected:
            raise UserError(f"{theirs} must be {expected}, not {value!r}.") from None
        if converted:
            translated[ours] = converted
    return translated


def translate_arguments(arguments: Sequence[str]) -> list[str]:
    """Our command line for theirs. What follows `--` is the agent's, and stays as it is."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    ours = [each for each in arguments[:end] if each not in _NEEDLESS_FLAGS]
    if "--login" in ours:
        ours = ["login", *(each for each in ours if each != "--login")]
    return [*ours, *arguments[end:]]
