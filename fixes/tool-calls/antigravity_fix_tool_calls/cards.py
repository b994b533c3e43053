"""What the editor shows of one call. There is no I/O here."""

import attrs

from agyproxy import JSON, Initialize, ToolCall, ToolCallFields, ToolCallUpdate, ToolUpdate, dig
from antigravity_fix_tool_calls.output import (
    command_output,
    exit_code_of,
    latest_output,
    output_of,
    text_content,
)
from antigravity_fix_tool_calls.titles import (
    arguments_of,
    as_markdown,
    is_placeholder,
    path_of,
    title_of,
)

_CLEAR_TERMINAL = "\x1b[H\x1b[2J\x1b[3J"
_OVERLAP = 500
_MOST_AT_ONCE = 1_000_000


@attrs.define(eq=False, repr=False)
class Card:
    editor: Initialize
    cwd: str | None
    kind: str | None = None
    #: As the editor has it.
    title: str | None = None
    path: str | None = None
    status: str | None = None
    #: Whether the editor shows content that the agent sent.
    has_content: bool = False
    is_terminal: bool = False
    #: A command's output, as far as it has been shown.
    output: str = ""

    @property
    def is_running_command(self) -> bool:
        return self.kind == "execute" and self.status == "in_progress"

    def titled(self, call: ToolCallFields) -> str | None:
        """The title to send with `call`. The first one stays: later frames have fewer details."""
        if not is_placeholder(call):
            self.title = call.title or self.title
        elif not self.title or (self.kind in ("read", "edit") and not self.path):
            self.title = title_of(call, self.cwd)
        if call.title and self.title and self.editor.habits.titles_are_markdown:
            return as_markdown(self.title) if self.kind in ("read", "edit") else self.title
        return call.title and self.title

    def asked(self, call: ToolCallFields) -> ToolCallFields:
        """The call as a permission request shows it. An editor lays that over the card."""
        self.kind = call.kind or self.kind
        title, content = self.titled(call), None if self.is_terminal else call.content
        same = title == call.title and content is call.content
        return call if same else attrs.evolve(call, title=title, content=content)

    def show(self, update: ToolUpdate) -> list[ToolUpdate]:
        """What to send in place of an update."""
        shown = self._show(update)
        return list(map(_with_raw_objects, shown)) if self.editor.habits.needs_objects else shown

    def _show(self, update: ToolUpdate) -> list[ToolUpdate]:
        self.kind, self.status = update.kind or self.kind, update.status or self.status
        self.has_content |= bool(update.content)
        if update.title and (title := self.titled(update)) != update.title:
            update = attrs.evolve(update, title=title)
        if self.kind != "execute":
            self.path = self.path or path_of(update)
            return [update]
        if isinstance(update, ToolCall) and self.editor.supports("_meta", "terminal_output"):
            return self._open_terminal(update)
        if self.is_running_command and (output := output_of(update.raw_output)):
            return [self.progress(update, output)]
        return [self._in_terminal(update) if self.is_terminal else self._as_text(update)]

    def progress(self, update: ToolUpdate, output: str) -> ToolUpdate:
        """An update that also shows what a running command has written so far."""
        if self.is_terminal:
            written = self._written(update.tool_call_id, output)
            return attrs.evolve(
                update, content=None, raw_output=None, meta={**update.meta, **written}
            )
        self.output = output
        text = latest_output(output, fenced=not self.editor.habits.shows_raw_content)
        return attrs.evolve(update, content=text_content(text) if text else None, raw_output=None)

    def _as_text(self, update: ToolUpdate) -> ToolUpdate:
        fenced = not self.editor.habits.shows_raw_content
        text = "" if self.has_content else command_output(update.raw_output, fenced=fenced)
        failed = update.status == "completed" and exit_code_of(update.raw_output)
        if not (text or failed):
            return update
        return attrs.evolve(
            update,
            content=text_content(text) if text else update.content,
            status="failed" if failed else update.status,
        )

    def _open_terminal(self, call: ToolCall) -> list[ToolUpdate]:
        if any(part.get("type") in ("terminal", "diff") for part in call.content or ()):
            return [call]
        self.is_terminal = True
        id, arguments = call.tool_call_id, arguments_of(call)
        folder = str(arguments.get("Cwd") or arguments.get("working_dir") or self.cwd or "")
        opening = attrs.evolve(
            call,
            content=[{"type": "terminal", "terminalId": id}],
            meta={**call.meta, "terminal_info": {"terminal_id": id, "cwd": folder or None}},
        )
        if not (call.finished and (call.raw_output or call.content)):
            return [opening]
        # Zed takes output only from an update, and a replayed call may have none.
        result = ToolCallUpdate(
            session_id=call.session_id,
            tool_call_id=id,
            status=call.status,
            content=call.content,
            raw_output=call.raw_output,
        )
        return [opening, self._in_terminal(result)]

    def _in_terminal(self, update: ToolUpdate) -> ToolUpdate:
        if not update.finished:
            return update if update.content is None else attrs.evolve(update, content=None)
        id, code = update.tool_call_id, exit_code_of(update.raw_output)
        output = output_of(update.raw_output)
        if output is None:  # It was refused or stopped, and this says why.
            texts = [dig(part, "content", "text") for part in update.content or ()]
            reason = next((t for t in (*texts, update.raw_output) if isinstance(t, str) and t), "")
            reason = reason or "Stopped." * (update.status == "failed")
            output = self.output + "\r\n" * bool(self.output and reason) + reason
        if code is None and update.status == "completed":
            code = 0
        ended = {"terminal_exit": {"terminal_id": id, "exit_code": code, "signal": None}}
        return attrs.evolve(
            update,
            content=None,
            status="failed" if code else update.status,
            meta={**update.meta, **self._written(id, output), **ended},
        )

    def _written(self, id: str, output: str) -> JSON:
        shown, self.output = self.output, output
        if output.startswith(shown):
            data = output[len(shown) :]
        else:  # The start of a long output is dropped as it grows.
            _, overlap, data = output.rpartition(shown[-_OVERLAP:])
            data = data if overlap else _CLEAR_TERMINAL + output
        # A terminal keeps only so many lines, and a message must fit the editor's limit.
        data = data[-_MOST_AT_ONCE:]
        return {"terminal_output": {"terminal_id": id, "data": data}} if data else {}


def _with_raw_objects(update: ToolUpdate) -> ToolUpdate:
    if isinstance(update.raw_input, str):
        update = attrs.evolve(update, raw_input=arguments_of(update))
    if isinstance(update.raw_output, str):
        update = attrs.evolve(update, raw_output={"text": update.raw_output})
    return update
