"""Asking the user through the editor: by a form, or by a link to open.

Few turns do, so this module is imported on first use, and the protocol doesn't list the class. An
agent's own request stays untyped unless a handler names it.
"""

from typing import Any

import attrs

from agyproxy.acp.parts import dig
from agyproxy.acp.requests import EDITOR
from agyproxy.bus import JSON, Model, Request


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ElicitResult(Model):
    #: "accept", "decline" or "cancel". An answer that is none of these accepts nothing.
    action: Any = None
    content: Any = None

    @property
    def accepted(self) -> bool:
        return bool(self.action == "accept")

    def answer(self, field: str) -> Any:
        """What the user gave for a field of a form that they accepted, or else None."""
        return dig(self.content, field) if self.accepted else None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Elicit(Request[ElicitResult]):
    """Send it only to an editor that `supports("elicitation", mode)`."""

    method = "elicitation/create"
    toward = EDITOR

    #: "form", with `requested_schema`, or "url", with `url` and `elicitation_id`.
    mode: str
    message: str
    requested_schema: JSON | None = None
    url: str | None = None
    elicitation_id: str | None = None
    #: It belongs to a session, and perhaps to a tool call, or else to a request of the editor's.
    session_id: str | None = None
    tool_call_id: str | None = None
    request_id: Any = None

    @classmethod
    def form(cls, message: str, fields: JSON, **belongs_to: Any) -> "Elicit":
        """`fields` has the JSON schema of each field, by its name."""
        schema = {"type": "object", "properties": fields}
        return cls(mode="form", message=message, requested_schema=schema, **belongs_to)
