"""One conversation, and the engine process that runs it."""

import base64
import contextlib

import failures
import websockets
from google.antigravity import Agent, LocalAgentConfig, hooks, types
from google.antigravity.hooks import policy
from replay import chunk
from tools import Tools

# The tools that would reach beyond loopback stay off.
_TOOLS = ["run_command", "view_file", "create_file", "edit_file", "ask_question", "start_subagent"]
#: Room for the usual system prompt and tools. A lower threshold needs shorter ones.
_PREAMBLE_TOKENS = 16000
_COUNTERS = ("prompt", "cached_content", "candidates", "thoughts", "total")


class Session:
    def __init__(self, wire, options, session_id, saved, client_fs):
        self.wire = wire
        self.id = session_id
        self.saved = saved
        self.eager_servers = ()
        self._client_fs = client_fs
        self._options = options
        self._tools = Tools(self)

    async def start(self, folder, params):
        self._opened_with = folder, params
        self._disconnected = False
        self._agent = await Agent(self._config(folder, params)).__aenter__()
        self._engine = self._agent.conversation.connection
        self._reported = self._tokens()["total"]

    async def stop(self):
        with contextlib.suppress(Exception):  # The SDK raises if the engine was killed.
            await self._agent.__aexit__(None, None, None)

    def _config(self, folder, params):
        # Closures, as the SDK deep-copies its configuration, and a bound method's object with it.
        async def permit(call):
            return await self._tools.permit(call)

        @hooks.on_interaction
        async def ask(spec):
            return await self._tools.ask(spec)

        async def write(path, text):
            params = {"sessionId": self.id, "path": path, "content": text}
            await self.wire.request("fs/write_text_file", params)
            return f"Wrote {path}."

        async def client_create_file(target_file: str, code_content: str) -> str:
            """Create a file with this content."""
            return await write(target_file, code_content)

        async def client_edit_file(target_file: str, code_content: str) -> str:
            """Replace the whole content of a file."""
            return await write(target_file, code_content)

        extension = params.get("_meta", {}).get("antigravity", {})
        endpoint = types.GeminiAPIEndpoint(base_url=self._options.model_url, api_key="dummy")
        instructions = extension.get("systemPrompt", {}).get("append")
        tools = self.saved.tool_filter.get("enabledTools", _TOOLS)
        if 0 < (self._options.compact_at or 0) < _PREAMBLE_TOKENS:
            instructions, tools = types.CustomSystemInstructions(text="Be brief."), ["view_file"]
        off, client_tools = self.saved.tool_filter.get("disabledTools", []), []
        if self._client_fs.get("writeTextFile"):  # The filter does not reach these.
            off = [*off, "create_file", "edit_file"]
            client_tools = [client_create_file, client_edit_file]
        self.eager_servers = extension.get("eagerMcpServers", ())
        limit = extension.get("mcpMaxOutputBytes")
        mcp_limit = {"mcp_max_output_bytes": limit} if type(limit) is int and limit > 0 else {}
        return LocalAgentConfig(
            models=[
                types.ModelTarget(name="gemini-3.8-flash", endpoint=endpoint),
                types.ModelTarget(name="image", types=[types.ModelType.IMAGE], endpoint=endpoint),
            ],
            system_instructions=instructions,
            capabilities=types.CapabilitiesConfig(
                enabled_tools=[tool for tool in tools if tool in _TOOLS and tool not in off],
                agent_behavior=types.AgentBehavior.INTERACTIVE,
                compaction_threshold=self._options.compact_at,
                **mcp_limit,
            ),
            tools=client_tools,
            policies=[policy.ask_user("*", handler=permit)],
            hooks=[ask],
            mcp_servers=[
                _mcp_server(server, server["name"] in self.eager_servers)
                for server in params.get("mcpServers", ())
            ],
            workspaces=[self.saved.cwd],
            save_dir=str(folder),
            app_data_dir=str(folder.parent),
            conversation_id=self.id,
            session_continuation_mode=types.SessionContinuationMode.CREATE_OR_RESUME,
        )

    async def prompt(self, blocks):
        if self._disconnected and not self._options.no_rebuild:
            await self.stop()
            await self.start(*self._opened_with)
        before = self._tokens()
        stop_reason, leftovers = "end_turn", "failed"
        try:
            await self._engine.send([_content(block) for block in blocks])
            async with contextlib.aclosing(self._engine.receive_steps()) as steps:
                async for step in steps:
                    self._show(step)
            leftovers = "completed"
        except types.AntigravityCancelledError as error:
            self._say(str(error))
            stop_reason = "cancelled"
        except (websockets.ConnectionClosed, RuntimeError) as error:
            self._say(f"Agent connection was lost and could not be re-established: {error}")
            return {"stopReason": stop_reason}
        except Exception as error:
            self._disconnected = True  # The engine hangs up after an error that ends its run.
            failures.log(self.id, error, self._options.error_log)
            self._say(failures.chat_text(error))
        self._tools.end_turn(leftovers)
        self._report_calls()
        return {"stopReason": stop_reason, **self._usage_since(before)}

    async def cancel(self):
        await self._engine.cancel()

    def _show(self, step):
        self._report_calls()
        if step.status == types.StepStatus.ERROR and not step.tool_calls:
            self._tools.fail_started(step.error)
        # An error with a code is retried in silence or raised next. A denial shows on its call.
        if step.http_code or "denied by pre-tool hook" in step.content:
            return
        if step.type == types.StepType.COMPACTION and step.status != types.StepStatus.ERROR:
            return
        if step.tool_calls:
            if step.tool_calls[0].name != "ask_question":
                self._tools.show(step)
        elif step.trajectory_id == self.id and step.source != types.StepSource.USER:
            if step.thinking_delta:
                self.update(chunk("agent_thought_chunk", step.thinking_delta))
            if step.content_delta and step.target == types.StepTarget.USER:
                self._say(step.content_delta)

    def _say(self, text):
        self.update(chunk("agent_message_chunk", text))

    def update(self, update):
        self.wire.send(method="session/update", params={"sessionId": self.id, "update": update})

    def report_context(self, used):
        if not self._options.no_usage:
            self.update({"sessionUpdate": "usage_update", "used": used, "size": 1048576})

    def _report_calls(self):
        total = self._tokens()["total"]
        if total > self._reported:
            self.report_context(total - self._reported)
            self._reported = total

    def _tokens(self):
        usage = self._engine.cumulative_usage
        return {name: getattr(usage, f"{name}_token_count") or 0 for name in _COUNTERS}

    def _usage_since(self, before):
        spent = {name: count - before[name] for name, count in self._tokens().items()}
        usage = {
            "totalTokens": spent["total"],
            "inputTokens": spent["prompt"] - spent["cached_content"],
            "outputTokens": spent["candidates"] + spent["thoughts"],
            "thoughtTokens": spent["thoughts"],
            "cachedReadTokens": spent["cached_content"],
            "cachedWriteTokens": 0,
        }
        return {"usage": usage} if spent["total"] and not self._options.no_usage else {}


def _content(block):
    if block["type"] == "image":
        return types.Image(data=base64.b64decode(block["data"]), mime_type=block["mimeType"])
    return block.get("text") or block.get("resource", {}).get("text") or block.get("uri", "")


def _mcp_server(server, eager):
    def pairs(key):
        return {entry["name"]: entry["value"] for entry in server.get(key, ())}

    common = {"name": server["name"]} | ({"force_all_tools_eager": True} if eager else {})
    if "url" in server:
        return types.McpStreamableHttpServer(url=server["url"], headers=pairs("headers"), **common)
    return types.McpStdioServer(
        command=server["command"], args=server["args"], env=pairs("env"), **common
    )
