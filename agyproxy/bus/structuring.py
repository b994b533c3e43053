"""Reading JSON into a `Model`, strictly."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args, get_origin

import attrs
import cattrs
import cattrs.gen

from agyproxy.bus.frames import JSON
from agyproxy.bus.models import Model, cached, members

_T = TypeVar("_T")


def _exactly(value: object, kind: type[_T]) -> _T:
    if type(value) is kind:
        return value
    # Lua and PHP have one type for lists and objects, so an empty one is written either way.
    if kind in (dict, list) and value in ([], {}):
        return kind()
    # cattrs would turn 5 into "5", and a middleware would act on what was never sent.
    raise TypeError(f"expected {kind.__name__}")


def _sequence_hook(annotation: Any) -> Callable[[object, object], tuple[Any, ...]]:
    (item,) = get_args(annotation)
    hook = _converter.get_structure_hook(item)
    return lambda value, _: tuple([hook(each, item) for each in _exactly(value, list)])


@cached
def reader(cls: type[Model]) -> Callable[[object, JSON], Any]:
    overrides: dict[str, Any] = {name: cattrs.override(rename=key) for name, key, _ in members(cls)}
    overrides |= {f.name: cattrs.override(omit=True) for f in attrs.fields(cls) if not f.eq}
    structure = cattrs.gen.make_dict_structure_fn(cls, _converter, **overrides)

    def read(raw: object, others: JSON) -> Model:
        raw = raw if type(raw) is dict else _exactly(raw, dict)
        # Peers write an absent member as null.
        given = {k: v for k, v in raw.items() if v is not None} if None in raw.values() else raw
        model = structure({**given, **others} if others else given, cls)
        vars(model)["raw"] = raw
        return model

    return read


def _model_hook(cls: type[Model]) -> Callable[[object, object], Any]:
    return lambda raw, _: reader(cls)(raw, {})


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
