"""Objects that occur inside ACP messages.

Enumerations are plain strings, so that a value from a newer protocol passes like any other.
"""

from collections.abc import Sequence
from typing import Any, Self

import attrs

from agyproxy.bus import JSON, Model


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ContentBlock(Model):
    """A part of a prompt. Only a block of the type "text" has `text`; see `raw` for the rest."""

    type: str
    text: str | None = None

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(type="text", text=text)


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Mode(Model):
    id: str
    name: str
    description: str | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class Modes(Model):
    current_mode_id: str
    available_modes: Sequence[Mode]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ConfigOption(Model):
    """A setting of a session. Editors find the mode, model and thought level by `category`."""

    id: str
    name: str
    type: str
    current_value: Any
    category: str | None = None
    #: A select's choices, `{"value": …, "name": …}`, or groups of them.
    options: Sequence[JSON] | None = None

    @property
    def values(self) -> list[str]:
        """What a select can be set to."""
        groups = [choice.get("options", [choice]) for choice in self.options or ()]
        return [choice["value"] for group in groups for choice in group if "value" in choice]


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class AvailableCommand(Model):
    name: str
    description: str
    input: JSON | None = None


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class PermissionOption(Model):
    option_id: str
    name: str
    kind: str


@attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)
class ToolCallFields(Model):
    """What is known of a tool call. None means that nothing was said."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: Sequence[JSON] | None = None
    locations: Sequence[JSON] | None = None
    raw_input: Any = None
    raw_output: Any = None

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed")


def dig(value: Any, *keys: str) -> Any:
    """`value[key][key]…`, or None where the path ends early."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
