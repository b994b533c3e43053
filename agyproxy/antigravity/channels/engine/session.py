"""One session's prompts, over as many engines as its changes and failures call for."""

import base64
import contextlib
import itertools
import uuid
from typing import TYPE_CHECKING

import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.notes import as_note, without_notes
from agyproxy.acp.parts import AvailableCommand
from agyproxy.acp.requests import OpenSession, Prompt, PromptResult
from agyproxy.acp.updates import AgentMessageChunk, Notice, Update
from agyproxy.antigravity.channels.engine.calls import Stage
from agyproxy.antigravity.channels.engine.commands import Command
from agyproxy.antigravity.channels.engine.config import Plan, engine_name, is_usable, skill_folders
from agyproxy.antigravity.channels.engine.permissions import Gate
from agyproxy.antigravity.channels.engine.relay import EMPTY
from agyproxy.antigravity.channels.engine.run import Run, Turn
from agyproxy.antigravity.channels.engine.slow_servers import SECONDS_TO_ANSWER, SlowServers
from agyproxy.antigravity.channels.engine.store import Journal, Record
from agyproxy.antigravity.channels.engine.tools import Editor
from agyproxy.antigravity.channels.own_agent.prompts import read_block
from agyproxy.antigravity.channels.own_agent.server import save
from agyproxy.antigravity.conversation.titles import title_of
from agyproxy.antigravity.failures import Failure
from agyproxy.antigravity.tool_filter import ToolFilter
from agyproxy.bus import INVALID_PARAMS, JSON, RpcError
from agyproxy.masking import Masker

if TYPE_CHECKING:
    from agyproxy.antigravity.channels.engine.server import Server

COMMANDS = (
    AvailableCommand(name="compact", description="Replace the conversation with a summary"),
    AvailableCommand(name="tasks", description="List the background commands"),
    AvailableCommand(
        name="stop", description="Stop a background command, or all", input={"hint": "number"}
    ),
)

#: Editors give up on a cancel after two seconds.
_SECONDS_TO_CANCEL = 1.5
_SECONDS_TO_START_SERVERS = 10
_SECONDS_MORE_FOR_SERVERS = 60
_SECONDS_FOR_LAST_START = 20
_LONGEST_REASON = 300
_STALLED = Failure(ErrorKind.MCP, "an MCP server did not start in time")
_PLAN_ON = "Plan mode is on. Nothing can be written or run. Read what you need, and give a plan."
_PLAN_OFF = "Plan mode is off. You may edit files and run commands again."


class Session:
    def __init__(
        self, host: "Server", record: Record, opened_by: OpenSession, tools: ToolFilter
    ) -> None:
        self.record = record
        self._host = host
        folders = [record.cwd, *opened_by.additional_directories]
        skills = skill_folders(folders, host.engines.launch.env)
        self.gate = Gate(record, host.request, folders, skills, tools, host.api.options.sandbox)
        stage = Stage(record.id, record.cwd, self._show)
        self._editor = Editor(
            host.greeting, host.request, stage, self._say, self._tell, self._write
        )
        self._journal = Journal(record)
        self._mcp_servers = list(opened_by.mcp_servers)
        if record.cap is not None:
            capped = {each.partition("/")[0] for each in record.cap}
            self._mcp_servers = [each for each in self._mcp_servers if each.get("name") in capped]
        self._slow = self._no_slow_servers()
        self._left_out: list[JSON] = []
        self._unfit_tools = frozenset[tuple[str, str]]()
        self._run: Run | None = None
        self._starting = trio.StrictFIFOLock()
        self._prompts: set[trio.CancelScope] = set()

    async def prompt(self, request: Prompt) -> PromptResult:
        own = {"compact": self._compact, "tasks": self._tasks, "stop": self._stop_tasks}
        try:
            with trio.CancelScope() as scope:
                self._prompts.add(scope)
                return await own.get(request.command or "", self._turn)(request)
            with trio.move_on_after(_SECONDS_TO_CANCEL):
                if self._run and self._run.turn:
                    await self._run.turn.over.wait()
            return PromptResult(stop_reason="cancelled")
        except trio.Cancelled:  # The request was withdrawn.
            if self._run and self._prompts == {scope}:
                self._run.stop()
            raise
        finally:
            self._prompts.remove(scope)

    def cancel(self) -> None:
        for scope in self._prompts:
            scope.cancel()
        if self._run:
            self._run.stop()

    async def start(self) -> None:
        """Start its engine now. A prompt does that by itself."""
        async with self._starting:
            (await self._ready(self._plan())).claim.release()

    async def close(self) -> None:
        self.cancel()
        self._slow.close()
        self._slow = self._no_slow_servers()
        async with self._starting:
            await self._end_run()
        self._journal.write()

    def _no_slow_servers(self) -> SlowServers:
        return SlowServers(self._host.engines.launch, self._host.start_soon, self._tell)

    async def _turn(self, request: Prompt) -> PromptResult:
        parts, limit = _parts(request), None
        for tries in itertools.count():
            async with self._starting:
                await self._slow.wait()
                run, tried = await self._ready(self._plan(limit)), self._slow.tried
                if not tries:
                    self._note(request)
                turn = run.send([*parts, *self._mode_note()])
            await self._wait_for(run, turn)
            stalled = turn.failure is _STALLED
            mended = (self._drop_unfit_tools(run) or stalled) and turn.failure and not turn.stopped
            # The model was not reached, so nothing is done twice.
            if run.relay.answered or not (self._drop_failed_server(run, turn.failure) or mended):
                break
            await self._forget(run, turn)
            limit = _SECONDS_FOR_LAST_START if stalled and tried else None
            if stalled:
                self._slow.try_each(run.plan.mcp_servers)
        if turn.stopped:
            return PromptResult(stop_reason="cancelled")
        if turn.failure:
            if not run.relay.answered and _is_unfit(parts, turn.failure):
                await self._forget(run, turn)
            raise self._error(turn.failure)
        usage, turn.usage = turn.usage, type(turn.usage)()
        counts = {key: usage[key] for key in ("inputTokens", "outputTokens", "totalTokens", *usage)}
        reason = "max_tokens" if run.relay.cut_off else "end_turn"
        return PromptResult(stop_reason=reason, usage=counts if usage else None)

    async def _wait_for(self, run: Run, turn: Turn) -> None:
        """The engine waits without end for an MCP server to start, and doesn't say for which.

        So the servers are then tried one by one, and those that answer get a longer wait. With a
        time limit the engine does say, but cuts long calls short, so only the last try has one.
        """
        unlimited = run.plan.mcp_servers and not run.plan.server_seconds
        if unlimited and turn.prompts == 1 and not run.relay.asked:
            with trio.move_on_after(_SECONDS_TO_START_SERVERS):
                await turn.over.wait()
            if not (turn.over.is_set() or run.relay.asked):
                names = ", ".join(run.plan.server_names.values())
                text = f"Still waiting for an MCP server to start, of these: {names}."
                more = _SECONDS_MORE_FOR_SERVERS if self._slow.tried else 0
                most = more + (_SECONDS_FOR_LAST_START if self._slow.tried else SECONDS_TO_ANSWER)
                self._tell(f"{text} In {most} s the turn will go on without it.", "warning")
                with trio.move_on_after(more):
                    await turn.over.wait()
            if not (turn.over.is_set() or run.relay.asked):
                turn.failure = _STALLED
                run.end()
        await turn.over.wait()

    def _plan(self, server_seconds: int | None = None) -> Plan:
        for server in [each for each in self._mcp_servers if not is_usable(each)]:
            self._drop_server(server, "its entry is incomplete, or neither stdio nor HTTP")
        model = self._host.model(self.record.model)
        level = self.record.level if self.record.level in model.levels else None
        # Adding a server takes a new engine, which would end the background commands.
        if not (self._background() or (self._run and self._run.turn)):
            self._left_out = list(self._slow.silent)
        servers = tuple(each for each in self._mcp_servers if each not in self._left_out)
        return Plan(model, level, servers, self._unfit_tools, server_seconds)

    async def _ready(self, plan: Plan) -> Run:
        """An engine that can take a prompt. A change of plan waits for the end of the turn."""
        run = self._run
        while run and run.turn and run.relay.paused:
            await run.turn.over.wait()
        if run and not run.ending.is_set():
            run.claim.take()
        changed = run and (run.claim.outdated or (run.plan != plan and not run.turn))
        if not run or run.ending.is_set() or changed:
            await self._end_run()
            run = self._run = Run(plan, self._host.api, self._editor, self.gate, self._host.room)
            self._host.start_soon(run.live, self._host.engines)
        await run.started.wait()
        if run.error:
            raise run.error
        return run

    async def _end_run(self) -> None:
        if self._run:
            self._run.end()
            await self._run.over.wait()

    def _mode_note(self) -> list[JSON]:
        record = self.record
        before, record.told_mode = record.told_mode, record.mode
        if record.mode == "plan":
            return [{"text": as_note(_PLAN_ON)}]
        return [{"text": as_note(_PLAN_OFF)}] if before == "plan" else []

    def _drop_failed_server(self, run: Run, failure: Failure | None) -> bool:
        """One MCP server that doesn't start fails the engine's whole turn."""
        for server in run.plan.mcp_servers:
            opening = f"MCP load failed for {engine_name(server)}:"
            if failure and opening in failure.text:
                if server in self._mcp_servers:
                    reason = self._reason(server, failure.text.partition(opening)[2])
                    self._drop_server(server, f"it did not start ({reason})")
                return True
        return False

    def _reason(self, server: JSON, text: str) -> str:
        """The engine's words end with the cause, and include what the server printed."""
        if text.endswith("context deadline exceeded"):
            return "it gave no answer in time"
        given = [*(server.get("env") or ()), *(server.get("headers") or ())]
        secrets = {str(each["name"]): str(each["value"]) for each in given}
        masked = Masker({**self._host.engines.launch.env, **secrets}).for_user(text)
        return " ".join(masked.split())[-_LONGEST_REASON:]

    def _drop_unfit_tools(self, run: Run) -> bool:
        """Whether the next engine will differ from this one by the tools that it can't name."""
        if new := sorted(run.unfit_tools - self._unfit_tools):
            self._unfit_tools |= run.unfit_tools
            names = ", ".join(f"{server}/{tool}" for server, tool in new)
            why = "the engine takes only short names of letters, digits, _ and -"
            self._tell(f"Going on without these MCP tools, as {why}: {names}.", "warning")
        return bool(run.unfit_tools)

    def _drop_server(self, server: JSON, why: str) -> None:
        self._mcp_servers.remove(server)
        self._tell(f"Going on without the MCP server {server.get('name')}: {why}.", "warning")

    async def _forget(self, run: Run, turn: Turn) -> None:
        """Take a turn that the model never answered out of its history."""
        async with self._starting:
            if self._run is run and not run.turn:
                await self._end_run()
                read, turn.prompts, turn.unread = turn.prompts - turn.unread, 0, 0
                if turn.failure is _STALLED:
                    # An engine that waits for a server may save a prompt that it never reported.
                    saved = await trio.to_thread.run_sync(self.record.count_prompts)
                    read = max(saved - run.earlier_prompts, 0)
                await trio.to_thread.run_sync(self.record.forget_prompts, read)

    def _error(self, failure: Failure) -> RpcError:
        if failure is EMPTY:
            message = (
                "The model gave no answer, even when asked again. Try again, or choose another."
            )
            return RpcError(message, data={"kind": ErrorKind.EMPTY_TURN})
        return self._host.api.error(failure)

    async def _compact(self, request: Prompt) -> PromptResult:
        async with self._starting:
            if not self.record.title:
                return self._reply("There is nothing to compact yet.")
            run = await self._ready(self._plan())
            if run.turn:
                raise RpcError("The model is at work. Compact when it has finished.")
            turn = await run.compact()
            if not (self._background() or run.ending.is_set()):
                run.claim.release()
        if turn.failure:
            raise self._error(turn.failure)
        if not turn.compacted:
            raise RpcError("The engine did not compact the conversation.")
        return self._reply("The conversation was compacted.")

    def _background(self) -> list[Command]:
        tools = self._run and self._run.tools
        return tools.commands.background if tools else []

    async def _tasks(self, request: Prompt) -> PromptResult:
        lines = [f"- {each.number}: `{each}`" for each in self._background()]
        hint = ["", "Stop one with `/stop NUMBER`, or all with `/stop`."]
        return self._reply("\n".join([*lines, *hint]) if lines else "No background command runs.")

    async def _stop_tasks(self, request: Prompt) -> PromptResult:
        numbers = request.text.split()[1:]
        chosen = [e for e in self._background() if not numbers or str(e.number) in numbers]
        if not (chosen and self._run and self._run.tools):
            return self._reply("No such background command runs. `/tasks` lists them.")
        if not self._run.turn:
            self._run.relay.pause()  # Or the end of the command would wake the model.
        await self._run.tools.commands.stop(chosen)
        return self._reply("\n".join(f"Stopped `{each}`." for each in chosen))

    def _reply(self, text: str) -> PromptResult:
        self._host.show(self._message(text))
        return PromptResult(stop_reason="end_turn")

    def _message(self, text: str) -> AgentMessageChunk:
        return AgentMessageChunk(session_id=self.record.id, text=text, message_id=uuid.uuid4().hex)

    def _note(self, request: Prompt) -> None:
        record, id = self.record, uuid.uuid4().hex
        if not record.title:
            record.title = title_of(request.text) or "Attachment"
            save(record)
            named = {"sessionUpdate": "session_info_update", "title": record.title}
            self._host.show(Update.from_json(named, session_id=record.id))
        for block in request.prompt:
            if block.text is None or without_notes(block.text):
                chunk = {"sessionUpdate": "user_message_chunk", "messageId": id}
                content = {"content": block.to_json()}
                self._journal.add(Update.from_json({**chunk, **content}, session_id=record.id))
        self._journal.write()

    def _show(self, update: Update, passing: bool) -> None:
        self._host.show(update)
        if not passing:
            self._journal.add(update)

    def _say(self, text: str) -> None:
        self._show(self._message(text), False)

    def _tell(self, text: str, severity: str) -> None:
        self._host.show(Notice(session_id=self.record.id, severity=severity, title=text))

    def _write(self) -> None:
        self._journal.write()
        with contextlib.suppress(OSError):  # The journal has logged it.
            if self.record.folder.exists():
                self.record.save()


def _is_unfit(parts: list[JSON], failure: Failure) -> bool:
    """Whether the model can't take this prompt, which would then fail every later one too."""
    attached = any("media" in part for part in parts) and failure.code in (400, 422, 500)
    return attached or failure.kind in (ErrorKind.ATTACHMENT, ErrorKind.INPUT_TOO_LONG)


def _parts(request: Prompt) -> list[JSON]:
    parts: list[JSON] = []
    for part in map(read_block, request.prompt):
        if not isinstance(part, str):
            data = base64.b64encode(part.content).decode()
            parts.append({"media": {"mimeType": part.mime_type, "data": data}})
        elif part:
            parts.append({"text": part.encode(errors="replace").decode()})
    if not any(part.get("text", "media").strip() for part in parts):
        raise RpcError("The prompt is empty.", code=INVALID_PARAMS)
    return parts
