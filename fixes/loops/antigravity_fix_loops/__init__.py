"""The kernel lets the model repeat the same tool calls without end."""

from typing import TYPE_CHECKING

import attrs
import trio

from agyproxy import (
    AgentMessageChunk,
    Cancel,
    Forward,
    Model,
    PermissionResult,
    Prompt,
    PromptResult,
    ReadTextFile,
    RequestPermission,
    ToolUpdate,
    Turn,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, phrases
from agyproxy.antigravity.conversation import Conversation, UnreadableError

if TYPE_CHECKING:
    from antigravity_fix_loops.calls import Calls
    from antigravity_fix_loops.detector import Loop
    from antigravity_fix_loops.stored import Findings

_STEERING = (
    "You were interrupted because you kept making the same tool calls and getting the same "
    "results. Do not make them again. Use the results that you have, try a different approach, or "
    "tell the user what is blocking you."
)
#: Commands or MCP calls that come this slowly may be polling.
_SECONDS_PER_POLL = 5
#: The database can be a row behind the frames, so it gets this many more calls to settle a doubt.
_CALLS_OF_DOUBT = 2


@attrs.define(eq=False, repr=False)
class _Run:
    """The model's work on one prompt: the user's, or the one that steers it."""

    turn: Turn
    steered: bool
    calls: "Calls | None" = None
    checking: bool = False
    warned: bool = False
    #: Whether this fix has cancelled it, and whether someone nearer to the editor has.
    stopped: bool = False
    interrupted: bool = False
    dialogs: set[trio.CancelScope] = attrs.Factory(set)


class Loops(KernelFix):
    """Stop tool calls that repeat without progress, and steer the model once."""

    after = ("tool-calls", "tasks")
    before = ("empty-turns",)

    @attrs.frozen
    class Options:
        repeats: int = option(
            8, "How many identical calls in a row are a loop", validator=attrs.validators.ge(2)
        )
        rounds: int = option(
            5, "How many rounds of 2 to 4 calls are a loop", validator=attrs.validators.ge(2)
        )

    options: Options

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.session_id in self._runs:
            # It overlaps a turn that is being watched already.
            return await forward(request)
        try:
            run = self._runs[request.session_id] = _Run(self.turn, steered=False)
            first = await forward(request)
            if not _was_broken_off(run, first):
                return first
            run = self._runs[request.session_id] = _Run(self.turn, steered=True)
            result = (await forward(request.follow_up(_STEERING))).plus_usage_of(first)
            if _was_broken_off(run, result):
                return attrs.evolve(result, stop_reason="max_turn_requests")
            return result
        finally:
            del self._runs[request.session_id]

    @on
    def tool(self, update: ToolUpdate) -> None:
        if run := self._runs.get(update.session_id):
            calls = self._calls(run)
            if loop := calls.see(update, trio.current_time()):
                self._suspect(run, loop, in_subagent=bool(calls.owner(update.tool_call_id)))

    @on
    async def editor_read(
        self, request: ReadTextFile, forward: Forward[ReadTextFile, Model]
    ) -> Model:
        # A read through the editor gets no result in its tool call, so this is the only sign of it.
        result = await forward(request)
        if run := self._runs.get(request.session_id):
            from antigravity_fix_loops.actions import other_call

            action = other_call(request.method, request.raw, result.raw, exact=True)
            title = f"Read {request.path}"
            if loop := self._calls(run).add(action._replace(title=title), None):
                self._suspect(run, loop, in_subagent=False)
        return result

    @on
    def interrupted(self, cancel: Cancel) -> None:
        if run := self._runs.get(cancel.session_id):
            run.interrupted = True

    @on
    def hide_own_cancel(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        run = self._runs.get(chunk.session_id)
        if run and run.stopped and phrases.is_cancel_text(chunk.text):
            return None
        return chunk

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        run = self._runs.get(request.session_id)
        if run is None:
            return await forward(request)
        if not run.stopped:
            with trio.CancelScope() as dialog:
                run.dialogs.add(dialog)
                try:
                    return await forward(request)
                finally:
                    run.dialogs.remove(dialog)
        # The editor knows nothing of this fix's cancel, so it would leave the dialog open.
        return PermissionResult.cancelled()

    def _calls(self, run: _Run) -> "Calls":
        if run.calls is None:
            from antigravity_fix_loops.calls import Calls

            run.calls = Calls(run.turn.session.id, self.options.repeats, self.options.rounds)
        return run.calls

    def _suspect(self, run: _Run, loop: "Loop", *, in_subagent: bool) -> None:
        from antigravity_fix_loops.actions import asks_for_repeats

        if run.checking or not self._is_live(run) or asks_for_repeats(run.turn.request.text):
            return
        if in_subagent:
            if loop.overrun >= _CALLS_OF_DOUBT:
                self._warn(run, loop, "A subagent can't be stopped alone.")
            return
        run.checking = True
        self.start_soon(self._judge, run, loop, bool(self._calls(run).running_commands))

    async def _judge(self, run: _Run, seen: "Loop", commands_at_work: bool) -> None:
        try:
            stored = await self._examine_database(run.turn.session.id)
        finally:
            run.checking = False
        if not self._is_live(run):
            return
        if stored and not stored.loop and stored.calls >= seen.calls - seen.overrun:
            return  # The calls only look alike.
        subagents_at_work = stored.subagents_at_work if stored else self._calls(run).has_subagents
        if not (seen.exact or (stored and stored.loop and stored.loop.exact)):
            if seen.overrun >= _CALLS_OF_DOUBT:
                self._warn(run, seen, "Its real arguments or results can't be seen.")
        elif commands_at_work or subagents_at_work:
            self._warn(run, seen, "Stopping it would end the background work too.")
        elif seen.seconds_per_call >= _SECONDS_PER_POLL and any(a.external for a in seen.cycle):
            self._warn(run, seen, "It may be waiting for something.")
        else:
            self._stop(run, seen)

    async def _examine_database(self, session_id: str) -> "Findings | None":
        from antigravity_fix_loops.stored import examine

        if not (conversation := Conversation.find(session_id, self.view.launch.env)):
            return None
        repeats, rounds = self.options.repeats, self.options.rounds
        try:
            findings = await conversation.read(lambda reader: examine(reader, repeats, rounds))
        except UnreadableError:
            return None
        return findings if findings.calls else None

    def _is_live(self, run: _Run) -> bool:
        is_current = self._runs.get(run.turn.session.id) is run
        return is_current and not (run.stopped or run.interrupted or run.turn.cancelled)

    def _warn(self, run: _Run, loop: "Loop", why_not_stopped: str) -> None:
        if not run.warned:
            run.warned = True
            text = f"The model may be in a loop: {_describe(loop)}.\n{why_not_stopped}"
            self.tell(run.turn.session.id, f"{text} Cancel the turn if it is stuck.", "warning")

    def _stop(self, run: _Run, loop: "Loop") -> None:
        session_id, run.stopped = run.turn.session.id, True
        outcome = (
            "This is its second loop, so the turn ends here."
            if run.steered
            else "Asking it to try something else."
        )
        text = f"Stopping a loop: {_describe(loop)}, with the same results.\n{outcome}"
        self.tell(session_id, text, "warning")
        self.send(Cancel(session_id=session_id))
        for dialog in run.dialogs:
            dialog.cancel()


def _was_broken_off(run: _Run, result: PromptResult) -> bool:
    return run.stopped and result.cancelled and not (run.interrupted or run.turn.cancelled)


def _describe(loop: "Loop") -> str:
    titles = (" ".join(action.title[:80].replace("`", "'").split()) for action in loop.cycle)
    calls = ", ".join(f"`{title}`" for title in titles)
    return f"{calls} {loop.calls // len(loop.cycle)} times in a row"
