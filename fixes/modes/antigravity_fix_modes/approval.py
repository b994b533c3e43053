"""Plan mode ends by approving the plan, which also chooses the mode to go on in."""

import re
import uuid

import attrs

from agyproxy import (
    AgentMessageChunk,
    Forward,
    PermissionOption,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    Session,
    SlashCommands,
    ToolCall,
    ToolCallFields,
    ToolCallUpdate,
    UserError,
    on,
    slash_command,
)
from agyproxy.antigravity import is_antigravity, is_engine, phrases
from antigravity_fix_modes import spellings
from antigravity_fix_modes.plan import SessionModes

_LABELS = {
    "default": "Approve, and ask before each change",
    "auto_edit": "Approve, and accept edits",
    "yolo": "Approve, and run everything unasked",
}
_KEEP = PermissionOption(option_id="plan", name="Keep planning", kind="reject_once")
_GO_ON = "The user has approved your plan, and plan mode is over. Carry the plan out."
#: The model is asked to give a plan as a list, which tells it from an answer in any language.
#: Numbered headings, such as "## Step 1", count too. A list of questions is no plan.
_STEP = re.compile(
    r"^(?:[ \t#*]*(?:\d+[.)、\uff0e]|[-*+] )|(?:#+ |\*\*)[^\d\n]{0,20}\d)(?!.*[?\uff1f؟][ *]*$)",
    re.MULTILINE,
)


@attrs.define(eq=False, repr=False)
class _Reply:
    texts: list[str] = attrs.Factory(list)
    #: Whether it ends with a question, whose numbered choices are no plan.
    asks: bool = False


class PlanApproval(SlashCommands):
    # Outside the fixes that follow up, so that it sees a turn's end and they see its work.
    place = Place.FOLLOW_UP - 1
    chunks_kept_apart = ()

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @slash_command(
        "Approve the plan, and leave plan mode", hint="default, auto_edit or yolo", gives_way=True
    )
    async def approve(self, request: Prompt, argument: str) -> Prompt:
        session = self.session(request)
        if not session.state(SessionModes).planning:
            raise UserError("This session is not in plan mode.")
        mode = spellings.find(argument or "default", list(_ways_on(session)))
        await self.change_setting(session, "mode", mode)
        return Prompt.of(session.id, "Plan approved.").appending(_GO_ON)

    @on
    def note_text(self, chunk: AgentMessageChunk) -> None:
        session = self.session(chunk)
        if session.turn and session.state(SessionModes).planning:
            session.turn.state(_Reply).texts.append(chunk.text)

    @on
    def note_question(self, call: ToolCall) -> None:
        turn = self.session(call).turn
        if turn and call.raw.get("name") == "ask_question" and is_engine(self.view.agent):
            turn.state(_Reply).asks = not self.view.editor.supports("elicitation", "form")

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        result = await forward(request)
        session, turn = self.session(request), self.turn
        if not session.state(SessionModes).planning or request.is_follow_up:
            return result
        reply = turn.state(_Reply)
        has_plan = not reply.asks and len(_STEP.findall("".join(reply.texts))) >= 2
        # A later message of the user's is the answer to this plan.
        is_last = not turn.cancelled and session.turns[-1] is turn
        if not (has_plan and is_last and result.stop_reason == "end_turn" and _ways_on(session)):
            return result
        habits = self.view.editor.habits
        if habits.hides_choices or habits.picks_by_itself:
            modes = ", ".join(f"`/approve {mode}`" for mode in _ways_on(session))
            self.tell(session.id, f"To carry out this plan, type one of: {modes}.")
            return result
        mode = await self._ask(session)
        if turn.cancelled:
            return attrs.evolve(result, stop_reason="cancelled")
        if mode is None:
            return result
        await self.change_setting(session, "mode", mode)
        return (await forward(request.follow_up(_GO_ON))).plus_usage_of(result)

    async def _ask(self, session: Session) -> str | None:
        # acpx's --approve-all spares only what has a question's id. Where there are forms, a
        # question becomes one, and would take more than a click.
        has_forms = self.view.editor.supports("elicitation", "form")
        id = f"{'plan_' if has_forms else phrases.QUESTION_ID}{uuid.uuid4().hex[:8]}"
        title, ways = "Approve this plan?", _ways_on(session)
        call = ToolCallFields(tool_call_id=id, title=title, kind="switch_mode", status="pending")
        self.send(
            ToolCall(
                session_id=session.id,
                tool_call_id=id,
                title=title,
                kind=call.kind,
                status=call.status,
            )
        )
        options = [
            PermissionOption(
                option_id=mode,
                name=label,
                kind="allow_once" if mode == "default" else "allow_always",
            )
            for mode, label in ways.items()
        ]
        asking = RequestPermission(session_id=session.id, tool_call=call, options=[*options, _KEEP])
        chosen = None
        with self.turn.until_cancelled():
            try:
                chosen = (await self.request(asking)).option_id
            except RpcError:
                self.tell(session.id, "To carry out this plan, type `/approve`.")
        # While the dialog is open, `/approve` or the editor's picker can end plan mode too.
        title = "Still planning" if session.state(SessionModes).planning else "Left plan mode"
        title = "Plan approved" if chosen in ways else title
        self.send(
            ToolCallUpdate(session_id=session.id, tool_call_id=id, title=title, status="completed")
        )
        return chosen if chosen in ways else None


def _ways_on(session: Session) -> dict[str, str]:
    """The modes to go on in, by the agent's ids, with their labels."""
    offered = session.state(SessionModes).offered
    return {
        mode: label
        for each, label in _LABELS.items()
        for mode in spellings.matches(each, offered)[:1]
    }
