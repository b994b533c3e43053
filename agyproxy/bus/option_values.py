"""Checking the value of an option against its type."""

import functools
import math
import tomllib
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cattrs

from agyproxy.bus.options import Text, parse_bool
from agyproxy.errors import UserError

_COLLECTIONS = (tuple, list, frozenset, Sequence)


def checked(name: str, value: object, annotation: Any) -> object:
    """`value` as the option's type. Raises `UserError` if it is none."""
    try:
        return _converter().structure(_read(value, annotation), annotation)
    except Exception as error:
        reasons = cattrs.transform_error(error, name, lambda cause, _: str(cause))
        reason = "; ".join(reasons).replace(" @ ", " in ")
        raise UserError(f"Bad option: {reason}.") from None


def _read(value: object, annotation: Any) -> object:
    if not isinstance(value, Text):
        return value
    kinds = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else [annotation]
    kind = typing.get_origin(kinds[0]) or kinds[0]
    if kind in (str, Path, typing.Literal):
        return str(value)
    if kind is bool:
        return parse_bool(value)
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
