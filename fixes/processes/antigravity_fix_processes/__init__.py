"""The kernel holds its turn open for a background command, and the next message kills it."""

import os
import secrets

import trio

from agyproxy import (
    JSON,
    Forward,
    OpenSession,
    OpenSessionResult,
    PermissionOption,
    PermissionResult,
    Place,
    Prompt,
    PromptResult,
    RequestPermission,
    RpcError,
    Session,
    SlashCommands,
    ToolCall,
    ToolCallFields,
    ToolCallUpdate,
    ToolUpdate,
    UserError,
    dig,
    on,
    slash_command,
)
from agyproxy.antigravity import (
    KernelFix,
    appended_prompt,
    takes_appended_prompt,
    with_appended_prompt,
)
from agyproxy.antigravity.tool_filter import SavedFilters, ToolFilter
from agyproxy.antigravity.tool_guard import runs_unasked
from agyproxy.tools import ToolServer
from antigravity_fix_processes.listing import TOOLS, instructions
from antigravity_fix_processes.process import Process, SessionProcesses

_MOST_RUNNING = 16
_SECONDS_TO_WAIT, _LONGEST_WAIT = 2, 60
#: There is no "always": an approval is for one start of one command.
_OPTIONS = [
    PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    PermissionOption(option_id="deny", name="Deny", kind="reject_once"),
]


class _Approved(dict[tuple[str, str], str]):
    """For each command and folder that was approved and is yet to start, its tool call's id."""


class Processes(KernelFix, ToolServer, SlashCommands):
    """Give the model tools for dev servers and watchers, which outlive turns and cancels."""

    # Every guard is on the editor's side of this place, and so judges each start as a command.
    place = Place.AGENT - 1
    listing = TOOLS
    acts_as = "run_command"

    def applies(self) -> bool:
        view = self.view
        takes_servers = view.agent.supports("mcpCapabilities", "http")
        return super().applies() and takes_servers and not (view.launch.remote or view.replaying)

    def offers_tools(self, request: OpenSession) -> bool:
        tools = ToolFilter.requested(request)
        if tools is None and request.session_id:
            # The kernel keeps a session's filter, so an editor needn't send it again.
            session = self.session(request.session_id)
            if (tools := SavedFilters(self.view).own(session)) is None:
                # It can't be read, and may forbid commands. Only an earlier opening can tell.
                return self.server_name(session) is not None
        return tools is None or tools.passes("run_command")

    @on
    async def open(
        self, request: OpenSession, forward: Forward[OpenSession, OpenSessionResult]
    ) -> OpenSessionResult:
        if not self.offers_tools(request):
            return await forward(request)
        text = instructions(request.mcp_servers[-1]["name"])
        if takes_appended_prompt(self.view.agent):
            text = "\n\n".join(filter(None, [appended_prompt(request), text]))
            return await forward(with_appended_prompt(request, text))
        result = await forward(request)
        owned = self.session(request.opened_id(result)).state(SessionProcesses)
        # A note stays in the conversation, so a restored session needs no second one.
        if not owned.instructed:
            owned.news, owned.instructed = [*owned.news, text], True
        return result

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        owned = self.turn.session.state(SessionProcesses)
        if owned.news and not request.command:
            request, owned.news = request.appending("\n".join(owned.news)), []
        return await forward(request)

    @on
    def hide_own_call(self, update: ToolUpdate) -> ToolUpdate | None:
        session = self.session(update)
        hidden = session.state(SessionProcesses).hidden
        if session.attempt and self._is_start(session, update):
            hidden.add(update.tool_call_id)
        if update.tool_call_id not in hidden:
            return update
        if update.finished:
            hidden.remove(update.tool_call_id)
        return None

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[RequestPermission, PermissionResult]
    ) -> PermissionResult:
        """Ask about the command, in place of the kernel's question about an MCP tool.

        Asking only within the call would give the user the 180 s that the kernel gives a call.
        """
        session = self.session(request)
        allow = next((each for each in request.options if each.kind == "allow_once"), None)
        if not (allow and session.turn and self._is_start(session, request.tool_call)):
            return await forward(request)
        arguments = dig(request.tool_call.raw_input, "arguments")
        try:
            # The engine's own `call_mcp_tool` wraps them once more.
            wanted = _wanted(session, dig(arguments, "Arguments") or arguments)
        except UserError:
            # The call will fail, which tells the model what is wrong, or else ask for itself.
            return await forward(request)
        try:
            session.turn.state(_Approved)[wanted] = await self._approve(session, *wanted, ask=True)
        except UserError:
            return request.denial()
        return PermissionResult(outcome={"outcome": "selected", "optionId": allow.option_id})

    def _is_start(self, session: Session, call: ToolCallFields) -> bool:
        named = call.meta.get("mcp")
        return bool(named) and named == {"server": self.server_name(session), "tool": "start"}

    async def _approve(self, session: Session, command: str, cwd: str, *, ask: bool) -> str:
        """Show the command as the kernel shows one, and return its id if it may run."""
        call_id = f"process_{secrets.token_hex(8)}"
        shown: JSON = {"tool_call_id": call_id, "title": command, "kind": "execute"}
        shown = {**shown, "status": "pending", "raw_input": {"CommandLine": command, "Cwd": cwd}}
        self.send(ToolCall(session_id=session.id, **shown))
        question = RequestPermission(
            session_id=session.id, tool_call=ToolCallFields(**shown), options=_OPTIONS
        )
        allowed = False
        try:
            allowed = not ask or question.allowed_by(await self.request(question))
        except RpcError:
            self.log.warning("The editor did not answer the question whether to start a process.")
        finally:
            if not allowed:
                self._show(session, call_id, "failed", "Rejected by user")
        if not allowed:
            raise UserError("The command was not approved, so it did not run.")
        return call_id

    def _show(self, session: Session, call_id: str, status: str, output: object = None) -> None:
        self.send(
            ToolCallUpdate(
                session_id=session.id, tool_call_id=call_id, status=status, raw_output=output
            )
        )

    async def call_tool(self, name: str, arguments: JSON) -> str:
        session = self.caller
        owned = session.state(SessionProcesses)
        if name == "start":
            return await self._start(session, arguments)
        if name == "read" and arguments.get("id") is None:
            return owned.describe()
        process = owned.find(arguments.get("id"))
        if name == "stop" and not process.ended.is_set():
            process.scope.cancel()
            await process.ended.wait()
        return await _report(process, arguments)

    async def _start(self, session: Session, arguments: JSON) -> str:
        owned, turn = session.state(SessionProcesses), session.turn
        command, cwd = _wanted(session, arguments)
        if turn is None or turn.cancelled:
            raise UserError("The turn is over, so the command did not run.")
        call_id = turn.state(_Approved).pop((command, cwd), None)
        call_id = call_id or await self._approve(
            session, command, cwd, ask=not runs_unasked(session)
        )
        process, report = Process(len(owned.processes) + 1, command, cwd), ""
        try:
            self._show(session, call_id, "in_progress")
            if turn.cancelled:
                raise UserError("The turn was cancelled, so the command did not run.")
            if len(owned.running) >= _MOST_RUNNING:
                raise UserError(f"{_MOST_RUNNING} processes are running. Stop one first.")
            if not await trio.Path(cwd).is_dir():
                raise UserError(f"There is no folder {cwd}.")
            owned.processes.append(process)
            self.start_soon(process.run, self.view.launch.env)
            report = await _report(process, arguments)
            return report
        except UserError as error:
            report = str(error)
            raise
        finally:
            output = {"commandLine": command, "workingDir": cwd, "combinedOutput": report}
            code = {} if process.status is None else {"exitCode": process.status}
            status = "completed" if process in owned.processes else "failed"
            self._show(session, call_id, status, output | code)
            if process in owned.running:
                self.tell(
                    session.id,
                    f"{process.title} keeps running. To end it: /processes stop {process.id}",
                )
                self.start_soon(self._tell_of_end, session, process)

    async def _tell_of_end(self, session: Session, process: Process) -> None:
        await process.ended.wait()
        if not process.scope.cancel_called:
            text = f"Process {process.id}, {process.title}, {process.state}."
            session.state(SessionProcesses).news.append(text)
            self.tell(session.id, text, "warning" if process.status else "info")

    @slash_command(
        "List the processes that keep running, or stop them", hint="stop NUMBER | stop all"
    )
    async def processes(self, request: Prompt, argument: str) -> str:
        owned = self.session(request).state(SessionProcesses)
        match argument.split():
            case []:
                return owned.describe()
            case ["stop", which]:
                chosen = owned.running if which == "all" else [owned.find(which)]
            case _:
                raise UserError("Write /processes, /processes stop NUMBER or /processes stop all.")
        for process in chosen:
            if not process.ended.is_set():
                process.scope.cancel()
                owned.news.append(f"The user stopped process {process.id}.")
        for process in chosen:
            await process.ended.wait()
        return owned.describe()

    def closed(self, session: Session) -> None:
        super().closed(session)
        for process in session.state(SessionProcesses).processes:
            process.scope.cancel()


def _wanted(session: Session, arguments: object) -> tuple[str, str]:
    """The command and the folder that the model has asked for."""
    command, cwd = dig(arguments, "command"), dig(arguments, "cwd") or "."
    if not (isinstance(command, str) and command.strip() and isinstance(cwd, str)):
        raise UserError("`command` must be a command line, and `cwd` a folder.")
    return command, os.path.normpath(os.path.join(session.cwd or "", cwd))


async def _report(process: Process, arguments: JSON) -> str:
    wait = arguments.get("wait")
    seconds = (
        min(max(wait, 0), _LONGEST_WAIT) if isinstance(wait, int | float) else _SECONDS_TO_WAIT
    )
    with trio.move_on_after(seconds):
        await process.ended.wait()
    return f"Process {process.id} {process.state}.\n{process.read()}"
