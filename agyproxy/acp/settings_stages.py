"""The stages that translate a session's settings at the two ends of the chain."""

from agyproxy.acp.middleware import CoreStage
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    Done,
    OpenSession,
    OpenSessionResult,
    SetConfigOption,
    SetConfigOptionResult,
    SetMode,
    SetModel,
)
from agyproxy.acp.updates import ConfigOptionUpdate, CurrentModeUpdate
from agyproxy.bus import Forward, on


class EditorSettings(CoreStage):
    pass


class AgentSettings(CoreStage):
    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        settings = self.session(request.opened_id(result)).settings
        settings.note_options(result.config_options or ())
        if result.modes:
            settings.mode = result.modes.current_mode_id
            settings.modes = result.modes.available_modes
        if not settings.option("model"):
            settings.model = dig(result.models, "currentModelId")
        return result

    @on
    async def set_mode(self, request: SetMode, forward: Forward[SetMode, Done]) -> Done:
        result = await forward(request)
        self.session(request).settings.mode = request.mode_id
        return result

    @on
    async def set_model(self, request: SetModel, forward: Forward[SetModel, Done]) -> Done:
        result = await forward(request)
        self.session(request).settings.model = request.model_id
        return result

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        result = await forward(request)
        self.session(request).settings.note_options(result.config_options)
        return result

    @on
    def note_options(self, update: ConfigOptionUpdate) -> None:
        self.session(update).settings.note_options(update.config_options)

    @on
    def note_mode(self, update: CurrentModeUpdate) -> None:
        self.session(update).settings.mode = update.current_mode_id
