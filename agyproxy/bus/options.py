"""A middleware's options: declared as an attrs class, read from files, variables and flags."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from agyproxy.errors import UserError, unknown

_T = TypeVar("_T")

_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("0", "false", "no", "off"), False)


class Text(str):
    """A value from the command line or the environment, to be read as its option's type."""


def option(
    default: _T,
    help: str,
    *,
    env: Mapping[str, Callable[[str], object]] | None = None,
    validator: Any = None,
) -> _T:
    """Declare a field of an `Options` class.

    `env` names environment variables that also set it, each with a function that reads its value.
    A number must not be negative. `validator` is an attrs validator for anything stricter.
    """
    metadata = {"help": help, "env": env or {}}
    return attrs.field(default=default, validator=validator, metadata=metadata)


def parse_bool(text: str, default: bool | None = None) -> bool:
    """Read 1, true, yes or on, and 0, false, no or off, in any case.

    Any other text gives `default`, or raises `ValueError` if there is none.
    """
    value = _BOOLEANS.get(text.strip().lower(), default)
    if value is None:
        raise ValueError(f"expected true or false, not {text!r}")
    return value


def from_environment(cls: type, prefix: str, environ: Mapping[str, str]) -> dict[str, object]:
    """The options that are set by a variable: `PREFIX_OPTION`, or one that the option names."""
    values: dict[str, object] = {}
    for field in attrs.fields(cls):
        own = f"{prefix}_{field.name}".upper().replace("-", "_")
        for variable, read in {**field.metadata.get("env", {}), own: Text}.items():
            if environ.get(variable):
                try:
                    values[field.name] = read(environ[variable])
                except ValueError as error:
                    raise UserError(f"Bad value in {variable}: {error}") from None
    return values


def build_options(cls: type[_T], owner: str, values: Mapping[str, object]) -> _T:
    """An instance of an options class. Raises `UserError` for an unknown key or a bad value."""
    checked = {key: _checked(cls, owner, key, value) for key, value in values.items()}
    try:
        return cls(**checked)
    except (TypeError, ValueError) as error:
        raise UserError(f"Bad options for {owner}: {error.args[0]}") from None


def _checked(cls: Any, owner: str, key: str, value: object) -> object:
    # A start with no option set has no need of cattrs yet.
    from agyproxy.bus.option_values import checked

    fields = attrs.fields_dict(attrs.resolve_types(cls))
    if key not in fields:
        raise unknown(f"{owner} option", key, fields)
    return checked(f"{owner}.{key}", value, fields[key].type)
