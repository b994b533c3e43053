"""The kernel ignores a system prompt wherever editors put it, and forgets its own on a restart."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from agyproxy import (
    INVALID_PARAMS,
    Forward,
    Initialize,
    InitializeResult,
    Middleware,
    OpenSession,
    OpenSessionResult,
    Place,
    Prompt,
    PromptResult,
    RpcError,
    on,
    option,
)
from agyproxy.antigravity import (
    KernelReader,
    is_antigravity,
    is_cli,
    phrases,
    takes_appended_prompt,
    with_appended_prompt,
)
from agyproxy.paths import config_dir
from agyproxy.records import SessionRecords
from antigravity_fix_system_prompt import paseo, requested

_MAX_FILE_BYTES = 2**17
_HEADING = "Instructions for this whole conversation, from the user's editor and settings:"
_RECORDS = SessionRecords("system-prompt")


@attrs.define(eq=False, repr=False)
class _Instructions:
    #: What the editor has asked for. Some say it only when they create the session.
    editor: Sequence[str] = ()
    #: What the conversation already holds: as a note, or in the prompt that `agy acp` saves.
    told: Sequence[str] = ()
    #: What has yet to reach the model.
    due: Sequence[str] = ()
    #: The id of the Paseo agent whose file wasn't there when the session was opened.
    awaited: str | None = None


class SystemPrompt(Middleware):
    """Deliver the system prompt of the editor, of the user's settings and of Paseo."""

    place = Place.SESSION + 1

    @attrs.frozen
    class Options:
        text: str = option("", "Text to add to the system prompt of every session")
        file: Path | None = option(None, "A UTF-8 file of such text, relative to the config folder")
        paseo: bool = option(True, "Under Paseo, add the text that its daemon has for the agent")

    options: Options

    def applies(self) -> bool:
        return is_antigravity(self.view.agent) and self.view.protocol_version == 1

    @on
    async def initialize(
        self, request: Initialize, forward: Forward[Initialize, InitializeResult]
    ) -> InitializeResult:
        result = await forward(request)
        if not is_antigravity(result) or result.protocol_version != 1 or _takes_field(result):
            return result
        offered = result.agent_capabilities
        sessions = {**(offered.get("sessionCapabilities") or {}), "systemPrompt": {}}
        return attrs.evolve(result, agent_capabilities={**offered, "sessionCapabilities": sessions})

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        asked = requested.from_meta(request.meta)
        if request.system_prompt is not None and not _takes_field(self.view.agent):
            asked = requested.from_field(request.system_prompt) + asked
            request = attrs.evolve(request, system_prompt=None)
        if not request.cwd and (cwd := os.environ.get("PASEO_AGENT_CWD")):
            request = attrs.evolve(request, cwd=cwd)

        saved = _RECORDS.read(request.session_id) if request.session_id else {}
        editor = _distinct(asked if asked else saved.get("editor", ()))
        agent_id = paseo.agent_id() if self.options.paseo else None
        from_paseo = paseo.read(agent_id) if agent_id else []
        texts = _distinct([self.options.text, self._read_file(), *(from_paseo or ()), *editor])
        # Memory knows more than the record if that couldn't be written.
        known = self.view.sessions.get(request.session_id or "")
        told = _distinct(
            [*saved.get("told", ()), *(known.state(_Instructions).told if known else ())]
        )
        if takes_appended_prompt(self.view.agent):
            if is_cli(self.view.agent):
                # It saves the text, and adds whatever it is sent to what it has.
                texts = [text for text in texts if text not in told]
                told = [*told, *texts]
            request, texts = with_appended_prompt(request, "\n\n".join(texts)), []

        result = await forward(request)
        session = self.session(request.opened_id(result))
        state = session.state(_Instructions)
        state.editor, state.told = editor, told
        state.due = [text for text in texts if text not in state.told]
        state.awaited = agent_id if from_paseo is None else None
        if (editor, told) != (saved.get("editor", []), saved.get("told", [])):
            # The editor ignores a notice about a session that it doesn't know yet.
            forward.afterwards(lambda: self._save(session.id, state))
        return result

    def _save(self, session_id: str, state: _Instructions) -> None:
        record = {"editor": state.editor, "told": state.told}
        try:
            _RECORDS.write(session_id, record if state.editor or state.told else {})
        except RpcError as error:
            text = "The system prompt applies now, but may be lost or repeated after a restart."
            self.tell(session_id, f"{text}\n{error.message}", "warning")

    def _read_file(self) -> str:
        if self.options.file is None:
            return ""
        # The working directory is the workspace, whose files must never act as settings.
        path = self.options.file
        path = path if path.is_absolute() else config_dir() / path
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_FILE_BYTES + 1)
            if len(data) <= _MAX_FILE_BYTES:
                return data.decode("utf-8-sig").replace("\r\n", "\n")
            problem = f"it is larger than {_MAX_FILE_BYTES // 1024} KiB"
        except OSError as error:
            problem = error.strerror or str(error)
        except UnicodeDecodeError:
            problem = "it is not UTF-8"
        raise RpcError(f"Can't use system-prompt.file, {path}: {problem}.", code=INVALID_PARAMS)

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        state = self.session(request).state(_Instructions)
        # The model would never see a note on a command that the kernel answers itself.
        if not (state.due or state.awaited) or request.command in phrases.LOCAL_COMMANDS:
            return await forward(request)
        if agent_id := state.awaited:
            late = await paseo.wait_and_read(agent_id)
            state.due = [text for text in _distinct([*late, *state.due]) if text not in state.told]
            state.awaited = None
        if not (due := state.due):
            return await forward(request)
        # The note goes last: a slash command must come first, and the kernel cuts a long
        # prompt's end.
        result = await forward(request.appending("\n\n".join([_HEADING, *due])))
        # A prompt that failed or was cancelled may never have been stored, or be taken out.
        failed = any(each.state(KernelReader).failure for each in self.turn.attempts[-1:])
        if not (result.cancelled or failed):
            state.due, state.told = (), [*state.told, *due]
            self._save(request.session_id, state)
        return result

    def deleted(self, session_id: str) -> None:
        _RECORDS.write(session_id, {})


def _takes_field(agent: InitializeResult) -> bool:
    return agent.supports("sessionCapabilities", "systemPrompt")


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, texts))))
