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
from agyproxy.antigravity import KernelFix
from agyproxy.antigravity.conversation import Conversation, UnreadableError
from antigravity_fix_usage.meter import Meter, Price

_Reopen = LoadSession | ResumeSession
#: A database that someone has locked takes longer to read than editors wait after a cancel.
_SECONDS_TO_DELAY_A_CANCEL = 0.3


class UsageFix(KernelFix):
    """Send a `usage_update` where the kernel sends none."""

    # The fixes that judge a turn's outcome take a usage update as proof that the model wrote the
    # text before it, so they must see only the kernel's.
    place = Place.TURN
    after = ("empty-turns",)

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
        # The sessions that are streaming and have no real figures yet.
        self._estimating: dict[str, Meter] = {}

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        meter = self.session(request).state(Meter)
        native_before = meter.native
        if not meter.measured:
            meter.count_prompt(request.prompt)
            self._estimating[request.session_id] = meter
        try:
            result = await forward(request)
        finally:
            self._estimating.pop(request.session_id, None)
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
        replay = Meter()
        self._estimating[request.session_id] = replay
        try:
            result = await forward(request)
        finally:
            self._estimating.pop(request.session_id, None)
        meter = self.session(request).state(Meter)
        meter.text_bytes = max(meter.text_bytes, replay.text_bytes)
        await self._report(request.session_id, meter, native=meter.native is not None)
        return result

    @on
    def note_native(self, update: UsageUpdate) -> UsageUpdate:
        meter = self.session(update).state(Meter)
        meter.native, meter.measured = update, True
        self._estimating.pop(update.session_id, None)
        # Editors replace their figures with each update, so the cost has to be in all of them.
        cost = self._cost(meter)
        return attrs.evolve(update, cost=cost) if cost and not update.cost else update

    @on
    def count(self, update: TextChunk | ToolUpdate) -> None:
        if meter := self._estimating.get(update.session_id):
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
