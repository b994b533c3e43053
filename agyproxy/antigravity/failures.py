"""Sorting a failure of Google's programs into its kind, and saying it in plain words.

Wording never decides here whether something failed. Each channel's reader knows that already.
"""

import os
import re
from typing import Self

import attrs

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.bus import RpcError

#: Enough for any message. The patterns below need not be quick on a page of HTML.
_LONGEST = 4000
#: A limit that lifts within this many seconds is on the rate of requests, not on the period.
_LONGEST_RATE_LIMIT = 120

# The first match wins. They are tried on the words together with "HTTP <code> <STATUS>".
_SIGNS = (
    (ErrorKind.MCP, r"^The MCP server '|MCP load failed"),
    (ErrorKind.ENGINE_LOST, r"^Agent connection was lost|Harness process exited|doneCh"),
    (ErrorKind.ENGINE_LOST, r"received 1000 \(OK"),
    (ErrorKind.CAPACITY, r"CAPACITY_EXHAUSTED|no capacity|high (demand|traffic)|is overloaded"),
    (ErrorKind.QUOTA, r"^Usage Limit Reached|credits? (are depleted|balance)"),
    (ErrorKind.ACCOUNT, r"HTTP 40[13]\b|UNAUTHENTICATED|PERMISSION_DENIED"),
    (ErrorKind.RATE_LIMIT, r"rate.?limit|per (minute|second)"),
    (ErrorKind.QUOTA, r"quota (reached|exceeded|exhausted)|(exhausted|exceeded) your|HTTP 402"),
    (ErrorKind.RATE_LIMIT, r"HTTP 429|RESOURCE_EXHAUSTED|resource has been exhausted"),
    (ErrorKind.INPUT_TOO_LONG, r"token count.{0,20} exceeds|(prompt|input) is too long|HTTP 413"),
    (ErrorKind.INPUT_TOO_LONG, r"context (length|window)|payload size exceeds"),
    (ErrorKind.ATTACHMENT, r"process input (image|audio|video)|image is not valid|mime.?type"),
    (ErrorKind.ACCOUNT, r"API key|verification required|verify your account|not eligible"),
    (ErrorKind.ACCOUNT, r"location is not supported|terms of service|invalid_grant"),
    (ErrorKind.NETWORK, r"model unreachable|error sending request|dial tcp|network issue"),
    (ErrorKind.NETWORK, r"connection (reset|refused)|no such host|i/o timeout|broken pipe"),
    (ErrorKind.NETWORK, r"certificate verify|x509:|TLS handshake|: (unexpected )?EOF|HTTP 50[24]"),
    (ErrorKind.CAPACITY, r"HTTP (503|529)"),
)

# What happened, and what to do. Google's own sentence goes between the two.
_WORDS = {
    ErrorKind.QUOTA: ("Your Antigravity quota is used up", "Wait, or choose another model."),
    ErrorKind.RATE_LIMIT: ("You have hit a rate limit", "Wait a moment, then try again."),
    ErrorKind.CAPACITY: ("The model is overloaded", "Try again later, or choose another model."),
    ErrorKind.ACCOUNT: ("Google refused your account or key", "Check your sign-in or API key."),
    ErrorKind.NETWORK: (
        "The model could not be reached",
        "Check your network and proxy, then try again.",
    ),
    ErrorKind.INPUT_TOO_LONG: (
        "The input is too long for the model",
        "Send less, or start a new session.",
    ),
    ErrorKind.ATTACHMENT: (
        "The model refused an attachment",
        "Send the message without it, or with another file.",
    ),
    ErrorKind.MCP: (
        "An MCP server failed, which ended the turn",
        "Repair or remove that server, then start a new session.",
    ),
    ErrorKind.ENGINE_LOST: ("Antigravity lost its engine", "Send a message to go on."),
    ErrorKind.HANG: (
        "Antigravity's engine finished the turn, but the kernel never answered",
        "Send a message to go on.",
    ),
    ErrorKind.MODEL: ("The model request failed", "Try again, or choose another model."),
}
#: Marks the network errors of Go and Python, as opposed to a sentence from a server.
_TECHNICAL = r'doRequest|unreachable|\b(tcp|tls|x509|Errno|EOF)\b|Post "|i/o|[Vv]erify failed|://'
_CERTIFICATE_ADVICE = (
    "Set SSL_CERT_FILE, where the agent is started, to your system's or your proxy's CA file, "
    "such as /etc/ssl/certs/ca-certificates.crt."
)
_NETWORK_CAUSES = (
    (r"no such host|name resolution", "the server's name was not found"),
    (r"refused", "the connection was refused"),
    (r"time.?out|timed out|deadline", "the connection timed out"),
    (r"", "the connection dropped"),
)
# What each layer between the model and us puts in front of the message.
_WRAPPERS = (
    r"(?:(?:Agent execution error|Encountered retryable error from model provider"
    r"|Agent connection was lost and could not be re-established|agent executor error"
    r"|generating and executing|Agent run failed|executor run failed|API error \(attempt \d+\)"
    r"|(?:[A-Z_]+|request failed) \(code \d+\)): )*"
)
_LOCAL_HOST = (
    r"(?:(?<![\d.])(?:(?:127|10)\.\d+|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+"
    r"|localhost|\[(?:::1|f[cde][\w:%]+)\])"
)
_LOCAL_ADDRESS = rf"(?i)(?:\w+://)?{_LOCAL_HOST}(?::\d+)?(?:/[^\s\"\\]*)?"


@attrs.frozen
class Failure:
    """A failed turn. Make one with `Failure.of`."""

    kind: ErrorKind
    #: The program's own words.
    text: str
    #: The HTTP status of the model's server, where it is known.
    code: int | None = None
    #: Whether a network failure is known, from elsewhere than `text`, to be due to a certificate.
    untrusted: bool = False

    @classmethod
    def of(cls, text: str, *, detail: str = "", code: int | None = None) -> Self:
        """Sort what a program said of a failure. `detail` is the same from its log or database."""
        whole = f"{text[:_LONGEST]}\n{detail[:_LONGEST]}"
        if found := re.search(r"\bError (\d{3})\b|\(code (\d{3})\)", whole):
            code = code or int(found[1] or found[2])
        # The engine also stores codes of its own, such as 2.
        code = code if code and code >= 400 else None
        whole += f"\nHTTP {code}"
        kind = next((k for k, sign in _SIGNS if re.search(sign, whole, re.I)), ErrorKind.MODEL)
        if kind in (ErrorKind.QUOTA, ErrorKind.RATE_LIMIT) and (wait := _wait(whole)) is not None:
            kind = ErrorKind.QUOTA if wait > _LONGEST_RATE_LIMIT else ErrorKind.RATE_LIMIT
        # "Agent execution terminated due to error." alone says nothing.
        return cls(kind, text if _sentence(text) else detail or text, code)

    @property
    def resets(self) -> str | None:
        """When a limit lifts, such as "in 1 hour, 28 minutes"."""
        found = re.search(r"\b[Rr]esets? ((?:in|on|after) (?:[^.\n\"]|\.\d)+)", self.text)
        return found[1] if found else None

    @property
    def _blames_certificate(self) -> bool:
        named = re.search(r"certificate|x509", _sentence(self.text), re.I)
        return self.kind is ErrorKind.NETWORK and (self.untrusted or bool(named))

    @property
    def summary(self) -> str:
        """What happened, with Google's own sentence."""
        said = _sentence(self.text)
        if self._blames_certificate:
            said = "the server's certificate was not trusted"
        elif self.kind is ErrorKind.NETWORK and (not said or re.search(_TECHNICAL, said)):
            said = next(cause for sign, cause in _NETWORK_CAUSES if re.search(sign, said, re.I))
        elif self.kind is ErrorKind.MCP:
            said = said.partition(" Fix the MCP server")[0]
            said = said.partition(": ")[0] if re.search(_TECHNICAL, said) else said
        elif self.kind is ErrorKind.ENGINE_LOST:
            said = re.sub(r"(received|sent) 1\d{3} \(.*", "the connection was closed", said)
        elif said.startswith("Usage Limit Reached") and self.resets:
            return f"{_WORDS[self.kind][0]}. It resets {self.resets}."
        elif self.kind is ErrorKind.MODEL and self.code:
            said = f"{said} (HTTP {self.code})"
        summary = f"{_WORDS[self.kind][0]}: {_masked(said)}".rstrip(": ")
        # A full stop would become part of a link.
        return summary if re.search(r"([.!?。]|://\S+)$", summary) else f"{summary}."

    def to_error(self) -> RpcError:
        """The error for the editor: what happened, and what to do."""
        data: dict[str, object] = {"kind": self.kind, "text": _masked(self.text)}
        data |= {key: value for key in ("code", "resets") if (value := getattr(self, key))}
        # A link stands out better at the end of a line.
        gap = "\n" if re.search(r"://\S+$", self.summary) else " "
        advice = _CERTIFICATE_ADVICE if self._blames_certificate else _WORDS[self.kind][1]
        return RpcError(f"{self.summary}{gap}{advice}", data=data)


def _sentence(text: str) -> str:
    """The innermost message."""
    text = text[:_LONGEST].strip()
    if provider := re.search(r"Error \d+, Message: (.*?)(?:, Status: |$)", text, re.DOTALL):
        inner = re.search(r'\\*"message\\*": ?\\*"(.*?)\\*"\s*[,}]', provider[1])
        return (inner or provider)[1].strip()
    if quoted := re.search(r'terminated due to error\.(?: \("(.*)"\))?', text, re.DOTALL):
        text = (quoted[1] or "").replace('\\"', '"')
    text = re.sub(f"^{_WRAPPERS}", "", text)
    # The engine often says it twice.
    half = text[: len(text) // 2 - 1]
    return half if text == f"{half}: {half}" else text


def _wait(text: str) -> float | None:
    """The seconds until a limit lifts, if they are given in Go's way: 100h25m46s."""
    found = re.search(
        r"(?:resets?|retry) (?:in|after) (?=\d+[hms.])(?:(\d+)h)?(?:(\d+)m(?!s))?(\d+(?=[\d.]*s))?",
        text,
        re.I,
    )
    if not found:
        return None
    hours, minutes, seconds = (int((part or "0")[:9]) for part in found.groups())
    return hours * 3600 + minutes * 60 + seconds


def _masked(text: str) -> str:
    from agyproxy.masking import Masker

    return Masker(os.environ).for_user(re.sub(_LOCAL_ADDRESS, "<local address>", text))
