"""A session's `.meta` file."""

import json

_LISTS = ("enabledTools", "disabledTools")


class Saved:
    def __init__(self, path, params, default_mode):
        old = json.loads(path.read_text()) if path.exists() else {}
        self._path = path
        self.cwd = params["cwd"]
        self.mode = old.get("mode_id", default_mode)
        self.tool_filter = _requested_filter(params) or old.get("tool_filter") or {}
        #: The calls that "Allow Always" was chosen for. They hold in one workspace only.
        self.allowed = []
        if old.get("allowed_tools_workspace") == self.cwd:
            self.allowed = old["allowed_tool_calls"]
        self.write()

    def write(self):
        meta = {"cwd": self.cwd, "mode_id": self.mode}
        if self.tool_filter:
            meta["tool_filter"] = self.tool_filter
        if self.allowed:
            meta |= {"allowed_tool_calls": self.allowed, "allowed_tools_workspace": self.cwd}
        draft = self._path.with_suffix(".tmp")
        draft.write_text(json.dumps(meta))
        draft.replace(self._path)


def _requested_filter(params):
    for key in ("antigravity", "agy"):
        meta = params.get("_meta", {}).get(key, {})
        if lists := {name: meta[name] for name in _LISTS if isinstance(meta.get(name), list)}:
            return lists
    return None
