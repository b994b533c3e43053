"""The kernel refuses the mode ids that editors use, and has no mode that only reads."""

import contextlib
from typing import Any

import attrs

from agyproxy import (
    ChangeSetting,
    ConfigOption,
    Forward,
    OpenSession,
    RpcError,
    Session,
    SessionSettings,
    SetConfigOption,
    SettingsAdapter,
    on,
)
from agyproxy.antigravity import is_antigravity
from agyproxy.records import SessionRecords
from antigravity_fix_modes import spellings
from antigravity_fix_modes.approval import PlanApproval
from antigravity_fix_modes.plan import PLAN, PlanGuard, SessionModes

_ACTING = ("run_command", "edit_file", "start_subagent", "run_workflow", "generate_image")
_CHOICE = {"value": PLAN, "name": "Plan", "description": "Read and plan; nothing is written or run"}
_RECORDS = SessionRecords("modes")


# The last base's handlers run first, so the guard has seen an update before it is shown.
class ModesFix(SettingsAdapter, PlanGuard):
    """Accept every spelling of a mode, and add a plan mode in which nothing is written or run."""

    name = "modes"
    needs = (*PlanGuard.needs, PlanApproval)

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    def show(self, session: Session, option: ConfigOption) -> list[ConfigOption]:
        if option.category != "mode":
            return [option]
        modes = session.state(SessionModes)
        # An agent's options can lag behind `session/set_mode`, so they never end plan mode.
        self.set_planning(modes, modes.planning or option.current_value == PLAN)
        current = PLAN if modes.planning else option.current_value
        choices = [*(option.options or ()), *([_CHOICE] if modes.adds_plan else [])]
        for mode, id in modes.spelled.items():
            choices = [{**c, "value": id} if c.get("value") == mode else c for c in choices]
        current = modes.spelled.get(current, current)
        return [attrs.evolve(option, current_value=current, options=choices)]

    @on
    async def open(self, request: OpenSession, forward: Forward[OpenSession, Any]) -> Any:
        known = self.session(request.session_id or "").state(SessionModes)
        async with known.changing:
            if request.session_id and not known.offered:
                self.set_planning(known, _RECORDS.read(request.session_id).get("mode") == PLAN)
            off = _ACTING if known.planning and PLAN not in known.offered else ()
            result = await self.open_narrowed(request, forward, self.without(*off))
            if (listed := SessionSettings.listed_in(result)).mode:
                session = self.session(request.opened_id(result))
                modes = session.state(SessionModes)
                modes.offered = listed.values("mode")
                self.set_planning(modes, known.planning if modes.adds_plan else listed.mode == PLAN)
                if modes.planning and modes.adds_plan and listed.mode != "default":
                    await self.change_setting(session, "mode", "default")
            return result

    @on
    async def change(self, request: ChangeSetting[Any], forward: Forward[Any, Any]) -> Any:
        session = self.session(request)
        modes, option = session.state(SessionModes), session.option("mode")
        if session.settings.name_of(request) not in ("mode", "session_mode"):
            return await forward(request)
        option_id = option.id if option else "mode"
        if isinstance(request, SetConfigOption) and request.config_id != option_id:
            request = attrs.evolve(request, config_id=option_id)
        if not modes.offered:
            return await forward(request)
        ours = modes.adds_plan
        mode = spellings.find(str(request.value), [*modes.offered, *([PLAN] if ours else [])])
        agents_mode = "default" if ours and mode == PLAN else mode
        if agents_mode != mode:
            self.require_filter(session)
        if ours and modes.planning != (mode == PLAN):
            _RECORDS.write(session.id, {"mode": PLAN} if mode == PLAN else {})
        if ours and (modes.planning != (mode == PLAN) or modes.changing.locked()):
            # The filter changes only when the session is opened. Asking for that before any wait
            # holds back a prompt that was sent right behind this request.
            self.reopen(session)
        async with modes.changing:
            before = modes.planning
            # Plan mode begins before the agent has answered, and ends only after it has.
            self.set_planning(modes, before or mode == PLAN)
            try:
                result = await forward(request.with_value(agents_mode))
            except BaseException:
                modes.planning = before
                self._record(session)
                raise
            modes.planning = mode == PLAN
        if request.envelope:  # The editor's own request: it knows no other middleware's spelling.
            modes.spelled[mode] = request.value
        self._record(session)
        await self.begin(session)
        return result

    def _record(self, session: Session) -> None:
        """Correct what `change` wrote beforehand, if it failed or met another change."""
        modes = session.state(SessionModes)
        record = {"mode": PLAN} if modes.planning else {}
        if modes.adds_plan and _RECORDS.read(session.id) != record:
            with contextlib.suppress(RpcError):
                _RECORDS.write(session.id, record)

    def forked(self, parent: Session, child: Session) -> None:
        theirs, modes = parent.state(SessionModes), child.state(SessionModes)
        modes.offered = theirs.offered or child.settings.values("mode")
        self.set_planning(modes, theirs.planning or _RECORDS.read(parent.id).get("mode") == PLAN)
        self._record(child)

    def deleted(self, session_id: str) -> None:
        super().deleted(session_id)
        _RECORDS.write(session_id, {})
