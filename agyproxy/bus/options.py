"""A middleware's options: declared as an attrs class, read from files, variables and flags."""

import functools
import math
import tomllib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import cattrs

from agyproxy.errors import UserError, unknown

_T = TypeVar("_T")
_COLLECTIONS = (tuple, list, frozenset, Sequence)
_WORDS = {"1": True, "true": True, "yes": True, "on": True}
_WORDS |= {"0": False, "false": False, "no": False, "off": False}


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
    fields = attrs.fields_dict(attrs.resolve_types(typing.cast(Any, cls))) if values else {}
    checked: dict[str, object] = {}
    for key, value in values.items():
        field = fields.get(key)
        if field is None:
            raise unknown(f"{owner} option", key, fields)
        try:
            checked[key] = _converter().structure(_read(value, field.type), field.type)  # type: ignore[arg-type]
        except Exception as error:
            reasons = cattrs.transform_error(error, f"{owner}.{key}", lambda cause, _: str(cause))
            reason = "; ".join(reasons).replace(" @ ", " in ")
            raise UserError(f"Bad option: {reason}.") from None
    try:
        return cls(**checked)
    except (TypeError, ValueError) as error:
        raise UserError(f"Bad options for {owner}: {error.args[0]}") from None


def _read(value: object, annotation: Any) -> object:
    if not isinstance(value, Text):
        return value
    kinds = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else [annotation]
    kind = typing.get_origin(kinds[0]) or kinds[0]
    if kind in (str, Path, typing.Literal):
        return str(value)
    if kind is bool:
        return _WORDS.get(value.lower(), str(value))
    if kind in _COLLECTIONS and not value.startswith("["):
        return [item.strip() for item in value.split(",") if item.strip()]
    try:
        return tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return str(value)


def _checker(expected: str, *accepted: type) -> Callable[[Any, type], object]:
    def check(value: Any, kind: type) -> object:
        if type(value) not in accepted:
            raise ValueError(f"expected {expected}, not {value!r}")
        if kind in (int, float) and (value < 0 or math.isnan(value)):
            raise ValueError(f"expected zero or more, not {value!r}")
        return Path(value).expanduser() if kind is Path else kind(value)

    return check


def _collection(annotation: Any) -> Callable[[object, object], object]:
    origin, item = typing.get_origin(annotation), typing.get_args(annotation)[0]

    def check(value: object, _: object) -> object:
        # cattrs would take a string for a list of its letters.
        if not isinstance(value, list | tuple):
            raise ValueError(f"expected a list, not {value!r}")
        items = (_converter().structure(each, item) for each in value)
        return tuple(items) if origin is Sequence else origin(items)

    return check


def _choice(value: object, annotation: Any) -> object:
    if value not in typing.get_args(annotation):
        choices = ", ".join(map(str, typing.get_args(annotation)))
        raise ValueError(f"expected one of {choices}, not {value!r}")
    return value


def _is_a(*origins: object) -> Callable[[Any], bool]:
    return lambda annotation: typing.get_origin(annotation) in origins


@functools.cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True)
    converter.register_structure_hook(str, _checker("text", str))
    converter.register_structure_hook(Path, _checker("a path", str, type(Path())))
    converter.register_structure_hook(bool, _checker("true or false", bool))
    converter.register_structure_hook(int, _checker("a whole number", int))
    converter.register_structure_hook(float, _checker("a number", int, float))
    converter.register_structure_hook_func(_is_a(typing.Literal), _choice)
    converter.register_structure_hook_factory(_is_a(*_COLLECTIONS), _collection)
    return converter
