"""Titles that say what a call does, and to which file."""

import contextlib
import json
import re
from pathlib import PurePath

from agyproxy import JSON, ToolCallFields, dig

_LONGEST = 200
_PATH_KEYS = ("TargetFile", "target_file", "AbsolutePath", "absolute_path", "file_path", "Path")
#: The kernel's titles, and those of `agy acp` for a file.
_PLACEHOLDER = re.compile(r"(?:Run|Running) (?P<tool>[\w.-]+)\??|File .+")
#: "Write", since the kernel also "creates" a file that exists.
_FILE_TOOLS = {
    "client_create_file": "Write",
    "client_edit_file": "Edit",
    "create_file": "Write",
    "multi_replace_file_content": "Edit",
    "replace_file_content": "Edit",
    "write_to_file": "Write",
}
#: For each other tool, the start of its title and the arguments of which the first follows.
_TITLES = {
    "ask_question": ("Ask", ("questions",)),
    "define_subagent": ("Define subagent", ("name", "Name")),
    "find_by_name": ("Find", ("Pattern",)),
    "generate_image": ("Generate image", ("ImageName", "Prompt", "prompt")),
    "grep_search": ("Search", ("Query", "query")),
    "invoke_subagent": ("Start subagent", ("Subagents",)),
    "list_dir": ("List", ("DirectoryPath", "directory_path")),
    "manage_subagents": ("Manage subagents", ("Action",)),
    "manage_task": ("Manage task", ("Action",)),
    "read_url_content": ("Fetch", ("Url", "url")),
    "schedule": ("Set timer", ("Prompt",)),
    "search_web": ("Search the web", ("query", "Query")),
    "start_subagent": ("Start subagent", ("Subagents",)),
}


def arguments_of(call: ToolCallFields) -> JSON:
    arguments = call.raw_input
    if isinstance(arguments, str):  # As the kernel replays them.
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return arguments if isinstance(arguments, dict) else {}


def path_of(call: ToolCallFields) -> str | None:
    paths = map(arguments_of(call).get, _PATH_KEYS)
    path = call.locations[0].get("path") if call.locations else next(filter(None, paths), None)
    return path if isinstance(path, str) else None


def is_placeholder(call: ToolCallFields) -> bool:
    """A command's title is the command, and a question's is the question."""
    asks = call.tool_call_id.startswith("interaction_")
    if call.kind == "execute" or asks:
        return False
    return bool(_PLACEHOLDER.fullmatch(call.title or "")) or _has_mcp_title(call)


def _has_mcp_title(call: ToolCallFields) -> bool:
    """The kernel joins the two names by an underscore, which either may hold too."""
    named = call.meta.get("mcp")
    return bool(named) and call.title == f"{dig(named, 'server')}_{dig(named, 'tool')}"


def title_of(call: ToolCallFields, cwd: str | None) -> str | None:
    """A title in place of a placeholder."""
    found = _PLACEHOLDER.fullmatch(call.title or "")
    tool = found["tool"] if found else None
    if (tool == "call_mcp_tool" or _has_mcp_title(call)) and (title := _mcp_title(call)):
        return title
    verb = _FILE_TOOLS.get(tool or "") or {"read": "Read", "edit": "Edit"}.get(call.kind or "")
    if verb and tool not in _TITLES and (path := path_of(call)):
        return f"{verb} {_visible(_relative(path, cwd))}"
    if tool not in _TITLES:
        return tool or call.title
    start, keys = _TITLES[tool]
    subject = next(filter(None, map(arguments_of(call).get, keys)), "")
    if isinstance(subject, list):
        subject = ", ".join(str(dig(s, "Role") or dig(s, "question") or "") for s in subject)
    # An address is what the user approves, so it is shown whole.
    return _about(start, _relative(str(subject), cwd), whole=tool == "read_url_content")


def _mcp_title(call: ToolCallFields) -> str | None:
    given, named = arguments_of(call), call.meta.get("mcp")
    server = dig(named, "server") or given.get("ServerName")
    tool = dig(named, "tool") or given.get("ToolName")
    if not (server and tool):
        return None
    # The engine's own `call_mcp_tool` wraps the tool's arguments.
    arguments = given.get("Arguments" if "ToolName" in given else "arguments")
    values = arguments.values() if isinstance(arguments, dict) else ()
    texts = [v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    return _about(_visible(f"{server}/{tool}"), ", ".join(texts))


def _about(start: str, subject: str, *, whole: bool = False) -> str:
    subject = " ".join(subject.split())
    if len(subject) > _LONGEST and not whole:
        subject = subject[: _LONGEST - 1] + "…"
    return f"{start}: {_visible(subject)}" if subject else start


def as_markdown(title: str) -> str:
    """Keeps "Edit __init__.py" from showing as "Edit init.py", in bold."""
    verb, _, path = title.partition(" ")
    if "`" in path or not re.search(r"[*<\[~&]|\b_|\\\W", path):
        return title
    return f"{verb} `{path}`"


def _relative(path: str, cwd: str | None) -> str:
    with contextlib.suppress(ValueError):
        return str(PurePath(path).relative_to(cwd)) if cwd else path
    return path


def _visible(text: str) -> str:
    """Zed shows only a title's first line, and other control characters can disguise a name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
