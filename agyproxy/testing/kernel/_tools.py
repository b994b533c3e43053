"""The tools that finish before the model goes on. No command is ever really run."""

import uuid

import trio

from ._calls import ToolStep
from ._files import FileTools
from ._pipes import Json, compact
from ._steps import Kind, Status


def command_output(command: Json) -> Json:
    """The `rawOutput` for the `command` field of a step."""
    code, text = command.get("exit_code", 0), command.get("output", {}).get("text", "")
    return {
        "commandLine": command.get("line", ""),
        "workingDir": command.get("cwd", ""),
        "exitCode": code,
        "exit_code": code,
        "combinedOutput": text,
        "formatted_output": text,
    }


class Tools(FileTools):
    async def run(
        self, command: str, *, output: str = "", exit_code: int = 0, seconds: float = 0
    ) -> bool:
        """Pretend to run a command. Like each tool, false if it is filtered out or denied."""
        call = await self._launch(command, wait_ms=int(min(seconds, 3600) * 1000) + 5000)
        if call:
            await self._complete(call, output, exit_code, seconds)
        return call is not None

    async def _launch(self, command: str, wait_ms: int) -> ToolStep | None:
        if not self.can("run_command"):
            return None
        cwd = self._session.cwd
        arguments = {"CommandLine": command, "Cwd": cwd, "WaitMsBeforeAsync": wait_ms}
        row = {"line": command, "cwd": cwd}
        call = self._call(Kind.RUN_COMMAND, "run_command", arguments, command=row)
        shown = {"title": command, "kind": "execute"}
        always = {"tool": "run_command", "command": command, "cwd": cwd}
        if not await self._permit(call, {**shown, "rawInput": arguments}, always=always):
            return None
        running = {**shown, "rawInput": {"command_line": command, "working_dir": cwd}}
        self._start(call, running, {"runCommand": {"commandLine": command, "workingDir": cwd}})
        return call

    async def _complete(self, call: ToolStep, output: str, exit_code: int, seconds: float) -> None:
        await trio.sleep(seconds)
        text = output.replace("\r\n", "\n").replace("\n", "\r\n")
        call.step["command"] |= {"exit_code": exit_code, "output": {"text": text}}
        self._close(call, {"rawOutput": command_output(call.step["command"])})

    async def ask(self, question: str, *answers: str) -> str | None:
        """Ask a question, in any mode, and return the chosen answer."""
        if not self.can("ask_question"):
            return None
        choices = {str(number): answer for number, answer in enumerate(answers, 1)}
        asked = {"is_multi_select": False, "options": answers, "question": question}
        row: Json = {
            "text": question,
            "options": [{"id": key, "text": text} for key, text in choices.items()],
        }
        call = self._call(
            Kind.QUESTION, "ask_question", {"questions": [asked]}, questions={"asked": [row]}
        )
        call.id = f"interaction_{uuid.uuid4().hex[:8]}"
        call.step["status"] = Status.WAITING
        self._save(call.step)
        options = [{"optionId": key, "name": choices[key], "kind": "allow_once"} for key in choices]
        self._run.held_by_question = not self._session.profile.cancel_releases_question
        choice = str(await self._choose(call, {"title": question, "rawInput": {}}, options))
        if choice in choices:
            row["chosen"] = [choice]
            self._close(call, {"rawOutput": "Response received"})
        else:
            self._close(call, {"rawOutput": "Interaction cancelled"}, failed=True)
        self._run.release_question()
        await trio.lowlevel.checkpoint()
        return choices.get(choice)

    async def mcp(
        self,
        server: str,
        tool: str,
        arguments: Json | None = None,
        *,
        result: str = "",
        seconds: float = 0,
    ) -> str | None:
        """Call an MCP tool and return its text, or that of the failure; None if it is denied.

        A connected server is really called. Any other gives `result` after `seconds`.
        """
        arguments = arguments or {}
        stored = {"ServerName": server, "ToolName": tool, "Arguments": arguments}
        row = {"server": server, "call": {"name": tool, "arguments": compact(arguments)}}
        eager = server in self._session.eager_servers
        if eager:
            call = self._call(Kind.MCP_TOOL, f"mcp_{server}_{tool}", arguments, mcp=row)
        else:
            call = self._call(Kind.MCP_TOOL, "call_mcp_tool", stored, mcp=row)
        shown = {
            "title": f"{server}_{tool}",
            "kind": "other",
            "content": [],
            "rawInput": {"arguments": arguments, **arguments},
            "_meta": {"mcp": {"tool": tool, "server": server}, "is_mcp_tool_call": True},
        }
        nameless = {"kind": "other", "rawInput": arguments}
        asked = {"title": f"Run {tool}?", **nameless} if eager else shown
        if not await self._permit(call, asked, always={"tool": tool, "server": server}):
            return None
        if eager or not (call.announced or self._session.profile.unasked_mcp_meta):
            shown = {"title": f"Running {tool}", **nameless}
        self._start(call, shown)
        failure: str | None = "context deadline exceeded"
        with trio.move_on_after(180) as limit:
            if connected := (self._session.mcp or {}).get(server):
                result, failure = await connected.call(tool, arguments, self._session.id)
            else:
                await trio.sleep(seconds)
                failure = None
        if limit.cancelled_caught and connected:
            await connected.give_up()
        if failure is not None:
            result = f"Failure in MCP tool execution: {failure}"
            self._fail(call, result)
            return result
        if len(result.encode(errors="replace")) > self._session.mcp_output_limit:
            path = self._absolute(f"/brain/{self._trajectory}/steps/{call.step['idx']}/output.txt")
            self._session.large_outputs[path] = result
            result = f"The output was large and was saved to: file://{path}"
        call.step["mcp"]["result"] = result
        summary = f"Call MCP tool {tool}"
        content = [{"content": {"text": summary, "type": "text"}, "type": "content"}]
        self._close(call, {"content": content, "rawOutput": summary})
        return result

    async def tool(self, name: str, arguments: Json | None = None) -> bool:
        """Use any other built-in tool that asks first, such as `search_web`."""
        if not self.can(name):
            return False
        call = self._call(Kind.GENERIC, name, arguments or {})
        shown = {"kind": "other", "rawInput": arguments or {}}
        if not await self._permit(call, {"title": f"Run {name}?", **shown}, always={"tool": name}):
            return False
        self._start(call, {"title": f"Running {name}", **shown})
        await self._process.pipes.drain()
        self._close(call, {"rawOutput": "Tool execution"})
        return True
