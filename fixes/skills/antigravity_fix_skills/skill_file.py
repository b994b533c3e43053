"""Reading the text of a `SKILL.md`."""

import re
from typing import NamedTuple

from agyproxy import parse_bool

_MAX_FRONT_MATTER = 2**14
_MAX_DESCRIPTION = 1024
_COMMAND_NAME = r"\w[\w.:-]{0,63}"


class SkillText(NamedTuple):
    name: str
    description: str
    user_invocable: bool
    body: str


def parse(text: str, folder_name: str) -> SkillText:
    """Raises `ValueError` with the reason if `text` can't be a skill."""
    front, body = _split(text)
    fields = _fields(front)
    names = [_scalar(fields.get("name", "")), folder_name]
    name = next((each for each in names if re.fullmatch(_COMMAND_NAME, each)), None)
    if name is None:
        raise ValueError("neither its name nor its folder's can be a slash command")
    description = fields.get("description", "")
    # In plain text people write ": " and " #" freely, which YAML would refuse or cut off.
    if description.lstrip().startswith(("'", '"', ">", "|")):
        description = _scalar(description)
    description = " ".join(description.split())[:_MAX_DESCRIPTION] or f"Use the {name} skill"
    invocable = parse_bool(_scalar(fields.get("user-invocable", "")), default=True)
    return SkillText(name, description, invocable, body)


def _split(text: str) -> tuple[list[str], str]:
    lines = re.split(r"\r\n|\r|\n", text.strip())
    if lines == [""]:
        raise ValueError("it is empty")
    if lines[0].rstrip() != "---":
        return [], "\n".join(lines)
    end = next((n for n, line in enumerate(lines) if n and line.rstrip() in ("---", "...")), None)
    if end is None:
        raise ValueError("its front matter has no closing ---")
    if sum(map(len, lines[:end])) > _MAX_FRONT_MATTER:
        raise ValueError(f"its front matter is longer than {_MAX_FRONT_MATTER} characters")
    return lines[1:end], "\n".join(lines[end + 1 :]).strip()


def _fields(lines: list[str]) -> dict[str, str]:
    """Each key's value, still as it was typed. Taken apart, one bad value spoils no other."""
    fields: dict[str, str] = {}
    key, margin = "", None
    for line in lines:
        found = re.match(r"""(\s*)["']?([\w-]+)["']?\s*:(.*)""", line)
        if found and (margin is None or len(found[1]) <= margin):
            key, margin = found[2].lower().replace("_", "-"), len(found[1])
            fields[key] = found[3]
        elif key and not line.startswith("#"):
            fields[key] += "\n" + line.expandtabs(2)
    if not fields and any(line.strip() and not line.startswith("#") for line in lines):
        raise ValueError("its front matter has no `key: value` lines")
    return fields


def _scalar(typed: str) -> str:
    """What YAML makes of a value if that is text, and otherwise the value as it was typed."""
    typed = typed.strip()
    if re.fullmatch(r"[\w.-]*", typed):
        return typed
    import yaml

    try:
        value = yaml.load(f"value: {typed}", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError, ValueError):
        return typed
    return value.strip() if isinstance(value, str) else typed
