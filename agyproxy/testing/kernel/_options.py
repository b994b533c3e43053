"""A session's mode, model and thinking level."""

from ._pipes import Json
from ._profiles import Profile
from ._rpc import RequestError

_MODES = {
    "default": {"name": "Default", "description": "Default permission prompt flow"},
    "auto_edit": {"name": "Auto Edit", "description": "Auto-approve file edit tools"},
    "yolo": {"name": "YOLO", "description": "Auto-approve all tools"},
}
_LEVELS = ("low", "medium", "high", "xhigh")


def _split(model: str) -> tuple[str, str]:
    family, _, level = model.rpartition("-")
    return (family, level) if level in _LEVELS else (model, "")


def _select(key: str, name: str, category: str, current: str, options: list[Json]) -> Json:
    described = {"id": key, "name": name, "category": category, "type": "select"}
    return {"currentValue": current, "options": options, **described}


class Options:
    def __init__(self, profile: Profile, model: str | None, mode: str) -> None:
        self._profile = profile
        self.model = model or next(iter(profile.models))
        self.mode = mode

    @property
    def known_model(self) -> bool:
        return self.model in self._profile.models

    def set_mode(self, mode: str) -> None:
        if mode not in _MODES:
            raise RequestError(-32602, f"Unknown mode id: {mode}")
        self.mode = mode

    def set_model(self, model: str) -> None:
        models = self._profile.models
        if model in models or model == self.model:
            self.model = model
        elif self._profile.split_models and (levels := self._levels(model)):
            level = _split(self.model)[1]
            self.model = f"{model}-{level if level in levels else levels[-1]}"
        else:
            raise RequestError(
                -32602,
                f"Model '{model}' is not available for the current authentication method.",
                {"modelId": model, "availableModels": sorted(models)},
            )

    def set(self, option: str, value: str) -> None:
        if option == "mode":
            self.set_mode(value)
        elif option == "model":
            self.set_model(value)
        elif option == "thinking_level" and self._profile.split_models:
            self.set_model(f"{_split(self.model)[0]}-{value}")
        else:
            raise RequestError(-32602, f"Unknown config option: {option}")

    def describe(self) -> Json:
        modes = [{"id": mode, **rest} for mode, rest in _MODES.items()]
        models = [{"modelId": model, **rest} for model, rest in self._flat().items()]
        return {
            "modes": {"currentModeId": self.mode, "availableModes": modes},
            "models": {"currentModelId": self.model, "availableModels": models},
            "configOptions": self.config_options(),
        }

    def config_options(self) -> list[Json]:
        modes = [{"value": mode, **rest} for mode, rest in _MODES.items()]
        return [*self._model_options(), _select("mode", "Session Mode", "mode", self.mode, modes)]

    def _model_options(self) -> list[Json]:
        choices, current, level = self._flat(), self.model, ""
        if self._profile.split_models:
            choices = {
                _split(model)[0]: {"name": name.partition(" (")[0]}
                for model, name in self._profile.models.items()
            } | self._custom()
            if self.known_model:
                current, level = _split(self.model)
        models = [{"value": model, **rest} for model, rest in choices.items()]
        options = [_select("model", "Model", "model", current, models)]
        if level:
            levels = [{"value": each, "name": each.title()} for each in self._levels(current)]
            options += [_select("thinking_level", "Thinking Level", "thought_level", level, levels)]
        return options

    def _levels(self, family: str) -> list[str]:
        return [level for level in _LEVELS if f"{family}-{level}" in self._profile.models]

    def _flat(self) -> dict[str, Json]:
        flat: dict[str, Json] = {}
        for model, name in self._profile.models.items():
            family, _, level = name.removesuffix(")").partition(" (")
            thinking = f" with {level.lower()} thinking level" if level else ""
            flat[model] = {"name": name, "description": f"{family} model{thinking}"}
        return flat | self._custom()

    def _custom(self) -> dict[str, Json]:
        if self.known_model:
            return {}
        return {self.model: {"name": self.model, "description": "Custom model"}}
