"""`agyproxy ask`: one turn from the terminal, through the whole chain."""

import contextlib
import json
import logging
import os
import re
import signal
import sys
import threading
from typing import Any

import attrs
import click
import trio

from agyproxy.acp.client import Client
from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.parts import dig
from agyproxy.acp.requests import (
    AUTH_REQUIRED,
    Cancel,
    CloseSession,
    LoadSession,
    NewSession,
    OpenSession,
    PermissionResult,
    Prompt,
    PromptResult,
    RequestPermission,
    ResumeSession,
)
from agyproxy.acp.settings import MODE, SessionSettings
from agyproxy.acp.supervisor import exit_log
from agyproxy.acp.updates import AgentMessageChunk, Notice, ToolUpdate
from agyproxy.antigravity import phrases
from agyproxy.bus import Forward, RpcError, on, open_background
from agyproxy.bus.frames import MAX_LINE_BYTES
from agyproxy.cli._running import run
from agyproxy.cli._settings import agent_command, flag_given
from agyproxy.errors import UserError
from agyproxy.settings import Settings
from agyproxy.transports.log import log_to_stderr

FAILED, SIGNED_OUT, CUT_SHORT, CANCELLED = 1, 3, 4, 130
MAX_INPUT_BYTES = MAX_LINE_BYTES // 8
_SECONDS_BEFORE_HINT = 3
#: The modes that approve nothing by themselves.
_CAUTIOUS_MODES = ("default", "plan")

#: What could move the cursor or reorder a line, and so disguise a permission request.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _Terminal(Client):
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._prompted = self._mid_line = False
        self._asking = trio.StrictFIFOLock()
        self._text: list[str] = []
        self._calls: dict[str, dict[str, Any]] = {}
        self._dialogs: set[trio.CancelScope] = set()
        self._interrupted = False
        self.session_id: str | None = None
        self.notices: list[str] = []
        self.denied: list[str] = []

    async def take_turn(self, text: str, resume: str | None, mode: str | None) -> PromptResult:
        agent = await self.initialize(session={"notices": {}})
        kind: type[OpenSession] = NewSession
        if resume is not None:
            kind = ResumeSession if agent.supports("sessionCapabilities", "resume") else LoadSession
        opening = kind(cwd=os.getcwd(), mcp_servers=[], session_id=resume)
        opened = await self.request(opening)
        self.session_id, settings = opening.opened_id(opened), SessionSettings.listed_in(opened)
        # A saved session keeps its mode, and so would approve what an earlier command line chose.
        if resume is not None and (mode or settings.mode not in (None, *_CAUTIOUS_MODES)):
            mode = mode or await self._usual_mode(settings)
            await self.request(settings.request_for(self.session_id, MODE, mode))
        self._prompted = True
        return await self.request(Prompt.of(self.session_id, text))

    async def _usual_mode(self, settings: SessionSettings) -> str | None:
        """The mode in which the agent starts its sessions."""
        if "default" in settings.values(MODE):
            return "default"
        probe = await self.request(NewSession(cwd=os.getcwd(), mcp_servers=[]))
        with contextlib.suppress(RpcError):
            await self.request(CloseSession(session_id=probe.session_id or ""))
        return SessionSettings.listed_in(probe).mode

    def interrupt(self) -> bool:
        """Cancel the turn in good order. False if there is none, or that has been tried."""
        if self._interrupted or not (self._prompted and self.session_id):
            return False
        self._interrupted = True
        self.send(Cancel(session_id=self.session_id))
        for dialog in self._dialogs:
            dialog.cancel()
        return True

    def report(self) -> dict[str, Any]:
        return {
            "sessionId": self.session_id,
            "text": "".join(self._text),
            "toolCalls": list(self._calls.values()),
            "denied": self.denied,
            "notices": self.notices,
        }

    @on
    def reply(self, chunk: AgentMessageChunk) -> None:
        if not self._prompted:
            return
        if self._quiet:
            self._text.append(chunk.text)
        elif chunk.text:
            self._print(_harmless(chunk.text) if os.isatty(1) else chunk.text)

    @on
    def tool(self, update: ToolUpdate) -> None:
        if not self._prompted:
            return
        id = update.tool_call_id
        is_new, call = id not in self._calls, self._calls.setdefault(id, {"toolCallId": id})
        said = {"title": update.title, "kind": update.kind, "status": update.status}
        call.update({key: value for key, value in said.items() if value})
        if not self._quiet and (is_new or update.status == "failed"):
            self.say(f"[{'failed' if update.status == 'failed' else 'tool'}] {self._title(id)}")

    @on
    def notice(self, notice: Notice) -> None:
        self.notices.append("\n".join(filter(None, [notice.title, notice.description])))
        self.say(f"agyproxy: {self.notices[-1]}")

    @on
    async def permission(
        self, request: RequestPermission, forward: Forward[Any, Any]
    ) -> PermissionResult:
        title = request.tool_call.title or self._title(request.tool_call.tool_call_id)
        answer = PermissionResult.cancelled()
        if not (os.isatty(0) and os.isatty(2)):
            self.say(f"[denied, as there is no terminal to ask on] {title}")
            answer = request.denial()
        elif not self._interrupted:
            with trio.CancelScope() as dialog, contextlib.ExitStack() as stack:
                self._dialogs.add(dialog)
                stack.callback(self._dialogs.remove, dialog)
                async with self._asking:
                    answer = await self._ask(title, request)
        if not request.allowed_by(answer):
            self.denied.append(title)
        return answer

    async def _ask(self, title: str, request: RequestPermission) -> PermissionResult:
        # The agent would save an "always" with the session, beyond this command line.
        offered = [option for option in request.options if option.kind != "allow_always"]
        options = {str(n): option for n, option in enumerate(offered or request.options, 1)}
        _forget_typed_ahead()
        self.say("\n".join([f"? {title}", *_details(request, title)]))
        for number, option in options.items():
            self.say(f"  {number}. {option.name}")
        while True:
            click.echo("Type a number, or Enter to refuse: ", nl=False, err=True)
            if not (typed := await _next_line()):
                return request.denial()
            if chosen := options.get(typed):
                return PermissionResult(
                    outcome={"outcome": "selected", "optionId": chosen.option_id}
                )

    def say(self, line: str) -> None:
        """Everything but the reply goes to stderr."""
        if os.isatty(1):
            self.end_line()
        click.echo(_harmless(line), err=True)

    def end_line(self) -> None:
        if self._mid_line:
            self._print("\n")

    def _print(self, text: str) -> None:
        self._mid_line = not text.endswith("\n")
        try:
            click.echo(text.encode(errors="replace"), nl=False)
        except BrokenPipeError:
            # The reader, such as `head`, has had enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self.interrupt()

    def _title(self, id: str) -> str:
        return str(dig(self._calls, id, "title") or id)


def _harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def _details(request: RequestPermission, title: str) -> list[str]:
    """What the user would approve. A title such as "Run edit_file?" doesn't say."""
    import difflib

    call = request.tool_call
    lines: list[str] = []
    for diff in (each for each in call.content or () if each.get("type") == "diff"):
        old, new = (str(diff.get(key) or "").splitlines() for key in ("oldText", "newText"))
        path = str(diff.get("path"))
        lines += difflib.unified_diff(old, new, path, path, lineterm="")
    if not lines and isinstance(call.raw_input, dict):
        lines = [f"{key}: {value}" for key, value in call.raw_input.items() if value != title]
    return [f"    {line}" for line in lines]


def _forget_typed_ahead() -> None:
    """Earlier keystrokes must not answer a question that the user hasn't seen."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(0, termios.TCIFLUSH)


async def _next_line() -> str:
    if sys.platform == "win32":
        typed = await trio.to_thread.run_sync(os.read, 0, 4096, abandon_on_cancel=True)
    else:
        await trio.lowlevel.wait_readable(0)
        typed = os.read(0, 4096)
    return typed.decode(errors="replace").strip()


@agent_command
@click.argument("prompt", required=False)
@click.option("--resume", metavar="SESSION", help="Go on with this session.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object at the end.")
def command(settings: Settings, prompt: str | None, resume: str | None, as_json: bool) -> None:
    """Run one turn in the current folder. What is piped in follows PROMPT, or is the prompt."""
    if prompt == "-" or (sys.stdin and not os.isatty(0)):
        parts = [None if prompt == "-" else prompt, _from_stdin()]
        prompt = "\n\n".join(part for part in parts if part and part.strip())
    if not (prompt and prompt.strip()):
        raise UserError('There is no prompt. Try: agyproxy ask "What does this project do?"')
    terminal = _Terminal(quiet=as_json)
    mode = settings.general.mode
    if mode not in (None, *_CAUTIOUS_MODES, flag_given("mode")):
        terminal.say(f"agyproxy: `ask` takes the mode {mode} only from `--mode {mode}`.")
        mode = None
    settings = attrs.evolve(settings, general=attrs.evolve(settings.general, mode=mode))
    outcome = run(_converse, settings, terminal, prompt, resume, mode)
    terminal.end_line()
    ending: dict[str, Any] = {"stopReason": None, "usage": None, "error": None}
    if isinstance(outcome, RpcError):
        ending["error"] = {"code": outcome.code, "message": outcome.message, "data": outcome.data}
        signed_out = outcome.code == AUTH_REQUIRED or outcome.detail("kind") == ErrorKind.SIGN_IN
        remedy = "Sign in with `agyproxy login`." if outcome.code == AUTH_REQUIRED else None
        details = outcome.detail("details")
        lines = [f"agyproxy: {outcome.message}", details != outcome.message and details, remedy]
        terminal.say("\n".join(map(str, filter(None, lines))))
        status = SIGNED_OUT if signed_out else FAILED
    else:
        ending |= {"stopReason": outcome.stop_reason, "usage": outcome.usage}
        status = {"end_turn": 0, "cancelled": CANCELLED}.get(outcome.stop_reason, CUT_SHORT)
        if status:
            terminal.say(f"agyproxy: The turn ended early: {outcome.stop_reason}.")
    if as_json:
        click.echo(json.dumps(terminal.report() | ending, indent=2))
    elif terminal.session_id:
        terminal.say(f"To go on: agyproxy ask --resume {terminal.session_id}")
    sys.exit(status)


def _from_stdin() -> str:
    # A slow producer can't be told from a pipe that its parent merely left open.
    hint = "agyproxy: Waiting for stdin to end. If there is no input, add `< /dev/null`."
    timer = threading.Timer(_SECONDS_BEFORE_HINT, click.echo, [hint], {"err": True})
    timer.start()
    try:
        data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    finally:
        timer.cancel()
    if len(data) > MAX_INPUT_BYTES:
        raise UserError(f"The prompt is larger than {MAX_INPUT_BYTES // 2**20} MiB.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("The input on stdin is not UTF-8.") from None


async def _converse(
    settings: Settings, terminal: _Terminal, text: str, resume: str | None, mode: str | None
) -> PromptResult | RpcError:
    async def on_interrupt() -> None:
        async for _ in interrupts:
            if not terminal.interrupt():
                turn.cancel()

    def on_log(line: str) -> None:
        """A failure reaches the user as an error, but a sign-in link may be only in the log."""
        if phrases.SIGN_IN in line or logging.getLogger("agyproxy").isEnabledFor(logging.DEBUG):
            log.write(line)

    outcome: PromptResult | RpcError = PromptResult(stop_reason="cancelled")
    log, proxy, turn = log_to_stderr(), settings.proxy(stderr=on_log), trio.CancelScope()
    # A crash is also the error that the command ends with.
    exit_log.disabled = True
    with trio.open_signal_receiver(signal.SIGINT) as interrupts, turn:
        async with open_background() as nursery, terminal.connected(proxy):
            nursery.start_soon(on_interrupt)
            try:
                outcome = await terminal.take_turn(text, resume, mode)
            except RpcError as error:
                outcome = error
    return outcome
