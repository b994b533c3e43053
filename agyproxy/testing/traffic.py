"""The record of a simulated run, and the guarantees that every run is checked against."""

import collections
from collections.abc import Callable, Iterator

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import AGENT, AUTH_REQUIRED, EDITOR
from agyproxy.bus import JSON, Frame, Observer, Side


@attrs.frozen
class Crossing:
    """A message at one end of the chain."""

    side: Side
    #: Whether the peer sent it, as opposed to the proxy.
    inbound: bool
    frame: Frame
    #: For an answer, the request that it answers.
    request: JSON | None


class Traffic(Observer):
    # Tests should run as production does.
    sees_each_message = False

    def __init__(self) -> None:
        self.crossings: list[Crossing] = []
        #: What each middleware raised.
        self.faults: list[tuple[str, Exception]] = []
        self._open = {(side, inbound): _Requests() for side in Side for inbound in (True, False)}
        self._violations: list[str] = []

    def connected(self, side: Side) -> None:
        self._open[side, True], self._open[side, False] = _Requests(), _Requests()

    def received(self, side: Side, frame: Frame) -> None:
        self._note(side, True, frame)

    def sent(self, side: Side, frame: Frame) -> None:
        self._note(side, False, frame)

    def failed(self, name: str, error: Exception) -> None:
        self.faults.append((name, error))

    def _note(self, side: Side, inbound: bool, frame: Frame) -> None:
        body, request = frame.body, None
        key = repr(body.get("id"))
        if "method" not in body:
            waiting = self._open[side, not inbound][key]
            request = waiting.pop(0) if waiting else None
            # An unreadable request never arrives here, but its refusal does.
            refusal = dig(body, "error", "code") in (-32600, -32700)
            if not (request or inbound or refusal or body["id"] is None):
                self._violations.append(f"the id {key} was answered twice, or never asked")
        elif "id" in body:
            if not inbound and self._open[side, inbound][key]:
                self._violations.append(f"two requests in flight have the id {key}")
            self._open[side, inbound][key].append(body)
        self.crossings.append(Crossing(side, inbound, frame, request))

    def made_or_changed(self) -> Iterator[Crossing]:
        """The messages that left the proxy with other bytes than any that entered it."""
        arrived = {each.frame.line for each in self.crossings if each.inbound}
        return (c for c in self.crossings if not c.inbound and c.frame.line not in arrived)

    def violations(self) -> list[str]:
        """What a finished run did that agyproxy promises never to do."""
        unanswered = [r for waiting in self._open[EDITOR, True].values() for r in waiting]
        found = [*self._violations, *(f"{r['method']} was never answered" for r in unanswered)]
        for what, side, read in _ONLY_THE_PEER_MAY:
            sent, given = self._count(side.other, False, read), self._count(side, True, read)
            if sent.keys() - given.keys():
                found.append(what)
        approved = self._count(AGENT, False, _approval) - self._count(EDITOR, True, _approval)
        implied = (
            self._count(AGENT, False, _implied) if self._count(EDITOR, True, _standing) else {}
        )
        if approved - collections.Counter(implied):
            found.append("a permission was granted that the user had not granted")
        return found

    def _count(
        self, side: Side, inbound: bool, read: Callable[[Crossing], object]
    ) -> collections.Counter[str]:
        values = (read(c) for c in self.crossings if c.side is side and c.inbound == inbound)
        return collections.Counter(repr(value) for value in values if value)


class _Requests(collections.defaultdict[str, list[JSON]]):
    def __init__(self) -> None:
        super().__init__(list)


def _approval(crossing: Crossing) -> object:
    if dig(crossing.request, "params", "mode") == "form":
        # A question that is shown as a form is answered there.
        return dig(crossing.frame.body, "result", "action") == "accept" and ["allow_once"]
    chosen = dig(crossing.frame.body, "result", "outcome", "optionId")
    options = dig(crossing.request, "params", "options") if chosen else None
    offered = options if isinstance(options, list) else []
    kinds = [dig(option, "kind") for option in offered if dig(option, "optionId") == chosen]
    return [kind for kind in kinds if "allow" in str(kind)]


def _implied(crossing: Crossing) -> object:
    """An approval that the core gives on the strength of an earlier choice of the user's."""
    return dig(crossing.frame.body, "result", "_meta", "agyproxy", "implied") and _approval(
        crossing
    )


def _standing(crossing: Crossing) -> object:
    """Such a choice: "always", a mode, or going back to a session that may have either."""
    methods = ("session/set_mode", "session/set_config_option", "session/load", "session/resume")
    return crossing.frame.body.get("method") in methods or _approval(crossing) == ["allow_always"]


_ONLY_THE_PEER_MAY: list[tuple[str, Side, Callable[[Crossing], object]]] = [
    ("clientInfo was changed", EDITOR, lambda c: dig(c.frame.body, "params", "clientInfo")),
    ("agentInfo was changed", AGENT, lambda c: dig(c.frame.body, "result", "agentInfo")),
    ("a sign-in method was chosen", EDITOR, lambda c: dig(c.frame.body, "params", "methodId")),
    (
        "the code -32000 was used, though the agent asked for no sign-in",
        AGENT,
        lambda c: dig(c.frame.body, "error", "code") == AUTH_REQUIRED,
    ),
]
