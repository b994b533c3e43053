"""Older kernels list every model once for each thinking level, and have no control for it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

import attrs

from agyproxy import (
    INVALID_PARAMS,
    JSON,
    AvailableCommandsUpdate,
    ConfigOption,
    Done,
    Forward,
    NewSession,
    OpenSession,
    OpenSessionResult,
    Place,
    Preferences,
    Prompt,
    PromptResult,
    RpcError,
    Session,
    SetConfigOption,
    SetConfigOptionResult,
    SetModel,
    SettingsAdapter,
    on,
    option,
)
from agyproxy.antigravity import is_cli, is_kernel
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from agyproxy.records import SessionRecords
from antigravity_fix_models.catalog import LEVELS, nearest_level
from antigravity_fix_models.state import SessionModels

#: What the level option is called by the kernel, by `agy acp` and by other adapters.
_LEVEL_OPTIONS = ("thinking_level", "thought_level", "effort", "reasoning_effort")

#: Sets one of the agent's options, by its id, to a value.
_Send = Callable[[str, str], Awaitable[SetConfigOptionResult]]

_records = SessionRecords("models")


class Models(SettingsAdapter):
    """Offer the model and its thinking level as two controls, remember them, apply -m and -e."""

    place = Place.SESSION + 1

    @attrs.frozen
    class Options:
        flat_list: Literal["auto", "keep", "hide"] = option(
            "auto", "The older `models` list beside the two controls; auto hides it from Paseo"
        )

    options: Options

    def __init__(self) -> None:
        #: Stands in for the records during a replay.
        self._replayed: dict[str, JSON] = {}

    def applies(self) -> bool:
        wanted = self._is_antigravity() or self.view.preferences != Preferences()
        return wanted and self.view.protocol_version == 1

    def _is_antigravity(self) -> bool:
        return is_kernel(self.view.agent) or is_cli(self.view.agent)

    def show(self, session: Session, option: ConfigOption) -> list[ConfigOption]:
        return session.state(SessionModels).show(option)

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        result = await forward(request)
        session = self.session(request.opened_id(result))
        models = session.state(SessionModels)
        # The choices of a session that was open before are on record, or else the defaults.
        was_open = bool(models.catalog.variants)
        if self._is_antigravity():
            models.learn(session, result)
        if not isinstance(request, NewSession):
            result = await self._apply_remembered(session, result, was_open)
        elif self.view.preferences != Preferences():
            models.early_commands = []
            forward.afterwards(lambda: self._send_early(models))
            result = await self._apply(session, result, self.view.preferences)
        if isinstance(request, NewSession):
            models.remembered = _choice(session) if self.view.preferences == Preferences() else None
        if result.models and session.option("model") and self._hides_flat_list():
            result = attrs.evolve(result, models=None)
        return result

    def _hides_flat_list(self) -> bool:
        if self.options.flat_list == "auto":
            return self._is_antigravity() and self.view.editor.habits.prefers_flat_models
        return self.options.flat_list == "hide"

    async def _apply_remembered(
        self, session: Session, result: OpenSessionResult, was_open: bool
    ) -> OpenSessionResult:
        """The kernel opens every saved session with its default model."""
        record, opened_with = self._record(session.id), _choice(session)
        wanted = Preferences(record.get("model"), record.get("effort"))
        if not (record or was_open or self.view.replaying) and is_kernel(self.view.agent):
            wanted = await self._last_used(session) or self.view.preferences
        if wanted not in (Preferences(), opened_with):
            try:
                result = await self._apply(session, result, wanted)
            except RpcError as error:
                if error.code != INVALID_PARAMS:
                    raise
                self.tell(session.id, f"This thread now uses {session.model}.\n{error.message}")
                result = attrs.evolve(result, config_options=session.options)
        known = record or _choice(session) == opened_with
        session.state(SessionModels).remembered = _choice(session) if known else None
        return result

    def _record(self, session_id: str) -> JSON:
        if self.view.replaying:
            return self._replayed.get(session_id, {})
        return _records.read(session_id) if self._is_antigravity() else {}

    async def _last_used(self, session: Session) -> Preferences | None:
        """The model of the thread's last reply, if it is on offer. Empty if it is set already."""
        launch, models = self.view.launch, session.state(SessionModels)
        conversation = None if launch.remote else Conversation.find(session.id, launch.env)
        try:
            name = await conversation.read(lambda r: r.last_model()) if conversation else ""
        except UnreadableError:
            return None
        current = models.current(session)
        # The name may be only a family's.
        level = self.view.preferences.effort or (current.level if current else "")
        variant = models.catalog.find(name, level)
        return Preferences(None if variant == current else variant.id) if variant else None

    def _remember(self, session: Session) -> None:
        models, choice = session.state(SessionModels), _choice(session)
        if choice != models.remembered and self._is_antigravity():
            models.remembered = choice
            if self.view.replaying:
                self._replayed[session.id] = attrs.asdict(choice)
                return
            try:
                _records.write(session.id, attrs.asdict(choice))
            except RpcError as error:
                text = f"This thread will reopen with the default model.\n{error.message}"
                self.tell(session.id, text, "warning")

    def deleted(self, session_id: str) -> None:
        _records.write(session_id, {})

    async def _apply(
        self, session: Session, result: OpenSessionResult, wanted: Preferences
    ) -> OpenSessionResult:
        async def send(config_id: str, value: str) -> SetConfigOptionResult:
            nonlocal result
            request = SetConfigOption(session_id=session.id, config_id=config_id, value=value)
            answer = await self.request(request)
            result = attrs.evolve(result, config_options=answer.config_options)
            return answer

        model, effort = wanted.model, wanted.effort
        if model and result.models and not session.option("model"):
            await self.request(SetModel(session_id=session.id, model_id=model))
        elif model:
            await self._choose_model(session, model, send)
        if effort:
            await self._choose_level(session, effort, send)
        if not result.models:
            return result
        current = session.state(SessionModels).current(session)
        chosen = {"currentModelId": current.id if current else session.model}
        return attrs.evolve(result, models={**result.models, **chosen})

    @on
    def commands(self, update: AvailableCommandsUpdate) -> AvailableCommandsUpdate | None:
        early = self.session(update).state(SessionModels).early_commands
        if early is None:
            return update
        early[:] = [update]
        return None

    def _send_early(self, models: SessionModels) -> None:
        early, models.early_commands = models.early_commands, None
        for update in early or ():
            self.send(update)

    @on
    async def set_option(
        self, request: SetConfigOption, forward: Forward[SetConfigOption, SetConfigOptionResult]
    ) -> SetConfigOptionResult:
        def send(config_id: str, value: str) -> Awaitable[SetConfigOptionResult]:
            changed = attrs.evolve(request, config_id=config_id, value=value)
            return forward(request if changed == request else changed)

        session = self.session(request)
        models, model = session.state(SessionModels), session.option("model")
        name = session.settings.name_of(request)
        known = model and models.catalog.variants and isinstance(request.value, str)
        if name != "model" and name not in _LEVEL_OPTIONS:
            return await forward(request)
        if not known:
            result = await forward(request)
            self._remember(session)
            return result
        async with models.changing:
            choose = self._choose_model if name == "model" else self._choose_level
            result = await choose(session, request.value, send)
        self._remember(session)
        return result

    async def _choose_model(
        self, session: Session, wanted: str, send: _Send
    ) -> SetConfigOptionResult:
        models, model = session.state(SessionModels), session.option("model")
        if model is None:
            raise RpcError("This agent offers no choice of model.", code=INVALID_PARAMS)
        if wanted in model.values or not models.catalog.variants:
            return await send(model.id, wanted)
        variant = models.find(session, wanted)
        if variant is None:
            raise _unknown_model(wanted, [*model.values, *models.catalog.variants])
        if models.flat or variant.family not in model.values:
            return await send(model.id, variant.id)
        result = await send(model.id, variant.family)
        level = session.option("thought_level")
        if level and variant.level in level.values and variant.level != level.current_value:
            return await send(level.id, variant.level)
        return result

    async def _choose_level(
        self, session: Session, wanted: str, send: _Send
    ) -> SetConfigOptionResult:
        models, level = session.state(SessionModels), session.option("thought_level")
        current, model = models.current(session), session.option("model")
        variants = models.catalog.levels(current.family) if current else {}
        offered = level.values if level else [each for each in variants if each != "default"]
        if wanted not in offered and wanted in LEVELS and self.view.editor.habits.offers_any_level:
            if not offered:
                return SetConfigOptionResult(config_options=session.options)
            wanted = nearest_level(wanted, offered)
        if models.flat and model and wanted in variants:
            return await send(model.id, variants[wanted].id)
        if wanted in offered:
            return await send(level.id if level else models.level_option, wanted)
        name = current.family_name if current else "This model"
        choices = f"Choose from: {', '.join(offered)}." if offered else "It has no levels."
        raise RpcError(f"{name} has no thinking level {wanted!r}. {choices}", code=INVALID_PARAMS)

    @on
    async def set_model(self, request: SetModel, forward: Forward[SetModel, Done]) -> Done:
        session = self.session(request)
        models, model = session.state(SessionModels), session.option("model")
        if not models.catalog.variants:
            return await forward(request)
        async with models.changing:
            variant = models.find(session, request.model_id)
            if not (variant or (model and request.model_id in model.values)):
                raise _unknown_model(request.model_id, models.catalog.variants)
            result = await forward(request.with_value(variant.id) if variant else request)
        self._remember(session)
        return result

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        session = self.session(request)
        models = session.state(SessionModels)
        if models.changing.locked():
            async with models.changing:
                pass
        if models.remembered is None:
            self._remember(session)
        return await forward(request)


def _choice(session: Session) -> Preferences:
    level = session.option("thought_level")
    return Preferences(session.model, level.current_value if level else None)


def _unknown_model(wanted: str, offered: Iterable[str]) -> RpcError:
    ids = sorted(set(offered))
    return RpcError(
        f"The model {wanted!r} is not available. Choose from: {', '.join(ids)}.",
        code=INVALID_PARAMS,
        data={"modelId": wanted, "availableModels": ids},
    )
