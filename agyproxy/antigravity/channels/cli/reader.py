r"""What the words of `agy acp` mean. There is no I/O here.

`agy` reports every error as one chunk of the reply, "\n⚠ <text>\n", and still ends the turn with
`end_turn`. The texts are open-ended, and it may try again and succeed after any of them. So only
position tells: a banner is a failure if no text or tool call follows it.
"""

import attrs

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.updates import AgentMessageChunk, ToolCall
from agyproxy.antigravity.failures import Failure

#: The sign is U+26A0 alone. Where a model writes it, U+FE0F tends to follow.
_BANNER_START = "\n⚠ "


class Banner(AgentMessageChunk):
    """An error that `agy acp` reports in the model's voice. The turn may yet go on."""

    @property
    def words(self) -> str:
        return self.text.removeprefix(_BANNER_START).strip()


@attrs.define(eq=False, repr=False)
class CliReader:
    """Reads one attempt on `agy acp`. Get it by `attempt.state(CliReader)`."""

    #: Whether the last thing to happen was a refused permission, which ends the turn in silence.
    denied: bool = False
    #: The words of the last two banners, if no progress has followed them.
    _last: str | None = None
    _earlier: str = ""

    def feed(self, update: AgentMessageChunk | ToolCall) -> AgentMessageChunk | ToolCall:
        """Returns the update, as a `Banner` if it is one."""
        if isinstance(update, ToolCall):
            self.went_on()
        elif update.text.startswith(_BANNER_START) and update.text.endswith("\n"):
            banner = Banner.from_frame(update.frame)
            self._earlier, self._last = self._last or "", banner.words
            return banner
        elif (self.denied or self._last is not None) and update.text.strip():
            self.went_on()
        return update

    def went_on(self) -> None:
        """What happened so far was not the end."""
        self.denied, self._last, self._earlier = False, None, ""

    def failure(self, stop_reason: str) -> Failure | None:
        """Why the attempt failed, if it did, given how `agy` answered it."""
        if self._last is not None and stop_reason in ("end_turn", "refusal"):
            # When the retries run out, only the banner before the last has the cause.
            failure = Failure.of(self._last)
            vague = failure.kind is ErrorKind.MODEL and not failure.code
            return Failure.of(self._last, detail=self._earlier) if vague else failure
        return Failure(ErrorKind.QUOTA, "") if stop_reason == "refusal" else None
