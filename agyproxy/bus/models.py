"""Typed views of JSON objects that lose nothing on the way back."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, get_args, get_origin

import attrs
import cattrs
import cattrs.gen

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
        for name, key, default in _members(type(self)):
            value = getattr(self, name)
            if value == default and data.get(key) is None:
                continue
            if value is None:
                data.pop(key, None)
            else:
                data[key] = _plain(value)
        return data


@cached
def _members(cls: type[Model]) -> list[tuple[str, str, object]]:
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


def _exactly(value: object, kind: type[_T]) -> _T:
    # cattrs would turn 5 into "5", and a middleware would act on what was never sent.
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _sequence_hook(annotation: Any) -> Callable[[object, object], tuple[Any, ...]]:
    (item,) = get_args(annotation)
    hook = _converter.get_structure_hook(item)
    return lambda value, _: tuple([hook(each, item) for each in _exactly(value, list)])


@cached
def _reader(cls: type[Model]) -> Callable[[object, JSON], Any]:
    overrides: dict[str, Any] = {
        name: cattrs.override(rename=key) for name, key, _ in _members(cls)
    }
    overrides |= {f.name: cattrs.override(omit=True) for f in attrs.fields(cls) if not f.eq}
    structure = cattrs.gen.make_dict_structure_fn(cls, _converter, **overrides)

    def read(raw: object, others: JSON) -> Model:
        # Peers write an absent member as null.
        given = {key: value for key, value in _exactly(raw, dict).items() if value is not None}
        given.update(others)
        model = structure(given, cls)
        vars(model)["raw"] = raw
        return model

    return read


def _model_hook(cls: type[Model]) -> Callable[[object, object], Any]:
    return lambda raw, _: _reader(cls)(raw, {})


def _is_sequence(annotation: Any) -> bool:
    return get_origin(annotation) is Sequence


def _is_model(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Model)


_converter = cattrs.Converter(detailed_validation=False)
for _scalar in (str, int, bool):
    _converter.register_structure_hook(_scalar, _exactly)
_converter.register_structure_hook_func(lambda t: t == JSON, lambda v, _: _exactly(v, dict))
_converter.register_structure_hook_factory(_is_sequence, _sequence_hook)
_converter.register_structure_hook_factory(_is_model, _model_hook)
