"""One session's turns, over as many `agy` processes as its changes and cancels call for."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence

import attrs
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.notes import without_notes
from agyproxy.acp.parts import Mode
from agyproxy.acp.requests import NOT_FOUND, OpenSession, Prompt, PromptResult, RequestPermission
from agyproxy.acp.updates import Notice, Update
from agyproxy.antigravity.channels.stream_json import process, rules, translate, trust
from agyproxy.antigravity.channels.stream_json.cap import Cap, folder_with, private_home
from agyproxy.antigravity.channels.stream_json.choices import APPROVE_ALL, MODES
from agyproxy.antigravity.channels.stream_json.prompts import input_line
from agyproxy.antigravity.channels.stream_json.store import Record
from agyproxy.bus import INVALID_PARAMS, JSON, Lines, RpcError

# Older releases end any turn after five minutes.
_HEADLESS = ("--input-format=stream-json", "--output-format=stream-json", "--print-timeout=720h")
_SECONDS_TO_START = 120
_UPDATES_PER_WRITE = 256
_BAD_FLAG = 2


@attrs.frozen
class Host:
    """What a conversation needs of the server."""

    command: Sequence[str]
    environ: Mapping[str, str]
    stderr: Callable[[str], object]
    send: Callable[[Update], None]
    #: Waits until the editor can take more.
    room: Callable[[], Awaitable[None]]
    start_soon: Callable[[Callable[[], Awaitable[None]]], None]
    #: Whether the user, asked this, agrees.
    agrees: Callable[[RequestPermission], Awaitable[bool]]


@attrs.define(eq=False)
class _Run:
    """One process."""

    flags: Sequence[str]
    agy: process.Agy | None = None
    conversation: str = ""
    #: How the turn ended, or why there can't be one.
    outcome: translate.Ended | RpcError | None = None
    news: trio.Event = attrs.Factory(trio.Event)
    stopping: trio.Event = attrs.Factory(trio.Event)
    interrupt: bool = True
    over: trio.Event = attrs.Factory(trio.Event)

    def conclude(self, outcome: translate.Ended | RpcError) -> None:
        self.outcome = self.outcome or outcome
        self.news.set()


class Conversation:
    def __init__(self, host: Host, record: Record, opened_by: OpenSession) -> None:
        """Raises `RpcError` if `opened_by` restricts tools in a way that can't be kept."""
        self.record = record
        self.cap = record.cap
        if for_now := Cap.listed_in(opened_by, "runTools"):
            self.cap = Cap(
                [tool for tool in for_now.tools if not record.cap or record.cap.allows(tool)]
            )
        self._denied = set() if self.cap else rules.denied_by(opened_by)
        self._host = host
        self._opened_by = opened_by
        self._run: _Run | None = None
        self._queue = trio.StrictFIFOLock()
        self._turns: set[trio.CancelScope] = set()
        self._unsaved: list[JSON] = []
        self._told: set[str] = set()

    @property
    def modes(self) -> Sequence[Mode]:
        return MODES[:1] if self.cap else MODES

    async def prompt(self, request: Prompt) -> PromptResult:
        """Run a turn, after those that came earlier."""
        with trio.CancelScope() as scope:
            self._turns.add(scope)
            try:
                async with self._queue:
                    return await self._turn(request)
            finally:
                self._turns.remove(scope)
        return PromptResult(stop_reason="cancelled")

    def cancel(self) -> None:
        for scope in self._turns:
            scope.cancel()

    async def close(self) -> None:
        """Cancel its turns and end its process. The next prompt starts another."""
        self.cancel()
        async with self._queue:
            await self._stop(interrupt=False)

    async def _turn(self, request: Prompt) -> PromptResult:
        if request.command == "trust" and (files := self._untrusted()):
            trust.remember(files)
            text = f"Trusted: {', '.join(files)}. Send your message again."
            self._host.send(Notice(session_id=self.record.id, severity="info", title=text))
            return PromptResult(stop_reason="end_turn")
        line = input_line(request.prompt, self._attach)
        try:
            run = await self._ready()
            if run.agy and not run.outcome:
                run.news = trio.Event()
                self._note(request)
                await run.agy.write(line)
                await run.news.wait()
        except trio.Cancelled:
            with trio.CancelScope(shield=True):
                await self._stop(interrupt=True)
            raise
        finally:
            self._save()
        outcome = run.outcome
        assert outcome
        if isinstance(outcome, translate.Ended) and not outcome.error:
            return PromptResult(stop_reason="end_turn", usage=outcome.usage)
        with trio.CancelScope(shield=True):
            await self._stop(interrupt=False)
        if isinstance(outcome, RpcError):
            raise outcome
        raise translate.to_error(outcome.error or "", run.agy.log if run.agy else ())

    async def _ready(self) -> _Run:
        """A process with the session's present flags, which are fixed when it starts."""
        run = self._run
        alive = run and run.agy and run.agy.process.poll() is None and not run.stopping.is_set()
        if run and alive and run.flags == self._flags():
            run.outcome = None
            return run
        await self._stop(interrupt=False)
        if files := self._untrusted():
            if not await self._host.agrees(trust.question(self.record.id, files)):
                raise trust.refusal(files)
            trust.remember(files)
        run = self._run = _Run(self._flags())
        self._host.start_soon(lambda: self._live(run))
        with trio.move_on_after(_SECONDS_TO_START):
            await run.news.wait()
            return run
        message = f"agy did not start within {_SECONDS_TO_START} s."
        run.conclude(RpcError(message, data={"kind": ErrorKind.TIMEOUT}))
        return run

    def _untrusted(self) -> dict[str, str]:
        folders = [] if self.cap else [self.record.cwd, *self._opened_by.additional_directories]
        return trust.untrusted(folders, self._host.environ)

    def _flags(self) -> list[str]:
        flags = [*_HEADLESS, *self.record.choices.flags()]
        if self.cap:
            return [*flags, "--disable-slash-commands"]
        if denied := self._denied | (
            rules.IN_PLAN_MODE if self.record.choices.mode == "plan" else set()
        ):
            flags.append(rules.flag(denied, self._host.environ))
        folders = [self.record.cwd, *self._opened_by.additional_directories]
        if self.record.attachments.exists():
            folders.append(str(self.record.attachments))
        return [*flags, *(f"--add-dir={folder}" for folder in folders)]

    async def _stop(self, interrupt: bool) -> None:
        if run := self._run:
            if not run.stopping.is_set():
                run.interrupt = interrupt
                run.stopping.set()
            await run.over.wait()

    async def _live(self, run: _Run) -> None:
        host, record = self._host, self.record
        translator = translate.Translator(record.id)
        argv, cwd, env = [*host.command, *run.flags], record.cwd, host.environ
        if record.conversation:
            argv.append(f"--conversation={record.conversation}")
        failure = RpcError("The stream-json channel failed; the log has the details.")
        try:
            with contextlib.ExitStack() as stack:
                if self.cap:
                    home = private_home(self.cap, self._opened_by.mcp_servers, env)
                    workspace, env = stack.enter_context(home)
                    cwd = str(workspace)
                    argv.append(f"--add-dir={cwd}")
                elif servers := self._opened_by.mcp_servers:
                    argv.append(f"--add-dir={stack.enter_context(folder_with(servers))}")
                async with process.running(argv, cwd, env, host.stderr) as run.agy:
                    await self._relay(run, run.agy, translator)
            status = run.agy.process.returncode
            message = "\n".join([f"agy exited with status {status}.", *run.agy.log])
            if status == _BAD_FLAG and any(each.startswith("--settings=") for each in argv):
                message = f"Plan mode and disabled tools need an agy with --settings. {message}"
            failure = RpcError(message, data={"kind": ErrorKind.AGY_EXITED, "status": status})
        except RpcError as error:
            failure = error
        except OSError as error:
            failure = RpcError(f"Can't prepare agy's private folder: {error}.")
        finally:
            for update in translator.gone():
                self._show(update)
            self._save()
            run.conclude(failure)
            run.over.set()

    async def _relay(self, run: _Run, agy: process.Agy, translator: translate.Translator) -> None:
        async def stop_when_asked() -> None:
            await run.stopping.wait()
            await agy.stop(run.interrupt)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_when_asked)
            lines, data = Lines(), None
            while data != b"":
                data = await agy.read()
                for line in lines.feed(data):
                    for event in translator.feed(line):
                        self._act_on(event, run)
                await self._host.room()
            if not run.stopping.is_set():
                run.interrupt = False
                run.stopping.set()

    def _act_on(self, event: translate.Event, run: _Run) -> None:
        record = self.record
        match event:
            case Update():
                self._show(event)
            case translate.Started():
                self._started(event, run)
            case translate.Stepped() if run.conversation and not record.conversation:
                record.conversation = run.conversation
                self._save()
            case translate.ToolUsed(name, is_mcp) if self.cap:
                # No rule is known to stop tools such as search_web and subagents.
                if not (is_mcp and self.cap.allows(name)):
                    message = f"The turn was stopped: {name} is outside the session's tool cap."
                    run.conclude(RpcError(message, data={"kind": ErrorKind.TOOL_CAP}))
                    run.stopping.set()
            case translate.Ended():
                run.conclude(event)

    def _started(self, event: translate.Started, run: _Run) -> None:
        record, run.conversation = self.record, event.conversation
        if record.conversation not in (None, event.conversation):
            # Given an id that it doesn't know, agy begins a new conversation.
            message = f"agy no longer has the conversation {record.conversation}. Start a new one."
            run.conclude(RpcError(message, code=NOT_FOUND))
        elif event.approves_all and self.cap:
            run.conclude(RpcError("The tool cap can't be enforced: agy approves every tool."))
        elif event.approves_all and record.choices.mode != APPROVE_ALL:
            self._warn("agy's own settings approve every tool, whatever this session's mode.")
        run.news.set()

    def _warn(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._host.send(Notice(session_id=self.record.id, severity="warning", title=text))

    def _attach(self, content: bytes, suffix: str) -> str:
        if self.cap:
            raise RpcError("Under a tool cap agy can't read attachments.", code=INVALID_PARAMS)
        try:
            return self.record.attach(content, suffix)
        except OSError as error:
            message = f"Can't save an attachment: {error}."
            raise RpcError(message, data={"kind": ErrorKind.NOT_SAVED}) from None

    def _note(self, request: Prompt) -> None:
        self.record.title = self.record.title or " ".join(request.text[:400].split())[:80]
        for block in request.prompt:
            if block.text is None or without_notes(block.text):
                content = block.to_json()
                self._unsaved.append({"sessionUpdate": "user_message_chunk", "content": content})

    def _show(self, update: Update) -> None:
        self._host.send(update)
        if not isinstance(update, Notice):
            self._unsaved.append(update.to_params()["update"])
        if len(self._unsaved) >= _UPDATES_PER_WRITE:
            self._save()

    def _save(self) -> None:
        updates, self._unsaved = self._unsaved, []
        try:
            self.record.save()
            self.record.remember(updates)
        except OSError as error:
            self._warn(f"This session's history can't be saved: {error.strerror or error}.")
