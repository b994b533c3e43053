"""The clocks on one prompt in flight."""

import trio

from agyproxy import Middleware, Prompt, Timer, Turn
from antigravity_fix_hangs.evidence import Evidence, Finding

_TITLES_SHOWN = 5
_TITLE_LENGTH = 80


class Watch:
    def __init__(self, fix: Middleware, turn: Turn, prompt: Prompt, grace: float) -> None:
        self.evidence = Evidence(prompt)
        #: Cancelled, with a `finding` or after the time limit, when no answer is coming.
        self.scope = trio.CancelScope()
        self.finding: Finding | None = None
        self._fix = fix
        self._turn = turn
        self._grace = grace
        self._active_at = trio.current_time()
        self._verdict: Timer | None = None
        self._report: Timer | None = None

    def touch(self) -> None:
        """Something happened that is no update of the kernel: give the answer time to come."""
        self._active_at = trio.current_time()
        if self._verdict is None:
            self._verdict = self._fix.call_later(self._grace, self._judge)

    def report_silence(self, every: float) -> None:
        """Tell the user of each silence this long, and again each time that it has doubled."""
        self._report = self._fix.call_later(every, lambda: self._check_silence(every))

    def _check_silence(self, every: float) -> None:
        silence = trio.current_time() - self._last_sign()
        if silence >= every and not (self.evidence.dialogs or self._turn.cancelled):
            self._fix.tell(self._turn.session.id, self._describe(silence))
        wait = silence if silence >= every else max(every - silence, 0.01)
        self._report = self._fix.call_later(wait, lambda: self._check_silence(every))

    def stop(self) -> None:
        for timer in (self._verdict, self._report):
            if timer:
                timer.cancel()

    def _last_sign(self) -> float:
        return max(self._active_at, self._turn.heard_at)

    def _judge(self) -> None:
        self._verdict = None
        if (rest := self._last_sign() + self._grace - trio.current_time()) > 0.01:
            self._verdict = self._fix.call_later(rest, self._judge)
        elif finding := self.evidence.of_silence(bool(self._turn.session.tool_calls)):
            self.finding = finding
            self.scope.cancel()

    def _describe(self, silence: float) -> str:
        titles = [call.title or "a tool" for call in self._turn.session.tool_calls.values()]
        lines = [f"- {' '.join(title.split())[:_TITLE_LENGTH]}" for title in titles[:_TITLES_SHOWN]]
        if len(titles) > _TITLES_SHOWN:
            lines.append(f"- and {len(titles) - _TITLES_SHOWN} more")
        if lines:
            what = "\n".join(["Still running:", *lines])
        elif self.evidence.waiting_for_tasks:
            what = "It is waiting for a subagent or a timer."
        else:
            what = "No tool is running: it may be waiting for the model, a subagent or a timer."
        span = f"{silence / 60:.0f} min" if silence >= 60 else f"{silence:.0f} s"
        return f"Antigravity has sent nothing for {span}. {what}"
