"""A flat list of models, read as families that each have some thinking levels."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agyproxy import JSON

LEVELS = ("default", "minimal", "low", "medium", "high", "xhigh", "max")
#: One model has had both of these ids, and editors have saved either.
_RENAMED = {"gemini-pro-agent": "gemini-3.1-pro-high", "gemini-3.1-pro-high": "gemini-pro-agent"}


class Variant(NamedTuple):
    """One entry of the flat list."""

    id: str
    family: str
    family_name: str
    #: "default" if the entry names none.
    level: str


class Catalog:
    """Made from ids and display names. Each id stays reachable, whatever it looks like."""

    def __init__(self, models: Iterable[tuple[str, str]] = ()) -> None:
        names = dict(models)
        parsed = [_parse(id, name) for id, name in names.items()]
        # An id such as `gemini-pro-agent` shows its family only by its display name.
        by_name = {each.family_name: each.family for each in parsed if each.family != each.id}
        self.variants: dict[str, Variant] = {}
        taken = set()
        for variant in sorted(parsed, key=lambda each: each.family == each.id):
            if variant.family == variant.id and variant.level != "default":
                variant = variant._replace(family=by_name.get(variant.family_name, variant.id))
            if (variant.family, variant.level) in taken:
                variant = Variant(variant.id, variant.id, names[variant.id], "default")
            taken.add((variant.family, variant.level))
            self.variants[variant.id] = variant
        self.variants = {id: self.variants[id] for id in names}

    def family_choices(self) -> list[JSON]:
        families = {each.family: each.family_name for each in self.variants.values()}
        return [{"value": family, "name": name} for family, name in families.items()]

    def levels(self, family: str) -> dict[str, Variant]:
        """A family's variants by level, lowest first."""
        members = {each.level: each for each in self.variants.values() if each.family == family}
        return {level: members[level] for level in LEVELS if level in members}

    def find(self, wanted: str, level: str) -> Variant | None:
        """The variant with this id, or else the one of this family that is nearest to `level`."""
        if exact := self.variants.get(wanted) or self.variants.get(_RENAMED.get(wanted, "")):
            return exact
        variants = self.levels(wanted)
        return variants[nearest_level(level, list(variants))] if variants else None


def nearest_level(wanted: str, offered: Sequence[str]) -> str:
    """Of two that are as near, the higher."""
    target = LEVELS.index(wanted if wanted in LEVELS[1:] else "high")
    highest_first = [level for level in reversed(LEVELS) if level in offered]
    return min(highest_first, key=lambda each: abs(LEVELS.index(each) - target), default=offered[0])


def _parse(id: str, name: str) -> Variant:
    family, _, suffix = id.rpartition("-")
    stem, label = name, ""
    if found := re.fullmatch(r"(.+?)\s*\(([^()]+)\)", name):
        stem, label = found[1], re.sub(r"\W", "", found[2].lower()).replace("extra", "x")
    # An id that ends in "-max" may well be a model's name, so that one needs the label too.
    if family and suffix in LEVELS[1:] and (suffix != "max" or label == "max"):
        return Variant(id, family, stem if label in LEVELS else name, suffix)
    if label in LEVELS[1:]:
        return Variant(id, id, stem, label)
    return Variant(id, id, name, "default")
