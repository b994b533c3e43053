"""One engine's tool calls, from its question to the policy until their steps end."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import attrs
import orjson
import trio

from agyproxy.acp.requests import Initialize
from agyproxy.antigravity.channels.engine import questions
from agyproxy.antigravity.channels.engine.calls import Call, RefusedError, Stage, parse_arguments
from agyproxy.antigravity.channels.engine.commands import Command, Commands
from agyproxy.antigravity.channels.engine.config import OWN_TOOLS
from agyproxy.antigravity.channels.engine.files import Files
from agyproxy.antigravity.channels.engine.permissions import Gate
from agyproxy.bus import JSON, RpcError

#: The member of a step that shows which built-in tool it is for.
_ACTIONS = {
    "runCommand": "run_command",
    "listDirectory": "list_directory",
    "findFile": "find_file",
    "searchDirectory": "search_directory",
    "invokeSubagent": "invoke_subagent",
    "searchWeb": "search_web",
    "readUrlContent": "read_url_content",
    "mcpTool": None,
}
_POLICY_NAMES = {tool["name"]: name for name, tool in OWN_TOOLS.items()}
_STOPPED = "The turn was stopped."


@attrs.frozen
class Editor:
    """What the tools need of the user's side."""

    greeting: Initialize
    request: Callable[[Any], Awaitable[Any]]
    stage: Stage
    say: Callable[[str], None]
    tell: Callable[[str, str], None]
    #: Writes what was shown to the disk.
    save: Callable[[], None]


class Tools:
    """`end_turn` brings the engine to rest, and `ending` says whether that has been asked for."""

    def __init__(
        self,
        editor: Editor,
        gate: Gate,
        commands: Commands,
        own: list[str],
        servers: Mapping[str, str],
        end_turn: Callable[[], None],
        ending: Callable[[], bool],
        *,
        takes_media: bool,
    ) -> None:
        self.commands = commands
        #: The editor's name for each MCP server, by the engine's.
        self._servers = servers
        self._editor, self._gate, self._end_turn, self._ending = editor, gate, end_turn, ending
        self._own = {_POLICY_NAMES[name] for name in own}
        self._files = Files(editor.greeting, editor.request, gate, takes_media)
        #: Calls that were allowed and have no step yet. A step doesn't name its call.
        self._allowed: list[Call] = []
        self._by_step: dict[tuple[str, int], Call] = {}
        self._refusals: set[str] = set()
        self._work: set[trio.CancelScope] = set()
        self._forms: set[trio.CancelScope] = set()

    async def decide(self, request: JSON, nursery: trio.Nursery) -> JSON:
        """The answer to the engine's policy request."""
        asked, main = request["toolArgs"], self._editor.stage.session_id
        call = Call(
            self._editor.stage,
            asked["toolName"],
            parse_arguments(asked.get("argumentsJson", "")),
            self._servers.get(server := asked.get("serverName", ""), server),
            asked["trajectoryId"],
            asked.get("stepIndex") if asked["trajectoryId"] == main else None,
        )
        answer = {"requestId": request["requestId"], "outcome": "POLICY_EVALUATION_OUTCOME_ALLOW"}
        try:
            with self._working(call):
                # Our own tools are approved when they are called, once their diff is known.
                if call.built_in in self._own:
                    return answer
                await self._gate.approve(call)
        except RefusedError as error:
            self._refusals.add(str(error))
            return answer | {"outcome": "POLICY_EVALUATION_OUTCOME_DENY", "denyReason": str(error)}
        if call.built_in == "run_command":
            nursery.start_soon(self.commands.follow, self.commands.add(call))
        if call.built_in in _ACTIONS.values():
            self._allowed.append(call)
        else:
            call.finish()
        return answer

    async def carry_out(self, request: JSON) -> JSON:
        """The answer to the engine's call of one of our own tools."""
        name, arguments = _POLICY_NAMES[request["name"]], request.get("argumentsJson", "")
        call = Call(self._editor.stage, name, parse_arguments(arguments))
        tools = {
            "view_file": self._files.view,
            "ask_question": self._ask,
            "manage_task": self._task,
        }
        try:
            with self._working(call):
                result = await tools.get(name, self._files.change)(call)
        except RefusedError as error:
            return {"id": request["id"], "errorMessage": str(error)}
        text, media = orjson.dumps({"result": result["result"]}).decode(), result.get("media", [])
        return {"id": request["id"], "responseJson": text, "supplementalMedia": media}

    @contextlib.contextmanager
    def _working(self, call: Call) -> Iterator[None]:
        """A block that `abandon` cancels. However it fails, it fails the call and refuses."""
        if self._ending():
            raise RefusedError(_STOPPED)
        try:
            with trio.CancelScope() as scope:
                self._work.add(scope)
                yield
            if scope.cancel_called:
                raise RefusedError(_STOPPED)
        except (RefusedError, RpcError, OSError, UnicodeError) as error:
            reason = error.message if isinstance(error, RpcError) else str(error)
            call.finish(reason, failed=True)
            raise RefusedError(reason) from None
        except trio.Cancelled:
            call.finish(_STOPPED, failed=True)
            raise
        finally:
            self._work.remove(scope)

    async def step(self, step: JSON) -> None:
        """Take a step of one of the engine's tools."""
        key, error = (step["trajectoryId"], step.get("stepIndex", 0)), step.get("errorMessage", "")
        action = next((name for name in _ACTIONS if name in step), "")
        if action and key not in self._by_step and (call := self._claim(step, action)):
            self._by_step[key] = call
        if step["state"] not in ("STATE_DONE", "STATE_ERROR"):
            return
        call = self._by_step.pop(key, None)
        if call is None:
            # Such as a path outside the workspace, which the engine refuses by itself.
            if "error" in step and error not in self._refusals:
                Call(self._editor.stage, "Refused call", {}).finish(error, failed=True)
        elif action == "runCommand" and step["state"] == "STATE_DONE":
            background = [each for each in self.commands.background if each.call is call]
            code = step[action].get("exitCode", 0)
            call.exit(step[action].get("combinedOutput", ""), code)
            for each in background:
                self._editor.tell(f"Background command ended with exit code {code}: {each}", "info")
        elif step["state"] == "STATE_ERROR":
            call.finish(error, failed=True)
        elif action == "mcpTool":
            stored = await self.commands.stored(call)
            call.finish(stored.output if stored else "")
        else:
            call.finish(step[action].get("output") or step[action].get("summary", ""))

    def _claim(self, step: JSON, action: str) -> Call | None:
        line = step[action].get("commandLine")
        fitting = [
            call
            for call in self._allowed
            if (call.agent, call.built_in) == (step["trajectoryId"], _ACTIONS[action])
        ]
        same = [call for call in fitting if line and call.arguments.get("CommandLine") == line]
        if call := next(iter(same + fitting), None):
            self._allowed.remove(call)
        return call

    def rest(self) -> None:
        """The engine has come to rest, so a command that still runs is in the background."""
        for command in self.commands.running:
            command.background |= command.call in self._by_step.values()
        self.abandon()

    def abandon(self, *, background_too: bool = False) -> None:
        """Withdraw the dialogs, and fail the calls that haven't ended."""
        for scope in self._work:
            scope.cancel()
        spared = [] if background_too else [each.call for each in self.commands.background]
        for command in self.commands.running:
            if command.call not in spared:
                command.call.exit(command.output, None)
        for call in (*self._allowed, *self._by_step.values()):
            if call not in spared:
                call.finish(failed=True)
        self._allowed = []
        self._by_step = {key: call for key, call in self._by_step.items() if call in spared}

    def withdraw_forms(self) -> None:
        """The engine would not read the user's next message while a question is open."""
        for scope in self._forms:
            scope.cancel()

    async def _ask(self, call: Call) -> JSON:
        asked = questions.questions_of(call)
        await self._gate.approve(call)
        if self._editor.greeting.supports("elicitation", "form"):
            answers = "The user wrote a message instead."
            with trio.CancelScope() as scope:
                self._forms.add(scope)
                try:
                    form = questions.as_form(call.stage.session_id, asked)
                    answers = questions.answers_in(await self._editor.request(form), asked)
                finally:
                    self._forms.remove(scope)
            call.finish(answers)
            return {"result": answers}
        call.finish()
        self._editor.say(questions.as_text(asked))
        self._end_turn()
        return {"result": "Shown with the options numbered from 1. The next message is the answer."}

    async def _task(self, call: Call) -> JSON:
        await self._gate.approve(call)
        action, wanted = call.arguments.get("Action"), str(call.arguments.get("TaskId"))
        running = {self._task_id(each): each for each in self.commands.running}
        command = running.get(wanted.rpartition("/")[2])
        if action == "list":
            result = "\n".join(f"{id}: {each}" for id, each in running.items()) or "None."
        elif action not in ("status", "kill"):
            raise RefusedError("Action must be list, status or kill. Commands take no input.")
        elif not command:
            raise RefusedError("No such command is running. The action list gives their ids.")
        elif action == "kill":
            await self.commands.stop([command])
            result = f"Stopped: {command}"
        else:
            stored = await self.commands.stored(command.call)
            result = f"Running. Its latest output:\n{stored.output[-8000:] if stored else ''}"
        call.finish(result)
        return {"result": result}

    def _task_id(self, command: Command) -> str:
        """The end of the id that the engine has told the model."""
        row = command.call.row
        return f"command-{command.number}" if row is None else f"task-{row}"
