"""The handling of one `session/prompt`, and of any that overlap it."""

from __future__ import annotations

from collections import Counter, deque
from functools import partial
from typing import TYPE_CHECKING

import trio

from ._failures import OVERLAP, ErrorLog, Failure
from ._pipes import Json
from ._prompt import Prompt, attachments, text_parts
from ._rpc import Request
from ._steps import Ending, Kind, Source, Status, Stop
from ._turn import Turn

if TYPE_CHECKING:
    from ._session import Session

#: How long before the chat text the error line is logged. Recordings show 0.9 to 16 ms.
_LOG_LEAD = 0.001
_CANCEL_TEXT = "The request was cancelled by the client."
_USAGE_TEXT = """\
### Session Usage
- **Session total:** {}

### Quota Limits
- **Gemini Models**
  - **Weekly Limit Remaining:** 91% remaining (resets Oct 02, 2026, 14:00 UTC)
  - **Five Hour Limit Remaining:** 100% remaining
"""


class PromptRun:
    def __init__(self, session: Session, request: Request) -> None:
        self.session = session
        self._request = request
        self.overlapping: deque[Request] = deque()
        self.scope = trio.CancelScope()
        self.usage: Counter[str] = Counter()
        # For each open tool call, how it is closed if the turn ends first.
        self.open_calls: dict[str, Json] = {}
        self.open_steps: dict[int, Json] = {}
        self.stop_reason = "end_turn"
        self.answers = True
        self.hears_cancel = True
        self.obeys_policy = True
        self.held_by_question = False
        self._cancelled = False
        self.compacted = False
        self.error_log: ErrorLog = session.kernel.error_log
        self._failure: Failure | None = None

    def cancel(self) -> None:
        if self.hears_cancel and not self.scope.cancel_called:
            self._cancelled = True
            if not self.held_by_question:
                self.scope.cancel()

    def release_question(self) -> None:
        self.held_by_question = False
        if self._cancelled:
            self.scope.cancel()

    def fail(self, failure: Failure) -> None:
        self._failure = failure
        self.scope.cancel()

    def fail_started_calls(self, reason: str) -> None:
        """The kernel cannot tell which call an error step belongs to, so it fails them all."""
        for call_id, closing in list(self.open_calls.items()):
            if closing["status"] == "completed":
                del self.open_calls[call_id]
                fields = {"toolCallId": call_id, "status": "failed", "rawOutput": reason}
                self.session.update("tool_call_update", fields)

    async def serve(self) -> None:
        session = self.session
        with self.scope:
            await self._run_prompt(self._request)
            while self.overlapping:
                late = self.overlapping.popleft()
                self._refuse_overlap(late)
                await self._run_prompt(late)
        if self._cancelled:
            await trio.sleep(session.kernel.cancel_delay)
            self._report_cancel()
            self._end_run(Ending.CANCELED)
        elif self._failure:
            await self._report_failure(self._failure)
        else:
            self._end_run(Ending.NORMAL)
        state = {"state": "STATE_CANCELLED" if self._cancelled else "STATE_FULLY_IDLE"}
        error = {"error": self._failure.text} if self._failure else {}
        session.process.log.event(
            "trajectoryStateUpdate", {"trajectoryId": session.id, **state, **error}
        )
        session.run = None
        for late in self.overlapping:
            self._refuse_overlap(late)
        if self.answers:
            clean = not (self._cancelled or self._failure)
            for call_id, closing in self.open_calls.items():
                fields = closing if clean else {"status": "failed"}
                session.update("tool_call_update", {"toolCallId": call_id, **fields})
            self._request.answer(self._result(self.stop_reason))

    async def _run_prompt(self, request: Request) -> None:
        session = self.session
        parts = text_parts(request.params["prompt"])
        text = "".join(parts)
        command = text.split(maxsplit=1)[0][1:] if text.startswith("/") else None
        if command == "usage" and session.profile.usage:
            session.chunk(_USAGE_TEXT.format(_total(session.total_usage)))
            return
        if command == "logout":
            session.process.log_out()
            session.chunk("Logged out.")
            return
        if failure := session.process.stuck.get(session.id) or session.broken:
            self.fail(failure)
            await trio.sleep_forever()
        prompt = Prompt(
            session_id=session.id,
            text=text,
            blocks=request.params["prompt"],
            model=session.options.model,
            mode=session.options.mode,
            system_prompt=session.system_prompt,
            skill=command if command and command in session.skills() else None,
        )
        media = attachments(prompt.blocks)
        user = {"text": text, "parts": [{"text": part} for part in parts], "media": media}
        session.record(Kind.USER_INPUT, Source.USER, user=user)
        session.attachments += [each["data"] for each in media]
        if failure := await self._connect_mcp() or session.refusal():
            self.fail(failure)
            await trio.sleep_forever()
        if session.kernel.keep_records:
            session.kernel.prompts.append(prompt)
        session.context_tokens += len(text) // 4 + 1
        await Turn(self, prompt).play(session.kernel.model)

    async def _connect_mcp(self) -> Failure | None:
        """Connect at the first prompt. One bad server fails the turn."""
        session = self.session
        if session.kernel.connect_mcp and session.mcp is None:
            from ._mcp import connect

            servers = await connect(session.mcp_servers)
            if isinstance(servers, Failure):
                return servers
            session.mcp = servers
        return None

    def _refuse_overlap(self, late: Request) -> None:
        self.session.chunk(OVERLAP)
        late.answer(self._result("end_turn"))

    def _report_cancel(self) -> None:
        self.stop_reason = "cancelled"
        if self.session.profile.joined_cancel_text:
            self.session.chunk(f"context canceled{_CANCEL_TEXT}")
            return
        if self.open_calls:
            self.session.chunk("context canceled")
        self.session.chunk(_CANCEL_TEXT)

    async def _report_failure(self, failure: Failure) -> None:
        """The engine writes its step first, then the kernel logs, and last it tells the client."""
        session, process = self.session, self.session.process
        if failure.step:
            session.record(Kind.ERROR, Source.SYSTEM, error={"details": failure.step, "fatal": 1})
            self._end_run(Ending.ERROR)
            self.fail_started_calls(failure.step["message"])
            process.log.harness(failure.step["short"])
        self.close_steps()
        if failure.exception and self.error_log != "absent":
            write = partial(process.log.sdk_error, session.id, failure.exception)
            if self.error_log == "after":
                process.log_later(write)
            else:
                write()
                await trio.sleep(_LOG_LEAD)
        session.chunk(failure.text)

    def _end_run(self, ending: Ending) -> None:
        self.close_steps()
        self.session.conversation.run_ended(ending)

    def close_steps(self) -> None:
        for step in self.open_steps.values():
            step["status"] = Status.DONE if "reply" in step else Status.CANCELED
            if "reply" in step and self._cancelled:
                step["reply"]["stop"] = Stop.CLIENT_CANCELED
            self.session.conversation.write(step)
        self.open_steps.clear()

    def _result(self, stop_reason: str) -> Json:
        usage, profile = self.usage, self.session.profile
        if self.compacted or not (usage and profile.usage and profile.result_usage):
            return {"stopReason": stop_reason}
        sums = {
            "totalTokens": usage["input"] + usage["output"] + usage["cached"],
            "inputTokens": usage["input"],
            "outputTokens": usage["output"],
            "thoughtTokens": usage["thinking"],
            "cachedReadTokens": usage["cached"],
            "cachedWriteTokens": 0,
        }
        return {"stopReason": stop_reason, "usage": sums}


def _total(usage: Counter[str]) -> str:
    if not usage:
        return "data not available yet"
    prompt = usage["input"] + usage["cached"]
    return (
        f"{prompt + usage['output']:,} tokens (prompt: {prompt:,}, completion: {usage['reply']:,}, "
        f"thinking: {usage['thinking']:,}, cached: {usage['cached']:,})"
    )
