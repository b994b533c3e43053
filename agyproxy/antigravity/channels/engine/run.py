"""The life of one engine: its events in, and the session's updates and turns out."""

import collections
import contextlib
import re
import uuid
from collections.abc import Awaitable, Callable

import attrs
import trio

from agyproxy.acp.error_kinds import ErrorKind
from agyproxy.acp.notes import as_note
from agyproxy.acp.parts import dig
from agyproxy.acp.updates import AgentMessageChunk, AgentThoughtChunk, UsageUpdate
from agyproxy.antigravity.channels.engine import wire
from agyproxy.antigravity.channels.engine.api import Api
from agyproxy.antigravity.channels.engine.commands import Commands
from agyproxy.antigravity.channels.engine.config import Plan, configuration
from agyproxy.antigravity.channels.engine.engines import Engines
from agyproxy.antigravity.channels.engine.permissions import Gate
from agyproxy.antigravity.channels.engine.relay import Relay
from agyproxy.antigravity.channels.engine.store import Claim
from agyproxy.antigravity.channels.engine.tools import Editor, Tools
from agyproxy.antigravity.conversation import Conversation
from agyproxy.antigravity.failures import Failure
from agyproxy.bus import JSON, RpcError, open_background
from agyproxy.errors import UserError
from agyproxy.transports.loopback import Server

_SECONDS_TO_START = 120
#: An engine that hasn't come to rest this long after a stop is ended.
_SECONDS_TO_STOP = 5
#: A reply that the relay claims is long must fit beside the instructions, so it is one of so many.
_SHARES = 4
_AT_REST = ("STATE_FULLY_IDLE", "STATE_CANCELLED", "STATE_WAITING_FOR_TASKS")
#: The engine leaves such a tool out of one turn, and fails the next with a JSON error.
_UNFIT_TOOL = re.compile(r"encountered invalid tool (.+): tool name mcp_(.+)_\1 violates ")
_TOKENS = {
    "inputTokens": "promptTokenCount",
    "outputTokens": "candidatesTokenCount",
    "thoughtTokens": "thoughtsTokenCount",
    "cachedReadTokens": "cachedContentTokenCount",
    "totalTokens": "totalTokenCount",
}


@attrs.define(eq=False)
class Turn:
    """The engine's work until it next comes to rest. Prompts that steer it share it."""

    #: Prompts that were sent, and that the engine has yet to take up.
    unread: int = 0
    prompts: int = 0
    failure: Failure | None = None
    stopped: bool = False
    compacted: bool = False
    #: Whether it only serves to have the engine compact.
    ours: bool = False
    usage: collections.Counter[str] = attrs.Factory(collections.Counter)
    over: trio.Event = attrs.Factory(trio.Event)


class Run:
    """Once `started` is set, `error` says whether it did."""

    def __init__(
        self, plan: Plan, api: Api, editor: Editor, gate: Gate, room: Callable[[], Awaitable[None]]
    ) -> None:
        self.plan = plan
        self.relay = Relay(
            api, plan.level, lambda text: editor.tell(text, "warning"), self._fail, self._think
        )
        self.turn: Turn | None = None
        self.error: RpcError | None = None
        self.started, self.ending, self.over = trio.Event(), trio.Event(), trio.Event()
        self.tools: Tools | None = None
        #: How many prompts the database held before this engine started.
        self.earlier_prompts = 0
        self._api, self._editor, self._gate, self._room = api, editor, gate, room
        self._record = gate.record
        self.claim = Claim(gate.record)
        self._outbox, self._to_send = trio.open_memory_channel[JSON](float("inf"))
        self._subagents_at_work: set[str] = set()
        self._spent, self._own_spent = collections.Counter[str](), 0
        self._message_prefix = uuid.uuid4().hex[:12]
        self._silenced = False
        self._setback = ""
        self._log = collections.deque[str](maxlen=2)
        #: The MCP tools that the engine has found no name for, as (server, tool).
        self.unfit_tools: set[tuple[str, str]] = set()

    async def live(self, engines: Engines) -> None:
        cause = ""
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.callback(self.claim.release)
                self.claim.take()
                if self._record.database.exists():
                    await trio.to_thread.run_sync(self._record.forget_broken_summary)
                    self.earlier_prompts = await trio.to_thread.run_sync(self._record.count_prompts)
                outer = await stack.enter_async_context(open_background())
                outer.start_soon(self.relay.serve)
                engine = await stack.enter_async_context(
                    wire.running(engines, self._record.folder, self._read_log)
                )
                async with open_background() as self._nursery:
                    self._nursery.start_soon(self._talk, engine)
                    await self.ending.wait()
        except* (RpcError, UserError, wire.EngineLostError) as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self.error, cause = error if isinstance(error, RpcError) else None, str(error)
        finally:
            self._gone(" ".join([cause, *self._log]).strip())

    def _read_log(self, line: str) -> None:
        self._log.append(line)
        found = _UNFIT_TOOL.match(line)
        server = self.plan.server_names.get(found[2]) if found else None
        if found and server and (server, found[1]) not in self.plan.unfit_tools:
            self.unfit_tools.add((server, found[1]))
            # The session sends the prompt again, to an engine without that tool.
            if self.turn and not self.relay.answered:
                self._fail(Failure(ErrorKind.MODEL, line))
                self.relay.pause()

    def send(self, parts: list[JSON]) -> Turn:
        """Begin a turn, or steer the one that runs."""
        if not self.turn:
            self.relay.resume()
        turn = self.turn = self.turn or Turn()
        turn.unread, turn.prompts = turn.unread + 1, turn.prompts + 1
        self._silenced = False
        self._outbox.send_nowait({"userInput": {"parts": parts}})
        if self.tools:
            self.tools.withdraw_forms()
        return turn

    async def compact(self) -> Turn:
        """The engine has no request for this. It compacts once the replies add up to its limit,
        so the relay answers a few prompts in the model's place, and claims that they are long.
        """
        for _ in range(_SHARES + 1):
            turn = self.send([{"text": as_note("The user has asked to compact the conversation.")}])
            turn.ours = True
            self.relay.pause(claim=self.plan.compact_at // _SHARES)
            await turn.over.wait()
            if turn.compacted or turn.failure or turn.stopped:
                break
        return turn

    def stop(self) -> None:
        """Stop the turn. The engine's own cancel would kill the background commands too."""
        if self.turn and self.tools and not (self.turn.stopped or self.ending.is_set()):
            self.turn.stopped = self._silenced = True
            self.relay.pause()
            self._nursery.start_soon(self._stop, self.turn, self.tools)

    async def _stop(self, turn: Turn, tools: Tools) -> None:
        commands = tools.commands
        for command in commands.running:
            stored = await commands.stored(command.call)
            command.background |= bool(stored and stored.task_id)
        if commands.background:
            await commands.stop(each for each in commands.running if not each.background)
        elif not turn.over.is_set():
            turn.unread = 0
            self._outbox.send_nowait({"haltRequest": True})
        if self.turn is turn:
            tools.abandon()
        with trio.move_on_after(_SECONDS_TO_STOP):
            await turn.over.wait()
            return
        self.end()

    def end(self) -> None:
        self.ending.set()

    async def _talk(self, engine: wire.Wire) -> None:
        try:
            if tools := await self._configure(engine):
                self._nursery.start_soon(self._write, engine)
                self.tools = tools
                self.started.set()
                while event := await engine.receive():
                    await self._take(event, tools)
                    await self._room()
        finally:
            self.ending.set()

    async def _configure(self, engine: wire.Wire) -> Tools | None:
        config = configuration(self.plan, self._gate, self._api.options, self.relay.url)
        await engine.send({"config": config})
        Server.preload()  # While the engine sets itself up, this delays nothing.
        answer = None
        with trio.move_on_after(_SECONDS_TO_START):
            answer = dig(await engine.receive(), "initializeConversationResponse")
        if answer is None:
            return None
        if self._api.options.sandbox and not dig(answer, "sandboxStatus", "available"):
            # The engine would run the commands without one.
            reason = dig(answer, "sandboxStatus", "unavailableReason") or "it gives no reason"
            message = (
                f"The engine has no sandbox on this machine ({reason}). "
                "To run commands without one, turn off sandbox under [engine]."
            )
            raise RpcError(message, data={"kind": ErrorKind.POLICY})
        self._spent = _tokens(answer.get("cumulativeUsage"))
        self._own_spent = self._own_tokens(answer.get("trajectoryUsage"))
        commands = Commands(engine.pid, Conversation(self._record.database))
        own = [tool["name"] for tool in config["tools"]]
        relay, servers = self.relay, self.plan.server_names
        return Tools(
            self._editor,
            self._gate,
            commands,
            own,
            servers,
            relay.pause,
            lambda: relay.paused,
            takes_media=not self._api.is_openai,
        )

    async def _write(self, engine: wire.Wire) -> None:
        async for message in self._to_send:
            await engine.send(message)

    async def _take(self, event: JSON, tools: Tools) -> None:
        async def answer(name: str, work: Callable[[], Awaitable[JSON]]) -> None:
            self._outbox.send_nowait({name: await work()})

        match event:
            case {"stepUpdate": step}:
                await self._step(step, tools)
            case {"policyDecisionRequest": request}:
                self._nursery.start_soon(
                    answer, "policyDecisionResponse", lambda: tools.decide(request, self._nursery)
                )
            case {"toolCall": request}:
                self._nursery.start_soon(answer, "toolResponse", lambda: tools.carry_out(request))
            case {"usageUpdate": usage}:
                self._count(usage)
            case {"trajectoryStateUpdate": state}:
                self._change_state(state, tools)

    async def _step(self, step: JSON, tools: Tools) -> None:
        main, source = step["trajectoryId"] == self._record.id, step.get("source")
        # Only a later step shows that the engine went on after an error of its own.
        if setback := self._setback:
            self._setback = ""
            self._editor.tell(f"{setback} Trying again.", "warning")
        if "compaction" in step:
            if main and self.turn and step["state"] == "STATE_DONE" and not self.turn.compacted:
                self.turn.compacted = True
                if not self.turn.ours:
                    self._editor.tell("The conversation was compacted to fit the model.", "info")
        elif source == "SOURCE_USER":
            if main and self.turn and step["state"] == "STATE_DONE":
                self.turn.unread = max(self.turn.unread - 1, 0)
        elif source == "SOURCE_SYSTEM":
            if "error" in step and not self.relay.paused:
                self._setback = step.get("errorMessage", "")
        elif step.get("target") == "TARGET_ENVIRONMENT" or "error" in step:
            if "error" not in step or not self.relay.paused:
                await tools.step(step)
        elif main and not self._silenced:
            id = f"{self._message_prefix}-{step.get('stepIndex', 0)}"
            thought, text = step.get("thinkingDelta", ""), step.get("textDelta", "")
            text = text.removesuffix(" ") if self.relay.paused else text
            for kind, delta in ((AgentThoughtChunk, thought), (AgentMessageChunk, text)):
                if delta:
                    chunk = kind(session_id=self._record.id, text=delta, message_id=id)
                    self._editor.stage.show(chunk, False)

    def _think(self, text: str) -> None:
        # The relay can't tell whose request it serves.
        if not self._subagents_at_work:
            self._editor.stage.show(AgentThoughtChunk(session_id=self._record.id, text=text), False)

    def _change_state(self, update: JSON, tools: Tools) -> None:
        agent, state = update["trajectoryId"], update.get("state")
        if agent != self._record.id:
            self._subagents_at_work.discard(agent)
            if state not in ("STATE_FULLY_IDLE", "STATE_CANCELLED"):
                self._subagents_at_work.add(agent)
        elif state == "STATE_RUNNING":
            # With no prompt, a background command has ended and woken the model.
            self.turn = self.turn or Turn()
        elif update.get("error") and state == "STATE_FULLY_IDLE":
            self._fail(Failure.of(update["error"]))
            self.end()  # It hangs up next.
        elif state in _AT_REST and self.turn and not self.turn.unread:
            delegating = state == "STATE_WAITING_FOR_TASKS" and self._subagents_at_work
            if self.turn.stopped or not delegating:
                tools.rest()
                self._end_turn()

    def _count(self, update: JSON) -> None:
        """The engine gives only sums. What the main agent's grew by is its present context."""
        spent, own = _tokens(update.get("total")), self._own_tokens(update.get("agents"))
        if self.turn:
            self.turn.usage += spent - self._spent
        if own > self._own_spent and not (self.turn and self.turn.ours):
            used = self._record.used = own - self._own_spent
            meter = UsageUpdate(session_id=self._record.id, used=used, size=self.plan.model.context)
            self._editor.stage.show(meter, True)
        self._spent, self._own_spent = spent, own

    def _own_tokens(self, agents: list[JSON] | None) -> int:
        own = (each for each in agents or () if each.get("trajectoryId") == self._record.id)
        return _tokens(next(own, {}).get("usage"))["totalTokens"]

    def _fail(self, failure: Failure) -> None:
        if self.turn:
            self.turn.failure = self.turn.failure or failure

    def _end_turn(self) -> None:
        turn, self.turn, self._setback = self.turn, None, ""
        if turn:
            if turn.failure and not (turn.prompts or turn.stopped):
                self._editor.tell(turn.failure.summary, "error")
            self._editor.save()
            # A command in the background may yet wake the model, and so write.
            if self.tools and not (
                self.tools.commands.background or turn.ours or self.ending.is_set()
            ):
                self.claim.release()
            turn.over.set()

    def _gone(self, cause: str) -> None:
        if self.tools:
            for command in self.tools.commands.background:
                self._editor.tell(f"Background command ended with its engine: {command}", "warning")
            self.tools.abandon(background_too=True)
            self._fail(Failure(ErrorKind.ENGINE_LOST, "the engine ended"))
        elif not self.error:
            message = f"The engine did not start: {cause or 'it gave no reason'}"
            self.error = RpcError(message, data={"kind": ErrorKind.AGENT_NOT_STARTED})
        self._end_turn()
        for event in (self.started, self.ending, self.over):
            event.set()


def _tokens(usage: JSON | None) -> collections.Counter[str]:
    return collections.Counter({ours: int(dig(usage, its) or 0) for ours, its in _TOKENS.items()})
