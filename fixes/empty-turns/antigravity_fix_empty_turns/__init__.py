"""The model can end a turn with no reply, or be cut off, and the kernel calls that an end."""

from collections.abc import Sequence

import attrs

from agyproxy import (
    AgentMessageChunk,
    AgentThoughtChunk,
    Cancel,
    Forward,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    ToolCall,
    ToolCallUpdate,
    on,
    option,
)
from agyproxy.antigravity import KernelFix, phrases
from antigravity_fix_empty_turns.run import Run, asks_for_silence, is_logged_complaint

_REPLY = (
    "Your turn ended without a reply to the user. If their request is not yet met, go on with "
    "it. Otherwise say briefly what the outcome is. Repeat no work, and start none that they did "
    "not ask for."
)
_CONTINUE = (
    "The output limit cut you off. Continue exactly where you stopped, with no introduction and "
    "without repeating anything."
)


@attrs.define(eq=False, repr=False)
class _Tries:
    """Kept with the turn, since another fix may prompt more than once within it."""

    runs: list[Run] = attrs.Factory(list)
    follow_ups: int = 0


class EmptyTurns(KernelFix):
    """Ask again when a turn ends without a reply or is cut off, and stop endless retries."""

    # A follow-up is part of the turn that these are watching.
    after = ("admission", "tool-calls", "tasks", "loops")

    @attrs.frozen
    class Options:
        follow_ups: int = option(2, "How often to ask for a missing reply")
        continuations: int = option(3, "How often to continue a reply that the output limit cut")
        empty_outputs: int = option(
            5, "Stop the engine's retries after this many empty outputs in a row; 0: never"
        )

    options: Options

    def __init__(self) -> None:
        #: By session id. Prompts overlap where nothing queues them.
        self._runs: dict[str, list[Run]] = {}
        self._complains_in_chat = False

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        turn, options = self.turn, self.options
        tries, continuations = turn.state(_Tries), 0
        runs = tries.runs
        result = await self._run(request, forward, runs)
        try:
            while not turn.cancelled and request.session_id not in self._runs:
                if result.stop_reason == "max_tokens":
                    if continuations == options.continuations or not runs[-1].can_continue:
                        break
                    continuations += 1
                    note = _CONTINUE
                elif result.stop_reason == "end_turn" and self._lacks_reply(runs):
                    if tries.follow_ups == options.follow_ups or not self._may_follow_up(runs):
                        self._give_up(runs, result)
                        break
                    tries.follow_ups += 1
                    note = _REPLY
                    count = f"{tries.follow_ups} of {options.follow_ups}"
                    self.tell(
                        request.session_id, f"The model gave no reply. Asking again ({count})."
                    )
                else:
                    break
                later = await self._run(request.follow_up(note), forward, runs)
                result = later.plus_usage_of(result)
        finally:
            # Only now: a line in the chat would have split the reply, perhaps inside a code block.
            if continuations:
                times = "once" if continuations == 1 else f"{continuations} times"
                self.tell(
                    request.session_id,
                    f"The reply met the output limit, so the model was asked {times} to go on.",
                )
        return result

    async def _run(
        self, request: Prompt, forward: Forward[Prompt, PromptResult], runs: list[Run]
    ) -> PromptResult:
        run, running = Run(), self._runs.setdefault(request.session_id, [])
        runs.append(run)
        running.append(run)
        try:
            result = await forward(request)
        finally:
            running.remove(run)
            if not running:
                del self._runs[request.session_id]
        if run.stopped and result.cancelled and not self.turn.cancelled:
            return attrs.evolve(result, stop_reason="end_turn")
        return result

    def _lacks_reply(self, runs: Sequence[Run]) -> bool:
        if runs[-1].stopped:
            return True
        return not any(run.replied for run in runs) and self._may_follow_up(runs)

    def _may_follow_up(self, runs: Sequence[Run]) -> bool:
        request = self.turn.request
        denied = any(run.denied for run in runs)
        return not (denied or request.command or asks_for_silence(request.text))

    def _give_up(self, runs: Sequence[Run], result: PromptResult) -> None:
        request = self.turn.request
        message = (
            "The model kept producing empty output, so the turn was stopped."
            if runs[-1].stopped
            else "The model ended the turn without a reply."
        )
        if any(run.shown for run in runs) or asks_for_silence(request.text):
            self.tell(request.session_id, message, "warning")
        else:
            raise RpcError(
                f"{message} Try other words, or another model.",
                data={"kind": "empty_turn", "usage": result.usage},
            )

    @on
    def text(self, chunk: AgentMessageChunk) -> AgentMessageChunk | None:
        text, runs = chunk.text, self._runs.get(chunk.session_id, ())
        if runs and text.startswith(phrases.EMPTY_OUTPUT):
            self._complains_in_chat = True
            runs[0].complaints += 1
            self._stop_retries(chunk.session_id, runs[0], runs[0].complaints)
            return None
        for run in runs:
            if run.stopped and phrases.is_cancel_text(text):
                return None
            run.said(text)
        return chunk

    @on
    def activity(self, update: AgentThoughtChunk | ToolCall | ToolCallUpdate) -> None:
        for run in self._runs.get(update.session_id, ()):
            if isinstance(update, AgentThoughtChunk):
                # No progress: the engine counts an output of thoughts alone as empty.
                run.shown |= bool(update.text.strip())
            elif isinstance(update, ToolCall):
                run.progress()
            else:
                # A policy nearer to the kernel denies without a request passing here.
                run.denied |= update.raw_output == "Rejected by user"

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        runs, allowed = list(self._runs.get(request.session_id, ())), False
        try:
            result = await forward(request)
            allowed = request.allowed_by(result)
            return result
        finally:
            for run in runs:
                run.denied |= not allowed

    def stderr(self, line: str) -> str:
        # The line names no session, so it counts only while a single one is at work.
        if len(self._runs) == 1 and not self._complains_in_chat and is_logged_complaint(line):
            [(session_id, [run, *_])] = self._runs.items()
            run.logged_complaints += 1
            self._stop_retries(session_id, run, run.logged_complaints)
        return line

    def _stop_retries(self, session_id: str, run: Run, count: int) -> None:
        limit = self.options.empty_outputs
        if limit and count % limit == 0:
            run.stopped = True
            self.send(Cancel(session_id=session_id))
