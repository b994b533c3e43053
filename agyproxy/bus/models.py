"""Typed views of JSON objects that lose nothing on the way back."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import attrs

from agyproxy.bus.frames import JSON

_T = TypeVar("_T")


def cached(function: _T) -> _T:
    """`functools.cache`, for a function of a class: mypy takes classes for unhashable."""
    return functools.cache(function)  # type: ignore[arg-type, return-value]


class Misfit(ValueError):
    """Valid JSON that doesn't have the shape of its type."""


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Model:
    """A JSON object whose known members are attributes, `sessionId` as `session_id`.

    Make a changed copy with `attrs.evolve`. It keeps the members that the class doesn't know.
    """

    #: The object as it arrived. Empty for one that was made here.
    raw: JSON = attrs.field(factory=dict, repr=False, eq=False)
    #: The `_meta` member.
    meta: JSON = attrs.field(factory=dict, repr=False, metadata={"key": "_meta"})

    # Written once, because generating them for each class would add 15 ms to every start.
    def __eq__(self, other: object) -> bool:
        names = [field.name for field in attrs.fields(type(self)) if field.eq]
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    def __repr__(self) -> str:
        names = [field.name for field in attrs.fields(type(self)) if field.repr]
        members = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({members})"

    @classmethod
    def from_json(cls, raw: object, **others: object) -> Self:
        """Raises `Misfit` if a member is missing or of the wrong type.

        `others` are the attributes that don't stand for a member.
        """
        try:
            model: Self = _reader(cls)(raw, others)
            return model
        except (KeyError, TypeError, ValueError) as error:
            raise Misfit(f"not a valid {cls.__name__}") from error

    def to_json(self) -> dict[str, Any]:
        data = dict(self.raw)
        for name, key, default in members(type(self)):
            value = getattr(self, name)
            if value == default and data.get(key) is None:
                continue
            if value is None:
                data.pop(key, None)
            else:
                data[key] = _plain(value)
        return data


@cached
def members(cls: type[Model]) -> list[tuple[str, str, object]]:
    """Each attribute that stands for a member: its name, the member's key, and its default."""
    return [
        (field.name, field.metadata.get("key") or _camel(field.name), _default(field))
        for field in attrs.fields(cls)
        if field.eq and field.metadata.get("member", True)
    ]


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _default(field: "attrs.Attribute[Any]") -> object:
    factory = getattr(field.default, "factory", None)
    return factory() if factory else field.default


def _plain(value: object) -> object:
    if isinstance(value, Model):
        return value.to_json()
    if isinstance(value, list | tuple):
        return [item.to_json() if isinstance(item, Model) else item for item in value]
    return value


@cached
def _reader(cls: type[Model]) -> Callable[[object, JSON], Any]:
    # Imported this late, cattrs loads while the agent is starting, and delays nothing.
    from agyproxy.bus.structuring import reader

    return reader(cls)
