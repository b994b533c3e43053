"""What one prompt brought forth."""

import re

import attrs

from agyproxy.antigravity import phrases

_LONGEST_ECHO = 4096
_ENGINE_CONTINUED = r"exceeded the (?:maximum )?output token limit"
_SILENCE = (
    r"\b(?:do not|don['\u2019]?t|no need to|never) "
    r"(?:reply|respond|answer|(?:say|write|output|print) anything)\b"
    r"|\b(?:say|reply with|respond with|output) nothing\b"
    r"|\bwithout (?:replying|responding)\b|\bno (?:reply|response) (?:is )?(?:needed|necessary)\b"
    r"|\b(?:stay|be|remain|keep) (?:silent|quiet)\b"
    r"|\A\W*(?:stop|cancel|abort|halt|wait|never ?mind)\W*\Z"
)


@attrs.define(eq=False, repr=False)
class Run:
    #: The start of the reply.
    opening: str = ""
    #: Whether the user saw anything: a reply, a thought or a tool call.
    shown: bool = False
    denied: bool = False
    last_text: str = ""
    #: The empty outputs since the last reply text or tool call, by the chat and by the log.
    complaints: int = 0
    logged_complaints: int = 0
    #: Whether it was cancelled because of those.
    stopped: bool = False

    def said(self, text: str) -> None:
        if len(self.opening) < _LONGEST_ECHO:
            self.opening = (self.opening + text).lstrip()
        if text and not text.isspace():
            self.last_text = text
            self.progress()

    @property
    def replied(self) -> bool:
        """An echo of the engine's notices is no reply, and another fix may well remove it."""
        return len(self.opening) >= _LONGEST_ECHO or not phrases.is_only_echo(self.opening)

    def progress(self) -> None:
        self.shown = True
        self.complaints = self.logged_complaints = 0

    @property
    def can_continue(self) -> bool:
        """Whether more can come after `max_tokens`.

        That also means that the input is too long, or that the engine has already tried.
        """
        return self.shown and not re.search(_ENGINE_CONTINUED, self.last_text)


def asks_for_silence(prompt: str) -> bool:
    return bool(re.search(_SILENCE, prompt, re.IGNORECASE))


def is_logged_complaint(line: str) -> bool:
    # Anchored, since other lines quote the conversation.
    return phrases.EMPTY_OUTPUT in line[:400] and bool(
        re.match(r"(?:W\d{4} [^\]]*\] |WARNING:[\w.]+:)System step error \(HTTP 0\): Model", line)
    )
