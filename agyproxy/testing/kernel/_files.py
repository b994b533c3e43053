"""The tools that read and write files, by themselves or through the client."""

import os
from pathlib import Path

from ._calls import ToolStep, ToolSteps
from ._pipes import Json
from ._steps import Kind, Status


def shown_change(arguments: Json) -> Json:
    """The `content` and `locations` for the arguments of an edit or a new file."""
    path = arguments.get("TargetFile")
    if "CodeContent" in arguments:
        diff, line = {"newText": arguments["CodeContent"], "_meta": {"kind": "add"}}, {}
    else:
        old, new = arguments.get("TargetContent"), arguments.get("ReplacementContent")
        diff, line = {"oldText": old, "newText": new, "_meta": {"kind": "modify"}}, {"line": 1}
    return {
        "content": [{"path": path, **diff, "type": "diff"}],
        "locations": [{"path": path, **line}],
    }


def _saved_text(path: str) -> str | None:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return None


def _has_line_numbers(text: str) -> bool:
    lines = text.splitlines()
    return len(lines) > 1 and all(line.startswith(f"{n}: ") for n, line in enumerate(lines, 1))


class FileTools(ToolSteps):
    async def read(
        self, path: str, *, content: str = "", lines: tuple[int, int] = (1, 800)
    ) -> str | None:
        """Read through the client if it offers that, else pretend that the file has `content`."""
        if not self.can("view_file"):
            return None
        path = self._absolute(path)
        shown = {"kind": "read", "locations": [{"path": path}]}
        if path in self._session.large_outputs:
            return self._session.large_outputs[path]
        if self._process.client.offers_fs("readTextFile"):
            return await self._read_through_client(path, shown)
        arguments = {"AbsolutePath": path, "StartLine": lines[0], "EndLine": lines[1]}
        view = {"uri": f"file://{path}", "content": content}
        call = self._call(Kind.VIEW_FILE, "view_file", arguments, view=view)
        raw_input = {"file_path": path, "start_line": lines[0], "end_line": lines[1]}
        self._start(call, {"title": "Running view_file", **shown, "rawInput": raw_input})
        await self._process.pipes.drain()
        self._close(call, {"rawOutput": f"Read {os.path.basename(path)}"})
        return content

    async def _read_through_client(self, path: str, shown: Json) -> str | None:
        arguments = {"absolute_path": path}
        call = self._call(Kind.GENERIC, "client_view_file", arguments)
        call.id = call.step["metadata"]["call"]["id"]
        running = {"title": "Running client_view_file", **shown, "rawInput": arguments}
        result = await self._ask_client(call, running, "fs/read_text_file", {"path": path})
        return None if result is None else result.get("content")

    async def _write_through_client(self, tool: str, path: str, old: str | None, new: str) -> bool:
        """The session's tool filter does not reach these two tools."""
        path = self._absolute(path)
        arguments = {"code_content": new, "target_file": path}
        call = self._call(Kind.GENERIC, tool, arguments)
        call.id = call.step["metadata"]["call"]["id"]
        diff: Json = {"newText": new, "_meta": {"kind": "add"}}
        if old is not None:
            diff = {"oldText": old, "newText": new, "_meta": {"kind": "modify"}}
        shown = {
            "kind": "edit",
            "content": [{"path": path, **diff, "type": "diff"}],
            "locations": [{"path": path}],
            "rawInput": arguments,
        }
        if not await self._permit(call, {"title": f"Run {tool}?", **shown}):
            return False
        running = {"title": f"Running {tool}", **shown}
        if _has_line_numbers(new):
            self._start(call, running)
            self._fail(call, "The content still has line numbers.")
            return False
        params = {"path": path, "content": new}
        return await self._ask_client(call, running, "fs/write_text_file", params) is not None

    async def _ask_client(
        self, call: ToolStep, shown: Json, method: str, params: Json
    ) -> Json | None:
        """Start a call that the client carries out. None if the client refuses."""
        overtakes = self._session.kernel.fs_overtakes
        if not overtakes:
            self._start(call, shown)
        params = {"sessionId": self._session.id, **params}
        with self._process.client.asking(method, params) as answers:
            if overtakes:
                self._start(call, shown)
            answer = await answers.receive()
        if isinstance(error := answer.get("error"), dict):
            self._fail(call, str(error.get("message")))
            return None
        self._finish(call.step, Status.DONE)  # The call itself stays open until the turn ends.
        return answer["result"] if isinstance(answer.get("result"), dict) else {}

    async def edit(
        self, path: str, old: str, new: str, *, content: str | None = None, fragment: bool = False
    ) -> bool:
        """Replace `old` with `new`.

        A client that writes files is sent the whole file: `content`, or else what is on disk, or
        else `old`, with the replacement made. With `fragment` the model sends only `new`.
        """
        if self._process.client.offers_fs("writeTextFile"):
            before = content if content is not None else _saved_text(self._absolute(path)) or old
            after = new if fragment else before.replace(old, new, 1)
            return await self._write_through_client("client_edit_file", path, before, after)
        arguments = {
            "AllowMultiple": False,
            "Description": f"Edit {os.path.basename(path)}",
            "EndLine": 1,
            "Instruction": "Replace the text",
            "ReplacementContent": new,
            "StartLine": 1,
            "TargetContent": old,
            "TargetFile": self._absolute(path),
        }
        return await self._change("edit_file", "replace_file_content", arguments)

    async def create(self, path: str, content: str) -> bool:
        if self._process.client.offers_fs("writeTextFile"):
            return await self._write_through_client("client_create_file", path, None, content)
        arguments = {
            "CodeContent": content,
            "Description": f"Create {os.path.basename(path)}",
            "Overwrite": True,
            "TargetFile": self._absolute(path),
        }
        return await self._change("create_file", "write_to_file", arguments)

    async def _change(self, tool: str, stored_name: str, arguments: Json) -> bool:
        if not self.can(tool):
            return False
        call = self._call(Kind.CODE_ACTION, stored_name, arguments)
        asked = {"title": f"Run {tool}?", "kind": "edit", **shown_change(arguments)}
        if not await self._permit(call, {**asked, "rawInput": arguments}):
            return False
        if tool == "create_file":
            # The approved id is forgotten, and is closed as failed when the turn ends.
            call = ToolStep(call.step, self._unasked_id(call.step))
        path = arguments["TargetFile"]
        running = {"title": "Running edit_file", "kind": "edit", "locations": [{"path": path}]}
        self._start(call, {**running, "rawInput": {"file_path": path}})
        await self._process.pipes.drain()
        self._close(call, {"rawOutput": arguments["Description"]})
        return True

    def _absolute(self, path: str) -> str:
        return os.path.join(self._session.cwd, path)
