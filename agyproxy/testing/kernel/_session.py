"""A live session: what one process knows about a conversation."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from ._failures import NAMED, Failure, engine_error
from ._options import Options
from ._pipes import Json
from ._prompt import is_broken_png
from ._skills import find_skills, write_workflow_skill
from ._steps import Kind, Source, Status

if TYPE_CHECKING:
    from ._mcp import McpServer
    from ._process import Process
    from ._prompt_run import PromptRun

_BUILT_IN_PROMPT_TOKENS = 13_500


class Session:
    def __init__(self, process: Process, session_id: str, params: Json, saved: Json) -> None:
        self.process = process
        self.kernel = process.kernel
        self.profile = profile = process.kernel.release
        self.id = session_id
        self.cwd: str = params["cwd"]
        self.mcp_servers: list[Json] = params.get("mcpServers") or []
        self.mcp: dict[str, McpServer] | None = None
        self.directories: list[str] = []
        if profile.additional_directories:
            self.directories = params.get("additionalDirectories") or []
        self.system_prompt: str | None = None
        if profile.system_prompt:
            self.system_prompt = _meta(params, "antigravity", "systemPrompt").get("append")
        self.tool_filter = _filter(params, profile.filter_keys) or saved.get("tool_filter")
        self.allowed: list[Json] = []
        if saved.get("allowed_tools_workspace") == self.cwd:
            self.allowed = saved.get("allowed_tool_calls", [])
        extension = _meta(params, "antigravity") if profile.mcp_options else {}
        eager, limit = extension.get("eagerMcpServers"), extension.get("mcpMaxOutputBytes")
        self.eager_servers: list[str] = eager if isinstance(eager, list) else []
        self.mcp_output_limit: int = limit if type(limit) is int and limit > 0 else 4096
        #: By path, the MCP results that were over the limit.
        self.large_outputs: dict[str, str] = {}
        mode = saved.get("mode_id", "default") if profile.keeps_mode else "default"
        self.options = Options(profile, process.env.get("AGY_ACP_DEFAULT_MODEL"), mode)
        self.run: PromptRun | None = None
        self.conversation = self.kernel.store.open(session_id, self.cwd)

        steps = self.conversation.read()
        self.next_index: int = steps[-1]["idx"] + 1 if steps else 0
        self.broken = _checkpoint_failure(steps)
        self.attachments: list[str] = [
            media.get("data", "")
            for step in steps
            for media in step.get("user", {}).get("media", ())
        ]
        self.cached_tokens = 0
        self.context_tokens = _BUILT_IN_PROMPT_TOKENS
        self.used_tokens = 0
        self.total_usage: Counter[str] = Counter()
        for step in steps:
            if usage := step["metadata"].get("usage"):
                self.count(usage)

    def save(self) -> None:
        meta = {"cwd": self.cwd, "tool_filter": self.tool_filter}
        if self.profile.keeps_mode:
            meta["mode_id"] = self.options.mode
        extras = {"additional_directories": self.directories, "allowed_tool_calls": self.allowed}
        if self.allowed:
            meta["allowed_tools_workspace"] = self.cwd
        self.kernel.store.save_meta(self.id, meta | extras)

    def write_workflow_skill(self) -> None:
        wanted = self.kernel.workflow_skill and self.profile.run_workflow
        if wanted and self.has_tool("run_workflow"):
            write_workflow_skill(self.cwd)

    def has_tool(self, name: str) -> bool:
        lists = self.tool_filter or {}
        enabled = lists.get("enabledTools")
        return (enabled is None or name in enabled) and name not in lists.get("disabledTools", ())

    def skills(self) -> dict[str, Path]:
        return find_skills(self.kernel.home, [self.cwd, *self.directories])

    def update(self, kind: str, fields: Json) -> None:
        params = {"sessionId": self.id, "update": {**fields, "sessionUpdate": kind}}
        self.process.pipes.send({"method": "session/update", "params": params})

    def chunk(self, text: str, kind: str = "agent_message_chunk") -> None:
        self.update(kind, {"content": {"text": text, "type": "text"}})

    def announce_commands(self) -> None:
        self.update("available_commands_update", {"availableCommands": self.profile.commands()})

    def announce_usage(self) -> None:
        if self.profile.usage and self.options.known_model:
            self.update("usage_update", {"used": self.used_tokens, "size": 1_048_576})

    def count(self, usage: Json) -> None:
        self.total_usage.update(usage)
        self.cached_tokens = usage.get("input", 0) + usage.get("cached", 0)
        self.used_tokens = self.context_tokens = self.cached_tokens + usage.get("output", 0)

    def new_step(self, kind: Kind, status: Status, source: Source, fields: Json) -> Json:
        seconds, nanos = divmod(time.time_ns(), 10**9)
        metadata = {"created": {"seconds": seconds, "nanos": nanos}, "source": source}
        step = {"idx": self.next_index, "type": kind, "status": status, "metadata": metadata}
        self.next_index += 1
        return step | fields

    def record(self, kind: Kind, source: Source, **fields: Json) -> None:
        self.conversation.write(self.new_step(kind, Status.DONE, source, fields))

    def refusal(self) -> Failure | None:
        """The engine sends every attachment again with each prompt, refused ones included."""
        for data in self.attachments:
            if failure := self.kernel.refused.get(data):
                return failure
            if is_broken_png(data):
                return NAMED["image"]
        return None

    def history(self) -> list[str]:
        """The user's and the model's words that the engine would send to the model."""
        texts: list[str] = []
        for step in self.conversation.read():
            if text := (step.get("user") or step.get("reply") or {}).get("text"):
                texts.append(text)
            summarised = step.get("checkpoint", {}).get("summary")
            if (step["type"], step["status"]) == (Kind.CHECKPOINT, Status.DONE) and not summarised:
                texts.clear()
        return texts


def _meta(params: Json, *path: str) -> Json:
    for key in ("_meta", *path):
        params = params[key] if isinstance(params.get(key), dict) else {}
    return params


def _filter(params: Json, keys: tuple[str, ...]) -> Json | None:
    names = ("enabledTools", "disabledTools")
    for key in keys:
        meta = _meta(params, key)
        if lists := {name: meta[name] for name in names if isinstance(meta.get(name), list)}:
            return lists
    return None


def _checkpoint_failure(steps: list[Json]) -> Failure | None:
    for step in steps:
        if (step["type"], step["status"]) == (Kind.CHECKPOINT, Status.RUNNING):
            return NAMED["checkpoint"]
        if (step["type"], step["status"]) == (Kind.CHECKPOINT, Status.ERROR):
            return engine_error(f"context summarization: checkpoint step {step['idx']} failed: ")
    return None
