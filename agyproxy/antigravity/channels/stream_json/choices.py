"""A session's mode, model and effort: as ACP's options, and as `agy`'s flags."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from agyproxy.acp.parts import ConfigOption, Mode
from agyproxy.antigravity.channels.own_agent.server import one_of, select
from agyproxy.bus import JSON

#: Leaves the mode, the model or the effort to `agy`.
DEFAULT = "default"
APPROVE_ALL = "yolo"
MODES = (
    Mode(id=DEFAULT, name="Default", description="Whatever needs approval is refused"),
    Mode(id="accept-edits", name="Accept edits", description="File edits are approved"),
    Mode(id="plan", name="Plan", description="Read and plan; nothing is written or run"),
    Mode(id=APPROVE_ALL, name="Approve all", description="Every tool runs without asking"),
)
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_MODEL_ID = r"\w[\w.:/-]*"


@attrs.frozen
class Catalog:
    """What `agy models` lists: a name for each id. Most ids end in an effort."""

    names: Mapping[str, str] = attrs.Factory(dict)

    @classmethod
    def parse(cls, output: str) -> Self:
        return cls(dict(re.findall(rf"(?m)^({_MODEL_ID})\t([^\r\n]+)", output)))

    def families(self) -> dict[str, str]:
        return {
            _split(id)[0]: name if _split(id)[1] == DEFAULT else re.sub(r" \(\w+\)$", "", name)
            for id, name in self.names.items()
        }

    def efforts(self, family: str) -> list[str]:
        listed = {effort for each, effort in map(_split, self.names) if each == family}
        if not listed:
            return [DEFAULT, *_EFFORTS[:3]]
        return [effort for effort in (DEFAULT, *_EFFORTS) if effort in listed]


def _split(model_id: str) -> tuple[str, str]:
    family, _, effort = model_id.rpartition("-")
    return (family, effort) if family and effort in _EFFORTS else (model_id, DEFAULT)


@attrs.frozen
class Choices:
    mode: str = DEFAULT
    model: str = DEFAULT
    effort: str = DEFAULT

    @property
    def model_id(self) -> str:
        return self.model if DEFAULT in (self.model, self.effort) else f"{self.model}-{self.effort}"

    def flags(self) -> list[str]:
        flags = []
        if self.mode == APPROVE_ALL:
            flags.append("--dangerously-skip-permissions")
        elif self.mode != DEFAULT:
            flags.append(f"--mode={self.mode}")
        if self.model != DEFAULT:
            flags.append(f"--model={self.model_id}")
        elif self.effort != DEFAULT:
            flags.append(f"--effort={self.effort}")
        return flags

    def choose(self, option: str, value: object, catalog: Catalog, modes: Sequence[Mode]) -> Self:
        """These choices with one changed. Raises `RpcError` for what isn't on offer."""
        if option == "mode":
            return attrs.evolve(self, mode=one_of("mode", value, [mode.id for mode in modes]))
        if option == "thought_level":
            return attrs.evolve(self, effort=one_of("effort", value, catalog.efforts(self.model)))
        one_of("option", option, ["mode", "model", "thought_level"])
        known = [DEFAULT, *catalog.families(), *catalog.names]
        # Without a list, only agy can judge the id.
        if not catalog.names and re.fullmatch(_MODEL_ID, str(value)):
            known.append(str(value))
        model, effort = _split(one_of("model", value, list(dict.fromkeys(known))))
        if effort == DEFAULT:
            offered = catalog.efforts(model)
            effort = self.effort if self.effort in offered else offered[0]
        return attrs.evolve(self, model=model, effort=effort)

    def options(self, catalog: Catalog, modes: Sequence[Mode]) -> list[ConfigOption]:
        families = {DEFAULT: "agy's default", **catalog.families()}
        families.setdefault(self.model, self.model)
        efforts = {each: each.title() for each in (*catalog.efforts(self.model), self.effort)}
        options = [select("model", "Model", self.model, families)]
        if list(efforts) != [DEFAULT]:
            options.append(select("thought_level", "Thinking Level", self.effort, efforts))
        return [*options, select("mode", "Mode", self.mode, {m.id: m.name for m in modes})]

    def flat_models(self, catalog: Catalog) -> JSON:
        names = {DEFAULT: "agy's default", **catalog.names}
        names.setdefault(self.model_id, self.model_id)
        models = [{"modelId": id, "name": name} for id, name in names.items()]
        return {"currentModelId": self.model_id, "availableModels": models}
