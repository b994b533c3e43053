"""Show how much of the context window is used, and what the session would cost."""

import attrs

from agyproxy import (
    JSON,
    Forward,
    LoadSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    ResumeSession,
    TextChunk,
    ToolUpdate,
    UsageUpdate,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, is_cli, is_kernel, kernel_version
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from antigravity_fix_usage.meter import Meter, Price

_Reopen = LoadSession | ResumeSession
#: A database that someone has locked takes longer to read than editors wait after a cancel.
_SECONDS_TO_DELAY_A_CANCEL = 0.3


class UsageFix(KernelFix):
    """Send a `usage_update` where the agent sends none."""

    place = Place.OUTCOME + 1

    @attrs.frozen
    class Options:
        prices: dict[str, Price] = option(
            {},
            "For each model, the `input`, `output` and `cached` price of a million tokens.",
        )
        currency: str = option(
            "USD", "The prices' ISO 4217 code.", validator=attrs.validators.matches_re("[A-Z]{3}")
        )

    options: Options

    def __init__(self) -> None:
        #: By session. A replay repeats what was counted before, so it is counted apart.
        self._replays: dict[str, Meter] = {}

    def applies(self) -> bool:
        return super().applies() or (is_cli(self.view.agent) and self.view.protocol_version == 1)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        meter = self.session(request).state(Meter)
        native_before = meter.native
        if not meter.measured:
            meter.count_prompt(request.prompt)
        result = await forward(request)
        # A kernel that has figures names the turn's usage if it called the model at all.
        native = meter.native is not native_before or (meter.native and not result.usage)
        if not native or self.options.prices:
            with self.turn.until_cancelled(grace=_SECONDS_TO_DELAY_A_CANCEL):
                await self._report(request.session_id, meter, native=bool(native))
        return result

    @on
    async def load(
        self, request: _Reopen, forward: Forward[_Reopen, OpenSessionResult]
    ) -> OpenSessionResult:
        replay = self._replays[request.session_id] = Meter()
        try:
            result = await forward(request)
        finally:
            self._replays.pop(request.session_id, None)
        meter = self.session(request).state(Meter)
        meter.text_bytes = max(meter.text_bytes, replay.text_bytes)
        agent = self.view.agent
        meter.kernel_counts = is_kernel(agent) and kernel_version(agent) >= (1, 3)
        # A change of model during the opening makes the kernel report an empty context.
        await self._report(
            request.session_id, meter, native=bool(meter.native and meter.native.used)
        )
        return result

    @on
    def note_native(self, update: UsageUpdate) -> UsageUpdate:
        meter = self.session(update).state(Meter)
        meter.native, meter.measured = update, True
        # Editors replace their figures with each update, so the cost has to be in all of them.
        cost = self._cost(meter)
        return attrs.evolve(update, cost=cost) if cost and not update.cost else update

    @on
    def count(self, update: TextChunk | ToolUpdate) -> None:
        meter = self._replays.get(update.session_id) or self.session(update).state(Meter)
        if not meter.measured:
            meter.count_update(update)

    async def _report(self, session_id: str, meter: Meter, *, native: bool) -> None:
        prices, cost_before = self.options.prices, meter.cost
        if native and not prices:
            return
        native_before, figures = meter.native, None
        if conversation := Conversation.find(session_id, self.view.launch.env):
            try:
                figures = await conversation.read(lambda reader: meter.read(reader, prices))
            except UnreadableError as error:
                self.log.info("The usage of session %s can't be read: %s", session_id, error)
        cost = self._cost(meter)
        if meter.native and (native or meter.native is not native_before):
            if meter.cost != cost_before and not meter.native.cost:
                self.send(attrs.evolve(meter.native, cost=cost))
        elif figures:
            meter.measured = True
            self.send(
                UsageUpdate(session_id=session_id, used=figures[0], size=figures[1], cost=cost)
            )
        elif not meter.measured:
            used, size = meter.estimate()
            estimated = {"agyproxy": {"estimated": True}}
            self.send(UsageUpdate(session_id=session_id, used=used, size=size, meta=estimated))

    def _cost(self, meter: Meter) -> JSON | None:
        if not meter.cost:
            return None
        return {"amount": round(meter.cost, 6), "currency": self.options.currency}
