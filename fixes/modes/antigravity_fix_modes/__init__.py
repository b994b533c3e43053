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
_ELSEWHERE = (
    "Plan mode was chosen for this session in another window. This window keeps its own mode, in "
    "which the model can write and run commands."
)
_RECORDS = SessionRecords("modes")


def _is_recorded(session_id: str) -> bool:
    return _RECORDS.read(session_id).get("mode") == PLAN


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
                self.set_planning(known, _is_recorded(request.session_id))
                known.knows_of_record = known.planning
            elif request.session_id and known.adds_plan:
                self._meet_other_windows(self.session(request.session_id))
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

    def _meet_other_windows(self, session: Session) -> None:
        """Each window keeps the mode that its picker shows, but they share the session's record."""
        modes = session.state(SessionModes)
        if modes.planning:
            self._record(session)  # Another window may have left plan mode, and erased it.
        elif not _is_recorded(session.id):
            modes.knows_of_record = False
        elif not modes.knows_of_record:
            modes.knows_of_record = True
            self.tell(session.id, _ELSEWHERE, "warning")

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
            modes.knows_of_record = True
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
                if before or mode == PLAN:
                    self._record(session)
                raise
            modes.planning = mode == PLAN
        if request.envelope:  # The editor's own request: it knows no other middleware's spelling.
            modes.spelled[mode] = request.value
        if before or mode == PLAN:  # Otherwise any record is another window's.
            self._record(session)
        await self.begin(session)
        return result

    def _record(self, session: Session) -> None:
        """Make the record say what holds here, as after a change that failed or met another."""
        modes = session.state(SessionModes)
        record = {"mode": PLAN} if modes.planning else {}
        if modes.adds_plan and _RECORDS.read(session.id) != record:
            with contextlib.suppress(RpcError):
                _RECORDS.write(session.id, record)

    def forked(self, parent: Session, child: Session) -> None:
        theirs, modes = parent.state(SessionModes), child.state(SessionModes)
        modes.offered = theirs.offered or child.settings.values("mode")
        self.set_planning(modes, theirs.planning or _is_recorded(parent.id))
        self._record(child)

    def deleted(self, session_id: str) -> None:
        super().deleted(session_id)
        _RECORDS.write(session_id, {})
